"""All that the page shows, as JSON's values."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import BytesAttr

from anyshape import pipeline
from anyshape.driver.building import read_module
from anyshape.driver.options import Options
from anyshape.lowering.signature import declared_symbols, entry_function, input_ports, output_ports
from anyshape.profiling import Profiler
from anyshape.runtime.arrays import Array
from anyshape.runtime.artifact import leaves
from anyshape.runtime.cores import usable_cores
from anyshape.runtime.errors import Error
from anyshape.tools.explorer.recording import Recording
from anyshape.tools.made_up import DEFAULT_SIZE, Sizes, complete_feeds, require_inputs


def compile_report(
    path: Path, target: str, arrays: Mapping[str, Array], dims: Mapping[str, int]
) -> dict[str, Any]:
    """The sizes are where the page's controls start. The program keeps its symbols."""
    with pipeline.limited_nesting():
        module = read_module(path, Options(target))
        entry = entry_function(module)
        require_inputs(arrays, ports := leaves(input_ports(entry)))
        sizes = Sizes(ports, dims, arrays, declared_symbols(entry))
        recording = Recording(module)
    entry, known = entry_function(module), sizes.fixed.keys() | sizes.defaulted
    symbols = [*sorted(known, key=str), *(s for s in recording.formulas.symbols if s not in known)]
    # Weights and messages name the model's folder, which is of no use to whoever is sent the page.
    literal = BytesAttr(f"{path.absolute().parent}/".encode(errors="surrogateescape"))
    folder = str(literal).strip('"')
    return {
        "model": path.name,
        "target": target,
        "entry": entry.symbol,
        "inputs": list(map(str, input_ports(entry))),
        "outputs": list(map(str, output_ports(entry))),
        "symbols": [
            {"name": str(s), "size": sizes.fixed.get(s, DEFAULT_SIZE), "is_input": s in known}
            for s in symbols
        ],
        "formulas": recording.formulas.table,
        "lines": [line.replace(folder, "") for line in recording.history.lines],
        "stages": recording.history.stages,
        "graphs": recording.graphs,
        "heaps": recording.heaps,
        "plans": recording.plans,
    }


def timing_report(
    path: Path, threads: int | None, arrays: Mapping[str, Array], dims: Mapping[str, int]
) -> dict[str, Any]:
    """Times the kernels, or says why the model cannot run here, so that it still has a page."""
    try:
        profiler = Profiler(path, threads)
        kernels = profiler.measure(complete_feeds(profiler.inputs, arrays, dims))
    except Error as error:
        print(f"warning: the kernels are not timed: {error}", file=sys.stderr)
        return untimed(f"The model did not run: {error}")
    return {"kernels": kernels, "threads": threads or usable_cores()}


def untimed(reason: str) -> dict[str, Any]:
    return {"kernels": [], "reason": reason}
