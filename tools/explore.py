"""`anyshape explore`."""

from __future__ import annotations

import argparse
from pathlib import Path

from anyshape.runtime.errors import InputError
from anyshape.runtime.model import checked_threads
from anyshape.runtime.model_file import replacing
from anyshape.tools.arguments import (
    add_input_options,
    add_quantize_option,
    given_arrays,
    given_dims,
    given_files,
)
from anyshape.tools.outputs import check_not_read, check_writable

SUMMARY = "write a page that shows what the compiler does with a model"
DETAILS = (
    "It has the IR after each pass, the graph and its fusion, the shape heap, the memory, and"
    " each kernel's time and code. It is one file, and needs no network."
)
EXAMPLE = "model.onnx --dim batch_size=2 -o report.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="a .onnx, .onnxtxt, .mlir or .pt2 file"
    )
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT.html", help="where to write"
    )
    add_input_options(parser)
    parser.add_argument(
        "--target", choices=["cpu", "cuda"], default="cpu", help="cuda needs no GPU, and is untimed"
    )
    add_quantize_option(parser)
    parser.add_argument(
        "--state",
        action="append",
        default=[],
        metavar="INPUT=OUTPUT",
        help="an input that is state, and the output that is its next value",
    )
    parser.add_argument("--no-run", action="store_true", help="leave out the kernels' times")


def run(args: argparse.Namespace) -> None:
    from anyshape.driver.options import checked_options
    from anyshape.tools.explorer.page import render
    from anyshape.tools.explorer.report import make_report

    arrays, dims, threads = given_arrays(args), given_dims(args), checked_threads(args.threads)
    check_writable(args.output)
    check_not_read(args.output, args.model, given_files(args).values())
    state = dict(map(_state, args.state))
    if len(state) < len(args.state):
        raise InputError("--state names an input twice")
    options = checked_options(args.target, quantize=args.quantize, state=state)
    report = make_report(args.model, options, arrays, dims, threads, runs=not args.no_run)
    with replacing(args.output) as draft:
        draft.write_text(render(report), encoding="utf-8")
    print(f"wrote {args.output}")


def _state(item: str) -> tuple[str, str]:
    input, _, output = item.partition("=")
    if not (input and output):
        raise InputError(f"--state takes INPUT=OUTPUT, not {item}")
    return input, output
