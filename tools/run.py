"""`anyshape run`."""

from __future__ import annotations

import argparse
import sys
import time
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import anyshape
from anyshape.dialects.dim import format_dims
from anyshape.runtime.arrays import Array
from anyshape.runtime.artifact import Port
from anyshape.runtime.model import artifact_of
from anyshape.runtime.model_file import replacing
from anyshape.tools.arguments import (
    add_input_options,
    add_target_options,
    given_arrays,
    given_dims,
    given_files,
)
from anyshape.tools.made_up import complete_feeds
from anyshape.tools.outputs import check_not_read, check_writable

SUMMARY = "compile a model and run it once"


def add_command(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        f"{SUMMARY.capitalize()}. Inputs that are not given are made up from a fixed seed."
    )
    parser.epilog = (
        "example: anyshape run model.onnx -i input_ids=ids.npy --dim batch_size=2 -o out.npz"
    )
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="a .onnx, .onnxtxt, .mlir or .anyshape file"
    )
    add_input_options(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="OUT.npz", help="save the outputs by name"
    )
    add_target_options(parser)
    parser.set_defaults(command=_run)


def _run(args: argparse.Namespace) -> None:
    arrays, dims = given_arrays(args), given_dims(args)
    if args.output is not None:
        check_writable(args.output)
        check_not_read(args.output, args.model, given_files(args).values())
    model = anyshape.compile(args.model, args.target, args.threads, tf32=args.tf32)
    feeds = complete_feeds(model.inputs, arrays, dims, artifact_of(model).main.optional)

    start = time.perf_counter()
    results = model.run(None, feeds)
    milliseconds = 1e3 * (time.perf_counter() - start)
    outputs = dict(_named(model.outputs, results))
    # Before printing, which ends the command if its reader has gone.
    if args.output is not None:
        _save(outputs, args.output)
    for name, array in outputs.items():
        print(f"{name}: {array.dtype}{format_dims(array.shape)}")
        print(np.array2string(array, threshold=64, edgeitems=2, precision=5))
    print(f"ran in {milliseconds:.3f} ms", file=sys.stderr)


def _named(ports: Sequence[Port], results: Sequence[Any]) -> Iterator[tuple[str, Array]]:
    for port, result in zip(ports, results, strict=True):
        if port.kind == "tuple":
            yield from _named(port.fields, result)
        else:
            yield port.name, np.asarray(result, port.dtype)


def _save(outputs: dict[str, Array], path: Path) -> None:
    """Not `np.savez`, which changes the file's name and takes some names for its options."""
    with replacing(path) as draft, zipfile.ZipFile(draft, "x") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                # The format has no bfloat16, and float32 holds each one exactly.
                stored = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
                np.lib.format.write_array(member, stored)
