"""All that the page shows, as JSON's values."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import BytesAttr
from xdsl.ir import Block, Operation, SSAValue

from anyshape import pipeline
from anyshape.analysis.dim_facts import measured_value
from anyshape.dialects import relax
from anyshape.dialects.dim import UNKNOWN, DimsAttr, symbols_in
from anyshape.dialects.types import Dims, TensorType, shaped_type
from anyshape.driver.building import constant_files, read_module
from anyshape.driver.options import Options
from anyshape.frontend.node_log import NodeLog
from anyshape.lowering.signature import (
    declared_symbols,
    entry_function,
    output_ports,
    port,
)
from anyshape.lowering.state_signature import state_slots
from anyshape.profiling import Profiler
from anyshape.runtime.arrays import Array
from anyshape.runtime.artifact import Port, leaves
from anyshape.runtime.cores import usable_cores
from anyshape.runtime.errors import Error, InputError
from anyshape.tools.explorer.machine_code import machine_code
from anyshape.tools.explorer.recording import Recording
from anyshape.tools.made_up import DEFAULT_SIZE, Sizes, complete_feeds, require_inputs
from anyshape.tools.survey import given_ports


def make_report(
    path: Path,
    options: Options,
    arrays: Mapping[str, Array],
    dims: Mapping[str, int],
    threads: int | None,
    runs: bool,
) -> dict[str, Any]:
    """The sizes are where the page's controls start. The program keeps its symbols."""
    with pipeline.limited_nesting():
        with (log := NodeLog()).active():
            module = read_module(path, options.for_inputs(arrays))
        entry = entry_function(module)
        matched = _matched_inputs(entry)
        shown = given_ports(entry)
        inputs = [_with_shape(each, matched.get(each.name)) for each in shown]
        require_inputs(arrays, leaves(inputs))
        declared = [*declared_symbols(entry), *symbols_in(*map(DimsAttr, matched.values()))]
        input_dims = {s.name: dims[s.name] for s in declared if s.name in dims}
        sizes = Sizes(leaves(inputs), input_dims, arrays, declared)
        files = constant_files(module)
        recording = Recording(module, log, matched)
    known = sizes.fixed.keys() | sizes.defaulted
    symbols = [*sorted(known, key=str), *(s for s in recording.formulas.symbols if s not in known)]
    if unknown := dims.keys() - {symbol.name for symbol in symbols}:
        listed = ", ".join(symbol.name for symbol in symbols) or "none"
        raise InputError(f"there is no symbol {min(unknown)}; the model has {listed}")
    if not runs:
        timing = _untimed("The model was not run, because of --no-run.")
    elif options.target != "cpu":
        timing = _untimed("Only kernels for the CPU are timed.")
    elif state_slots(entry):
        timing = _untimed("A model with state is not timed.")
    else:
        timing = _timing(path, options.quantize, threads, inputs, arrays, input_dims)
    return {
        "model": path.name,
        "target": options.target,
        "entry": entry.symbol,
        "inputs": list(map(str, shown)),
        "outputs": list(map(str, output_ports(entry))),
        "symbols": [
            {
                "name": str(symbol),
                "size": sizes.fixed.get(symbol, dims.get(symbol.name, DEFAULT_SIZE)),
                "is_input": symbol in known,
                "is_guess": symbol not in known and symbol.name not in dims,
            }
            for symbol in symbols
        ],
        "formulas": recording.formulas.table,
        "lines": _without_folders(recording.history.lines, files),
        "stages": recording.history.stages,
        "sources": recording.sources.table,
        "calls": recording.sources.calls,
        "graphs": recording.graphs,
        "heaps": recording.heaps,
        "plans": recording.plans,
        "footprint": recording.footprint,
        "code": machine_code(module),
        "timing": timing,
    }


def _without_folders(lines: Iterable[str], files: Iterable[Path]) -> list[str]:
    """Shortens the paths of weights, whose folders are no business of whoever is sent the page."""

    def quoted(path: Path | str) -> str:
        return str(BytesAttr(str(path).encode(errors="surrogateescape")))

    shortened = list(lines)
    for file in files:
        whole, name = quoted(file), quoted(file.name)
        shortened = [line.replace(whole, name) for line in shortened]
    return shortened


def _matched_inputs(entry: relax.FuncOp) -> dict[str, Dims]:
    """Finds the shapes against which every call matches the inputs that declare no rank."""
    names = dict[SSAValue, str](zip(entry.args, entry.parameter_names, strict=False))
    unranked = {
        x: names[x] for x in names if isinstance(x.type, TensorType) and x.type.dims is None
    }
    matched: dict[str, Dims] = {}
    for op in (op for op in _always_run(entry.block) if isinstance(op, relax.MatchShapeOp)):
        value, dims = measured_value(op.value), shaped_type(op.result).dims
        if value in unranked and dims is not None and UNKNOWN not in dims:
            matched.setdefault(unranked[value], dims)
    return matched


def _always_run(block: Block) -> Iterator[Operation]:
    for op in block.ops:
        yield from _always_run(op.body.block) if isinstance(op, relax.DataflowOp) else [op]


def _with_shape(input: Port, dims: Dims | None) -> Port:
    return input if dims is None else replace(input, shape=port("", relax.ShapeType(dims)).shape)


def _timing(
    path: Path,
    quantize: str | None,
    threads: int | None,
    inputs: Sequence[Port],
    arrays: Mapping[str, Array],
    dims: Mapping[str, int],
) -> dict[str, Any]:
    """Times the kernels, or says why the model cannot run here, so that it still has a page."""
    try:
        profiler = Profiler(path, threads, quantize=quantize, inputs=arrays)
        kernels = profiler.measure(complete_feeds(inputs, arrays, dims))
    except Error as error:
        print(f"warning: the kernels are not timed: {error}", file=sys.stderr)
        return _untimed(f"The model did not run: {error}")
    return {"kernels": kernels, "threads": threads or usable_cores()}


def _untimed(reason: str) -> dict[str, Any]:
    return {"kernels": [], "reason": reason}
