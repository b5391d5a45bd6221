"""Times the target "cuda" against the GPU's copy bandwidth and against torch. It needs both.

    python benchmarks/gpu.py [--no-compile]

Tensors stay on the device. Products and convolutions are in plain f32 on both sides, with no TF32.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from encoder import Encoder, gelu, layer_norm
from gpu_cases import CASES, Case

import anyshape
from anyshape import ops

_ELEMENTS = 2**28
"""A gigabyte of f32, which is twenty times the cache."""
_LENGTHS = (128, 384, 1001, 1024, 4096, 16384, 65536)
_ROUNDS = 7
_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Bandwidth:
    kernel: str
    shape: tuple[int, int]
    gigabytes_per_second: float
    share_of_copy: float


def _device_seconds(call: Callable[[], object], calls: int = 10) -> float:
    """Times one of several calls that are queued together."""
    times: list[float] = []
    for _ in range(_ROUNDS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        call()
        start.record()
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3 / calls)
    return statistics.median(times)


def bandwidths(lengths: Sequence[int] = _LENGTHS) -> Iterator[Bandwidth]:
    """Measures each kernel, which is compiled once for any number of rows and any length."""
    matrix, row = "f32[n, m]", "f32[m]"
    functional = torch.nn.functional
    kernels: dict[str, tuple[list[str], Callable[..., Any], Callable[..., Any]]] = {
        "relu(2 x + 1)": ([matrix], lambda x: ops.relu(2 * x + 1), lambda x: (2 * x + 1).relu()),
        "gelu(x + bias)": (
            [matrix, row],
            lambda x, b: gelu(x + b),
            lambda x, b: functional.gelu(x + b),
        ),
        "softmax": ([matrix], lambda x: ops.softmax(x), lambda x: x.softmax(-1)),
        "layer norm": (
            [matrix, row, row],
            layer_norm,
            lambda x, scale, shift: functional.layer_norm(x, scale.shape, scale, shift, 1e-12),
        ),
    }
    torch.manual_seed(0)
    data = torch.randn(_ELEMENTS, device="cuda")
    target = torch.empty_like(data)
    copying = 2 * data.nbytes / _device_seconds(lambda: target.copy_(data))
    yield Bandwidth("copy", (1, _ELEMENTS), copying / 1e9, 1.0)
    for name, (specs, function, reference) in kernels.items():
        model = anyshape.compile(anyshape.function(*specs)(function), "cuda")
        for length in lengths:
            x = data[: _ELEMENTS // length * length].view(-1, length)
            inputs = [x, *(torch.randn(length, device="cuda") for _ in specs[1:])]
            result = torch.from_dlpack(model(*inputs))
            torch.testing.assert_close(result, reference(*inputs), rtol=1e-4, atol=1e-4)
            speed = 2 * x.nbytes / _device_seconds(lambda m=model, given=inputs: m(*given))
            yield Bandwidth(name, (len(x), length), speed / 1e9, speed / copying)


def single_op_seconds(case: Case) -> list[float]:
    """Gives our seconds and torch eager's."""
    model, inputs = anyshape.compile(case.function(), "cuda"), case.inputs()
    ours, theirs = torch.from_dlpack(model(*inputs)).double(), case.theirs(*inputs).double()
    if not (ours - theirs).norm() <= _TOLERANCE * theirs.norm():
        raise ValueError(f"the results of {case.name} differ")
    return [_device_seconds(partial(side, *inputs)) for side in (model, case.theirs)]


def _latencies(sides: Mapping[str, Callable[..., Any]], inputs: list[Any]) -> dict[str, float]:
    """Gives the median seconds from a call until its result is ready. The sides alternate."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(_ROUNDS):
        for name, side in sides.items():
            for _ in range(30):
                start = time.perf_counter()
                side(*inputs)
                torch.cuda.synchronize()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def encoder_latencies(with_compile: bool = True) -> dict[tuple[int, int], dict[str, float]]:
    encoder = Encoder()
    model, eager = anyshape.compile(encoder.traced(), "cuda"), encoder.for_torch("cuda")
    sides = {"anyshape": lambda *inputs: torch.from_dlpack(model(*inputs)), "eager": eager}
    if with_compile:
        sides["torch.compile"] = torch.compile(eager, dynamic=True)
    found: dict[tuple[int, int], dict[str, float]] = {}
    with torch.inference_mode():
        for shape in ((1, 128), (8, 128), (32, 128), (4, 512)):
            inputs = [torch.from_numpy(array).cuda() for array in encoder.feeds(*shape)]
            for side in sides.values():
                torch.testing.assert_close(side(*inputs), eager(*inputs), rtol=1e-3, atol=1e-4)
            found[shape] = _latencies(sides, inputs)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    args = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    for item in bandwidths():
        speed = f"{item.gigabytes_per_second:5.0f} GB/s {item.share_of_copy:4.0%}"
        print(f"{item.kernel:15} {item.shape!s:18} {speed}")
    for case in CASES:
        ours, eager = single_op_seconds(case)
        print(f"{case.name:60} {1e6 * ours:8.1f} us, eager {1e6 * eager:7.1f} ({eager / ours:.2f})")
    for shape, times in encoder_latencies(not args.no_compile).items():
        ours = times["anyshape"]
        parts = (f"{name} {1e3 * t:.3f} ms ({t / ours:.2f})" for name, t in times.items())
        print(f"encoder {shape!s:10} {', '.join(parts)}")


if __name__ == "__main__":
    main()
