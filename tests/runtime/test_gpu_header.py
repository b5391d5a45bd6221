"""The driver's names and numbers that we use, against NVIDIA's own cuda.h."""

import re
from importlib.metadata import PackageNotFoundError, files
from pathlib import Path

import pytest

from anyshape.runtime import cuda
from anyshape.runtime.cuda.abi import DRIVER_FUNCTIONS

SOURCE = "".join(path.read_text() for path in Path(cuda.__file__).parent.glob("*.py"))


@pytest.fixture(scope="module")
def header():
    try:
        return next(x for x in files("nvidia-cuda-runtime") if x.name == "cuda.h").read_text()
    except (PackageNotFoundError, StopIteration):
        pytest.skip("cuda.h is not installed")


def test_each_function_is_the_version_that_the_header_would_call(header):
    """The library still exports the older ones, some of which count in 32 bits."""
    used = {*re.findall(r'"(cu[A-Z]\w+)"', SOURCE), *DRIVER_FUNCTIONS}
    renamed = dict(re.findall(r"#define (cu\w+) +(?:__CUDA_API_\w+\()?(cu\w+)", header))
    declared = re.findall(r"CUresult CUDAAPI (cu\w+) ?\(", header)
    assert used and used <= {renamed.get(name, name) for name in declared}


def test_each_constant_has_the_value_of_the_name_beside_it(header):
    constants = re.findall(r"= (\d+)  # (CU_\w+)", SOURCE)
    assert constants
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    values = {name: int(x, 0) for name, x in re.findall(r"#define (CU_\w+) +(0x\w+)", code)}
    for members in re.findall(r"enum \w+ *\{(.*?)\}", code, flags=re.DOTALL):
        value = -1
        for name, given in re.findall(r"(CU_\w+)(?: *= *(0x[0-9a-f]+|[1-9]\d*|0))?", members):
            values[name] = value = int(given, 0) if given else value + 1
    assert [(name, int(x)) for x, name in constants] == [(n, values[n]) for _, n in constants]
