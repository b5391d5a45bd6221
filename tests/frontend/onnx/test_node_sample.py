"""A seeded sample of ONNX's node tests, and the command that runs them all."""

import dataclasses
import os
import signal

import onnx
import pytest
from tests.helpers.node_cases import (
    CRASH,
    MODES,
    PASS,
    REFUSED,
    WRONG,
    make_symbolic,
    plain_cases,
    run_case,
)
from tests.long_runs import node_tests

PARTS, SAMPLE_SIZE = 4, 40


@pytest.mark.parametrize("part", range(PARTS))
def test_sample(part):
    """The operator table says which ops have tests that are refused. No other may be."""
    cases = {name: case for name, case in plain_cases().items() if case.is_passable}
    incomplete = incomplete_ops()
    for name in node_tests.sample(cases, SAMPLE_SIZE, seed=0)[part::PARTS]:
        allowed = (PASS, REFUSED) if cases[name].subject in incomplete else (PASS,)
        for mode in MODES:
            verdict, reason = run_case(cases[name], mode)
            assert verdict in allowed, f"{name} ({mode}): {reason}"


def incomplete_ops():
    table = node_tests.TABLE.read_text(encoding="utf-8").partition("| Operator |")[2]
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    complete = {op for op, *counts in rows if len(set(counts)) == 1}
    return {case.subject for case in plain_cases().values()} - complete


def test_the_page_lists_the_contrib_ops():
    """If this fails, run `python -m tests.long_runs.node_tests --write-contrib`."""
    assert node_tests.contrib_section() in node_tests.TABLE.read_text(encoding="utf-8")


def test_verdicts():
    case = plain_cases()["test_add"]
    ((inputs, (expected,)),) = case.data_sets
    model = onnx.load_from_string(case.model)
    model.graph.node[0].op_type = "NoSuchOp"
    variants = [
        {},
        {"data_sets": [(inputs, [expected + 1])]},
        {"data_sets": [(inputs, [expected.astype("float64")])]},
        {"model": model.SerializeToString()},
    ]
    verdicts = [run_case(dataclasses.replace(case, **v), "symbolic")[0] for v in variants]
    assert verdicts == [PASS, WRONG, WRONG, REFUSED]


@pytest.mark.parametrize(
    ("name", "symbolic"),
    [
        ("test_basic_conv_with_padding", [4, 0]),
        ("test_reshape_one_dim", [3, 0]),
        ("test_resize_upsample_scales_linear", [4, 0]),
        ("test_add", [3, 3]),
    ],
)
def test_which_dimensions_become_symbols(name, symbolic):
    model = onnx.load_from_string(plain_cases()[name].model)
    make_symbolic(model)
    shapes = (item.type.tensor_type.shape.dim for item in model.graph.input)
    symbols = [[dim.dim_param for dim in shape if dim.dim_param] for shape in shapes]
    assert list(map(len, symbols)) == symbolic
    assert len({symbol for names in symbols for symbol in names}) == sum(symbolic)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_worker_that_dies_ends_only_its_test():
    def run(number):
        if number == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return PASS, str(number)

    assert dict(node_tests.outcomes(run, [(0,), (1,), (2,)], jobs=1)) == {
        (0,): (PASS, "0"),
        (1,): (CRASH, "the worker ended with SIGKILL"),
        (2,): (PASS, "2"),
    }
