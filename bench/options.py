"""What the benchmarks' command lines share."""

import argparse
from pathlib import Path

RESULTS = Path(__file__).resolve().parents[1] / "build/results"


def parse_positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not '{text}'")
    return int(text)
