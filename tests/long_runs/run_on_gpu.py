"""Runs all the tests that need a GPU. Each skips, and says why, where there is none.

    python -m tests.long_runs.run_on_gpu [PYTEST OPTION ...]

The execution tests run with every model on the GPU, and compared with the CPU.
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
CPU_ONLY = [
    "test_reshape_shares_and_reshape_copied_does_not",
    "test_16_bit_attention_is_one_kernel_that_rounds_as_its_ops_do",
    "test_a_thread_with_too_little_stack_gets_an_error",
    "test_values_and_ownership",
    "test_winograd_with_larger_tiles_is_caught",
    "test_a_failed_call_that_changes_its_state_is_caught",
]
"""They are about the CPU's addresses, roundings, stack, C functions, schedules and state."""
PARALLEL = ["--numprocesses=auto", "--maxprocesses=16", "--dist=worksteal"]


def run(names, *options):
    files = [path for name in names for path in TESTS.rglob(f"test_{name}.py")]
    return subprocess.call([sys.executable, "-m", "pytest", *files, *options, *sys.argv[1:]])


if __name__ == "__main__":
    statuses = [
        run(OWN, *PARALLEL, "-k", "not emulator"),
        run(EXECUTION, *PARALLEL, "--gpu=device", "-k", f"not ({' or '.join(CPU_ONLY)})"),
    ]
    sys.exit(any(statuses))
