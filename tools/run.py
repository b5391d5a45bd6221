"""`anyshape run`."""

from __future__ import annotations

import argparse
import sys
import time
import zipfile
from pathlib import Path

import numpy as np

import anyshape
from anyshape.dialects.dim import format_dims
from anyshape.runtime.arrays import Array, with_ports
from anyshape.runtime.model_file import replacing
from anyshape.tools.arguments import (
    add_input_options,
    add_target_options,
    given_arrays,
    given_dims,
    given_files,
)
from anyshape.tools.calls import Call
from anyshape.tools.outputs import check_not_read, check_writable

SUMMARY = "compile a model and run it once"
DETAILS = "Inputs that are not given are made up from a fixed seed."
EXAMPLE = "model.onnx -i input_ids=ids.npy --dim batch_size=2 -o out.npz"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="a .onnx, .onnxtxt, .mlir, .pt2 or .anyshape file"
    )
    add_input_options(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="OUT.npz", help="save the outputs by name"
    )
    add_target_options(parser)


def run(args: argparse.Namespace) -> None:
    arrays, dims = given_arrays(args), given_dims(args)
    if args.output is not None:
        check_writable(args.output)
        check_not_read(args.output, args.model, given_files(args).values())
    model = anyshape.compile(
        args.model, args.target, args.threads, tf32=args.tf32, quantize=args.quantize
    )
    call = Call(model, arrays, dims)
    run_model = call.repeatable()

    start = time.perf_counter()
    results = run_model()
    milliseconds = 1e3 * (time.perf_counter() - start)
    outputs: dict[str, Array] = {}
    for result, port in zip(results, model.outputs, strict=True):
        for value, leaf in with_ports(result, port):
            outputs[leaf.name] = np.asarray(value, leaf.dtype)
    for name, state in call.states.items():
        outputs.setdefault(name, np.asarray(state))
    # Before printing, which ends the command if its reader has gone.
    if args.output is not None:
        _save(outputs, args.output)
    for name, array in outputs.items():
        print(f"{name}: {array.dtype}{format_dims(array.shape)}")
        print(np.array2string(array, threshold=64, edgeitems=2, precision=5))
    print(f"ran in {milliseconds:.3f} ms", file=sys.stderr)


def _save(outputs: dict[str, Array], path: Path) -> None:
    """Writes a .npz file. `np.savez` would rename it, and take some outputs for its options."""
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                # The format has no bfloat16, and float32 holds each one exactly.
                stored = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
                np.lib.format.write_array(member, stored)
