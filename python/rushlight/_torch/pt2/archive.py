"""The records of the zip file. None is ever unpickled, and example inputs are not read."""

import json
import zipfile
from typing import Any

import torch
from torch._export.serde.serialize import deserialize_scalar_type

from ..._errors import Error


class Archive:
    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file
        # All records are in one folder, which is named as the file once was.
        self._records = {entry.filename.partition("/")[2]: entry for entry in file.infolist()}
        self._storages: dict[str, torch.Tensor] = {}
        self._model = self._find_model()

    def _read(self, name: str) -> bytes:
        if name not in self._records:
            raise Error(f"the file is damaged: it lacks the record {name}")
        return self._file.read(self._records[name])

    def _find_model(self) -> str:
        if "serialized_exported_program.json" in self._file.namelist():
            raise Error("it has the format of an old PyTorch; save it again", "unsupported")
        if "archive_format" not in self._records or self._read("archive_format") != b"pt2":
            raise Error("this is a zip file, but not one that torch.export.save has written")
        if (version := self._read("archive_version").decode()) != "0":
            raise Error(f"archive version {version} is not supported", "unsupported")
        if "byteorder" in self._records and self._read("byteorder") != b"little":
            raise Error("big-endian weights are not supported", "unsupported")
        models = [
            name.removeprefix("models/").removesuffix(".json")
            for name in self._records
            if name.startswith("models/") and name.endswith(".json")
        ]
        if not models and any(name.startswith("data/aotinductor/") for name in self._records):
            raise Error(
                "this is an AOTInductor package, which holds machine code and no graph; "
                "save the ExportedProgram with torch.export.save",
                "unsupported",
            )
        if len(models) != 1:
            raise Error(f"it must hold one program, but holds {len(models)}")
        return models[0]

    def read_program(self) -> Any:
        return json.loads(self._read(f"models/{self._model}.json"))

    def read_tensors(self, kind: str) -> dict[str, torch.Tensor]:
        """`kind` is "weights" or "constants". Tensors that shared their memory do so again."""
        folder = f"data/{kind}/"
        if f"{folder}{self._model}.pt" in self._records:
            raise Error(
                f"its {kind} are pickled, as by an old PyTorch, and pickles are never loaded; "
                "save it again",
                "unsupported",
            )
        table = json.loads(self._read(f"{folder}{self._model}_{kind}_config.json"))["config"]
        return {key: self._read_tensor(folder, key, entry) for key, entry in table.items()}

    def _read_tensor(self, folder: str, key: str, entry: Any) -> torch.Tensor:
        if entry["use_pickle"]:
            raise Error(
                f"'{key}' is a pickled object, such as a tensor subclass, and pickles are never "
                "loaded. If you trust the file, use rushlight.compile(torch.export.load(path))",
                "unsupported",
            )
        meta, name = entry["tensor_meta"], folder + entry["path_name"]
        dtype = deserialize_scalar_type(meta["dtype"])
        sizes, strides = ([each["as_int"] for each in meta[part]] for part in ("sizes", "strides"))
        if 0 in sizes:
            tensor = torch.empty(sizes, dtype=dtype, device="cpu")
        else:
            if name not in self._storages:
                if not (data := bytearray(self._read(name))):
                    raise Error(f"'{key}' has no data, as when a model's weights are fake")
                self._storages[name] = torch.frombuffer(data, dtype=torch.uint8)
            # This checks that all elements lie in the record.
            offset = meta["storage_offset"]["as_int"]
            tensor = self._storages[name].view(dtype).as_strided(sizes, strides, offset)
        return torch.nn.Parameter(tensor, requires_grad=False) if entry["is_param"] else tensor
