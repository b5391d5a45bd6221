"""ONNX's plain node tests, as shipped and with symbolic dimensions, and how one of them ends."""

import os
import pickle
import re
import traceback
import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
import onnx.numpy_helper
from onnx import TensorProto
from platformdirs import user_cache_path

import anyshape
from anyshape import onnx_backend

MODES = ("shipped", "symbolic")
PASS, REFUSED, WRONG, CRASH = VERDICTS = ("pass", "CompileError", "wrong value", "crash")

_INTEGERS = {getattr(TensorProto, f"{u}INT{bits}") for u in ("", "U") for bits in (8, 16, 32, 64)}
_PLAIN_TYPES = {
    *_INTEGERS,
    TensorProto.BOOL,
    TensorProto.FLOAT16,
    TensorProto.FLOAT,
    TensorProto.DOUBLE,
}
_NOT_PLAIN = ("training", "bernoulli", "image_decoder", "optional_has", "optional_get")

UNPASSABLE = {
    "logsoftmax_small_log_probability.*expanded": "Their own graph gives 0, and they expect -3e-8.",
    "dft_inverse": "Where the result is 0, they expect 1.9e-7, a rounding error of NumPy's FFT.",
    "averagepool_3d.*include_pad_is_1_ceil_mode_is_True": "It has no pads, but counts the taps that"
    " `ceil_mode` puts past the end as pads. ONNX Runtime does not.",
}
"""The tests that a right result can fail."""

_FIXED_OPERANDS = {
    "Resize": (1, 2),
    "OneHot": (2,),
    "NonMaxSuppression": (3, 4),
    **dict.fromkeys(["Conv", "ConvTranspose", "ConvInteger", "DeformConv"], (1,)),
    "QLinearConv": (3,),
    **dict.fromkeys(["RNN", "GRU", "LSTM"], (1, 2)),
}
"""The operands that keep their sizes in the symbolic mode, as do all 1-D integer inputs."""


@dataclass(frozen=True)
class Case:
    name: str
    ops: tuple[str, ...]
    subject: str
    """The op that it tests. An expanded test has that op's function body in its place."""
    model: bytes
    data_sets: list
    rtol: float
    atol: float

    @property
    def is_passable(self):
        return not re.search("|".join(UNPASSABLE), self.name)


@cache
def plain_cases():
    """By name. onnx takes a long time to generate them, so they are kept in the user's cache."""
    folder = user_cache_path("anyshape-tests", appauthor=False)
    path = folder / f"node-case-fields-{onnx.__version__}-{np.__version__}.pickle"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        # Only the fields, since a pickled class would tie the file to this module's name.
        draft.write_bytes(pickle.dumps([vars(case) for case in _generate().values()]))
        draft.replace(path)
    return {fields["name"]: Case(**fields) for fields in pickle.loads(path.read_bytes())}


def _generate():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        tests = {test.name: test for test in load_model_tests(kind="node")}
    return {
        name: Case(
            name,
            tuple(sorted({node.op_type for node in _nodes(test.model.graph)})),
            _subject(tests.get(name.partition("_expanded")[0], test).model.graph),
            test.model.SerializeToString(),
            [tuple([*map(_array, side)] for side in pair) for pair in test.data_sets],
            test.rtol,
            test.atol,
        )
        for name, test in sorted(tests.items())
        if _is_plain(name, test.model.graph)
    }


def _subject(graph):
    return graph.node[-1].op_type


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.array(value)


def _nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _is_plain(name, graph):
    ports = [*graph.input, *graph.output]
    return (
        all(port.type.tensor_type.elem_type in _PLAIN_TYPES for port in ports)
        and all(node.domain in ("", "ai.onnx") for node in graph.node)
        and not any(word in name for word in _NOT_PLAIN)
    )


def make_symbolic(model):
    """Gives each dimension of each input a symbol of its own. Outputs keep only their rank."""
    graph = model.graph
    fixed = {
        name
        for node in graph.node
        for position, name in enumerate(node.input)
        if position in _FIXED_OPERANDS.get(node.op_type, ())
    }
    for number, item in enumerate(graph.input):
        tensor = item.type.tensor_type
        if item.name in fixed or (len(tensor.shape.dim) == 1 and tensor.elem_type in _INTEGERS):
            continue
        for axis, dim in enumerate(tensor.shape.dim):
            dim.dim_param = f"in{number}_d{axis}"
    for item in graph.output:
        for dim in item.type.tensor_type.shape.dim:
            dim.Clear()
    del graph.value_info[:]


def run_case(case, mode):
    """One of `VERDICTS`, and the reason for it."""
    model = onnx.load_from_string(case.model)
    if mode == "symbolic":
        make_symbolic(model)
    try:
        prepared = onnx_backend.prepare(model, threads=1, cache=False)
        results = [prepared.run(inputs) for inputs, _ in case.data_sets]
    except anyshape.CompileError as error:
        return REFUSED, str(error)
    except anyshape.InputError as error:
        return WRONG, f"InputError: {error}"
    except Exception:
        return CRASH, traceback.format_exc()
    try:
        for got, (_, wanted) in zip(results, case.data_sets, strict=True):
            compare(got, wanted, case)
    except AssertionError as error:
        return WRONG, str(error).strip()
    return PASS, ""


def compare(outputs, expected, case):
    assert len(outputs) == len(expected), f"{len(outputs)} outputs, not {len(expected)}"
    for number, (got, want) in enumerate(zip(outputs, expected, strict=True)):
        found, wanted = (f"{array.dtype}{list(array.shape)}" for array in (got, want))
        assert found == wanted, f"output {number} is {found}, not {wanted}"
        np.testing.assert_allclose(got, want, case.rtol, case.atol, err_msg=f"output {number}")
