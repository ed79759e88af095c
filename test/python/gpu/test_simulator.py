"""Plants faults in small kernels, beside the same kernels without them, and checks the counters."""

import numpy as np
import pytest
import simulator
from simulator_host import DriverError, Module, call, in_context, write_kernel  # noqa: F401

POISON = 0x7FF77FF7
STORE_OWN = "st.shared.u32 [%r3], %r0;"
COPY = "cp.async.ca.shared.global [%r3], [%rd1], 4; cp.async.commit_group;"
ONE_BLOCK = "setp.eq.u32 %p0, %r1, 0; @!%p0 ret;"
LOAD_OWN = "ld.shared.u32 %r5, [%r3];"
MMA = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%rd2, %rd3}, {%rd0}, {%rd0}, {%rd0, %rd0};"


def run(body, words=64, header="", data=None, **options):
    data = np.zeros(words, np.uint32) if data is None else data
    return Module(write_kernel(body, header)).run("k", data, **{"block": 64, **options})[0]


def load_from(partner):
    return f"xor.b32 %r4, %r3, {partner * 4}; ld.shared.u32 %r5, [%r4];"


def below(thread):
    return f"setp.lt.u32 %p0, %r0, {thread};"


# In each, "<good|bad>" stands for the one difference.
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("<add|addle>.u32 %r4, %r0, 1;", "INVALID_PTX.*line 10: unknown instruction"),
        ("add<|.rq>.f32 %r4, %r0, %r0;", "unknown instruction"),
        ("add.u32 %r4, <%r0|%rd0>, 1;", "'%rd0' has the wrong size"),
        ("mov.u32 %r4, <%laneid|%clock>;", "unknown operand '%clock'"),
        (
            "ld.global.u32 %r4, [%rd1+<0|4>];",
            "ADDRESS.*thread 63: stray.*offset 256 of .* 256 bytes",
        ),
        ("st.global.u32 [%rd1+<0|-4>], 1;", "thread 0: stray.*offset -4 "),
        ("mov.u64 %rd2, <%rd0|8>; ld.u32 %r4, [%rd2];", "0x8, which is not device memory"),
        ("ld.shared.u32 %r4, [%r3+<768|772>];", "thread 63: stray.*1024 bytes of shared memory"),
        (".local .b32 x[4]; st.local.u32 [x+<12|16>], 1;", "stray.*16 bytes of local memory"),
        ("ld.param.u32 %r4, [buffer+<4|8>];", "stray.*8 bytes of parameters"),
        ("ld.global.v2.u32 {%r4, %r5}, [%rd0+<8|4>];", "MISALIGNED.*8 bytes at offset 4"),
        ("cp.async.ca.shared.global [%r3], [%rd1+<0|2>], 4, 0;", "MISALIGNED"),
        ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r4}, [%r2+<16|8>];", "MISALIGNED"),
        (
            f"{STORE_OWN} <bar.sync 0;|bar.warp.sync -1;> {load_from(32)}",
            "race in shared.*no barrier",
        ),
        (f"{load_from(32)} <bar.sync 0;|> {STORE_OWN}", "race in shared"),
        (f"{STORE_OWN} <bar.warp.sync -1;|> {load_from(1)}", "reads.*wrote with no bar.warp.sync"),
        (f"{load_from(1)} <bar.warp.sync -1;|> {STORE_OWN}", "writes.*read with no bar.warp.sync"),
        (f"ld.shared.u32 %r5, [%r2]; <bar.sync 0;|> {below(1)} @%p0 {STORE_OWN}", "race in shared"),
        (f"{below(1)} @%p0 {STORE_OWN} <bar.sync 0;|> ld.shared.u32 %r5, [%r2];", "race in shared"),
        ("st.shared.u32 [%r2], <7|%r0>;", "race in shared memory: it writes offset 0"),
        (f"{STORE_OWN} ld.shared.u8 %r5, [%r3+<3|4>];", "race in shared"),
        (
            f"{COPY} <cp.async.wait_group 0;|bar.sync 0;> {LOAD_OWN}",
            "cp.async that it has not waited",
        ),
        (f"{COPY} cp.async.wait_group <0|1>; {LOAD_OWN}", "cp.async that it has not waited"),
        (f"{COPY} <cp.async.wait_all;|> {STORE_OWN}", "cp.async that it has not waited"),
        (f"{COPY} cp.async.wait_all; <bar.sync 0;|> {load_from(32)}", "race in shared"),
        ("st.global.u32 [%rd1], <1|%r1>;", "race in global.*wrote in another block"),
        (
            "setp.eq.u32 %p0, %r1, 0; @%p0 st.u32 [%rd1], 1; @<|!>%p0 ld.u32 %r4, [%rd1];",
            "another block",
        ),
        (
            f"{below(1)} @%p0 red.add.u32 [%rd0], 1; ld<.volatile|>.u32 %r4, [%rd0];",
            "race in global",
        ),
        (
            f"{ONE_BLOCK} st.u32 [%rd1], 1; <bar.sync 0;|> ld.u32 %r4, [%rd0];",
            "race in global",
        ),
        (
            f"{ONE_BLOCK} st.u32 [%rd1], 1; ld.global<|.nc>.u32 %r4, [%rd1];",
            "non-coherent load",
        ),
        (f"{below('<64|40>')} @%p0 bar.sync 0;", "thread 32: divergent barrier"),
        (f"{below('<64|32>')} @!%p0 ret; bar.sync 0;", "divergent barrier: thread 32 has exited"),
        (f"{below('<64|32>')} @%p0 bra L; bar.sync 0; ret;\nL: bar.sync 0;", "32 waits at line 10"),
        (
            f"{below(16)} @!%p0 bra L; shfl.sync.bfly.b32 %r4, %r0, 1, 31, <65535|-1>;"
            "L: bar.sync 0;",
            "absent lanes: it waits for the lanes 0xffff0000",
        ),
        (
            f"{below(16)} @!%p0 ret; shfl.sync.bfly.b32 %r4, %r0, <8|16>, 31, -1;",
            "reads from lane 16",
        ),
        ("vote.sync.ballot.b32 %r4, %p0, <-1|-2>;", "thread (0|32): absent lanes: its mask"),
        (f"{below('<32|31>')} @!%p0 ret; {MMA}", "absent lanes"),
        (
            "T: .branchtargets L; and.b32 %r4, %r0, <0|1>; brx.idx %r4, T; L:",
            "entry 1 of a table of 1",
        ),
        (
            f"{below('<0|1>')} @%p0 trap;",
            r"kernel k, line 10, block \(\d, 0, 0\), thread 0: .*trapped",
        ),
    ],
)
def test_a_planted_fault_is_refused(body, message):
    before, choices, after = body.replace(">", "<").split("<")
    good, bad = (before + choice + after for choice in choices.split("|"))
    run(good, grid=2)
    with pytest.raises(DriverError, match=message):
        run(bad, grid=2)


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ({"grid": 1}, {"grid": 0}),
        ({"grid": (1, 2)}, {"grid": (1, 65536)}),
        ({"block": (1, 1, 64)}, {"block": (1, 1, 65)}),
        ({"block": 256}, {"block": 257}),
        (
            {"header": ".maxntid 2048", "block": 1024},
            {"header": ".maxntid 2048", "block": (64, 17)},
        ),
        ({"header": ".maxntid 64"}, {"header": ".maxntid 63"}),
        ({"header": ".reqntid 64"}, {"header": ".reqntid 65"}),
        ({"shared": 47 << 10}, {"shared": (47 << 10) + 1}),
    ],
)
def test_a_launch_past_the_limits_is_refused(good, bad):
    run("", **good)
    with pytest.raises(DriverError, match=r"INVALID_VALUE.*kernel k: .* past the limits"):
        run("", **bad)


def test_more_shared_memory_must_be_asked_for():
    module = Module(write_kernel("st.shared.u32 [dynamic+99996], 1;"))
    with pytest.raises(DriverError, match="past the limit"):
        call("cuFuncSetAttribute", module.find("k"), 8, 163 << 10)
    call("cuFuncSetAttribute", module.find("k"), 8, 100_000)
    module.run("k", np.zeros(1), shared=100_000)


@pytest.mark.parametrize("body", ["", LOAD_OWN, ".local .b32 x; ld.local.u32 %r5, [x];"])
def test_fresh_registers_and_memory_are_poisoned(body):
    assert (run(f"{body} st.global.u32 [%rd1], %r5;") == POISON).all()


def test_the_order_of_blocks_varies():
    body = "atom.add.u32 %r4, [%rd0], 1; mad.wide.u32 %rd2, %r4, 4, %rd0; st.u32 [%rd2+4], %r1;"
    orders = {tuple(run(body, 10, grid=9, block=1)[1:]) for _ in range(8)}
    assert len(orders) > 1 and all(sorted(order) == list(range(9)) for order in orders)


def test_lanes_meet_again_wherever_their_blocks_are_placed():
    body = """
      T: .branchtargets A, B, J; rem.u32 %r4, %r0, 3; mov.u32 %r5, 0; brx.idx %r4, T;
      J: activemask.b32 %r6; add.u32 %r6, %r6, %r5; st.u32 [%rd1], %r6; ret;
      A: add.u32 %r5, %r5, 10;
      B: add.u32 %r5, %r5, 2; bra J;"""
    assert run(body).view(np.int32).tolist() == ([11, 1, -1] * 22)[:64]


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("lop3.b32 %r4, 0xf0f0f0f0, 0xcccccccc, 0xaaaaaaaa, 0x6a", 0x6A6A6A6A),
        ("prmt.b32 %r4, 0x7f80, 0, 0x0198", 0x807F00FF),
        ("bfe.s32 %r4, 0x80000000, 28, 8", 0xFFFFFFF8),
        ("bfi.b32 %r4, 0xff, 1, 28, 8", 0xF0000001),
        ("bmsk.clamp.b32 %r4, 28, 40", 0xF0000000),
        ("szext.wrap.s32 %r4, 0x18, 36", 0xFFFFFFF8),
        ("shr.s32 %r4, -5, 40", 0xFFFFFFFF),
        ("shl.b32 %r4, 1, 32", 0),
        ("add.sat.s32 %r4, 0x7fffffff, 1", 0x7FFFFFFF),
        ("min.relu.s32 %r4, -3, 5", 0),
        ("max.relu.s16x2 %r4, 0xfffe0002, 0xffff8000", 2),
        ("min.u16x2 %r4, 0xfffe0002, 0x00078000", 0x00070002),
        ("add.s16x2 %r4, 0x0001ffff, 0x00020003", 0x00030002),
        ("cvt.sat.u8.s32 %r4, 300", 255),
        ("cvt.rzi.s32.f32 %r4, 0f7fc00000", 0),
        ("cvt.rna.tf32.f32 %r4, 0f3f801000", 0x3F802000),
        ("mul.ftz.f32 %r4, 0f80800000, 0f3f000000", 0x80000000),
        ("mul.ftz.f32 %r4, 0f00000001, 0f7f000000", 0),
        ("min.f32 %r4, 0f00000000, 0f80000000", 0x80000000),
        ("sub.f32 %r4, 0f7f800000, 0f7f800000", 0x7FFFFFFF),
        # The product is a tie, which only the tiny addend breaks.
        ("fma.rn.bf16x2 %r4, 0x3f883f88, 0x3f883f88, 0x0d808d80", 0x3F913F90),
    ],
)
def test_edges_of_instructions(instruction, expected):
    assert run(f"{instruction}; st.u32 [%rd1], %r4;")[0] == expected


@pytest.mark.parametrize(
    ("name", "function", "relative", "absolute"),
    [
        ("ex2", np.exp2, 2**-22, 0),
        ("lg2", np.log2, 2**-22, 2**-22),
        ("rcp", np.reciprocal, 2**-23, 0),
        ("sqrt", np.sqrt, 2**-23, 0),
        ("rsqrt", lambda x: x**-0.5, 2**-22.9, 0),
        ("sin", np.sin, 0, 2**-20.5),
        ("cos", np.cos, 0, 2**-20.5),
        ("tanh", np.tanh, 2**-11, 0),
    ],
)
def test_approximations_err_within_their_bounds(name, function, relative, absolute):
    x = np.linspace(0.01, 3, 256, dtype=np.float32)
    body = f"ld.f32 %r4, [%rd1]; {name}.approx.f32 %r4, %r4; st.f32 [%rd1], %r4;"
    result, exact = run(body, data=x, block=256), function(x.astype(float))
    assert (abs(result - exact) <= np.maximum(relative * abs(exact), absolute)).all()
    assert (result != exact.astype(np.float32)).mean() > 0.1


@pytest.mark.parametrize(
    ("access", "stride", "conflicts"),
    [
        ("ld.shared.u32 %r5", 4, 0),
        ("ld.shared.u32 %r5", 0, 0),
        ("ld.shared.u8 %r5", 1, 0),
        ("ld.shared.u32 %r5", 8, 1),
        ("ld.shared.u32 %r5", 128, 31),
        ("ld.shared.u32 %r5", 132, 0),
        ("ld.shared.u64 %rd2", 8, 0),
        ("ld.shared.u64 %rd2", 16, 2),
        ("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r5, %r6}", 128, 14),
        ("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r5, %r6}", 144, 0),
    ],
)
def test_bank_conflicts_are_counted(access, stride, conflicts):
    run(f"mad.lo.u32 %r4, %r0, {stride}, %r2; {access}, [%r4];", block=32, shared=8192)
    counters = simulator.read_counters().kernels["k"]
    assert (counters.shared_requests, counters.bank_conflicts) == (1, conflicts)
    assert counters.conflicts_by_line == ({10: conflicts} if conflicts else {})


@pytest.mark.parametrize(
    ("stride", "offset", "lanes", "sectors", "used"),
    [
        (4, 0, 32, 4, 128),
        (-4, 124, 32, 4, 128),
        (4, 4, 32, 5, 128),
        (64, 0, 9, 9, 36),
        (0, 0, 32, 1, 4),
    ],
)
def test_the_use_of_sectors_is_counted(stride, offset, lanes, sectors, used):
    address = f"mad.wide.s32 %rd2, %r0, {stride}, %rd0; {below(lanes)}"
    run(f"{address} @%p0 ld.global.u32 %r4, [%rd2+{offset}];", 256, block=32)
    counters = simulator.read_counters()
    assert (counters.launches, counters.load_sectors, counters.load_bytes) == (1, sectors, used)
    assert counters.sector_use == used / sectors / 32
    assert counters.unused_bytes_by_line.total() == sectors * 32 - used
