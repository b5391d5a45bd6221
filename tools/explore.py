"""`anyshape explore`."""

from __future__ import annotations

import argparse
from pathlib import Path

from anyshape.runtime.model import checked_threads
from anyshape.runtime.model_file import replacing
from anyshape.tools.arguments import add_input_options, given_arrays, given_dims, given_files
from anyshape.tools.outputs import check_not_read, check_writable

SUMMARY = "write a page that shows what the compiler does with a model"
DETAILS = (
    "It has the IR after each pass, the graph and its fusion, the shape heap, the memory plan and"
    " the time of each kernel. It is one file, and needs no network."
)
EXAMPLE = "model.onnx --dim batch_size=2 -o report.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a .onnx, .onnxtxt or .mlir file")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT.html", help="where to write"
    )
    add_input_options(parser)
    parser.add_argument(
        "--target", choices=["cpu", "cuda"], default="cpu", help="cuda needs no GPU, and is untimed"
    )
    parser.add_argument("--no-run", action="store_true", help="leave out the kernels' times")


def run(args: argparse.Namespace) -> None:
    from anyshape.tools.explorer.page import render
    from anyshape.tools.explorer.report import compile_report, timing_report, untimed

    arrays, dims, threads = given_arrays(args), given_dims(args), checked_threads(args.threads)
    check_writable(args.output)
    check_not_read(args.output, args.model, given_files(args).values())
    report = compile_report(args.model, args.target, arrays, dims)
    if args.no_run:
        report["timing"] = untimed("The model was not run, because of --no-run.")
    elif args.target != "cpu":
        report["timing"] = untimed("Only kernels for the CPU are timed.")
    else:
        report["timing"] = timing_report(args.model, threads, arrays, dims)
    with replacing(args.output) as draft:
        draft.write_text(render(report), encoding="utf-8")
    print(f"wrote {args.output}")
