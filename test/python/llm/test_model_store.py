"""The store of compiled models, with stand-ins for building and loading one."""

import os
import threading
from pathlib import Path

import pytest

from rushlight import Error
from rushlight.llm import _store


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("RUSHLIGHT_CACHE_MB", raising=False)
    return tmp_path / "cache/models"


def is_built(key, size=10, during=lambda: None, **options):
    """Fetches an entry, and tells whether that had to build it."""
    contents, builds = key.encode().ljust(size), []

    def build(path):
        builds.append(path.write_bytes(contents))
        during()

    def load(path):
        if path.read_bytes() != contents:
            raise Error("the file is corrupt")
        return "loaded"

    assert _store.fetch(key, build, load, **options) == "loaded"
    return bool(builds)


def test_each_key_is_built_once():
    assert [is_built(key) for key in "abab"] == [True, True, False, False]
    assert is_built("a", is_used=False)


def test_a_damaged_entry_is_built_again(folder, capsys):
    is_built("a")
    next(folder.glob("*.rush")).write_bytes(b"")
    assert [is_built("a"), is_built("a")] == [True, False]
    assert "does not load: the file is corrupt" in capsys.readouterr().err


@pytest.mark.parametrize("opened", ["models/*.rush", "models", "../cache"])
def test_nothing_is_taken_from_where_others_can_write(folder, opened):
    old_mask = os.umask(0)
    try:
        assert [is_built("a"), is_built("a")] == [True, False]
    finally:
        os.umask(old_mask)
    next(folder.parent.glob(opened)).chmod(0o777)
    assert is_built("a")


@pytest.mark.parametrize(
    ("variable", "value"), [("RUSHLIGHT_CACHE_MB", "0"), ("RUSHLIGHT_CACHE_DIR", "/dev/null/a")]
)
def test_it_works_without_a_cache_and_says_so(monkeypatch, capsys, variable, value):
    monkeypatch.setenv(variable, value)
    assert [is_built("a"), is_built("a")] == [True, True]
    assert "The next start will compile again" in capsys.readouterr().err


def test_those_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_CACHE_MB", "1")
    for key in "ab":
        is_built(key, 400_000)
    for path in folder.iterdir():
        os.utime(path, (1, 1))
    assert [is_built(key, 400_000) for key in "acab"] == [False, True, False, True]
    assert [is_built("d", 1_000_001) for _ in range(2)] == [True, True]
    assert sum(path.stat().st_size for path in folder.iterdir()) == 800_000


def test_an_interrupted_build_leaves_nothing(folder):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        is_built("a", during=interrupt)
    assert list(folder.iterdir()) == []


def test_only_old_drafts_are_removed(folder):
    is_built("a")
    for name in ("draft-old", "draft-new"):
        Path(folder, name).mkdir()
    os.utime(folder / "draft-old", (1, 1))
    is_built("b")
    assert [path.name for path in folder.glob("draft-*")] == ["draft-new"]


def test_two_first_starts_at_once_leave_one_entry(folder):
    barrier, results = threading.Barrier(2, timeout=30), []
    other = threading.Thread(target=lambda: results.append(is_built("a", during=barrier.wait)))
    other.start()
    results.append(is_built("a", during=barrier.wait))
    other.join()
    assert results == [True, True]
    assert len(list(folder.iterdir())) == 1
    assert not is_built("a")
