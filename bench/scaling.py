"""Shows how the cost of a call grows with the size of a KV cache, and with a sequence's length.

python bench/scaling.py pages EXPORT.mlir   a sharktank export with the function decode_bs1
python bench/scaling.py tokens
"""

import argparse
import json
import os
import re
import statistics
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
RUSHLIGHT = os.environ.get("RUSHLIGHT", str(HERE.parent / "build/bin/rushlight"))
ROUNDS = 5


def bench(program: Path, *flags: str) -> dict[str, float]:
    command = [RUSHLIGHT, "bench", str(program), "--json", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    report: dict[str, float] = json.loads(done.stdout)
    return report


def compare_pages(export: Path) -> None:
    signature = re.search(r"@decode_bs1\(.*", export.read_text())
    if not signature:
        raise SystemExit(f"{export} has no function decode_bs1")
    widths = re.findall(r"!torch\.tensor<\[\?,(\d+)\],(\w+)>", signature[0])
    step = ["1x1xi64=1", "1xi64=40", "1xi64=39", "1x2xi64=3 7"]
    times: dict[int, list[float]] = {16: [], 16_000: []}
    for _ in range(ROUNDS):
        for pages, measured in times.items():
            caches = [f"{pages}x{width}x{dtype}" for width, dtype in widths]
            inputs = [f"--input={value}" for value in step + caches]
            measured.append(bench(export, "--function=decode_bs1", *inputs)["median_ms"])
    for pages, measured in times.items():
        print(f"{pages:6} pages: {statistics.median(measured):.3f} ms a step")


def compare_tokens() -> None:
    previous: tuple[int, float] | None = None
    for tokens in (512, 1280, 2560, 5120):
        report = bench(HERE / "attention.mlir", f"--size=s0={tokens}", "--runs=3")
        memory = report["peak_rss_mb"]
        line = f"{tokens:6} tokens: {report['median_ms']:7.0f} ms {memory:6.0f} MB"
        if previous:
            line += f", {1000 * (memory - previous[1]) / (tokens - previous[0]):.0f} kB a new token"
        print(line)
        previous = tokens, memory


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    subjects = parser.add_subparsers(dest="subject", required=True)
    subjects.add_parser("pages").add_argument("export", type=Path)
    subjects.add_parser("tokens")
    options = parser.parse_args()
    if options.subject == "pages":
        compare_pages(options.export)
    else:
        compare_tokens()


if __name__ == "__main__":
    main()
