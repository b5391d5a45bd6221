"""Random programs of hand-written `te` give exactly NumPy's results, between guard pages.

A read that is out of range must be an `InputError` if a result needs it, and may be one if not.
A failure prints the program. `python -m tests.long_runs.fuzz_te FIRST STOP` checks those seeds.
"""

import faulthandler
import os
import re
import sys
import traceback
from collections import Counter
from contextlib import nullcontext, suppress
from random import Random
from unittest import mock

import numpy as np
from tests.helpers.fuzzing.checking import Fault
from tests.helpers.gpu_emulator import emulated
from tests.helpers.random_te.oracle import DTYPES, Oracle, TooLargeError, random_elements, shape_of
from tests.helpers.random_te.writer import random_program
from tests.helpers.support import compile_text, parse

import anyshape

SMALL_SIZES = [0, 1, 1, 2, 3, 5]
SIZES = [*SMALL_SIZES, 7, 9, 13, 15, 16, 17, 31, 33, 65]
LONG_SIZES = [513, 1031, 8209]
MOST_POINTS = {"cpu": 1_000_000, "cuda": 30_000}
OUT_OF_RANGE = "outside its shape|out of range|by zero"


def sets_of_sizes(symbols, random):
    """Among them, each symbol is once 0 and once long."""
    yield from ({symbol: random.choice(SIZES) for symbol in symbols} for _ in range(4))
    for extreme in symbols:
        for size in (0, random.choice(LONG_SIZES)):
            yield {symbol: random.choice(SMALL_SIZES[1:]) for symbol in symbols} | {extreme: size}


def random_run(program, sizes, most_points, generator):
    """Every tensor's elements. A reckless program is sometimes given one bad position."""
    inputs = {}
    for tensor in program.inputs:
        if np.prod(shape_of(tensor, sizes), dtype=float) > most_points:
            raise TooLargeError
        if (array := tensor.constant) is None:
            array = random_elements(tensor, sizes, generator)
            if program.is_reckless and tensor.indexes and array.size and generator.random() < 0.2:
                end = eval(tensor.indexes, {}, sizes)
                array.flat[generator.integers(array.size)] = generator.choice([end, -end - 1])
        inputs[tensor.name] = array
    return Oracle(sizes, most_points).run(program, inputs)


def random_runs(program, target, seed):
    generator = np.random.default_rng(seed)
    for sizes in sets_of_sizes(program.symbols, Random(seed)):
        with suppress(TooLargeError):
            yield sizes, random_run(program, sizes, MOST_POINTS[target], generator)


def compiled(text, target, random):
    """Some programs are printed and parsed again, once the passes over `te` are done."""
    if random.random() < 0.4:
        text = str(anyshape.lower(parse(text), target=target, stop_at="fused"))
    return compile_text(text, target=target, threads=random.choice([1, 1, 3]))


def check_run(model, program, sizes, arrays):
    """Says how the run ended."""
    try:
        results = model.run(None, {x.name: arrays[x.name] for x in program.parameters})
    except anyshape.InputError as error:
        assert re.search(OUT_OF_RANGE, str(error)), f"at {sizes}: {error}"
        assert any(np.isnan(array).any() for array in arrays.values()), f"at {sizes}: {error}"
        return "calls refused"
    for tensor, got in zip(program.results, results, strict=True):
        want, where = arrays[tensor.name], f"%{tensor.name} at {sizes}"
        assert not np.isnan(want).any(), f"{where} reads out of range, and is not refused"
        np.testing.assert_array_equal(got, want.astype(DTYPES[tensor.dtype]), where, strict=True)
    return "calls right"


def check(seed):
    """Counts the ways in which the compile and its runs ended."""
    program, random = random_program(seed), Random(seed)
    target = "cuda" if seed % 8 == 7 else "cpu"
    if not (runs := list(random_runs(program, target, seed))):
        return Counter(["programs too large"])
    text = program.text(random)
    try:
        with (
            emulated() if target == "cuda" else nullcontext(),
            mock.patch.dict(os.environ, ANYSHAPE_GUARD=("end", "start", "end", "")[seed % 4]),
        ):
            try:
                model = compiled(text, target, random)
            except anyshape.CompileError as error:
                if program.is_reckless and re.search(OUT_OF_RANGE, str(error)):
                    return Counter(["programs refused"])
                raise
            return Counter(["programs run", *(check_run(model, program, *run) for run in runs)])
    except Exception as error:
        error.add_note(re.sub(r'(?<=bytes<"0x)\w{40,}', "...", text))
        raise


def fault_in(seed):
    try:
        with mock.patch.dict(os.environ, ANYSHAPE_CACHE="off"):
            check(seed)
    except Exception as error:
        return Fault(type(error).__name__, traceback.format_exc(-4))
    return None


def check_all(seeds):
    endings = Counter()
    for seed in seeds:
        print(f"seed {seed}", end="\r", flush=True)
        endings += check(seed)
    return endings


if __name__ == "__main__":
    faulthandler.enable()
    os.environ["ANYSHAPE_CACHE"] = "off"
    print(dict(check_all(range(*map(int, sys.argv[1:])))))
