"""Every op that torch-mlir's dialect declares is one that Rushlight runs."""

import importlib.util
import re
from pathlib import Path

LACKING = {
    "onnx.rotary_embedding": "torch-mlir makes it midway through its own conversion from ONNX",
    "prim.Load": "TorchScript replaces it with the value before a graph is finished",
    "prim.Store": "TorchScript erases it before a graph is finished",
    "promote_dtypes": "it occurs only in the regions that describe dtypes, which never run",
}

# These are parts of other ops, or declarations, which the tracer reads and never runs.
STRUCTURE = re.compile(
    r"attr|method|slot|class_type|nn_module|global_slot(\.init|\.module_initializer)?|operator"
    r"|initialize\.global_slots|.*_terminator|.*\.yield(\.\w+)?|prim\.Loop\.condition"
)

# The ops that have a syntax of their own. All others parse with no operands.
PROGRAM = """
!t = !torch.vtensor<[?],f32>
!m = !torch.nn.Module<"M">
func.func @main(%x: !t) {
  %none = torch.constant.none
  %one = torch.constant.int 1
  %half = torch.constant.float 0.5
  %number = "torch.constant.number"() <{value = 1 : i64}> : () -> !torch.number
  %yes = torch.constant.bool true
  %text = torch.constant.str ""
  %cpu = torch.constant.device "cpu"
  %value = torch.vtensor.literal(dense<1.0> : tensor<1xf32>) : !t
  %tensor = torch.tensor.literal(dense<1.0> : tensor<1xf32>) : !torch.tensor
  %any = torch.derefine %x : !t to !torch.any
  %cast = torch.tensor_static_info_cast %x : !t to !torch.vtensor
  %copy = torch.copy.to_tensor %cast : !torch.tensor
  %back = torch.copy.to_vtensor %copy : !torch.vtensor
  torch.overwrite.tensor.contents %x overwrites %copy : !t, !torch.tensor
  %list = torch.prim.ListConstruct : () -> !torch.list<int>
  %dict = torch.prim.DictConstruct keys() values() -> !torch.dict<str, int>
  %items = torch.prim.tolist(%x) : !t -> !torch.list<float>
  %m = torch.prim.CreateObject !m
  torch.prim.SetAttr %m["a"] = %x : !m, !t
  %slot = torch.prim.GetAttr %m["a"] : !m -> !t
  %called = torch.prim.CallMethod %m["f"] () : !m, () -> !t
  %entered = torch.prim.Enter %m : !m
  torch.global_slot.set @g = %x : !t
  %global = torch.global_slot.get @g : !t
  torch.prim.If %yes -> () { torch.prim.If.yield } else { torch.prim.If.yield }
  torch.prim.Loop %one, %yes, init() {
  ^bb0(%trip: !torch.int):
    torch.prim.Loop.condition %yes, iter()
  } : (!torch.int, !torch.bool) -> ()
  torch.shape.calculate { torch.shape.calculate.yield }
      shapes { torch.shape.calculate.yield.shapes }
  torch.dtype.calculate { torch.dtype.calculate.yield }
      dtypes { torch.dtype.calculate.yield.dtypes }
  torch.runtime.assert %yes, ""
  %s = torch.symbolic_int "s" {min_val = 0, max_val = 9} : !torch.int
  torch.bind_symbolic_shape %x, [%s], affine_map<()[s0] -> (s0)> : !t
  torch.prim.Print(%one) : !torch.int
  %formatted = torch.aten.format(%text) : !torch.str -> !torch.str
  torch.prim.Store "a", %x : !t
  %loaded = torch.prim.Load "a" : !t
  %dtype = torch.promote_dtypes %list, %list : (!torch.list<int>, !torch.list<int>) -> !torch.int
  %packed = torch.linear_params.create %x : !t
  OTHERS
  return
}
torch.global_slot "private" @g : !t
"""


def read_declared_names():
    (package,) = importlib.util.find_spec("torch_mlir").submodule_search_locations
    text = Path(package, "dialects/_torch_ops_gen.py").read_text()
    return set(re.findall(r'OPERATION_NAME = "torch\.(.+)"', text))


def test_all_but_a_hundredth_are_supported(rushlight):
    declared = read_declared_names()
    assert len(declared) > 800
    assert len(LACKING) <= len(declared) / 100

    # Operands do not matter, as the tracer lists the ops that it lacks before it runs any.
    others = declared - set(re.findall(r"torch\.([\w.]+)", PROGRAM))
    calls = [f'"torch.{name}"() : () -> ()' for name in others if not STRUCTURE.fullmatch(name)]
    Path("all.mlir").write_text(PROGRAM.replace("OTHERS", "\n".join(calls)))
    messages = rushlight("compile", "all.mlir", "-o", "all.rush", status=1).stderr
    unsupported = set(re.findall(r"error: (\S+): this op is not supported", messages))
    assert unsupported == LACKING.keys(), messages
