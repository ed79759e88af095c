"""Every op definition against eager PyTorch."""

import pkgutil
import re
import zlib
from importlib import import_module

import op_cases
import op_registry
import pytest
import torch
from harness import Program
from op_cases import CASES

from rushlight._compiler import is_op_defined

for module in pkgutil.iter_modules(op_cases.__path__):
    import_module(f"op_cases.{module.name}")

# PyTorch's schemas hide that these may return their operand, or views of it.
UNDECLARED_ALIASES = {"broadcast_tensors", "dropout", "feature_dropout", "meshgrid", "type_as"}
UNDECLARED_ALIASES |= {"_cast_Float", "_cast_Long", "atleast_1d", "atleast_2d", "atleast_3d"}


def list_runs():
    """Compiling is the cost, so beyond each function's first run all but a slice are `slow`."""
    seen = set()
    for name in CASES:
        for flags in [(), ("-O0",)]:
            function, label = name.partition("-")[0], name + "".join(flags)
            is_quick = function not in seen or zlib.crc32(label.encode()) % 8 == 0
            seen.add(function)
            yield pytest.param(name, flags, id=label, marks=[] if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("name", "flags"), list(list_runs()))
def test_agrees_with_pytorch(name, flags):
    function, sizes, tolerances = CASES[name]
    torch.manual_seed(0)
    Program(function, sizes=sizes).compare(*flags, **tolerances)


def test_schemas_are_pytorchs():
    import_module("torchvision")
    for schema in op_registry.read_schemas():
        text = str(schema).replace("b|a", "a|b")
        if schema.name.removeprefix("aten::") in UNDECLARED_ALIASES:
            text = text.replace("(a)", "")
        # Nor do they say that the gradients of a GPU's attention take None for some tensors.
        if re.fullmatch(r"aten::_scaled_dot_product_\w+_attention_backward", schema.name):
            text = text.replace("Tensor?", "Tensor")
        known = torch._C._jit_get_schemas_for_operator(schema.name)
        assert text in [str(each).replace("b|a", "a|b") for each in known]


def test_every_definition_has_a_case():
    called = set().union(*(Program(function).op_names for function, _, _ in CASES.values()))
    assert op_registry.read_names() - called == set()


def test_every_core_op_is_defined():
    core = [
        Program.get_name(schema)
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("aten::")
        and torch.Tag.core in torch._C._get_operation_overload(schema.name, schema.overload_name)[2]
    ]
    assert len(core) > 150
    assert [name for name in core if not is_op_defined(name)] == []


def test_the_list_of_ops_is_up_to_date():
    assert op_registry.PAGE.read_text() == op_registry.write_page(), "run op_registry.py"
