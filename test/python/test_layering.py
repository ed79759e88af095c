"""The libraries' dependencies point one way. All share one include path, so no build shows that."""

import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
WITHOUT_LLVM = ["Formats", "Ops", "Runtime", "Session"]
WITHOUT_CPU = ["Codegen/Common", "Core", "Ops"]


def read_links(root):
    """For each folder of lib/ that defines CMake targets, the folders whose targets they link."""
    texts = {
        path.parent.relative_to(root / "lib"): re.sub("#.*", "", path.read_text())
        for path in root.glob("lib/*/**/CMakeLists.txt")
    }
    folders = {
        target: folder
        for folder, text in texts.items()
        for target in re.findall(r"(?:rushlight|rushlight_mlir|add)_library\((\w+)", text)
    }
    links = {}
    for folder, text in texts.items():
        lists = re.findall(r"\b(?:LINKS|target_link_libraries)\b(.*?)(?:DEPENDS|\))", text, re.S)
        words = re.findall(r"\w+", " ".join(lists))
        links[folder] = {folders[word] for word in words if word in folders} - {folder}
    return links


def read_includes(root):
    """Yields each file with a header that it includes, and with the places of both within lib/.

    A public header has the place of its library. A header of another project has none.
    """
    for tree in (root / "lib", root / "include/rushlight"):
        for file in sorted([*tree.glob("*/**/*.h"), *tree.glob("*/**/*.cpp")]):
            for name in re.findall(r'(?m)^\s*#\s*include\s*["<](.+?)[">]', file.read_text()):
                nearby = [folder / name for folder in file.parents if folder.is_relative_to(tree)]
                found = next((path.resolve() for path in nearby if path.exists()), None)
                if name.startswith("rushlight/"):
                    header = Path(name).relative_to("rushlight")
                else:
                    header = found and found.relative_to(tree)
                yield f"{file.relative_to(root)}", name, file.relative_to(tree), header


def find_faults(root):
    links = read_links(root)
    try:
        order = list(graphlib.TopologicalSorter(links).static_order())
    except graphlib.CycleError as cycle:
        return [f"the links have a cycle: {' -> '.join(map(str, cycle.args[1]))}"]
    reachable = {}
    for library in order:
        reachable[library] = {library}.union(*(reachable[other] for other in links[library]))
    without_llvm = set().union(*(reachable[Path(name)] for name in WITHOUT_LLVM))

    def find_library(place):
        # The one header outside any folder is rushlight.h.
        return next((folder for folder in place.parents if folder in links), Path("CAPI"))

    faults = []
    for file, name, place, header in read_includes(root):
        library = find_library(place)
        if header and find_library(header) not in reachable[library]:
            faults.append(f"{file} includes {name}, but {library} does not link its library")
        if name.startswith(("llvm/", "llvm-c/", "mlir/", "mlir-c/")) and library in without_llvm:
            faults.append(f"{file} includes {name}, but {library} must work without LLVM")
        if header and "Cpu" in header.parts and any(map(place.is_relative_to, WITHOUT_CPU)):
            faults.append(f"{file} includes {name}, but must know nothing of the CPU")
    return faults


def test_dependencies_point_one_way():
    assert find_faults(ROOT) == []


@pytest.mark.parametrize(
    ("file", "line", "fault"),
    [
        ("lib/Core/A.cpp", '#include "rushlight/Runtime/Plan.h"', "Core does not link"),
        ("include/rushlight/Runtime/A.h", '#include "rushlight/Formats/A.h"', "does not link"),
        ("lib/Core/A.cpp", '#include "../Codegen/Cpu/Tile.h"', "Core does not link"),
        ("lib/Ops/ATen/A.cpp", "#include <llvm/ADT/Twine.h>", "Ops must work without LLVM"),
        ("lib/Support/A.cpp", '#include "mlir/IR/Value.h"', "Support must work without LLVM"),
        ("lib/Codegen/Common/A.cpp", '#include "Cpu/Tile.h"', "nothing of the CPU"),
        ("lib/Codegen/Common/A.cpp", '#include "rushlight/Runtime/Cpu/A.h"', "nothing of the CPU"),
        ("lib/Support/CMakeLists.txt", "target_link_libraries(Support PRIVATE Session)", "cycle"),
    ],
)
def test_each_kind_of_fault_is_found(tmp_path, file, line, fault):
    def append(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with (tmp_path / name).open("a") as stream:
            print(text, file=stream)

    links = {"Support": "", "Runtime": "Support", "Formats": "Runtime", "Session": "Formats"}
    links |= {
        "Ops": "Support",
        "Core": "Support",
        "Codegen": "Core Runtime",
        "Codegen/Cpu": "Codegen",
    }
    for folder, linked in links.items():
        target = Path(folder).name
        append(f"lib/{folder}/CMakeLists.txt", f"rushlight_library({target} LINKS {linked})")
    append("lib/Codegen/Cpu/Tile.h", '#include "rushlight/Runtime/Cpu/Kernel.h"')
    assert find_faults(tmp_path) == []
    append(file, line)
    assert fault in "\n".join(find_faults(tmp_path))
