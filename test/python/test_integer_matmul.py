"""Matmuls of bytes are exact on every dot product instruction that this machine has."""

from pathlib import Path

import pytest
import torch
from harness import Program
from kernel_listing import list_schedules
from odd_programs import byte_matmuls, record

FLAGS = set(Path("/proc/cpuinfo").read_text().split())
# A CPU, the flags that its code needs, and what multiplies there.
CPUS = [
    ("x86-64-v2", {"sse4_2"}, "i16-dot"),
    ("x86-64-v3", {"avx2"}, "i16-dot"),
    ("x86-64-v4", {"avx512bw"}, "i16-dot"),
    ("alderlake", {"avx_vnni", "gfni"}, "i8-dot"),
    ("cascadelake", {"avx512_vnni"}, "i8-dot"),
    ("sapphirerapids", {"amx_int8"}, "amx"),
]


@pytest.mark.parametrize(("cpu", "needs", "tiles"), CPUS, ids=[each[0] for each in CPUS])
def test_results(cpu, needs, tiles):
    program = record(byte_matmuls, "static")
    assert f"{tiles}-tiles" in list_schedules(program, cpu)
    if not needs <= FLAGS:
        pytest.skip(f"this machine cannot run code for {cpu}")
    program.compare(f"--cpu={cpu}")


@pytest.mark.parametrize("flags", [[], ["-O0"]])
def test_unknown_sizes(flags):
    record(byte_matmuls, "unknown").compare(*flags)


@pytest.mark.parametrize("left", [torch.uint8, torch.int8], ids=str)
def test_extreme_bytes_do_not_saturate(left):
    """The depth spans several blocks, and the rows too."""
    ends = torch.tensor([torch.iinfo(left).min, torch.iinfo(left).max], dtype=left)
    x = ends[torch.arange(700) % 2, None].expand(-1, 9000)
    weight = torch.tensor([-128, 127], dtype=torch.int8).repeat(9000, 40)
    program = Program(lambda x, y: (torch._int_mm(x, weight), torch._int_mm(x, y)), x, weight)
    # PyTorch's own products saturate on CPUs without VNNI.
    program.results = [(x.double() @ weight.double()).int()] * 2
    program.compare()
