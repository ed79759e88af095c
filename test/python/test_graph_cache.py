"""The cache with which a second process skips AOTAutograd and the importer."""

import shutil

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import rushlight
from rushlight._torch import backend, graph_keys


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("RUSHLIGHT_FALLBACK", raising=False)
    torch.manual_seed(0)
    return tmp_path / "cache"


@pytest.fixture
def traces(monkeypatch):
    """The graphs that AOTAutograd has traced."""
    traced, trace = [], backend.aot_module_simplified

    def note(module, *args, **kwargs):
        traced.append(module)
        return trace(module, *args, **kwargs)

    monkeypatch.setattr(backend, "aot_module_simplified", note)
    return traced


def start(function, **options):
    """Compiles as a new process would."""
    torch.compiler.reset()
    return torch.compile(function, backend="rushlight", **options)


def list_entries(folder):
    return sorted(folder.glob("*-graph-*"))


def triple(x):
    return x * 3


def test_writes_views_and_constants_survive(traces):
    def function(x, y):
        x.add_(torch.arange(20.0).view(4, 5) + torch.tensor([1.5] * 20).view(4, 5))
        return x[1:], y.T, (y * 2).T

    for _ in range(2):
        ours, theirs, y = torch.ones(4, 8)[:, :5], torch.ones(4, 8)[:, :5], torch.randn(2, 3)
        results = start(function)(ours, y)
        assert_close(results, function(theirs, y), check_stride=True)
        assert_close(ours, theirs)
        assert results[0].data_ptr() == ours[1:].data_ptr() and ours._version > 0
    assert len(traces) == 1


def test_fallback_warns_again_and_can_be_forbidden(traces):
    def function(x):
        return torch.linalg.ldl_factor_ex(x + 1).LD.abs()

    x = torch.randn(3, 3)
    for _ in range(2):
        with pytest.warns(rushlight.FallbackWarning, match="ldl_factor"):
            assert_close(start(function)(x), function(x))
    assert len(traces) == 1
    with pytest.raises(rushlight.Error, match="ldl_factor"):
        start(function, options={"fallback": False})(x)


def test_random_ops_follow_the_seed(traces):
    results = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        results.append(start(lambda x: F.dropout(x))(torch.ones(99)))
    assert len(traces) == 1
    assert torch.equal(*results[:2]) and not torch.equal(*results[1:])


def test_what_changes_the_code_changes_the_key(traces, monkeypatch):
    def run(x, scale=0.0, **options):
        def function(x):
            return 1 / (x @ x * scale), x + torch.ones(3)

        before = len(traces)
        assert_close(start(function, **options)(x), function(x), check_stride=True)
        return len(traces) > before

    x = torch.ones(3, 3)
    assert run(x) and not run(x)
    assert run(x, -0.0) and run(x.double()) and run(x.T)
    assert run(x, options={"optimize": False})
    with torch.autocast("cpu"):
        assert run(x)
    assert run(x.clone().requires_grad_())
    assert not run(x)
    monkeypatch.setattr(graph_keys, "_describe_software", lambda: "another release")
    assert run(x)


def test_inputs_that_share_memory(traces):
    def function(x, y):
        x.add_(1)
        return y * 2

    for step in (4, 1, 4):
        ours, theirs = torch.arange(8.0), torch.arange(8.0)
        fast = start(function, options={"fallback": False})
        assert_close(fast(ours[:4], ours[step:][:4]), function(theirs[:4], theirs[step:][:4]))
    fast(torch.ones(4), torch.ones(8)[1:5])
    ours = torch.zeros(8)
    assert_close(
        start(function, options={"fallback": False})(ours[:4], ours[1:5]).sum().item(), 6.0
    )


def test_guards_of_the_trace_are_kept(traces, monkeypatch):
    """A decomposition branches on a size, which Dynamo does not see."""

    def decompose(x):
        return x + 1 if x.shape[0] % 2 else x + 2

    table = {torch.ops.aten.sinh.default: decompose}
    monkeypatch.setattr(backend.decompositions, "get_for_autograd", lambda: table)
    for sizes in [(3, 4, 5), (6, 7, 8), (9, 2)]:
        fast = start(lambda x: x.sinh(), dynamic=True)
        for size in sizes:
            assert_close(fast(torch.zeros(size)), decompose(torch.zeros(size)))
    assert len(traces) == 2


def test_floats_that_vary(traces):
    def function(x, scale, slope):
        return F.leaky_relu(x * scale, slope)

    x = torch.randn(5)
    for numbers in [(2.0, 0.5), (3.0, 0.25), (4.0, 0.5)]:
        assert_close(start(function, dynamic=True)(x, *numbers), function(x, *numbers))


def test_the_users_code_is_never_kept(folder):
    for factor in (2, 3):
        with torch.library._scoped_library("cached", "DEF") as library:
            library.define("scale(Tensor x) -> Tensor")
            library.impl("scale", lambda x, n=factor: x * n, "CompositeImplicitAutograd")
            assert start(lambda x: torch.ops.cached.scale(x))(torch.ones(())) == factor
        opaque = torch.compiler.allow_in_graph(lambda x, n=factor: x * n)
        assert start(lambda x, f=opaque: f(x))(torch.ones(())) == factor
    assert not list_entries(folder)


def test_damaged_moved_and_open_entries_are_made_again(folder, traces):
    x = torch.ones(2)
    start(lambda x: x * 5)(x)
    [other] = list_entries(folder)
    start(triple)(x)
    [entry] = set(list_entries(folder)) - {other}
    whole = entry.read_bytes()
    for spoil in [
        lambda: entry.write_bytes(b""),
        lambda: entry.write_bytes(whole[:-9]),
        lambda: entry.write_bytes(whole.replace(b"int 3", b"int 4")),
        lambda: shutil.copy(other, entry),
        lambda: entry.chmod(0o666),
    ]:
        spoil()
        traces.clear()
        for _ in range(2):
            assert_close(start(triple)(x), x * 3)
        assert len(traces) == 1


def test_an_entry_outlives_its_machine_code(folder, traces):
    start(triple)(torch.ones(2))
    for path in set(folder.iterdir()) - set(list_entries(folder)):
        path.unlink()
    assert start(triple)(torch.ones(2)).tolist() == [3, 3] and len(traces) == 1


def test_ways_to_do_without(folder, monkeypatch):
    x = torch.ones(2)
    start(triple, options={"cache": False})(x)
    with torch.compiler.config.patch(force_disable_caches=True):
        start(triple)(x)
    folder.chmod(0o777)
    start(triple)(x)
    folder.chmod(0o700)
    monkeypatch.setenv("RUSHLIGHT_CACHE_MB", "0")
    start(triple)(x)
    assert not list_entries(folder)
