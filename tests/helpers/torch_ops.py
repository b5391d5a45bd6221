"""Runs an entry of torch's own op tests, `op_db`, with symbolic sizes, and compares with eager."""

import random
import warnings
from dataclasses import dataclass
from functools import cache
from itertools import islice

import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

import anyshape

SAMPLES = 3
_MOST_CONSIDERED = 100
_UNDEFINED = {"empty", "empty_like", "empty_permuted", "empty_strided", "resize_", "resize_as_"}
_UNDEFINED |= {"new_empty", "new_empty_strided"}
"""They leave elements as they find them in memory."""


@cache
def entries():
    """Gives those that run in f32 on a CPU, by name."""
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db if torch.float32 in op.supported_dtypes("cpu")}


@dataclass
class _Sample:
    """A call of an op, whose tensors may be replaced."""

    op: object
    leaves: list
    structure: object

    @property
    def tensors(self):
        return [x for x in self.leaves if isinstance(x, torch.Tensor)]

    def __call__(self, tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        return [x for x in pytree.tree_leaves(self.op(*args, **kwargs)) if x is not None]

    def eager(self, tensors):
        """Gives the results and what has become of the inputs, or None if torch refuses them."""
        copies = [_copy(x) for x in tensors]
        try:
            return self(copies), copies
        except Exception:
            return None


class _Calls(torch.nn.Module):
    def __init__(self, samples):
        super().__init__()
        self.samples = samples

    def forward(self, inputs, unused):  # torch cannot export a function of no tensors.
        return [sample(tensors) for sample, tensors in zip(self.samples, inputs, strict=True)]


def _copy(x):
    is_dense = x.layout == torch.strided
    return x.detach().clone(memory_format=torch.contiguous_format) if is_dense else x.clone()


def _samples(op, count, seed):
    torch.manual_seed(seed)
    found = list(islice(op.sample_inputs("cpu", torch.float32), _MOST_CONSIDERED))
    random.Random(f"{op.full_name} {seed}").shuffle(found)
    samples = (_Sample(op, *pytree.tree_flatten(((x.input, *x.args), x.kwargs))) for x in found)
    return list(islice((x for x in samples if x.eager(x.tensors) is not None), count))


def _grown(x, port):
    """Adds a slice along each axis whose size is a symbol. It repeats no float, to make no ties."""
    for axis, size in enumerate(port.shape):
        if isinstance(size, str):
            first = x.narrow(axis, 0, 1)
            x = torch.cat([x, first * (0.9 - axis / 37) if x.is_floating_point() else first], axis)
    return x


def as_tensor(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def _compare(actual, expected, with_values):
    expected = torch.as_tensor(
        expected, dtype=torch.float64 if isinstance(expected, float) else None
    )
    actual = as_tensor(actual)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), (
        f"{actual.dtype}{list(actual.shape)} is not {expected.dtype}{list(expected.shape)}"
    )
    if with_values and expected.is_floating_point():
        finite = expected[expected.isfinite()].abs()
        typical = max(finite.median().item(), 1) if finite.numel() else 1
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-5 * typical, equal_nan=True)
    elif with_values:
        torch.testing.assert_close(actual, expected)


def _check(model, inputs, expected, with_values):
    results = model.run(
        None, {x.name: y for x, y in zip(model.inputs, pytree.tree_leaves(inputs), strict=True)}
    )
    wanted = [y for outputs, _ in expected for y in outputs]
    after = dict(
        zip((x.name for x in model.inputs), (y for _, ys in expected for y in ys), strict=True)
    )
    wanted += [after[port.name.removesuffix(".next")] for port in model.outputs[len(wanted) :]]
    flags = [
        flag for flag, (outputs, _) in zip(with_values, expected, strict=True) for _ in outputs
    ]
    flags += [all(with_values)] * (len(wanted) - len(flags))
    for comparison in zip(results, wanted, flags, strict=True):
        _compare(*comparison)


def _check_other_sizes(model, samples, inputs, expected, with_values):
    """Calls the same model with each sample's inputs grown, and counts the calls that both take."""
    ports, count = iter(model.inputs), 0
    for i, sample in enumerate(samples):
        grown = [_grown(x, next(ports)) for x in inputs[i]]
        is_same = all(x.shape == y.shape for x, y in zip(grown, inputs[i], strict=True))
        if is_same or (results := sample.eager(grown)) is None:
            continue
        try:
            given, wanted = (
                [*xs[:i], x, *xs[i + 1 :]] for xs, x in ((inputs, grown), (expected, results))
            )
            _check(model, given, wanted, with_values)
        except anyshape.InputError:
            continue
        count += 1
    return count


def _is_random(sample, tensors):
    class Watcher(torch.utils._python_dispatch.TorchDispatchMode):
        draws = False

        def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
            before = torch.get_rng_state()
            result = op(*args, **(kwargs or {}))
            Watcher.draws |= not torch.equal(before, torch.get_rng_state())
            return result

    with Watcher():
        sample.eager(tensors)
    return Watcher.draws


def _summary(error):
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    if lines[0].endswith("not supported:"):
        return lines[1]
    return f"{type(error).__name__}: {' '.join(lines[:4])}"[:400]


def run_entry(name, count=SAMPLES, seed=0):
    """Gives the entry's status and a detail. Any exception but a refusal is left to the caller.

    The samples make one program, in which each size above 1 is a symbol unless torch fixes it.
    """
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        op = entries()[name]
        samples = _samples(op, count, seed)
        inputs = [[_copy(x) for x in sample.tensors] for sample in samples]
        shapes = pytree.tree_map(lambda x: dict.fromkeys(range(x.ndim), Dim.AUTO) or None, inputs)
        try:
            assert samples, "no sample runs in eager mode"
            examples = pytree.tree_map(_copy, inputs)
            program = torch.export.export(
                _Calls(samples), (examples, 0), dynamic_shapes=(shapes, None)
            )
        except Exception as error:
            return "not exported", _summary(error)
        try:
            model = anyshape.compile(program, threads=1, cache=False)
        except anyshape.CompileError as error:
            return "refused", _summary(error)
        expected = [sample.eager(x) for sample, x in zip(samples, inputs, strict=True)]
        with_values = [name not in _UNDEFINED and not x for x in map(_is_random, samples, inputs)]
        try:
            _check(model, inputs, expected, with_values)
            others = _check_other_sizes(model, samples, inputs, expected, with_values)
        except (AssertionError, anyshape.InputError) as error:
            return "wrong", _summary(error)
        return "passed" if all(with_values) else "shapes only", "other sizes too" if others else ""
