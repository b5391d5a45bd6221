"""Runs all the tests that need a GPU. Each skips, and says why, where there is none.

    python -m tests.long_runs.run_on_gpu [PYTEST OPTION ...]

The execution tests run with every model on the GPU, and compared with the CPU. The speed targets
come last, alone; they need torch with CUDA.
"""

import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]
OWN = ["gpu_kernels", "gpu_runtime", "gpu_device"]
EXECUTION = [
    *("attention", "bounds", "buffers", "convolution", "gemm", "halves", "language", "ops"),
    *("long_reductions", "random_control_flow", "random_programs", "routines", "te_kernels"),
    *("tensor_expressions", "tracing", "value_dependent", "views", "onnx_cases", "onnx_indexing"),
    *("onnx_math", "onnx_ops", "onnx_random", "onnx_recurrent", "onnx_sizes", "onnx_vision"),
    *("onnx_control", "onnx_run_time_inputs", "shape_errors", "vector_math", "calls"),
    *("control_flow", "dialects", "onnx_corners", "random_traces", "rewrites", "tracing_corners"),
    *("onnx_old_opsets", "onnx_quantized", "paths_not_taken"),
    *("onnx_fused", "onnx_fused_attention"),
]
CPU_ONLY = ["test_reshape_shares_and_reshape_copied_does_not"]
"""They look at addresses on the host."""
PARALLEL = ["--numprocesses=auto", "--maxprocesses=16", "--dist=worksteal"]


def run(names, *options):
    files = [path for name in names for path in TESTS.rglob(f"test_{name}.py")]
    return subprocess.call([sys.executable, "-m", "pytest", *files, *options, *sys.argv[1:]])


if __name__ == "__main__":
    statuses = [
        run(OWN, *PARALLEL, "-k", "not emulator"),
        run(EXECUTION, *PARALLEL, "--gpu=device", "-k", f"not ({' or '.join(CPU_ONLY)})"),
        run(["gpu_speed"], "--gpu-speed"),
    ]
    sys.exit(any(statuses))
