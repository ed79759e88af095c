"""Every op definition against eager PyTorch."""

import ast
import re

import pytest
import torch
from harness import ROOT, Program, check
from op_cases import CASES, networks, pointwise, shapes  # noqa: F401

# PyTorch's schemas hide that these may return their operand.
UNDECLARED_ALIASES = {"aten::dropout", "aten::type_as"}


def read_schemas():
    for path in (ROOT / "lib/Ops/ATen").glob("*.cpp"):
        literal = r'"(?:[^"\\]|\\.)*"'
        for match in re.finditer(rf"ops\.add\w*\(((?:\s*{literal})+)", path.read_text()):
            yield torch._C.parse_schema(ast.literal_eval(f"({match[1]})"))


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_pytorch(name):
    function, sizes, tolerances = CASES[name]
    torch.manual_seed(0)
    check(function, sizes=sizes, **tolerances)


def test_schemas_are_pytorchs():
    schemas = list(read_schemas())
    assert len(schemas) > 300
    for schema in schemas:
        if schema.name in UNDECLARED_ALIASES:
            schema = torch._C.parse_schema(str(schema).replace("(a)", ""))
        known = torch._C._jit_get_schemas_for_operator(schema.name)
        assert str(schema).replace("b|a", "a|b") in [str(s).replace("b|a", "a|b") for s in known]


def test_every_definition_has_a_case():
    called = set().union(*(Program(function).op_names for function, _, _ in CASES.values()))
    defined = {
        f"{schema.name.replace('::', '.')}.{schema.overload_name}".rstrip(".")
        for schema in read_schemas()
    }
    assert defined - called == set()
