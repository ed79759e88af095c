"""Runs StableHLO in XLA. It needs `jax`, which is large, and which scripts/setup.sh leaves out."""

import io
import re

import jax
import numpy as np
from harness import as_array, as_tensor
from jax.extend import backend
from jax.extend.mlir import refine_polymorphic_shapes
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from jaxlib.mlir.passmanager import PassManager

jax.config.update("jax_enable_x64", True)
stablehlo.register_stablehlo_passes()


class NotStatic(Exception):
    """A size is still unknown, or XLA has no op for what it turned out to be."""


def specialize(text, inputs):
    """The text with the sizes of these inputs. It raises if they fail a check."""
    with make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        types = ",".join(
            str(ir.RankedTensorType.get(given.shape, argument.type.element_type))
            for given, argument in zip(inputs, module.body.operations[0].arguments, strict=True)
        )
        if "?" in text and inputs:
            pipeline = f"builtin.module(stablehlo-refine-arguments{{types='{types}'}})"
            PassManager.parse(pipeline).run(module.operation)
        stream = io.BytesIO()
        module.operation.write_bytecode(stream)
    try:
        bytecode = refine_polymorphic_shapes(stream.getvalue())
    except Exception as error:
        if re.search(r"has dynamic shapes|operand dimension \(0\)", str(error)):
            raise NotStatic(str(error)) from None
        raise
    with make_ir_context():
        return str(ir.Module.parse(bytecode))


def run(text, *inputs):
    client = backend.get_backend("cpu")
    options = backend.get_compile_options(1, 1)
    executable = client.compile_and_load(specialize(text, inputs), client.devices(), options)
    results = executable.execute([jax.device_put(as_array(each)) for each in inputs])
    return [as_tensor(np.array(each)) for each in results]
