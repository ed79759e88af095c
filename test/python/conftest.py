import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("RUSHLIGHT_BUILD", ROOT / "build"))
IS_SANITIZED = "ASAN_OPTIONS" in os.environ
unsanitized = pytest.mark.skipif(IS_SANITIZED, reason="sanitizers change the size of all things")


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """Child processes find the package too, and no test sees the user's code cache."""
    os.environ["PYTHONPATH"] = str(BUILD / "python")
    os.environ["RUSHLIGHT_CACHE_DIR"] = str(tmp_path_factory.mktemp("code-cache"))


@pytest.fixture(scope="session")
def executable():
    return os.environ.get("RUSHLIGHT", str(ROOT / "build/bin/rushlight"))


@pytest.fixture
def rushlight(executable, tmp_path, monkeypatch):
    """Runs the command in the test's own folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        done = subprocess.run([executable, *arguments], timeout=120, check=False, **options)
        assert done.returncode == status, done.stderr
        return done

    return call
