"""What is particular to AArch64, under qemu."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from tests.helpers.deploy_support import check_dense, write_dense
from tests.helpers.support import EXAMPLES, ROOT

import anyshape
from anyshape.tools import cli

OLD_PROCESSOR = {"QEMU_CPU": "cortex-a53"}


def test_a_processor_without_the_dot_product_loads_only_the_oldest_baseline(machine, tmp_path):
    calls = [{"x": np.float32([[1, 2]])}]
    jobs = {
        options["cpu"]: (anyshape.compile(EXAMPLES / "tile.mlir", **options), {}, calls)
        for options in machine.baselines
    }
    newest, oldest = machine.call(tmp_path, jobs, **OLD_PROCESSOR).values()
    assert "the code is for armv8.2-a+dotprod and needs dotprod" in newest
    assert oldest[0][0].tolist() == [[1, 2, 1, 2]]


@pytest.mark.slow
def test_a_c_library_refuses_such_a_processor_too(machine, tmp_path):
    if not shutil.which(machine.c_compiler):
        pytest.skip(f"needs {machine.c_compiler}")
    options = "--cpu", "armv8.2-a+dotprod", "-o", str(tmp_path / "m.o")
    assert cli.main(["compile", str(EXAMPLES / "tile.mlir"), *options]) == 0
    (tmp_path / "m.c").write_text(
        '#include <stdio.h>\n#include "m.h"\n'
        'int main(void) { m_model *m; printf("%d", m_open(1, &m) == ANYSHAPE_WRONG_CPU); }'
    )
    subprocess.run([machine.c_compiler, "m.c", "m.o", "-lm", "-pthread"], cwd=tmp_path, check=True)
    assert machine.run("./a.out", cwd=tmp_path) == "0"
    assert machine.run("./a.out", cwd=tmp_path, **OLD_PROCESSOR) == "1"


FOR_OTHERS = """
from anyshape.lowering.target import Target
from anyshape.tools import cli
print(Target.host().feature_string)
anyshape.compile(sys.argv[1], cpu="x86-64-v2").save("m.anyshape")
cli.main(["compile", "m.anyshape", "-o", "m.o"])
"""


@pytest.mark.slow
def test_the_readmes_first_example_compiles_there_and_so_does_a_model_for_here(machine, tmp_path):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    code, output = re.search(r"```python\n(.*?)```\s*```output\n(.*?)```", readme, re.S).groups()
    printed = machine.python(
        "-c", f"import sys\n{code}{FOR_OTHERS}", write_dense(tmp_path), cwd=tmp_path
    )
    print(printed)
    assert printed == f"{output}+dotprod,+lse,+neon\nwrote m.o and m.h\n"
    check_dense(anyshape.load(tmp_path / "m.anyshape"))
