"""Measures what `rushlight serve` gives several clients, and its memory over many requests."""

import argparse
import contextlib
import http.client
import json
import random
import re
import secrets
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil

from .generation.files import TRAINED_NAME
from .options import parse_positive

_WORDS = ("time", "river", "little", "house", "because", "green", "walked", "old", "sea", "and")
_STAGES = 10
_SETTLING_SECONDS = 10


class _Server:
    def __init__(self, model: str, flags: list[str]) -> None:
        self._key = secrets.token_hex(16)
        own = ["--host=127.0.0.1", "--port=0", f"--api-key={self._key}"]
        command = [sys.executable, "-m", "rushlight.llm", "serve", model, *flags, *own]
        self._process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert self._process.stderr
        for line in self._process.stderr:
            print(line, end="", file=sys.stderr)
            if greeting := re.search(r"Serving .*:(\d+)/v1", line):
                self._port = int(greeting[1])
                return
        sys.exit("error: the server did not start")

    def close(self) -> None:
        self._process.terminate()
        print(self._process.communicate()[1], end="", file=sys.stderr)

    def send(self, path: str, body: Any = None) -> contextlib.closing[http.client.HTTPConnection]:
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=600)
        headers = {"content-type": "application/json", "authorization": f"Bearer {self._key}"}
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        return contextlib.closing(connection)

    def measure_idle_memory(self) -> int:
        """Its resident bytes, once every sequence has ended and given back its pages."""
        deadline = time.monotonic() + _SETTLING_SECONDS
        while time.monotonic() < deadline:
            with self.send("/status") as connection:
                status = json.load(connection.getresponse())
            if not status["sequences"] and not status["held_pages"]:
                return int(psutil.Process(self._process.pid).memory_info().rss)
            time.sleep(0.05)
        sys.exit(f"error: all clients have left, but the server's status is {status}")


def _make_request(generator: random.Random, words: int, tokens: int) -> dict[str, Any]:
    prompt = " ".join(generator.choices(_WORDS, k=words))
    return {"prompt": prompt, "max_tokens": tokens, "ignore_eos": True}


def _stream(server: _Server, request: dict[str, Any]) -> int:
    """The number of tokens that came."""
    fields = {"stream": True, "stream_options": {"include_usage": True}}
    with server.send("/v1/completions", request | fields) as connection:
        response = connection.getresponse()
        events = response.read().split(b"\n\n")
    if events[-2:] != [b"data: [DONE]", b""]:
        sys.exit(f"error: a request failed with {response.status}: {events[-2:]}")
    return int(json.loads(events[-3].removeprefix(b"data: "))["usage"]["completion_tokens"])


def _time_clients(server: _Server, requests: list[dict[str, Any]]) -> float:
    """The tokens a second that they get together, with the time of their prompts."""
    with ThreadPoolExecutor(len(requests)) as clients:
        began = time.perf_counter()
        count = sum(clients.map(lambda request: _stream(server, request), requests))
        return count / (time.perf_counter() - began)


def _measure_throughput(server: _Server, options: argparse.Namespace) -> None:
    generator = random.Random(0)
    _stream(server, _make_request(generator, 16, 4))
    alone: list[float] = []
    together: list[float] = []
    for _ in range(options.rounds):
        for rates, count in ((alone, 1), (together, options.clients)):
            requests = [_make_request(generator, 16, options.tokens) for _ in range(count)]
            rates.append(_time_clients(server, requests))
    one, all_ = statistics.median(alone), statistics.median(together)
    print(f"One client gets {one:.0f} tokens/s, and {options.clients} get {all_:.0f}: ", end="")
    print(f"{all_ / one:.2f} times as many.", flush=True)


def _visit(server: _Server, number: int) -> None:
    """Every fourth client leaves: in turn from a stream, and while it waits for a whole answer."""
    generator = random.Random(number)
    request = _make_request(generator, generator.choice([4, 8, 16, 80]), generator.randint(1, 6))
    if number % 4:
        _stream(server, request)
        return
    is_streamed = bool(number % 8)
    request |= {"max_tokens": 200, "stream": is_streamed}
    with server.send("/v1/completions", request) as connection:
        if is_streamed:
            connection.getresponse().readline()
        else:
            time.sleep(0.02)


def _measure_memory(server: _Server, options: argparse.Namespace) -> None:
    sizes, done = [], 0
    with ThreadPoolExecutor(options.clients) as clients:
        for stage in range(1, _STAGES + 1):
            end = options.requests * stage // _STAGES
            list(clients.map(lambda number: _visit(server, number), range(done, end)))
            sizes.append(f"{server.measure_idle_memory() / 1e6:.1f}")
            done = end
    print(f"Resident MB after each tenth of {done} requests: {', '.join(sizes)}.")


def main() -> None:
    epilog = "Other flags, such as --quantize=q8_0, go to the server."
    parser = argparse.ArgumentParser(
        "scripts/bench serving", description=__doc__, epilog=epilog, allow_abbrev=False
    )
    add = parser.add_argument
    add("model", nargs="?", default=TRAINED_NAME, metavar="MODEL", help="(%(default)s)")
    add("--only", choices=["throughput", "memory"], help="measure one of the two")
    add("--clients", type=parse_positive, default=8, help="at once (%(default)s)")
    add("--tokens", type=parse_positive, default=128, help="for each timed client (%(default)s)")
    add("--rounds", type=parse_positive, default=3, help="of timing (%(default)s)")
    add("--requests", type=parse_positive, default=1000, help="for the memory (%(default)s)")
    options, flags = parser.parse_known_args()
    with contextlib.closing(_Server(options.model, flags)) as server:
        if options.only != "memory":
            _measure_throughput(server, options)
        if options.only != "throughput":
            _measure_memory(server, options)


if __name__ == "__main__":
    main()
