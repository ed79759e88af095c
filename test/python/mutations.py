"""Cuts a program at seeded places and edits single tokens; each run must end with status 0 or 1.

python test/python/mutations.py [--count=200] PROGRAM COMMAND [FLAGS...]
"""

import argparse
import collections
import os
import random
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

EXECUTABLE = os.environ.get("RUSHLIGHT", Path(__file__).parents[2] / "build/bin/rushlight")
TOKEN = re.compile(rb'"[^"\n]*"|-?\d+(?:\.\d+(?:e[-+]?\d+)?)?|[%@!#^]?[\w.$]+|->|\S')
NUMBERS = [b"0", b"-1", b"1", b"3", b"65537", b"%d" % 2**31, b"%d" % (2**63 - 1), b"%d" % -(2**63)]
SECONDS = 120


def pick_token(text, generator):
    """From a random line, so that a long line of data counts as one."""
    while True:
        line = generator.choice(text.lines)
        if tokens := list(TOKEN.finditer(text, *line)):
            return generator.choice(tokens)


class Text(bytes):
    def __init__(self, data):
        self.lines = [line.span() for line in re.finditer(rb"(?m)^ *[^/\s].*", data)]


def edit(text, generator):
    """Mostly by a token of the same kind, which gets past the parser more often."""
    token = pick_token(text, generator)
    others = [pick_token(text, generator)[0] for _ in range(50)]
    alike = [other for other in others if other[:1] == token[0][:1] and other != token[0]]
    if token[0].lstrip(b"-")[:1].isdigit():
        alike = [number for number in NUMBERS if number != token[0]]
    is_alike = alike and generator.random() < 0.8
    new = generator.choice(alike if is_alike else [b"", token[0] + b" " + token[0], others[0]])
    return text[: token.start()] + new + text[token.end() :]


def cut(text, generator):
    return text[: generator.randrange(len(text))]


def try_mutant(text, mutate, seed, command, flags):
    """The exit status, or what went wrong."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "p.mlir").write_bytes(mutate(text, random.Random(seed)))
        words = [EXECUTABLE, command, "p.mlir", *flags]
        uncached = os.environ | {"RUSHLIGHT_CACHE_MB": "0"}
        try:
            done = subprocess.run(
                words, cwd=folder, env=uncached, capture_output=True, timeout=SECONDS
            )
        except subprocess.TimeoutExpired:
            return f"{mutate.__name__} {seed}: takes over {SECONDS} s"
    # The command turns a crash into a message and status 1, which must not pass for a refusal.
    is_clear = b"error" in done.stderr and b"internal error" not in done.stderr
    if done.returncode == 0 or (done.returncode == 1 and is_clear):
        return done.returncode
    return f"{mutate.__name__} {seed}: status {done.returncode}: {done.stderr[-300:]}"


def try_mutants(path, count, command, flags):
    """How often each outcome of `try_mutant` occurs."""
    text = Text(Path(path).read_bytes())
    jobs = [(text, mutate, seed, command, flags) for mutate in (cut, edit) for seed in range(count)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return collections.Counter(pool.map(lambda job: try_mutant(*job), jobs))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("program")
    parser.add_argument("command")
    parser.add_argument("flags", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    outcomes = try_mutants(options.program, options.count, options.command, options.flags)
    print(f"{options.program}: {outcomes.pop(0, 0)} accepted, {outcomes.pop(1, 0)} refused")
    sys.exit("\n".join(outcomes) or 0)
