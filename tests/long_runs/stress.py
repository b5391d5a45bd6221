"""Many threads call one model, and many models come and go. Results stay right and memory flat.

python -m tests.long_runs.stress
python -m tests.long_runs.stress --calls 1000 --models 10
"""

import argparse
import ctypes
import gc
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tests.helpers.memory_use import allocated
from tests.helpers.support import compile_text

import anyshape

MEGABYTE = 1 << 20
WIDTH, WORDS = 48, 50
PROGRAM = """
relax.func @main(%ids: i64[n], %table: f32[words, d], %w: f32[d, d]) -> f32[n, d] {
  %x = relax.gather %table, %ids axis 0 : (f32[words, d], i64[n]) -> f32[n, d]
  %h = relax.matmul %x, %w : (f32[n, d], f32[d, d]) -> f32[n, d]
  %t = relax.tanh %h : (f32[n, d]) -> f32[n, d]
  %u = relax.matmul %t, %w : (f32[n, d], f32[d, d]) -> f32[n, d]
  %y = relax.softmax %u axis 1 : (f32[n, d]) -> f32[n, d]
  relax.return %y : f32[n, d]
}"""
DROPPED = """
relax.func @main(%x: i32[n, m]) -> i32[n, m] {{
  %number = relax.constant {} : i32[]
  %sums = relax.sum %x axes [0] keepdims : (i32[n, m]) -> i32[1, m]
  %t = relax.add %x, %sums : (i32[n, m], i32[1, m]) -> i32[n, m]
  %y = relax.mul %t, %number : (i32[n, m], i32[]) -> i32[n, m]
  relax.return %y : i32[n, m]
}}"""
LENGTHS = (0, 1, 2, 7, 8, 9, 31, 64, 257, 1100)


class Case:
    def __init__(self, length):
        rng = np.random.default_rng(length)
        self.ids = rng.integers(0, WORDS, length)
        self.table, self.w = (rng.standard_normal((n, WIDTH), np.float32) for n in (WORDS, WIDTH))
        self.w /= WIDTH**0.5
        powers = np.exp(np.tanh(self.table[self.ids] @ self.w) @ self.w)
        self.expected = powers / powers.sum(axis=1, keepdims=True)

    def check(self, model):
        got = model(self.ids, self.table, self.w)
        assert got.shape == self.expected.shape
        assert (abs(got - self.expected) <= 1e-5).all()

    def check_refusal(self, model, kind):
        """Refused by a kernel, by the host function, or before the call."""
        inputs = [
            (np.append(self.ids, WORDS), self.table, self.w),
            (self.ids, self.table, self.w[1:]),
            (self.ids, self.table.astype(np.float64), self.w),
        ]
        try:
            model(*inputs[kind])
        except anyshape.InputError:
            return
        raise AssertionError(f"a bad call of kind {kind} was not refused")


def compile_model():
    return compile_text(PROGRAM, threads=2, cache=False)


def call_from_threads(calls, threads=8, rounds=5):
    """The bytes in use after each round of calls. One call in ten is bad."""
    model, cases = compile_model(), list(map(Case, LENGTHS))

    def work(seed):
        choose = random.Random(seed)
        for number in range(calls // threads // rounds):
            if number % 10 == 9:
                choose.choice(cases).check_refusal(model, choose.randrange(3))
            else:
                choose.choice(cases).check(model)

    used = []
    with ThreadPoolExecutor(threads) as pool:
        for index in range(rounds):
            list(pool.map(work, range(index * threads, (index + 1) * threads)))
            gc.collect()
            used.append(allocated())
    return used


def thread_ids():
    return {task.name for task in Path("/proc/self/task").iterdir()}


def compile_and_drop(models):
    """How many threads and resident bytes that many models leave behind."""
    x = np.ones((2, MEGABYTE // 8), np.int32)

    def state(numbers):
        for number in numbers:
            model = compile_text(DROPPED.format(number), threads=2, cache=False)
            assert (model(x) == 3 * number).all()
        del model
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return len(thread_ids()), pages * os.sysconf("SC_PAGESIZE")

    before, after = state([2, 3]), state(range(4, 4 + models))
    return after[0] - before[0], after[1] - before[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--models", type=int, default=300)
    options = parser.parse_args()
    used = call_from_threads(options.calls)
    print(f"{options.calls} calls were right; MB in use after each fifth of them:", end=" ")
    print(*(f"{size / MEGABYTE:.1f}" for size in used), flush=True)
    threads, resident = compile_and_drop(options.models)
    print(f"{options.models} models left {threads} threads and {resident / MEGABYTE:.1f} MB")
    return int(used[-1] - used[0] > 8 * MEGABYTE or threads > 0 or resident > 50 * MEGABYTE)


if __name__ == "__main__":
    raise SystemExit(main())
