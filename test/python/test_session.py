"""The command, Python and C choose the same function and bind the same weights."""

import ctypes
import pickle
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD
from safetensors.numpy import load_file, save_file

import rushlight as package

# Each weight is one number, which tells the file that gave it.
FILES = {
    "scoped": {"in_scope": 1, "in_both": 1},
    "first": {"in_scope": 2, "in_both": 2},
    "second": {"in_both": 3, "in_second": 3},
    "inside": {"in_scope": 4, "in_both": 4, "in_second": 4, "only_inside": 4},
}
PARAMETERS = [("model", "scoped"), ("", "first"), ("", "second")]
EXPECTED_WEIGHTS = [1, 2, 3, 4]

HEADER = """
!one = tensor<1xf32>
util.global private @a = #flow.parameter.named<"model"::"in_scope"> : !one
util.global private @b = #flow.parameter.named<"other"::"in_both"> : !one
util.global private @c = #flow.parameter.named<"in_second"> : !one
util.global private @d = #flow.parameter.named<"only_inside"> : !one
"""
FUNCTION = """
func.func {declaration}() -> (!one, !one, !one, !one, !one) {{
  %number = arith.constant dense<{number}.0> : !one
  %a = util.global.load @a : !one
  %b = util.global.load @b : !one
  %c = util.global.load @c : !one
  %d = util.global.load @d : !one
  return %number, %a, %b, %c, %d : !one, !one, !one, !one, !one
}}
"""
RESULT_COUNT = 5


class RefusedError(Exception):
    pass


def spell(parameters):
    return [f"{scope}={path}" if scope else path for scope, path in parameters]


def call_command(rushlight, path, parameters, function, is_refused):
    flags = [f"--parameters={spec}" for spec in spell(parameters)]
    flags += [f"--function={function}"] if function else []
    done = rushlight("run", path, *flags, "--output=@out.safetensors", status=int(is_refused))
    if is_refused:
        raise RefusedError(done.stderr)
    return [value.item() for _, value in sorted(load_file("out.safetensors").items())]


def call_python(path, parameters, function):
    try:
        return [x.item() for x in package.load(path, spell(parameters), function=function)()]
    except package.Error as error:
        raise RefusedError(str(error)) from None


def call_c(path, parameters, function):
    library = ctypes.CDLL(BUILD / "lib/librushlight_runtime.so")
    library.rushlightErrorGetMessage.restype = ctypes.c_char_p

    def step(name, *arguments):
        entry = getattr(library, f"rushlightProgram{name}")
        entry.restype = ctypes.c_void_p
        if error := entry(*arguments):
            raise RefusedError(library.rushlightErrorGetMessage(ctypes.c_void_p(error)).decode())

    program = ctypes.c_void_p()
    step("Load", path.encode(), ctypes.byref(program))
    for scope, file in parameters:
        step("AddWeightFile", program, file.encode(), scope.encode() or None)
    step("Prepare", program, 1)
    # A DLManagedTensor starts with the address of its elements.
    results = (ctypes.POINTER(ctypes.POINTER(ctypes.c_float)) * RESULT_COUNT)()
    counts = ctypes.c_size_t(0), ctypes.c_size_t(RESULT_COUNT)
    step("Call", program, function and function.encode(), None, counts[0], results, counts[1])
    library.rushlightProgramDestroy(program)
    return [result[0][0] for result in results]


def write_files(declarations):
    functions = (FUNCTION.format(declaration=d, number=n) for n, d in enumerate(declarations))
    Path("p.mlir").write_text(HEADER + "".join(functions))
    for name, weights in FILES.items():
        save_file({key: np.float32([value]) for key, value in weights.items()}, name)


@pytest.mark.parametrize(
    ("declarations", "function", "expected"),
    [
        (["@other", "@forward"], None, 1),
        (["@other", "@forward"], "other", 0),
        (["private @forward", "@main"], None, 1),
        (["@first", "@second"], None, "there is no default function; select one of: first, second"),
        (["@first", "@second"], "third", "no function 'third'; select one of: first, second"),
    ],
)
def test_all_three_agree_on_text_and_on_its_rush_file(rushlight, declarations, function, expected):
    write_files(declarations)
    rushlight("compile", "p.mlir", "--parameters=inside", "--weights=inline", "-o", "p.rush")
    # Text has no weights inside, so it gets those last. C reads no text.
    text, rush = ("p.mlir", [*PARAMETERS, ("", "inside")]), ("p.rush", PARAMETERS)
    is_refused = isinstance(expected, str)
    for call in [
        lambda: call_command(rushlight, *text, function, is_refused),
        lambda: call_command(rushlight, *rush, function, is_refused),
        lambda: call_python(*text, function),
        lambda: call_python(*rush, function),
        lambda: call_c(*rush, function),
    ]:
        if is_refused:
            with pytest.raises(RefusedError, match=expected):
                call()
        else:
            assert call() == [expected, *EXPECTED_WEIGHTS]


def test_a_pickle_keeps_the_weights_inside_apart_from_those_given(rushlight):
    write_files(["@forward"])
    rushlight("compile", "p.mlir", "--parameters=inside", "--weights=inline", "-o", "p.rush")
    program = pickle.loads(pickle.dumps(package.load("p.rush", spell(PARAMETERS))))
    assert [x.item() for x in program()] == [0, *EXPECTED_WEIGHTS]
    with pytest.raises(package.Error, match="would lose the file's own weights"):
        program.save("q.rush", weights="external")
