"""Einsum, as products of two operands at a time, each in the form that the GEMM schedule takes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, equal, format_dims, maximum, minimum, product, total
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.tensor_op import broadcast_indices, same_dtype
from anyshape.library.broadcasting import broadcast_size, resolved
from anyshape.library.builder import build
from anyshape.library.control import choose
from anyshape.library.value import Value

_Label: TypeAlias = str | int
"""A letter, or the position of an axis of the ellipsis, counted from its end."""
_Term: TypeAlias = Sequence[_Label]
_Sizes: TypeAlias = Mapping[_Label, Dim]

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@dataclass(frozen=True, eq=False)
class _Operand:
    tensor: te.Tensor
    labels: _Term

    def read(self, sizes: _Sizes, at: _Sizes) -> te.Expr:
        full, indices = (tuple(table[label] for label in self.labels) for table in (sizes, at))
        return self.tensor[broadcast_indices(self.tensor.shape, full, indices)]


def einsum(equation: str, *inputs: Value) -> Value:
    """Multiplies and sums `inputs` as NumPy's `einsum` does."""
    same_dtype(*(x.type for x in inputs))
    terms, output = _parse(equation, inputs)
    sizes = _sizes(inputs, terms)
    shortfall = total(_shortfalls(inputs, terms, output, sizes))

    def broadcasting() -> list[Value]:
        return [_product(inputs, terms, output, sizes)]

    def with_full_sums(x: Value, term: _Term) -> Value:
        pairs = zip(term, resolved(x.shape), strict=True)
        return build.match(x, (n if n == 1 or k in output else sizes[k] for k, n in pairs))

    def usual() -> list[Value]:
        return [_product(list(map(with_full_sums, inputs, terms)), terms, output, sizes)]

    if shortfall == 0:
        return broadcasting()[0]
    is_usual = Value.of_sizes(1 - minimum(shortfall, 1), DType.i1)
    return choose(is_usual, usual, broadcasting)[0]


def _shortfalls(
    inputs: Sequence[Value], terms: Sequence[_Term], output: _Term, sizes: _Sizes
) -> Iterator[Dim]:
    """Tells, for dot products, by how much each summed axis is broadcast.

    They are fast only with a fixed stride, so they get a second version for when all these are 0.
    A matrix product packs its operands, and needs none.
    """
    counts = Counter(label for term in terms for label in set(term))
    if all(any(counts[k] == 1 and k in output for k in term) for term in terms):
        return
    for x, term in zip(inputs, terms, strict=True):
        for label, size in zip(term, resolved(x.shape), strict=True):
            if label not in output and size != 1:
                yield maximum(sizes[label] - size, size - sizes[label])


def _product(
    inputs: Sequence[Value], terms: Sequence[_Term], output: _Term, sizes: _Sizes
) -> Value:
    sizes = dict(zip(sizes, resolved(list(sizes.values())), strict=True))
    operands = [_Operand(build.tensor(x), t) for x, t in zip(inputs, terms, strict=True)]
    while len(operands) > 1:
        # The partner that shares the most axes, which puts outer products last.
        left = operands.pop(0)
        right = max(operands, key=lambda other: len({*left.labels} & {*other.labels}))
        operands.remove(right)
        later = [label for other in operands for label in other.labels]
        operands.insert(0, _contract(sizes, left, right, [*output, *later]))
    return build.compute("einsum", _summed(sizes, operands[0], output).tensor)


def _parse(equation: str, inputs: Sequence[Value]) -> tuple[list[list[_Label]], list[_Label]]:
    def labels(term: str, dots: Callable[[int], int]) -> list[_Label]:
        """`dots` gives the rank of the ellipsis from the number of letters."""
        if (match := _TERM.fullmatch(term)) is None:
            raise VerifyException(f"cannot read {term!r} in the equation {equation!r}")
        before, ellipsis, after = match.groups()
        return [*before, *range(-dots(len(before + after)) if ellipsis else 0, 0), *after]

    given, arrow, wanted = equation.replace(" ", "").partition("->")
    if given.count(",") + 1 != len(inputs):
        raise VerifyException(f"the equation {equation!r} does not have {len(inputs)} operands")
    terms: list[list[_Label]] = []
    for term, rank in zip(given.split(","), (len(x.shape) for x in inputs), strict=True):
        terms.append(labels(term, lambda letters, rank=rank: rank - letters))
        if len(terms[-1]) != rank:
            raise VerifyException(f"{term!r} does not fit an operand of rank {rank}")
    counts = Counter(label for term in terms for label in term)
    if not arrow:
        wanted = "..." + "".join(sorted(k for k in counts if isinstance(k, str) and counts[k] == 1))
    output = labels(wanted, lambda _: sum(isinstance(label, int) for label in counts))
    if len(set(output)) < len(output) or not counts.keys() >= set(output):
        raise VerifyException(f"a label of {wanted!r} is repeated, or is in no operand")
    return terms, output


def _sizes(inputs: Sequence[Value], terms: Sequence[_Term]) -> _Sizes:
    """A label's sizes are equal within one operand, and broadcast among the operands."""
    sizes = dict[_Label, Dim]()
    for x, term in zip(inputs, terms, strict=True):
        own: dict[_Label, Dim] = {}
        for label, size in zip(term, x.shape, strict=True):
            reason = f"the diagonal {label} of {format_dims(x.shape)} is not square"
            build.require(equal(size, own.setdefault(label, size)), reason)
        for label, size in own.items():
            name = label if isinstance(label, str) else "..."
            reason = f"the axes called {name} differ in size, and neither is 1"
            sizes[label] = broadcast_size(sizes.get(label, Dim.of(1)), size, reason)
    return dict(zip(sizes, resolved(list(sizes.values())), strict=True))


def _stage(sizes: _Sizes, kept: _Term, swept: _Term, term: Callable[[_Sizes], te.Expr]) -> _Operand:
    """Sums `term` over the swept axes, which it runs through as one."""
    extents = [sizes[label] for label in swept]

    def element(*at: Dim) -> te.Expr:
        indices = dict(zip(kept, at, strict=True))

        def at_step(k: Dim) -> te.Expr:
            for label in reversed(swept[1:]):
                indices[label], k = k % sizes[label], k // sizes[label]
            return term({**indices, swept[0]: k})

        if not swept:
            return term(indices)
        if product(extents) == 0:
            return te.const(0, term({**dict.fromkeys(swept, Dim.of(0)), **indices}).dtype)
        return te.reduce("sum", [product(extents)], at_step)

    return _Operand(te.compute([sizes[label] for label in kept], element, "einsum"), kept)


def _summed(sizes: _Sizes, x: _Operand, kept: _Term) -> _Operand:
    if list(kept) == list(x.labels):
        return x
    swept = [label for label in dict.fromkeys(x.labels) if label not in kept]
    return _stage(sizes, kept, swept, lambda at: x.read(sizes, at))


def _contract(sizes: _Sizes, a: _Operand, b: _Operand, needed: _Term) -> _Operand:
    def without_own_sums(x: _Operand, other: _Operand) -> _Operand:
        kept = [label for label in x.labels if label in needed or label in other.labels]
        return x if kept == list(x.labels) else _summed(sizes, x, [*dict.fromkeys(kept)])

    a, b = without_own_sums(a, b), without_own_sums(b, a)
    shared = [label for label in dict.fromkeys(a.labels) if label in b.labels]
    swept = [label for label in shared if label not in needed]
    kept = [label for label in dict.fromkeys(needed) if label in (*a.labels, *b.labels)]
    if swept and kept and kept[-1] in shared:
        # The last axis of a matrix product belongs to one operand alone.
        kept.sort(key=lambda label: label not in shared)
    return _stage(sizes, kept, swept, lambda at: a.read(sizes, at) * b.read(sizes, at))
