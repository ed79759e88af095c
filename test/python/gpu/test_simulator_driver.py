"""The rules that the stand-ins for the driver and cuBLAS hold their callers to."""

import ctypes
import signal
import subprocess
import sys
from ctypes import byref, c_float, c_longlong, c_size_t, c_uint, c_void_p
from pathlib import Path

import numpy as np
import pytest
import simulator
from simulator_host import Buffer, DriverError, Module, call, create, pack, write_kernel
from simulator_host import in_context as in_context

BLOCKING, NON_BLOCKING = 0, 1
GLOBAL_MODE, RELAXED_MODE = 0, 2
INCREMENT = "ld.u32 %r4, [%rd0]; add.u32 %r4, %r4, 1; st.u32 [%rd0], %r4;"
DOUBLE = "ld.u32 %r4, [%rd0]; add.u32 %r4, %r4, %r4; st.u32 [%rd0], %r4;"


class KernelNode(ctypes.Structure):
    _fields_ = (("function", c_void_p), ("sizes", c_uint * 7), ("pointers", c_void_p * 4))


def make_counter(value=1):
    buffer = Buffer(np.int32([value]))
    call("cuCtxSynchronize")
    return buffer


def launch(body, buffer, stream=None):
    Module(write_kernel(body)).launch("k", buffer, block=1, stream=stream)


def describe_node(body, buffer):
    parameters = pack([buffer])
    function = Module(write_kernel(body)).find("k")
    node = KernelNode(function, (1, 1, 1, 1, 1, 1, 0), (ctypes.addressof(parameters),))
    node.parameters = parameters
    return byref(node)


def instantiate(graph):
    return create("cuGraphInstantiateWithFlags", graph, c_longlong(0))


def run_child(code, **settings):
    return subprocess.run(
        [sys.executable, "-c", f"from ctypes import *\ncuda = CDLL('libcuda.so.1')\n{code}"],
        env=simulator.environment(**settings),
        capture_output=True,
        text=True,
        check=False,
    )


def test_work_is_done_only_when_it_is_awaited():
    buffer, array = make_counter(5), np.int32([0])
    call("cuMemcpyDtoHAsync_v2", c_void_p(array.ctypes.data), buffer.address, buffer.size, None)
    with pytest.raises(DriverError, match="NOT_READY"):
        call("cuStreamQuery", None)
    assert array == 0
    call("cuStreamQuery", None)
    assert array == 5


@pytest.mark.parametrize(
    ("flags", "waits", "expected"),
    [(NON_BLOCKING, False, 1), (NON_BLOCKING, True, 2), (BLOCKING, False, 2)],
)
def test_only_events_and_the_legacy_stream_order_streams(flags, waits, expected):
    buffer, stream, event = (
        make_counter(),
        create("cuStreamCreate", flags),
        create("cuEventCreate", 0),
    )
    launch(INCREMENT, buffer, stream)
    call("cuEventRecord", event, stream)
    if waits:
        call("cuStreamWaitEvent", None, event, 0)
    assert buffer.read() == expected


def test_an_early_free_fails_the_context():
    buffer = make_counter()
    launch(INCREMENT, buffer)
    buffer.free()
    illegal_address = 700
    assert [simulator.load().cuCtxSynchronize() for _ in range(2)] == [illegal_address] * 2
    assert "has been freed" in simulator.take_refusals()
    with pytest.raises(DriverError, match="has been freed"):
        buffer.free()


def test_an_early_unload_fails():
    module = Module(write_kernel(""))
    module.launch("k", make_counter())
    call("cuModuleUnload", module.handle)
    with pytest.raises(DriverError, match="unloaded before it ran"):
        call("cuCtxSynchronize")


def test_a_context_is_needed():
    context = create("cuCtxPopCurrent_v2")
    with pytest.raises(DriverError, match="INVALID_CONTEXT"):
        make_counter()
    call("cuCtxPushCurrent_v2", context)


def test_copies_are_checked_and_fresh_memory_is_poisoned():
    buffer = Buffer(np.zeros(2, np.float32))
    fresh = create("cuMemAlloc_v2", buffer.size)
    with pytest.raises(DriverError, match="stray access to 9 bytes"):
        call("cuMemcpyDtoDAsync_v2", buffer.address, fresh, c_size_t(9), None)
    with pytest.raises(DriverError, match="is an address on a device"):
        call("cuMemcpyHtoDAsync_v2", buffer.address, fresh, buffer.size, None)
    call("cuMemcpyDtoDAsync_v2", buffer.address, fresh, buffer.size, None)
    assert np.isnan(buffer.read()).all()


def test_an_ignored_refusal_fails_the_test():
    with pytest.raises(AssertionError, match="cuMemFree"), simulator.running():
        simulator.load().cuMemFree_v2(c_void_p(8))


@pytest.mark.parametrize(("dependencies", "expected"), [(1, 4), (0, 3)])
def test_a_graph_keeps_only_the_order_that_it_states(dependencies, expected):
    buffer, graph = make_counter(), create("cuGraphCreate", 0)
    add = "cuGraphAddKernelNode_v2"
    first = create(add, graph, None, c_size_t(0), describe_node(INCREMENT, buffer))
    create(add, graph, byref(first), c_size_t(dependencies), describe_node(DOUBLE, buffer))
    call("cuGraphLaunch", instantiate(graph), None)
    assert buffer.read() == expected


def test_an_update_affects_only_later_launches():
    first, second, graph = make_counter(), make_counter(10), create("cuGraphCreate", 0)
    node = create("cuGraphAddKernelNode_v2", graph, None, c_size_t(0), describe_node(DOUBLE, first))
    executable = instantiate(graph)
    call("cuGraphLaunch", executable, None)
    call("cuGraphExecKernelNodeSetParams_v2", executable, node, describe_node(DOUBLE, second))
    call("cuGraphLaunch", executable, None)
    assert (first.read(), second.read()) == (2, 20)
    counters = simulator.read_counters()
    assert (counters.graph_launches, counters.node_updates, counters.launches) == (2, 1, 2)
    call("cuGraphDestroy", graph)
    with pytest.raises(DriverError, match="no such graph"):
        call("cuGraphExecKernelNodeSetParams_v2", executable, node, describe_node(DOUBLE, first))


@pytest.mark.parametrize("rejoins", [True, False])
def test_a_capture_follows_events(rejoins):
    buffer, event, graph = make_counter(), create("cuEventCreate", 0), c_void_p()
    origin, other = (create("cuStreamCreate", NON_BLOCKING) for _ in range(2))
    call("cuStreamBeginCapture_v2", origin, RELAXED_MODE)
    Buffer(np.zeros(1))
    launch(INCREMENT, buffer, origin)
    call("cuEventRecord", event, origin)
    call("cuStreamWaitEvent", other, event, 0)
    launch(DOUBLE, buffer, other)
    if not rejoins:
        with pytest.raises(DriverError, match="UNJOINED"):
            call("cuStreamEndCapture", origin, byref(graph))
        return
    call("cuEventRecord", event, other)
    call("cuStreamWaitEvent", origin, event, 0)
    call("cuStreamEndCapture", origin, byref(graph))
    assert buffer.read(origin) == 1
    call("cuGraphLaunch", instantiate(graph), origin)
    assert buffer.read(origin) == 4


@pytest.mark.parametrize(
    ("action", "error"),
    [
        (lambda stream, buffer: call("cuStreamSynchronize", stream), "UNSUPPORTED"),
        (lambda stream, buffer: call("cuCtxSynchronize"), "UNSUPPORTED"),
        (lambda stream, buffer: call("cuStreamGetId", stream, byref(c_longlong())), "UNSUPPORTED"),
        (lambda stream, buffer: buffer.free(), "UNSUPPORTED"),
        (lambda stream, buffer: buffer.read(stream), "UNSUPPORTED.*pageable"),
        (lambda stream, buffer: launch("", buffer), "IMPLICIT"),
    ],
)
def test_what_a_capture_forbids(action, error):
    buffer, stream = make_counter(), create("cuStreamCreate", BLOCKING)
    call("cuStreamBeginCapture_v2", stream, GLOBAL_MODE)
    with pytest.raises(DriverError, match=f"STREAM_CAPTURE_{error}"):
        action(stream, buffer)
    with pytest.raises(DriverError, match="INVALIDATED"):
        call("cuStreamEndCapture", stream, byref(c_void_p()))


def test_settings_and_counters_of_a_child(tmp_path):
    code = """
value, context, address = c_int(), c_void_p(), c_void_p()
def ask(function, *arguments):
    print(function(byref(value), *arguments) or value.value)
ask(cuda.cuDeviceGetCount), cuda.cuInit(0), ask(cuda.cuDeviceGetCount), ask(cuda.cuDriverGetVersion)
ask(cuda.cuDeviceGetAttribute, 75, 0), ask(cuda.cuDeviceGetAttribute, 75, 3)
cuda.cuDevicePrimaryCtxRetain(byref(context), 1), cuda.cuCtxSetCurrent(context)
print(*(cuda.cuMemAlloc_v2(byref(address), c_size_t(600)) for _ in range(2)), flush=True)
"""
    file = tmp_path / "counters"
    settings = {"gpus": 4, "arch": "75,90", "driver": 11080, "memory": 1000, "counters": file}
    not_initialized, out_of_memory = 3, 2
    printed = list(map(int, run_child(code, **settings).stdout.split()))
    assert printed == [not_initialized, 4, 11080, 7, 9, 0, out_of_memory]
    assert simulator.read_counters(file).live_bytes == 600
    touching = run_child(code + "string_at(address, 1)", **settings)
    assert touching.returncode == -signal.SIGSEGV or "DEADLYSIGNAL" in touching.stderr


@pytest.mark.slow
def test_pytorch_finds_no_gpu_in_it():
    code = "import simulator, torch; simulator.load(); assert not torch.cuda.is_available()"
    subprocess.run([sys.executable, "-Werror", "-c", code], cwd=Path(__file__).parent, check=True)


def call_gemm(a, b, c, transposes, sizes, leading, types=(0, 0, 0), beta=0):
    """The arrays have a batch first, and lie in memory as they are. Returns the status and `c`."""
    cublas, handle, compute_32f = ctypes.CDLL(str(simulator.CUBLAS)), c_void_p(), 68
    assert cublas.cublasCreate_v2(byref(handle)) == 0
    buffers = [Buffer(each) for each in (a, b, c)]
    left, right, result = (
        (buffer.address, dtype, size, c_longlong(buffer.like[0].size))
        for buffer, dtype, size in zip(buffers, types, leading, strict=True)
    )
    factors = byref(c_float(2)), *left, *right, byref(c_float(beta))
    status = cublas.cublasGemmStridedBatchedEx(
        handle, *transposes, *sizes, *factors, *result, len(c), compute_32f, -1
    )
    return status, buffers[2].read()


@pytest.mark.parametrize("transposes", [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize(("dtype", "code", "beta"), [("f4", 0, 0), ("f2", 2, 3)])
def test_cublas_is_column_major(transposes, dtype, code, beta):
    a, b, c = np.random.default_rng(0).integers(-9, 9, (3, 2, 8, 8)).astype(dtype)
    status, result = call_gemm(a, b, c, transposes, (3, 5, 7), (8, 8, 8), [code] * 3, beta)
    # Each row of NumPy's is a column to cuBLAS.
    left, right = (
        x if flag else x.swapaxes(1, 2) for x, flag in zip((a, b), transposes, strict=True)
    )
    c[:, :5, :3] = 2 * (left[:, :3, :7] @ right[:, :7, :5]).swapaxes(1, 2) + beta * c[:, :5, :3]
    assert status == 0 and simulator.read_counters().gemms == 1
    np.testing.assert_array_equal(result, c)


@pytest.mark.parametrize(
    ("transposes", "leading", "types", "status", "message"),
    [
        ((0, 0), (2, 7, 3), (0, 0, 0), 7, "is 2, but must be at least 3"),
        ((1, 0), (3, 7, 3), (0, 0, 0), 7, "is 3, but must be at least 7"),
        ((0, 1), (3, 4, 3), (0, 0, 0), 7, "is 4, but must be at least 5"),
        ((0, 0), (3, 7, 2), (0, 0, 0), 7, "is 2, but must be at least 3"),
        ((0, 0), (3, 7, 3), (2, 0, 0), 15, "do not go together"),
        ((0, 0), (3, 7, 3), (2, 2, 14), 15, "do not go together"),
    ],
)
def test_cublas_checks_its_arguments(transposes, leading, types, status, message):
    arrays = np.zeros((3, 1, 8, 8), np.float32)
    assert call_gemm(*arrays, transposes, (3, 5, 7), leading, types)[0] == status
    assert message in simulator.take_refusals()
