"""Runs the commands of docs/debugging.md, in order, and compares what they print."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_commands_print_what_the_page_shows(executable, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    folders = [Path(executable).parent, Path(sys.executable).parent, os.environ["PATH"]]
    environment = {**os.environ, "PATH": os.pathsep.join(map(str, folders))}
    blocks = re.findall(
        r"```console\n(.*?)```", (ROOT / "docs/debugging.md").read_text(), re.DOTALL
    )
    steps = [step.split("\n", 1) for step in re.split(r"(?m)^\$ ", "".join(blocks))[1:]]
    assert len(steps) > 10
    for command, shown in steps:
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
            check=False,
        )
        assert done.returncode == (1 if ": error: " in shown else 0), done.stdout
        pattern = ".*".join(map(re.escape, shown.split("...")))
        assert re.fullmatch(pattern, done.stdout, re.DOTALL), f"{command}\n{done.stdout}"
