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


@pytest.mark.parametrize(
    ("left", "sizes"), [(torch.uint8, "symbolic"), (torch.int8, "static")], ids=str
)
def test_crossed_products(left, sizes):
    """The last tile and the last panel are partial, and the second depth spans several blocks."""
    torch.manual_seed(0)
    weights = [torch.randint(-128, 128, (k, 29), dtype=torch.int8) for k in (144, 9008)]
    x = torch.randint(0, 256, (103, 9008)).to(left)
    program = Program(
        lambda x, y: (torch._int_mm(x, weights[0]), torch._int_mm(y, weights[1])),
        x[:, :144].contiguous(),
        x,
        sizes=sizes,
    )
    assert list_schedules(program, "znver1").count("right=crossed") == 2
    if not {"avx2", "sse4a"} <= FLAGS:
        pytest.skip("this machine cannot run code for znver1")
    program.results = [(x[:, : len(w)].double() @ w.double()).int() for w in weights]
    program.compare("--cpu=znver1")
