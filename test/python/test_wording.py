"""A message names an option as its reader would write it."""

import platform
from pathlib import Path

import pytest

import rushlight as package

WHOLE = """!t = !torch.vtensor<[2],f32>
func.func @forward(%x: !t) -> !t {
  %0 = torch.aten.neg %x : !t -> !t
  return %0 : !t
}
"""
CUT_OFF = WHOLE.partition("  return")[0]
UNTYPED = WHOLE.replace("<[2],f32>", "")
OTHER_CPU = "neoverse-n1" if platform.machine() == "x86_64" else "x86-64-v3"


@pytest.mark.parametrize(
    ("text", "flags", "keywords", "for_command", "for_python"),
    [
        (CUT_OFF, [], {}, "pass --salvage to", "pass salvage=True to"),
        (CUT_OFF, ["--salvage"], {"salvage": True}, "--return=line:3", 'returns="line:3"'),
        (WHOLE, ["--return=x"], {"returns": "x"}, "--return takes", "returns= takes"),
        (WHOLE, ["--return=%7"], {"returns": "%7"}, "--return=%7:", "returns=%7:"),
        (WHOLE, [f"--cpu={OTHER_CPU}"], {"cpu": OTHER_CPU}, "--cpu=host", 'cpu="host"'),
        (UNTYPED, [], {}, "--input=0:", "call the function"),
    ],
)
def test_flags_and_keywords(rushlight, text, flags, keywords, for_command, for_python):
    Path("p.mlir").write_text(text)
    assert for_command in rushlight("run", "p.mlir", *flags, status=1).stderr
    with pytest.raises(package.Error) as caught:
        _ = package.load("p.mlir", **keywords).inputs
    assert for_python in str(caught.value) and "--" not in str(caught.value)
