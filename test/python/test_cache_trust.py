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
    (entry,) = CACHE.iterdir()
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
    (entry,) = CACHE.iterdir()
    stranger = 12345
    changes = [(path, stranger, -1) for path in (entry, CACHE, Path("home"))]
    for path, *owners in [*changes, (Path("home/.cache"), -1, stranger)]:
        os.chown(path, *owners)
        is_served(False)
        os.chown(path, os.geteuid(), os.getegid())


def test_an_entry_is_no_link_and_serves_one_program(is_served, rushlight):
    (entry,) = CACHE.iterdir()
    entry.symlink_to(entry.rename("moved").resolve())
    is_served(False)
    entry.unlink()
    Path("p.mlir").write_text(PROGRAM.replace("neg", "abs"))
    rushlight(*RUN)
    shutil.copy("moved", *CACHE.iterdir())
    assert "=1 1" in rushlight(*RUN).stdout


def test_a_large_folder_is_brought_within_the_bound(is_served, rushlight):
    for number in range(300):
        (CACHE / f"{number}.rushcache").write_bytes(bytes(10_000))
    rushlight(*RUN, "-O0", env=os.environ | {"RUSHLIGHT_CACHE_MB": "1"})
    assert 800_000 < sum(entry.stat().st_size for entry in CACHE.iterdir()) <= 1_000_000
