"""A small host program's worth of the driver API, for the tests of the simulator itself."""

import ctypes
import os
import re
import shutil
import subprocess
from ctypes import byref, c_size_t, c_void_p

import numpy as np
import pytest
import simulator


class DriverError(Exception):
    pass


def call(name, *arguments):
    """Raises the name of the result, with all that the simulator had to say."""
    driver = simulator.load()
    if result := getattr(driver, name)(*arguments):
        text = ctypes.c_char_p()
        assert driver.cuGetErrorName(result, byref(text)) == 0
        raise DriverError(f"{text.value.decode()}: {simulator.take_refusals()}")


def create(name, *arguments):
    """Calls a function whose first parameter receives a handle."""
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


@pytest.fixture(autouse=True)
def in_context():
    with simulator.running():
        call("cuInit", 0)
        call("cuCtxPushCurrent_v2", create("cuDevicePrimaryCtxRetain", 0))
        yield
        call("cuCtxSynchronize")
        call("cuCtxPopCurrent_v2", None)


class Buffer:
    """An array on the device."""

    def __init__(self, array, stream=None):
        self.like = np.ascontiguousarray(array)
        self.size = c_size_t(self.like.nbytes)
        self.address = create("cuMemAlloc_v2", self.size)
        call(
            "cuMemcpyHtoDAsync_v2", self.address, c_void_p(self.like.ctypes.data), self.size, stream
        )

    def read(self, stream=None):
        array = np.empty_like(self.like)
        call("cuMemcpyDtoHAsync_v2", c_void_p(array.ctypes.data), self.address, self.size, stream)
        call("cuStreamSynchronize", stream)
        return array

    def free(self):
        call("cuMemFree_v2", self.address)


def pack(arguments):
    """The list of pointers that a launch takes. Scalars are NumPy's, so that they have a size."""
    values = [
        np.array(np.uint64(a.address.value) if isinstance(a, Buffer) else a) for a in arguments
    ]
    pointers = (c_void_p * len(values))(*(value.ctypes.data for value in values))
    pointers.values = values
    return pointers


class Module:
    def __init__(self, text):
        # Other compilers state their own version, which is newer than what they use.
        self.text = re.sub(r"\.version \S+", ".version 8.0", text)
        self.handle = create("cuModuleLoadDataEx", self.text.encode(), 0, None, None)

    def find(self, name):
        function = c_void_p()
        call("cuModuleGetFunction", byref(function), self.handle, name.encode())
        return function

    def launch(self, name, *arguments, grid=1, block=32, shared=0, stream=None):
        sizes = [int(n) for each in (grid, block) for n in (*np.atleast_1d(each), 1, 1)[:3]]
        call("cuLaunchKernel", self.find(name), *sizes, shared, stream, pack(arguments), None)

    def run(self, name, *arguments, **options):
        """Copies the arrays to the device, and returns what has become of them."""
        arguments = [Buffer(a) if isinstance(a, np.ndarray) else a for a in arguments]
        self.launch(name, *arguments, **options)
        buffers = [each for each in arguments if isinstance(each, Buffer)]
        arrays = [each.read() for each in buffers]
        for each in buffers:
            each.free()
        return arrays


def compile_with_nvcc(source):
    if not shutil.which("nvcc"):
        pytest.skip("it needs the CUDA toolkit")
    command = ["nvcc", "--ptx", "-arch=sm_80", "-std=c++20", source, "-o", "-"]
    # It does not survive a preloaded sanitizer.
    variables = {**os.environ, "LD_PRELOAD": ""}
    return subprocess.run(
        command, env=variables, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def write_kernel(body, header=""):
    """A module whose kernel `k` has its buffer's address in %rd0, its thread in %r0, its block in
    %r1, the address of 1024 shared bytes in %r2, and thread * 4 added to those two in %rd1 and %r3.
    """
    return f"""
.version 8.0
.target sm_80
.address_size 64
.extern .shared .align 16 .b8 dynamic[];
.entry k(.param .u64 buffer) {header} {{
  .reg .pred %p<4>; .reg .b32 %r<16>; .reg .b64 %rd<4>; .shared .align 16 .b8 tile[1024];
  ld.param.u64 %rd0, [buffer]; mov.u32 %r0, %tid.x; mov.u32 %r1, %ctaid.x; mov.u32 %r2, tile;
  mad.wide.u32 %rd1, %r0, 4, %rd0; mad.lo.u32 %r3, %r0, 4, %r2;
  {body}
}}"""
