"""What this machine can do at most, as measured by two generated loops."""

import ctypes
import platform
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir

from anyshape.lowering.llvm.code import Code, native
from anyshape.lowering.llvm.module import object_code
from anyshape.lowering.llvm.values import Bytes, Int
from anyshape.lowering.target import Target
from anyshape.runtime.jit import link

CHAINS = 12
"""Independent sums: enough to hide the latency of each, and few enough for the registers."""
ITERATIONS = 10_000_000
STREAMED_BYTES = 512 << 20
"""Well beyond the caches."""

_Loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


@dataclass(frozen=True)
class Limits:
    gflops: float
    gigabytes_per_second: float


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())} ({Target.host().cpu})"


def limits(threads: int, repeats: int) -> Limits:
    lanes, library = Target.host().vector_bytes // 4, _library()
    multiply, stream = (_Loop(library[name]) for name in ("multiply", "stream"))
    parts = np.ones((threads, STREAMED_BYTES // 4 // threads), np.float32)
    iterations = parts.shape[1] // (CHAINS * lanes)
    streaming = _best([partial(stream, part.ctypes.data, iterations) for part in parts], repeats)
    parts[:, : CHAINS * lanes] = 0.5
    multiplying = _best(
        [partial(multiply, part.ctypes.data, ITERATIONS) for part in parts], repeats
    )
    return Limits(
        threads * ITERATIONS * CHAINS * lanes * 2 / multiplying / 1e9,
        parts.nbytes / streaming / 1e9,
    )


def _best(jobs: Sequence[Callable[[], None]], repeats: int) -> float:
    times: list[float] = []
    with ThreadPoolExecutor(len(jobs)) as pool:
        for _ in range(repeats):
            start = time.perf_counter()
            list(pool.map(lambda job: job(), jobs))
            times.append(time.perf_counter() - start)
    return min(times)


@cache
def _library() -> Any:
    target, module = Target.host(), ir.Module("limits")
    module.triple = target.triple
    for name in ("multiply", "stream"):
        _emit_loop(module, name, target.vector_bytes // 4)
    return link(object_code(str(module), target), ["multiply", "stream"])


def _emit_loop(module: ir.Module, name: str, lanes: int) -> None:
    """Emits a loop that updates every sum, by a multiply-add or by a vector from memory."""
    vector, size = ir.VectorType(ir.FloatType(), lanes), 4 * lanes

    @native(name, exported=True)
    def loop(code: Code, data: Bytes, iterations: Int) -> None:
        b = code.b

        def load(index: Int | int) -> ir.Value:
            return b.load(data + index * size, align=4, typ=vector)

        sums, factor = [code.stack(size, align=size) for _ in range(CHAINS)], load(0)
        for chain, place in enumerate(sums):
            b.store(load(chain), place)
        with code.count(iterations) as iteration:
            for chain, place in enumerate(sums):
                total = b.load(place, typ=vector)
                if name == "multiply":
                    total = code.call_c(f"llvm.fmuladd.v{lanes}f32", vector, factor, factor, total)
                else:
                    total = b.fadd(total, load(iteration * CHAINS + chain))
                b.store(total, place)
        for chain, place in enumerate(sums):
            b.store(b.load(place, typ=vector), data + chain * size, align=4)

    loop.emit(module)
