"""The code cache runs nothing that others can write, and stays within its bound."""

import os
import shutil
from pathlib import Path

import pytest

PROGRAM = """!t = !torch.vtensor<[2],f32>
func.func @forward(%x: !t) -> !t {
  %0 = torch.aten.neg %x : !t -> !t
  return %0 : !t
}"""
RUN = ["run", "p.mlir", "--input=2xf32=1"]
CACHE = Path("home/.cache/rushlight/code")


def list_entries():
    return list(CACHE.glob("llvmcache-*"))


@pytest.fixture
def is_served(rushlight, tmp_path, monkeypatch):
    """Fills the default cache under a umask of 002. Tells whether a run then compiles nothing."""
    monkeypatch.delenv("RUSHLIGHT_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Path("p.mlir").write_text(PROGRAM)
    Path("home/.cache").mkdir(parents=True)
    Path("home/.cache").chmod(0o775)
    rushlight(*RUN, umask=0o002)

    def check(expected):
        # The linker needs a temporary folder.
        rushlight(*RUN, env=os.environ | {"TMPDIR": "/nonexistent"}, status=0 if expected else 1)

    check(True)
    return check


def test_what_others_can_write_is_not_run(is_served):
    (entry,) = list_entries()
    changes = [(entry, 0o664), (entry, 0o646), (CACHE, 0o770), (CACHE, 0o1777)]
    for path, mode in [*changes, (CACHE.parent, 0o757), (Path("home"), 0o777)]:
        before = path.stat().st_mode
        path.chmod(mode)
        is_served(False)
        path.chmod(before)
    Path("home").chmod(0o1777)
    is_served(True)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_what_belongs_to_others_is_not_run(is_served):
    (entry,) = list_entries()
    stranger = 12345
    changes = [(path, stranger, -1) for path in (entry, CACHE, Path("home"))]
    for path, *owners in [*changes, (Path("home/.cache"), -1, stranger)]:
        os.chown(path, *owners)
        is_served(False)
        os.chown(path, os.geteuid(), os.getegid())


def test_an_entry_is_no_link_and_serves_one_program(is_served, rushlight):
    (entry,) = list_entries()
    entry.symlink_to(entry.rename("moved").resolve())
    is_served(False)
    entry.unlink()
    Path("p.mlir").write_text(PROGRAM.replace("neg", "abs"))
    rushlight(*RUN)
    shutil.copy("moved", *list_entries())
    assert "=1 1" in rushlight(*RUN).stdout


def test_a_large_folder_is_brought_within_the_bound(is_served, rushlight):
    for number in range(300):
        (CACHE / f"llvmcache-{number}").write_bytes(bytes(10_000))
    rushlight(*RUN, "-O0", env=os.environ | {"RUSHLIGHT_CACHE_MB": "1"})
    assert 980_000 < sum(entry.stat().st_size for entry in list_entries()) <= 1_000_000


def test_an_entry_that_is_served_counts_as_new(is_served, rushlight):
    (entry,) = list_entries()
    filler = CACHE / "llvmcache-filler"
    filler.write_bytes(bytes(1_000_000 - entry.stat().st_size))
    os.utime(entry, (1000, 1000))
    os.utime(filler, (2000, 2000))
    is_served(True)
    rushlight(*RUN, "-O0", env=os.environ | {"RUSHLIGHT_CACHE_MB": "1"})
    assert entry.exists() and not filler.exists()


def test_xdg_cache_home_must_be_absolute(is_served, rushlight):
    for folder in ["", "relative", Path("absolute").resolve()]:
        rushlight(*RUN, env=os.environ | {"XDG_CACHE_HOME": str(folder)})
    assert {path.name for path in Path().iterdir()} == {"p.mlir", "home", "absolute"}
    assert list(Path("absolute/rushlight/code").glob("llvmcache-*"))
