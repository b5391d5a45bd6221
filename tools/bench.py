"""`anyshape bench`."""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyshape
from anyshape.dialects.dim import format_dims
from anyshape.runtime.cores import usable_cores
from anyshape.runtime.errors import Error, InputError
from anyshape.runtime.model_file import SUFFIX
from anyshape.tools.arguments import (
    add_input_options,
    add_quantize_option,
    given_arrays,
    given_dims,
)
from anyshape.tools.calls import Call
from anyshape.tools.timing import Method

if TYPE_CHECKING:
    from anyshape.profiling import KernelTime
    from anyshape.runtime.arrays import Array

SUMMARY = "time a model, beside ONNX Runtime or kernel by kernel"
DETAILS = "Times are medians of warm calls. Inputs that are not given are made up, as for run."
EXAMPLE = "model.onnx --dim batch_size=1 --dim sequence_length=128 --against onnxruntime --profile"
_PROFILE_SECONDS = 1.0
_MOST_PROFILED_CALLS = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a .onnx, .onnxtxt, .mlir, .pt2 or .anyshape file"
    )
    add_input_options(parser)
    add_quantize_option(parser)
    parser.add_argument("--against", choices=["onnxruntime"], help="time it too, interleaved")
    parser.add_argument("--profile", action="store_true", help="time each kernel call")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument(
        "--rounds",
        "--turns",
        type=int,
        default=Method.rounds,
        metavar="N",
        help="how often each side is timed",
    )


def run(args: argparse.Namespace) -> None:
    arrays, dims = given_arrays(args), given_dims(args)
    if args.rounds < 1:
        raise InputError(f"--rounds must be at least 1, not {args.rounds}")
    if args.profile and Path(args.model).suffix.lower() == SUFFIX:
        raise InputError("--profile compiles timers in, so it needs the source of a saved model")
    threads = usable_cores() if args.threads is None else args.threads
    start = time.perf_counter()
    model = anyshape.compile(args.model, threads=threads, quantize=args.quantize)
    report: dict[str, Any] = {"model": args.model, "threads": threads}
    report["load_seconds"] = time.perf_counter() - start
    if args.profile and model.states:
        raise InputError("--profile cannot time the kernels of a model with state")
    call = Call(model, arrays, dims)
    feeds, ours = call.feeds, call.repeatable()
    sides: list[Callable[[], object]] = [ours]
    results = ours()
    if args.against:
        peer, error = _beside_onnx_runtime(Path(args.model), threads, feeds, results)
        sides.append(peer)
        report["against"] = {"name": args.against, "error": error}
    report["seconds"], *theirs = Method(args.rounds).medians(sides)
    if theirs:
        report["against"] |= {"seconds": theirs[0], "speed": theirs[0] / report["seconds"]}
    kernels = _profile(args, threads, arrays, feeds, report["seconds"]) if args.profile else []

    if args.json:
        if args.profile:
            report["kernels"] = [_as_json(kernel) for kernel in kernels]
        json.dump(report, sys.stdout, indent=2)
        print()
        return
    if args.profile:
        _print_profile(kernels)
    _print_summary(report)


def _beside_onnx_runtime(
    path: Path, threads: int, feeds: Mapping[str, Any], results: Sequence[Any]
) -> tuple[Callable[[], object], float | None]:
    """Gives ONNX Runtime's call, and the error of `results` against it or None if they differ."""
    from anyshape.tools.oracles import error_of, onnx_runtime_session

    call = partial(onnx_runtime_session(path, threads).run, None, feeds)
    try:
        expected = call()
    except Exception as error:  # Its errors have no common base.
        raise Error(f"ONNX Runtime fails on these inputs: {error}") from None
    worst = max(map(error_of, results, expected), default=0.0)
    return call, worst if worst < float("inf") else None


def _profile(
    args: argparse.Namespace,
    threads: int,
    given: Mapping[str, Array],
    feeds: Mapping[str, Any],
    seconds: float,
) -> list[KernelTime]:
    from anyshape.profiling import Profiler

    repeats = min(max(round(_PROFILE_SECONDS / seconds), 3), _MOST_PROFILED_CALLS)
    return Profiler(args.model, threads, quantize=args.quantize, inputs=given).measure(
        feeds, repeats
    )


def _as_json(kernel: KernelTime) -> dict[str, Any]:
    rates = {"gflops": kernel.gflops, "gigabytes_per_second": kernel.gigabytes_per_second}
    return asdict(kernel) | rates


def _print_profile(kernels: Sequence[KernelTime]) -> None:
    whole = sum(kernel.seconds for kernel in kernels) or 1.0
    heading = f"{'ms':>9} {'share':>6} {'GFLOP/s':>8} {'GB/s':>7} {'calls':>6}  kernel"

    def figures(group: Sequence[KernelTime]) -> str:
        seconds = sum(kernel.seconds for kernel in group)
        giga = 1e9 * seconds or float("inf")
        operations, moved = sum(k.operations for k in group), sum(k.bytes for k in group)
        return (
            f"{1e3 * seconds:9.3f} {seconds / whole:6.1%} {operations / giga:8.1f}"
            f" {moved / giga:7.1f} {sum(k.calls for k in group):6}  {group[0].kernel}"
        )

    print(f"In program order:\n{heading}, result, source ops")
    by_kernel: dict[str, list[KernelTime]] = defaultdict(list)
    for kernel in kernels:
        by_kernel[kernel.kernel].append(kernel)
        sources = ", ".join(f"{source.type} {source.name}" for source in kernel.sources)
        print(f"{figures([kernel])}  {format_dims(kernel.shape)}  {sources}")
    print(f"\nBy kernel:\n{heading}, source ops")
    for group in sorted(by_kernel.values(), key=lambda group: -sum(k.seconds for k in group)):
        print(f"{figures(group)}  {' '.join(source.type for source in group[0].sources)}")
    print(f"\nkernels: {1e3 * sum(kernel.seconds for kernel in kernels):.4g} ms")


def _print_summary(report: Mapping[str, Any]) -> None:
    print(
        f"anyshape: {1e3 * report['seconds']:.4g} ms a call on {report['threads']} thread(s),"
        f" ready in {report['load_seconds']:.2f} s"
    )
    if peer := report.get("against"):
        agreement = "differ" if peer["error"] is None else f"differ by {peer['error']:.1e}"
        print(f"{peer['name']}: {1e3 * peer['seconds']:.4g} ms a call; the results {agreement}")
        print(f"speed: {peer['speed']:.2f} times that of {peer['name']}")
