"""Measures in a process of its own, which imports only what its job needs."""

import json
import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int


def in_fresh_process(job: str, path: Path, threads: int, cache: Path | None = None) -> Cost:
    """Measures one of `JOBS` or of the `ENGINES`. Without a folder, there is no compile cache."""
    environment = os.environ | {"ANYSHAPE_CACHE": str(cache or "off")}
    command = [sys.executable, __file__, job, path, str(threads), repr(time.time())]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise RuntimeError(finished.stderr.strip().rpartition("\n")[2])
    return Cost(*json.loads(finished.stdout))


def _encoder(path: str, threads: int, start: float) -> float:
    """Times the process from its start to the first result, at (1, 16)."""
    from models import encoder_feeds

    import anyshape

    make = anyshape.load if path.endswith(".anyshape") else anyshape.compile
    model = make(path, threads=threads)
    model.run(None, encoder_feeds(1, 16))
    seconds = time.time() - start
    model.run(None, encoder_feeds(8, 128))
    return seconds


def _onnx_runtime(path: str, threads: int, start: float) -> float:
    """Times the process from its start until the model is loaded."""
    import onnxruntime
    from models import encoder_feeds

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    seconds = time.time() - start
    session.run(None, encoder_feeds(8, 128))
    return seconds


def _compile(path: str, threads: int, _: float) -> float:
    """Times a second compile, which pays for no imports."""
    import anyshape

    anyshape.compile(Path(path).with_name("layers1.onnx"), threads=threads)
    start = time.perf_counter()
    anyshape.compile(path, threads=threads)
    return time.perf_counter() - start


def _language_model(engine: str, path: str, threads: int, start: float) -> float:
    """Times the process from its start to the first token. A reply of 200 tokens follows."""
    from engines import ENGINES

    _, load = ENGINES[engine]
    model = load(Path(path), threads)
    logits = model.start(list(range(1000, 1040)))
    seconds = time.time() - start
    for _ in range(200):
        logits = model.feed(int(logits.argmax()))
    return seconds


def _peak_bytes() -> int:
    # On Linux, getrusage starts from the parent's peak.
    if (status := Path("/proc/self/status")).exists():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


JOBS = {"anyshape": _encoder, "onnxruntime": _onnx_runtime, "compile": _compile}

if __name__ == "__main__":
    job, path, threads, start = sys.argv[1:]
    measure = JOBS.get(job, partial(_language_model, job))
    print(json.dumps([measure(path, int(threads), float(start)), _peak_bytes()]))
