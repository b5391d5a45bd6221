"""`anyshape verify`."""

from __future__ import annotations

import argparse
from pathlib import Path

from anyshape.runtime.errors import InputError
from anyshape.tools.arguments import add_input_options, given_arrays, given_dims

SUMMARY = "compare an ONNX model's results with ONNX Runtime's, at several shapes"
DETAILS = (
    "It names the first node that differs. Without ONNX Runtime, onnx.reference is used."
    " Inputs that are not given are made up from a fixed seed."
)
EXAMPLE = "model.onnx --dim batch_size=2 --shapes 5"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a .onnx or .onnxtxt file")
    add_input_options(parser)
    parser.add_argument("--shapes", type=int, default=3, metavar="N", help="how many; by default 3")
    parser.add_argument(
        "--tolerance",
        type=float,
        default=1e-3,
        help="the error allowed, as a part of a tensor's largest value; by default 0.001",
    )


def run(args: argparse.Namespace) -> None:
    from anyshape.tools.comparison import Comparison

    if args.shapes < 1:
        raise InputError(f"--shapes must be at least 1, not {args.shapes}")
    if not 0 <= args.tolerance < float("inf"):
        raise InputError(f"--tolerance must be a number of 0 or more, not {args.tolerance}")
    comparison = Comparison(args.model, args.tolerance, args.threads)
    comparison.run(given_arrays(args), given_dims(args), args.shapes)
