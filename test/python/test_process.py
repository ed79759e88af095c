"""The process around a program stays healthy: descriptors, memory, threads, forks and debuggers."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from conftest import unsanitized

PRELUDE = '''
import os, sys, numpy as np, rushlight

def write(op, size=4, dtype="f32"):
    path = f"{op}{size}{dtype}{os.getpid()}.mlir"
    with open(path, "w") as file:
        file.write(f"""!t = !torch.vtensor<[{size}],{dtype}>
        func.func @forward(%x: !t) -> !t {{
          %0 = torch.aten.{op} %x : !t -> !t
          return %0 : !t
        }}""")
    return path

def succeeds_in_child(action):
    if (child := os.fork()) == 0:
        import signal
        signal.alarm(60)
        os._exit(0 if action() else 1)
    return os.waitpid(child, 0)[1] == 0

def list_threads():
    return {int(name) for name in os.listdir("/proc/self/task")}

x = np.float32([1, -2, 3, -4])
'''


@pytest.fixture
def script(rushlight):
    """Runs Python code in a process of its own."""

    def run(code, *launcher, **variables):
        Path("script.py").write_text(PRELUDE + textwrap.dedent(code))
        env = {key: value for key, value in os.environ.items() if key != "RUSHLIGHT_THREADS"}
        command = [*launcher, sys.executable, "script.py"]
        done = subprocess.run(
            command, env=env | variables, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_programs_hold_no_descriptors_and_keep_their_own_kernels(script):
    script("""
        negate, magnitude = write("neg"), write("abs")
        programs = [rushlight.load(negate), rushlight.load(magnitude)]
        before = os.listdir("/proc/self/fd")
        programs += [rushlight.load(path) for path in [negate, magnitude] * 20]
        assert os.listdir("/proc/self/fd") == before
        for number, program in enumerate(programs):
            assert (program(x) == (abs(x) if number % 2 else -x)).all()
        assert "rushlight-kernels" in open("/proc/self/maps").read()
        del programs, program
        assert "rushlight-kernels" not in open("/proc/self/maps").read()
    """)


def test_small_files_are_not_kept_open(script):
    script("""
        from safetensors.numpy import save_file
        with open("p.mlir", "w") as file:
            file.write('''!t = !torch.vtensor<[4],f32>
            func.func @forward(%x: !t) -> !t {
              %w = torch.vtensor.literal(dense_resource<w> : tensor<4xf32>) : !t
              %0 = torch.aten.mul.Tensor %x, %w : !t, !t -> !t
              return %0 : !t
            }''')
        save_file({"w": x}, "w.safetensors")
        before = os.listdir("/proc/self/fd")
        programs = [rushlight.load("p.mlir", "w.safetensors")]
        programs[0].save("p.rush", weights="inline")
        programs.append(rushlight.load("p.rush"))
        assert os.listdir("/proc/self/fd") == before
        assert all((program(x) == x * x).all() for program in programs)
    """)


def test_the_name_of_kernels_leads_to_no_later_descriptor(script):
    """A debugger opens these names, and would wait for ever on a pipe."""
    script("""
        import ctypes
        program = rushlight.load(write("neg"))
        pipes = [os.pipe() for _ in range(8)]
        names = []

        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_char_p), ctypes.c_size_t)
        def note(library, _):
            names.append(library[1].decode())
            return 0

        ctypes.CDLL(None).dl_iterate_phdr(note, None)
        (name,) = [name for name in names if name.startswith("/proc/")]
        assert name.startswith(f"/proc/{os.getpid()}/") and not os.path.exists(name)
    """)


@unsanitized
def test_compiling_gives_its_memory_back(script):
    script("""
        import ctypes, gc

        class Heap(ctypes.Structure):
            _fields_ = [(f"field{number}", ctypes.c_size_t) for number in range(10)]

        mallinfo2 = ctypes.CDLL(None).mallinfo2
        mallinfo2.restype = Heap

        def measure_after(sizes):
            for size in sizes:
                rushlight.load(write("t", f"{size},{size}"), cache=False)
            gc.collect()
            return mallinfo2().field7

        before = measure_after(range(100, 110))
        assert measure_after(range(110, 130)) - before < 20 * 2000
    """)


@unsanitized
def test_programs_share_their_temporaries_and_results(script):
    script("""
        def load(rows):
            with open("p.mlir", "w") as file:
                file.write(f'''!t = !torch.vtensor<[{rows},16],f32>
                !w = !torch.vtensor<[16,16],f32>
                func.func @forward(%x: !t, %w: !w) -> !t {{
                  %0 = torch.aten.mm %x, %w : !t, !w -> !t
                  %1 = torch.aten.mm %0, %w : !t, !w -> !t
                  return %1 : !t
                }}''')
            return rushlight.load("p.mlir")

        def count_resident_mb():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20

        programs = {rows: load(rows) for rows in range(500_001, 500_005)}
        rows, weight = np.ones((500_005, 16), "f4"), np.eye(16, dtype="f4")
        resident = [count_resident_mb()]
        for count, program in programs.items():
            assert program(rows[:count], weight)[-1, -1] == 1
            resident.append(count_resident_mb())
        assert resident[1] - resident[0] > 50 and resident[-1] - resident[1] < 20, resident
        del programs, program
        assert count_resident_mb() - resident[0] < 20
    """)


@unsanitized
def test_compiling_needs_no_new_thread(script):
    script(
        """
        import resource, threading, rushlight._compiler
        with open("p.mlir", "w") as file:
            file.write('''!a = !torch.vtensor<[4],f32>
            !b = !torch.vtensor<[3],f32>
            func.func @forward(%a: !a, %b: !b) -> (!a, !b) {
              %0 = torch.aten.neg %a : !a -> !a
              %1 = torch.aten.abs %b : !b -> !b
              return %0, %1 : !a, !b
            }''')
        holds_the_pool = rushlight.load("p.mlir", threads=2, cache=False)
        # Idle threads take the stacks that the C library has kept, and no new one fits.
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (300 << 20),) * 2)
        try:
            while True:
                threading.Thread(target=threading.Event().wait, daemon=True).start()
        except RuntimeError:
            pass
        assert (rushlight.load("p.mlir", threads=2, cache=False)(x, x[:3])[0] == -x).all()
        """,
        "prlimit",
        f"--stack={512 << 20}",
        OPENBLAS_NUM_THREADS="1",
    )


def test_a_child_compiles_though_forked_during_a_compilation(script):
    script("""
        import threading, time
        path, is_done = write("neg"), threading.Event()

        def keep_compiling():
            while not is_done.is_set():
                rushlight.load(path, cache=False)

        thread = threading.Thread(target=keep_compiling)
        thread.start()
        try:
            for number in range(8):
                time.sleep(number / 300)
                assert succeeds_in_child(lambda: rushlight.load(path, cache=False)(x)[0] == -1)
        finally:
            is_done.set()
    """)


@pytest.mark.skipif(not shutil.which("readelf"), reason="it needs readelf")
@pytest.mark.parametrize("cpu", ["x86-64", "neoverse-n1"])
def test_kernels_need_only_the_c_library(rushlight, cpu):
    Path("p.mlir").write_text("""
        !half = !torch.vtensor<[37],f16>
        !brain = !torch.vtensor<[37],bf16>
        !double = !torch.vtensor<[37],f64>
        func.func @forward(%h: !half, %b: !brain, %d: !double) -> (!half, !brain, !double) {
          %0 = torch.aten.sin %h : !half -> !half
          %1 = torch.aten.fmod.Tensor %b, %b : !brain, !brain -> !brain
          %2 = torch.aten.sin %d : !double -> !double
          return %0, %1, %2 : !half, !brain, !double
        }""")
    rushlight("compile", "p.mlir", f"--cpu={cpu}", "-o", "p.rush")
    data = Path("p.rush").read_bytes()
    Path("kernels.so").write_bytes(data[data.index(b"\x7fELF") :])
    listing = subprocess.check_output(["readelf", "-d", "--dyn-syms", "kernels.so"], text=True)
    needed = {line.split()[-1] for line in listing.splitlines() if "GLOBAL DEFAULT  UND" in line}
    assert "[libm.so.6]" in listing and "sin" in needed
    assert not [name for name in needed if name.startswith("__")]


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="it runs code for x86-64")
def test_halves_without_instructions_for_them(script):
    script("""
        def convert(array, to, code):
            a, b = (f"!torch.vtensor<[{len(array)}],f{bits}>" for bits in (array.itemsize * 8, to))
            with open("p.mlir", "w") as file:
                file.write(f'''func.func @forward(%x: {a}) -> {b} {{
                  %code = torch.constant.int {code}
                  %0 = torch.prims.convert_element_type %x, %code : {a}, !torch.int -> {b}
                  return %0 : {b}
                }}''')
            with np.errstate(all="ignore"):
                expected = array.astype(f"f{to // 8}")
            for optimize in (True, False):
                got = rushlight.load("p.mlir", cpu="x86-64", optimize=optimize)(array)
                np.testing.assert_array_equal(got, expected)
                assert (np.signbit(got) == np.signbit(expected)).all()
            return expected

        exact = convert(np.arange(1 << 16, dtype="u2").view("f2"), 32, 6)
        finite = np.unique(exact[np.isfinite(exact)])
        ties = np.concatenate([(finite[1:] + finite[:-1]) / 2, np.float32([65520, -65520])])
        near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
        convert(np.concatenate([exact, ties, *near, np.float32([1e-40, 1e30])]), 16, 5)
    """)


def test_flushing_belongs_to_each_call(script):
    """Neither the code, nor what loading computes, nor the workers keep an earlier mode."""
    script("""
        import torch
        with open("p.mlir", "w") as file:
            file.write('''!t = !torch.vtensor<[1000000],f32>
            func.func @forward(%x: !t) -> (!t, !t) {
              %tiny = torch.constant.float 1.0e-40
              %w = torch.vtensor.literal(dense_resource<w> : tensor<1000000xf32>) : !t
              %0 = torch.aten.mul.Scalar %x, %tiny : !t, !torch.float -> !t
              %1 = torch.aten.mul.Tensor %w, %w : !t, !t -> !t
              %2 = torch.aten.mul.Tensor %x, %1 : !t, !t -> !t
              return %0, %2 : !t, !t
            }''')
        ones, weights = np.ones(1_000_000, "f4"), {"w": np.full(1_000_000, 1e-20, "f4")}
        torch.set_flush_denormal(True)
        program = rushlight.load("p.mlir", weights, threads=2)
        for flushes in [False, True] * 5:
            torch.set_flush_denormal(flushes)
            for result in program(ones):
                assert ((result.view("i4") == 0) == flushes).all()
    """)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two CPUs")
def test_threads_follow_pytorch_and_not_its_binding(script):
    script(
        """
        import torch

        def start_workers(action):
            before = list_threads()
            return action(), list_threads() - before

        torch.set_num_threads(1)
        program, workers = start_workers(lambda: rushlight.load(write("neg")))
        assert not workers and len(os.sched_getaffinity(0)) == 1
        torch.set_num_threads(2)
        _, (worker,) = start_workers(lambda: program(x))
        assert len(os.sched_getaffinity(worker)) > 1

        fixed = rushlight.load(write("neg"), threads=1)
        os.environ["RUSHLIGHT_THREADS"] = "1"
        also_fixed = rushlight.load(write("neg"))
        torch.set_num_threads(3)
        assert not start_workers(lambda: (fixed(x), also_fixed(x)))[1]
        """,
        OMP_PROC_BIND="close",
        OMP_PLACES="threads",
    )


def test_each_process_and_fork_draws_its_own_numbers(script):
    code = """
        with open("p.mlir", "w") as file:
            file.write('''!t = !torch.vtensor<[4],f32>
            func.func @forward(%x: !t) -> !t {
              %n = torch.constant.none
              %0 = torch.aten.rand_like %x, %n, %n, %n, %n, %n
                  : !t, !torch.none, !torch.none, !torch.none, !torch.none, !torch.none -> !t
              return %0 : !t
            }''')
        free, seeded = rushlight.load("p.mlir"), rushlight.load("p.mlir", seed=7)

        def draw():
            print(free(x), seeded(x), sep=";", flush=True)
            return "torch" not in sys.modules

        assert succeeds_in_child(draw) and succeeds_in_child(draw) and draw()
    """
    lines = (script(code) + script(code)).splitlines()
    free, seeded = zip(*(line.split(";") for line in lines), strict=True)
    assert (len(set(free)), len(set(seeded))) == (6, 1)
