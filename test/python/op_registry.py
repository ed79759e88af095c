"""Reads the registry of ops from its source. Run it to rewrite docs/ops.md."""

import ast
import functools
import re
import textwrap

import torch
import torch.ao.quantization.fx._decomposed  # Defines the quantized_decomposed ops.
from harness import ROOT, Program

PAGE = ROOT / "docs/ops.md"


@functools.cache
def read_families():
    """The schemas in each file of definitions."""
    call = re.compile(r'ops\.add\w*\(((?:\s*"(?:[^"\\]|\\.)*")+)')
    families = {
        path.stem: [
            torch._C.parse_schema(ast.literal_eval(f"({text})"))
            for text in call.findall(path.read_text())
        ]
        for path in sorted((ROOT / "lib/Ops/ATen").glob("*.cpp"))
    }
    return {family: schemas for family, schemas in families.items() if schemas}


def read_schemas():
    return [schema for schemas in read_families().values() for schema in schemas]


@functools.cache
def read_names():
    return {Program.get_name(schema) for schema in read_schemas()}


@functools.cache
def read_synonyms():
    return dict(re.findall(r'\{"(\w+)", "(\w+)"\}', (ROOT / "lib/Ops/Registry.cpp").read_text()))


def is_defined(name):
    """Whether an op is registered, or is another spelling of one that is."""
    namespace, stem, *overload = name.split(".")
    stems = {stem, stem.removesuffix("_"), stem.removesuffix("_copy")}
    stems |= {read_synonyms().get(each, each) for each in stems}
    return any(".".join([namespace, each, *overload]) in read_names() for each in stems)


def list_names(names):
    return textwrap.fill(", ".join(names), 100, break_long_words=False)


def write_page():
    sections = [
        "# Ops",
        textwrap.fill(
            f"Rushlight defines these {len(read_names())} overloads, among them all that PyTorch "
            "tags `core`. Each view also has its copying form (`transpose_copy`), and each other "
            "op its in-place form (`add_`). The tracer handles numbers, strings and containers. "
            "[Numerics](numerics.md) says how results compare with PyTorch's, and lists the limits "
            "of single ops. `python test/python/op_registry.py` writes this page.",
            100,
        ),
    ]
    for family, schemas in read_families().items():
        names = sorted(Program.get_name(schema).removeprefix("aten.") for schema in schemas)
        title = re.sub(r"(?<=.)[A-Z]", lambda letter: f" {letter[0].lower()}", family)
        sections += [f"## {title}", list_names(f"`{name}`" for name in names)]
    synonyms = (f"`{other}` (`{usual}`)" for other, usual in read_synonyms().items())
    return "\n\n".join([*sections, "## Other names", list_names(synonyms)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(write_page())
