"""Rewrites docs/onnx-ops.md: the ONNX ops that are defined, and with --cases how they fare."""

import argparse
import collections
import re
import textwrap

import onnx
import onnx_cases

from rushlight import _compiler

PAGE = onnx_cases.ROOT / "docs/onnx-ops.md"
CASES_TITLE = "## The node cases"
OLDEST_OPSET = 7


def fill(text, **options):
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False, **options)


def list_names(names):
    return ", ".join(f"`{name}`" for name in names)


def list_ops():
    """The part of the page that follows from the registry."""
    introduced = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        key = schema.domain, schema.name
        introduced[key] = min(schema.since_version, introduced.get(key, schema.since_version))
    domains = collections.defaultdict(list)
    defined = set()
    for domain, name, opsets in _compiler.list_onnx_ops():
        defined.add((domain, name))
        is_late = opsets[0] > max(introduced.get((domain, name), opsets[0]), OLDEST_OPSET)
        domains[domain].append(f"`{name}`" + (f" (from opset {opsets[0]})" if is_late else ""))
    sections = [
        "# ONNX ops",
        fill(
            f"Rushlight defines these {len(defined)} ops of [ONNX](onnx.md), each with the meaning "
            f"that it has in the model's opset, from {OLDEST_OPSET} on. An attribute or a mode "
            "that a definition does not know is an error. `python test/python/onnx_registry.py` "
            "writes this page."
        ),
    ]
    for domain, names in domains.items():
        sections += [f"## {domain or 'The default domain'}", fill(", ".join(names))]
    lacking = sorted(name for domain, name in introduced if (domain, name) not in defined)
    return "\n\n".join([*sections, "## Not defined", fill(list_names(lacking)), ""])


def summarize_cause(message):
    """The first error, without its place and its operands."""
    cause = message.splitlines()[0].split("error: ")[-1]
    cause = re.sub(r"^(in '\w+': )?(input \d+: )?| \(\d+ uses?.*", "", cause)
    return re.sub(r"!torch\.(\w+)<.*>", r"\1", cause)


def list_cases():
    counts, refused = collections.Counter(), collections.defaultdict(list)
    for case, outcome, cause in onnx_cases.run_cases(onnx_cases.load_cases()):
        counts[outcome] += 1
        if outcome == "refused":
            refused[summarize_cause(cause)].append(case.name.removeprefix("test_"))
        elif outcome != "passed":
            print(f"{outcome}: {case.name}: {cause}", flush=True)
    total = counts.total()
    summary = fill(
        f"The `onnx` package, version {onnx.__version__}, has {total:,} node cases without "
        f"strings. Read from `.onnx` files, {counts['passed']:,} of them "
        f"({counts['passed'] / total:.1%}) pass at the package's own tolerances. Of another "
        f"{counts['random']}, whose values are random, only the types are compared. "
        f"{counts['unreachable']} expect more precision than their graphs can give, and get what "
        "the package's own evaluator computes. "
        f"{counts['crashed']} crash, {counts['wrong']} miss the tolerance, and the "
        f"{counts['refused']} below are errors. `python test/python/onnx_cases.py` runs them."
    )
    misses = [fill(f"`{name}` {note}.") for name, note in onnx_cases.KNOWN_MISSES.items()]
    items = [
        fill(f"- {cause}: {list_names(names)}", subsequent_indent="  ")
        for cause, names in sorted(refused.items())
    ]
    return "\n\n".join([CASES_TITLE, summary, *misses, "\n".join(items)]) + "\n"


def read_cases_section():
    return CASES_TITLE + PAGE.read_text().split(CASES_TITLE)[1]


def read_refused():
    """The cases that the page lists as errors."""
    items = read_cases_section().split("\n- ", 1)[1]
    return {f"test_{name}" for name in re.findall(r"`(\w+)`", items)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", action="store_true", help="run all node cases, for minutes")
    cases = list_cases() if parser.parse_args().cases else read_cases_section()
    PAGE.write_text(list_ops() + cases)
