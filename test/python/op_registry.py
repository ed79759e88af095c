"""What the registry of ops holds. Run it to rewrite docs/ops.md."""

import functools
import re
import textwrap

import torch
import torch.ao.quantization.fx._decomposed  # Defines the quantized_decomposed ops.
import transformers.integrations.moe  # noqa: F401 (Defines that package's ops.)
from harness import ROOT, Program

from rushlight import _compiler
from rushlight.llm._capture import blocks  # noqa: F401 (Defines the op of our own.)

PAGE = ROOT / "docs/ops.md"


@functools.cache
def read_families():
    """The schemas in each file of definitions."""
    families = sorted(_compiler.list_op_families().items())
    return {family: list(map(torch._C.parse_schema, schemas)) for family, schemas in families}


def read_schemas():
    return [schema for schemas in read_families().values() for schema in schemas]


@functools.cache
def read_names():
    return {Program.get_name(schema) for schema in read_schemas()}


def list_names(names):
    return textwrap.fill(", ".join(names), 100, break_long_words=False)


def write_page():
    sections = [
        "# Ops",
        textwrap.fill(
            f"Rushlight defines these {len(read_names())} overloads, among them all that PyTorch "
            "tags `core`. Each view also has its copying form (`transpose_copy`), and each other "
            "op its in-place form (`add_`). The tracer handles numbers, strings and containers. "
            "A prim that does what an ATen op does, such as `prims.sin`, is another name of it. "
            "[Numerics](numerics.md) says how results compare with PyTorch's, and lists the limits "
            "of single ops. `python test/python/op_registry.py` writes this page.",
            100,
        ),
    ]
    for family, schemas in read_families().items():
        names = sorted(Program.get_name(schema).removeprefix("aten.") for schema in schemas)
        title = re.sub(r"(?<=.)[A-Z]", lambda letter: f" {letter[0].lower()}", family)
        sections += [f"## {title}", list_names(f"`{name}`" for name in names)]
    synonyms = (f"`{other}` (`{usual}`)" for other, usual in _compiler.list_op_synonyms().items())
    return "\n\n".join([*sections, "## Other names", list_names(synonyms)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(write_page())
