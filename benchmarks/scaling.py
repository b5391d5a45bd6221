"""Checks that analysis, naming and shape lowering take near-linear time in a function's length.

python benchmarks/scaling.py
python benchmarks/scaling.py --chains plain --ops 1000
"""

import argparse
import gc
import sys
import time
from collections.abc import Callable
from itertools import count

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue

from anyshape.analysis.indexed_graph import IndexedGraph
from anyshape.dialects import relax
from anyshape.dialects.dim import UNKNOWN, Dim, at_most
from anyshape.dialects.dtypes import DType
from anyshape.dialects.registry import new_context
from anyshape.dialects.types import TensorType
from anyshape.lowering.lower_shapes import LowerShapes
from anyshape.transforms.unique_names import UniqueNames

FACTOR = 10
LIMIT = 13
"""How many times longer a chain of `FACTOR` times the ops may take."""

Step = Callable[[Block, SSAValue, int], list[Operation]]
"""The ops that follow a value at one position of a chain. The last gives the next value."""


def tensor(*dims: Dim | str | int) -> TensorType:
    return TensorType.of(dims, DType.f32)


def call(arguments: list[SSAValue], result: TensorType) -> Operation:
    return relax.CallDpsOp("step", arguments, [result])


def plain(block: Block, value: SSAValue, position: int) -> list[Operation]:
    """Every op also reads the argument, so post-dominators are sought far up the chain."""
    return [call([value, block.args[0]], tensor("n", 4))]


def growing(block: Block, value: SSAValue, position: int) -> list[Operation]:
    """A new expression, and so a new heap slot, at each op."""
    return [call([value], tensor(Dim.of("n") + position, 4))]


def symbols(block: Block, value: SSAValue, position: int) -> list[Operation]:
    """A new symbol at each step, with bounds that relate it to earlier ones."""
    unknown = relax.CallPackedOp("filter", [value], [tensor(UNKNOWN, 4)])
    size = Dim.of(f"k{position}")
    bounds = [at_most(size, Dim.of(f"k{position - 1}" if position else "n"))]
    match = relax.MatchShapeOp(unknown.results[0], tensor(size, 4))
    return [
        unknown,
        match,
        relax.AssertOp(bounds, "it grew"),
        call([match.result], tensor(size, 4)),
    ]


def merges(block: Block, value: SSAValue, position: int) -> list[Operation]:
    """A new unknown at each step, which turns out to be the size before it."""
    unknown = relax.CallPackedOp("filter", [value], [tensor(UNKNOWN, 4)])
    return [unknown, relax.MatchShapeOp(unknown.results[0], tensor("n", 4))]


def branches(block: Block, value: SSAValue, position: int) -> list[Operation]:
    """A branch at each step, whose result has a new size."""
    unknown = relax.CallPackedOp("filter", [value], [tensor(UNKNOWN, 4)])
    blocks = [Block([unknown, relax.YieldOp(unknown.results)]), Block([relax.YieldOp([value])])]
    return [
        relax.IfOp.create(
            operands=[block.args[1]],
            result_types=[tensor(UNKNOWN, 4)],
            regions=[Region(inner) for inner in blocks],
        )
    ]


CHAINS: dict[str, Step] = {f.__name__: f for f in (plain, growing, symbols, merges, branches)}


def chain(step: Step, length: int) -> ModuleOp:
    block = Block(arg_types=[tensor("n", 4), TensorType.of([], DType.i1)])
    value: SSAValue = block.args[0]
    positions = count()
    while length > 0:
        block.add_ops(ops := step(block, value, next(positions)))
        value = ops[-1].results[0]
        length -= sum(1 for op in ops for _ in op.walk())
    block.add_op(relax.ReturnOp([value]))
    return ModuleOp([relax.FuncOp.of("main", block, [tensor(UNKNOWN, 4)])])


def compile_shapes(module: ModuleOp) -> None:
    for function in module.ops:
        IndexedGraph(function)
    for item in (UniqueNames, LowerShapes):
        item().apply(new_context(), module)


def seconds(step: Step, length: int) -> float:
    module = chain(step, length)
    gc.collect()
    start = time.process_time()
    compile_shapes(module)
    return time.process_time() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--chains", nargs="+", choices=CHAINS, default=list(CHAINS))
    parser.add_argument("--ops", type=int, default=2000, help="the length of the shorter chain")
    parser.add_argument("--repeats", type=int, default=3, help="the best of how many runs counts")
    arguments = parser.parse_args()
    lengths = (arguments.ops, arguments.ops * FACTOR)

    print(f"{'chain':10}{lengths[0]:>8} ops{lengths[1]:>8} ops   ratio (at most {LIMIT})")
    worst = 0.0
    for name in arguments.chains:
        runs = [[seconds(CHAINS[name], n) for n in lengths] for _ in range(arguments.repeats)]
        short, long = map(min, zip(*runs, strict=True))
        worst = max(worst, long / short)
        print(f"{name:10}{short:10.2f} s{long:10.2f} s{long / short:8.1f}", flush=True)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
