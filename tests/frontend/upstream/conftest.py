import shutil
import subprocess

import pytest
from tests.helpers.support import compile_text

MLIR_OPT = shutil.which("mlir-opt")
FORMS = {
    "generic": ["--mlir-print-op-generic", "--mlir-print-debuginfo"],
    "generalised": ["--linalg-generalize-named-ops", "--canonicalize"],
}


@pytest.fixture(params=["as written", *(pytest.param(x, marks=pytest.mark.slow) for x in FORMS)])
def compiled(request):
    """Compiles text, as it is or as mlir-opt rewrites it. That also shows it to be valid."""
    if request.param not in FORMS:
        return compile_text
    if MLIR_OPT is None:
        pytest.skip("mlir-opt is not installed")

    def through_mlir_opt(text, **options):
        command = [MLIR_OPT, *FORMS[request.param]]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:2000]
        return compile_text(done.stdout, **options)

    return through_mlir_opt
