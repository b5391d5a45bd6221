"""The two sides of a schedule: device functions, and the host function that picks among them.

A schedule writes a few variants, such as one with 128-bit accesses and one without. Each notes what
it assumes of sizes and addresses, and the host tests that at each call.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

from xdsl.dialects.builtin import IntegerAttr, i64

from anyshape.analysis.contraction import Loops
from anyshape.dialects import cuda, kernel, te
from anyshape.dialects.dim import Axis, Dim, maximum, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.names import NameTable
from anyshape.lowering.cuda.builder import CudaBuilder
from anyshape.lowering.elements.evaluate import Evaluator, Run
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.elements.nest import Nest
from anyshape.lowering.kernel_builder import Value, ValueLike
from anyshape.lowering.scheduling import Signature
from anyshape.lowering.target import Target

_MOST_LANES = 8


class _Function:
    """A host or a device function that is being written."""

    def __init__(self, name: str, signature: Signature, more: Sequence[str] = ()) -> None:
        self.signature = signature
        self.builder = CudaBuilder(name, [*signature.parameters, *((hint, i64) for hint in more)])
        self.buffers, self.point = signature.bind(self.builder)
        self.more = list(self.builder.parameters[len(signature.parameters) :])


class Variant(_Function):
    """A device function. After the signature's parameters, it takes those in `more`."""

    def __init__(self, name: str, signature: Signature, threads: int, more: Sequence[str]) -> None:
        super().__init__(name, signature, more)
        self.builder.function.attributes[cuda.THREADS] = IntegerAttr(threads, i64)
        self.target = Target("nvptx64-nvidia-cuda", "", "")
        self.multiples: dict[tuple[Dim, int], None] = {}
        """The sizes that it takes to be multiples of a number of lanes."""
        self.aligned: dict[int, None] = {}
        """The positions of the buffers that it takes to be aligned."""

    def evaluator(
        self, nest: Nest, output: te.Tensor, aliases: Mapping[te.Tensor, te.Tensor] | None = None
    ) -> ThreadEvaluator:
        """`aliases` are other names for the signature's tensors."""
        buffers = self.buffers | {a: self.buffers[b] for a, b in (aliases or {}).items()}
        return ThreadEvaluator(
            self.builder, self.target, nest, buffers, buffers[output], variant=self
        )

    def assume_multiples(self, sizes: Iterable[Dim], lanes: int) -> bool:
        """Assumes that `sizes` are multiples of `lanes`. False if one is not, or is unknown."""
        open_ones = [size for size in sizes if size % lanes != 0]
        if any(size.axes or (size % lanes).constant for size in open_ones):
            return False
        self.multiples |= dict.fromkeys((size, lanes) for size in open_ones)
        return True

    def assume_aligned(self, buffer: Value, offset: Dim, point: Point) -> bool:
        """Tries to assume that a run which starts at `offset` is aligned."""
        line = offset.linear_in(point.along) if point.along else None
        if line is None or point.mask:
            return False
        stride, start = line
        least, most = stride.interval()
        if least < 0 or most > 1:
            return False
        # An operand that is broadcast has a stride of 0, and then there is no vector to align.
        if stride == 0 or not self.assume_multiples(_steps(start * stride), point.lanes):
            return False
        self.aligned[self.builder.parameters.index(buffer)] = None
        return True


def _steps(offset: Dim) -> list[Dim]:
    """Sizes of which `offset` is a sum of multiples, whatever its axes are."""
    steps: dict[Dim, Dim] = {}
    for monomial, coefficient in offset.terms.items():
        varying = product(atom.dim for atom in monomial if atom.dim.axes)
        fixed = product(atom.dim for atom in monomial if not atom.dim.axes) * coefficient
        steps[varying] = steps.get(varying, 0) + fixed
    return list(steps.values())


@dataclass
class ThreadEvaluator(Evaluator):
    """Evaluates on one thread, whose lanes are there only to make its accesses wide."""

    variant: Variant = field(kw_only=True)

    def store(self, value: Value, point: Point) -> None:
        """Stores `value` at the output's element."""
        offset, variant = self.nest.offset, self.variant
        with variant.builder.aligned(variant.assume_aligned(self.output, offset, point)):
            self.builder.store(value, self.output, point.index(offset, first_lane=True))

    def _read(self, buffer: Value, offset: Dim, point: Point) -> Value:
        with self.variant.builder.aligned(self.variant.assume_aligned(buffer, offset, point)):
            return super()._read(buffer, offset, point)

    def _vector_loops(
        self, expr: te.Expr, run: Run, unroll: int
    ) -> Iterator[tuple[int, Value, Value, bool]]:
        yield 1, run.start, run.stop, False


def count_of(loops: Loops) -> Dim:
    return product(maximum(extent, 0) for _, extent in loops)


def widest_lanes(body: te.Expr, axis: Axis) -> int:
    """As many lanes as fill 128 bits of the narrowest numbers that are moved along `axis`."""
    moved = (load for load in body.loads if axis in load.axes)
    sizes = [node.dtype.size for node in (body, *moved) if node.dtype is not DType.i1]
    return min(cuda.WIDEST_ACCESS // min(sizes, default=1), _MOST_LANES)


class Launcher(_Function):
    """The host function, which has the name of the `te` function that it replaces."""

    def __init__(self, signature: Signature, names: NameTable) -> None:
        super().__init__(signature.function.symbol, signature)
        self._names = names
        self._launched: dict[Variant, None] = {}
        self._passed_over: Value | None = None
        """Whether no case of the current set has run. None ahead of the first."""

    def variant(self, role: str, threads: int, *more: str) -> Variant:
        stem = self.signature.function.symbol.rstrip("0123456789")
        return Variant(self._names.symbol(f"{stem}_{role}"), self.signature, threads, more)

    def suits(self, variant: Variant) -> Value:
        """Whether this call is as `variant` assumes."""
        builder = self.builder
        remainders = builder.constant(0)
        for size, lanes in variant.multiples:
            remainders |= self.point.index(size) & (lanes - 1)
        for position in variant.aligned:
            remainders |= builder.address(builder.parameters[position]) & (cuda.WIDEST_ACCESS - 1)
        return remainders.equals(0)

    def launch(self, variant: Variant, blocks: Value, threads: ValueLike, *more: ValueLike) -> None:
        self._launched[variant] = None
        name = variant.builder.function.symbol
        self.builder.launch(name, [*self.builder.parameters, *more], blocks, threads)

    @contextmanager
    def cases_if(self, condition: Value | None) -> Generator[None]:
        """Starts a new set of cases, where `condition` holds."""
        before, self._passed_over = self._passed_over, None
        with self.builder.only_if(condition) if condition else nullcontext():
            yield
        self._passed_over = before

    @contextmanager
    def case(self, condition: Value | None = None) -> Generator[None]:
        """Runs if `condition` holds and no earlier case of its set ran."""
        before = self._passed_over
        with self.cases_if(before & condition if before and condition else before or condition):
            yield
        if condition:
            self._passed_over = before & ~condition if before else ~condition

    def finish(self) -> list[kernel.FuncOp]:
        return [side.builder.finish() for side in (*self._launched, self)]
