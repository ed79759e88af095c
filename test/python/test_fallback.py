"""Under `torch.compile`, PyTorch runs the ops that Rushlight does not."""

import warnings

import opaque_ops
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import rushlight


@pytest.fixture(autouse=True)
def fresh_start(monkeypatch):
    monkeypatch.delenv("RUSHLIGHT_FALLBACK", raising=False)
    torch.compiler.reset()
    torch.manual_seed(0)


def compile_(function, **options):
    return torch.compile(function, backend="rushlight", fullgraph=True, **options)


def list_warnings(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action()
    return [str(each.message) for each in caught if each.category is rushlight.FallbackWarning]


def check(function, *calls, **options):
    """Gives the warnings."""
    fast = compile_(function, **options)

    def compare():
        for make in calls:
            ours, theirs = make(), make()
            assert_close((fast(*ours), ours), (function(*theirs), theirs), equal_nan=True)

    return list_warnings(compare)


def mixed(x):
    y = torch.linalg.ldl_factor_ex(x[:2, :2] * 0.5).LD.T + 1
    return opaque_ops.lgamma(y.tanh()).sum() * x


def test_one_warning_lists_all_ops_for_all_sizes():
    calls = [lambda n=n: [torch.linspace(0, 1, 3 * n).view(n, 3)] for n in (4, 5, 6)]
    (message,) = check(mixed, *calls)
    assert "aten.linalg_ldl_factor_ex" in message and "tests.lgamma" in message
    assert "tanh" not in message


def test_all_other_ops_stay_compiled():
    seen = set()

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.add(op.overloadpacket.__name__)
            return op(*args, **kwargs or {})

    def backend(graph, examples):
        compiled = torch._dynamo.lookup_backend("rushlight")(graph, examples)

        def call(*inputs):
            compiled(*inputs)
            with Watcher():
                return compiled(*inputs)

        return call

    assert list_warnings(lambda: torch.compile(mixed, backend=backend)(torch.ones(3, 3)))
    assert {"linalg_ldl_factor_ex", "lgamma"} <= seen
    assert not seen & {"mul", "add", "tanh", "sum"}


def test_the_warning_covers_the_backward_pass():
    def function(x):
        return opaque_ops.lgamma(x * 2).square().sum()

    x, gradients = torch.rand(5, requires_grad=True), []
    (message,) = list_warnings(
        lambda: gradients.extend(torch.autograd.grad(compile_(function)(x), x))
    )
    assert "tests.lgamma" in message and "tests.digamma" in message
    assert_close(gradients, list(torch.autograd.grad(function(x), x)))


@pytest.mark.parametrize("is_variable", [False, True])
def test_it_can_be_made_an_error(is_variable, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_FALLBACK", "0" if is_variable else "1")
    fast = compile_(mixed, options={} if is_variable else {"fallback": False})
    with torch._dynamo.config.patch(suppress_errors=True):
        for _ in range(2):
            with pytest.raises(
                rushlight.Error, match=r"(?s)ldl_factor_ex.*lgamma.*rushlight compile"
            ):
                fast(torch.ones(2, 2))


@torch.library.custom_op("tests::push", mutates_args=("queue",))
def push(queue: torch.Tensor, item: torch.Tensor) -> torch.Tensor:
    oldest = queue[0].clone()
    queue.copy_(torch.cat([queue[1:], item[None]]))
    return oldest


push.register_fake(lambda queue, item: torch.empty_like(item))


def test_a_custom_op_that_writes():
    def function(queue, x):
        before, scratch = queue * 1, queue + 1
        return push(queue[1:], x.exp()) + push(scratch, x), before, queue * 2, scratch

    (message,) = check(function, lambda: [torch.arange(8.0).view(4, 2), torch.ones(2)])
    assert "tests.push" in message


@torch.library.custom_op("tests::mark", mutates_args=("table",))
def mark(table: torch.Tensor) -> None:
    table[0] = table.data_ptr()


@pytest.mark.filterwarnings("ignore::rushlight.FallbackWarning")
def test_a_custom_op_writes_an_input_where_it_lies():
    table = torch.zeros(3, dtype=torch.int64)
    result = compile_(lambda table: mark(table) or table + 1)(table)
    assert (table[0], result[0]) == (table.data_ptr(), table.data_ptr() + 1)


def double_first_row(x):
    return x.scatter(0, torch.zeros_like(x[:1], dtype=torch.int64), 2, reduce="multiply")


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: (x * 3).to(torch.uint16).float() + 1, "uint16 is not supported"),
        (lambda x: double_first_row(double_first_row(x) * 1j), "'product' is not supported"),
        (lambda x: torch.linalg.svdvals(x * 2) + 1, "aten._linalg_svd: "),
        (lambda x: x.as_strided([2, 2], [1, 3], 1) + 1, "depends on the strides"),
    ],
)
def test_operands_that_a_defined_op_refuses(function, reason):
    (message,) = check(function, lambda: [torch.arange(12.0).view(3, 4)[1:, 1:]])
    assert reason in message


@torch.library.custom_op("tests::list_distinct", mutates_args=())
def list_distinct(x: torch.Tensor) -> torch.Tensor:
    return x.unique()


list_distinct.register_fake(lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))


def test_sizes_that_an_op_of_pytorch_decides():
    def function(x):
        values = list_distinct(x % 4)
        return values * 2, values.sum() + x

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert check(function, lambda: [torch.arange(6)], lambda: [torch.arange(6) * 2])


def test_inputs_that_come_to_overlap():
    def function(a, b):
        a.add_(1)
        return a * b

    def overlapping():
        whole = torch.arange(5.0)
        return whole[:4], whole[1:]

    (message,) = check(function, lambda: [torch.ones(4), torch.ones(4)], overlapping)
    assert "overlaps" in message
