"""Writes each fuzzer's seeds to a folder of its name: seeds.py RUSHLIGHT FOLDER."""

import io
import json
import re
import runpy
import struct
import subprocess
import sys
from pathlib import Path

import gguf
import iree.runtime
import numpy as np
from safetensors.numpy import save

TESTS = Path(__file__).resolve().parents[1]
ARRAYS = {
    "matrix": np.arange(12, dtype="f4").reshape(3, 4),
    "half": np.ones((2, 1, 3), "f2"),
    "flags": np.array([True, False]),
    "scalar": np.array(7),
    "empty": np.zeros((0, 5), "i2"),
}


def list_npy():
    for array in [*ARRAYS.values(), np.asfortranarray(ARRAYS["matrix"]).astype(">c8"), [None]]:
        for version in (1, 2, 3):
            file = io.BytesIO()
            np.lib.format.write_array(file, np.asarray(array), (version, 0))
            yield file.getvalue() * version


def list_npz():
    for write in (np.savez, np.savez_compressed):
        for arrays in (ARRAYS, {"turned": ARRAYS["matrix"].astype(">f8").T}):
            file = io.BytesIO()
            write(file, **arrays)
            yield file.getvalue()


def list_safetensors():
    yield save(ARRAYS, metadata={"format": "pt"})
    for key, array in ARRAYS.items():
        yield save({key: array})
    header = json.dumps({"odd": {"dtype": "F64", "shape": [1], "data_offsets": [1, 9]}}).encode()
    yield struct.pack("<Q", len(header)) + header + bytes(9)


def list_index():
    yield json.dumps({"metadata": {"total_size": 1}, "weight_map": {"matrix": "absent"}}).encode()


def list_gguf(scratch):
    writer = gguf.GGUFWriter(scratch, "llama")
    writer.add_array("nested", [["a", "bc"], ["d"]])
    writer.add_custom_alignment(16)
    writer.add_tensor("matrix", ARRAYS["matrix"])
    for kind in (gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_0):
        writer.add_tensor(kind.name, gguf.quantize(np.ones((2, 32), "f4"), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    yield scratch.read_bytes()


def list_irpa(scratch):
    index = iree.runtime.ParameterIndex()
    index.add_buffer("matrix", ARRAYS["matrix"], metadata="rows first")
    index.add_buffer("__SHARK_SHARD_RANKS__", np.frombuffer(b"[0, 1]", "u1"))
    index.add_splat("ones", np.ones(1, "f4"), 64)
    index.create_archive_file(str(scratch))
    yield scratch.read_bytes()


def list_rush(executable):
    yield (TESTS / "frozen/format1.rush").read_bytes()
    flags = ["--random-weights", "--weights=inline", "-o", "-"]
    yield subprocess.check_output([executable, "compile", TESTS / "runtime/counter.mlir", *flags])


def list_text():
    """The programs of the other tests, one by one."""
    for path in sorted([*TESTS.glob("*/*.mlir"), *TESTS.glob("*/*.test")]):
        for part in re.split(r"^// ?-{3,}.*\n", path.read_text(), flags=re.MULTILINE):
            if text := re.sub(r"^ *// *(RUN|CHECK|expected).*\n", "", part, flags=re.MULTILINE):
                yield text.encode()


def list_onnx():
    samples = runpy.run_path(str(TESTS / "python/onnx_files.py"))["list_samples"]()
    return (model.SerializeToString() for model in samples)


def main(executable, folder):
    scratch = folder / "scratch"
    seeds = {
        "npy": list_npy(),
        "npz": list_npz(),
        "safetensors": list_safetensors(),
        "safetensorsindex": list_index(),
        "gguf": list_gguf(scratch),
        "irpa": list_irpa(scratch),
        "rush": list_rush(executable),
        "onnx": list_onnx(),
        "text": list_text(),
    }
    for name, files in seeds.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(files):
            (folder / name / f"seed-{number}").write_bytes(data)
    scratch.unlink()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
