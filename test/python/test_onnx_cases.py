"""The node cases of the `onnx` package: a sample, and under `slow` all of them."""

import pkgutil

import onnx_cases
import onnx_registry
import pytest

# These take many seconds to compute their expected values.
SLOW_MODULES = {"lppool", "maxpool"}


@pytest.fixture(scope="module")
def cases():
    modules = {module.name for module in pkgutil.iter_modules(onnx_cases.node_cases.__path__)}
    listed = onnx_registry.read_refused() | set(onnx_cases.KNOWN_MISSES)
    found = onnx_cases.collect_cases(sorted(modules - SLOW_MODULES))
    return [case for case in found if case.name not in listed]


def list_faults(cases, allowed=(), **options):
    return [
        f"{outcome}: {case.name}: {cause}"
        for case, outcome, cause in onnx_cases.run_cases(cases, **options)
        if outcome not in ("passed", "random", "unreachable", *allowed)
    ]


def test_a_sample_passes(cases):
    assert list_faults(cases[::60]) == []


def test_a_sample_passes_as_the_importers_text(cases):
    # The importer drops the names of FlexAttention's graphs, and lacks the newest element types.
    sample = [case for case in cases[7::200] if "flexattention" not in case.name]
    outcomes = [outcome for _, outcome, _ in onnx_cases.run_cases(sample, as_text=True)]
    assert set(outcomes) <= {"passed", "not imported"}
    assert outcomes.count("passed") >= 8


def test_a_sample_passes_with_unknown_sizes(cases):
    names = {"add_bcast", "concat_2d_axis_1", "gather_1", "reshape_negative_dim", "softmax_axis_1"}
    sample = [case for case in cases if case.name.removeprefix("test_") in names]
    assert len(sample) == len(names)
    assert list_faults([onnx_cases.hide_sizes(case) for case in sample]) == []


def test_a_wrong_value_is_noticed(cases):
    (case,) = (case for case in cases if case.name == "test_neg")
    changed = onnx_cases.replace(case, outputs=case.inputs)
    assert [outcome for _, outcome, _ in onnx_cases.run_cases([changed])] == ["wrong"]


def test_the_manual_lists_the_ops():
    assert onnx_registry.PAGE.read_text().startswith(onnx_registry.list_ops())


@pytest.mark.slow
def test_all_cases_pass_but_those_that_the_manual_lists():
    outcomes = list(onnx_cases.run_cases(onnx_cases.collect_cases()))
    faulty = {case.name for case, outcome, _ in outcomes if outcome in ("wrong", "crashed")}
    assert faulty == set(onnx_cases.KNOWN_MISSES)
    refused = {case.name for case, outcome, _ in outcomes if outcome == "refused"}
    assert refused == onnx_registry.read_refused()


@pytest.mark.slow
def test_a_large_sample_is_never_wrong_with_unknown_sizes():
    found = [
        case for case in onnx_cases.collect_cases() if case.name not in onnx_cases.KNOWN_MISSES
    ]
    cases = [onnx_cases.hide_sizes(case) for case in found[::5]]
    assert list_faults(cases, allowed=["refused"]) == []
