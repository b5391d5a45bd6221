"""Has ptxas assemble every kernel of whole models, for sm_80 and sm_90. It needs no GPU.

    python -m tests.long_runs.check_ptx [MODEL ...]

A model is a file or a name in benchmarks/models.py; by default MiniLM, distilgpt2 and ResNet-50.
"""

import sys
from pathlib import Path

from tests.helpers.gpu_support import ARCHITECTURES, assemble, find_ptxas, ptx_for
from tests.helpers.support import ROOT

sys.path.append(str(ROOT / "benchmarks"))
from models import model_path


def main(names):
    if find_ptxas() is None:
        sys.exit("ptxas is missing; install it with: pip install nvidia-cuda-nvcc")
    for name in names:
        ptx = ptx_for(name if Path(name).is_file() else model_path(name))
        for architecture in ARCHITECTURES:
            kernels = assemble(ptx, architecture).count("Compiling entry function")
            print(f"{name}: ptxas accepts all {kernels} kernels for {architecture}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["minilm", "distilgpt2", "resnet50"])
