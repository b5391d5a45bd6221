"""Models between this Python and a free-threaded one."""

import os

import pytest
from tests.helpers.deploy_support import check_dense, write_dense
from tests.helpers.support import run_python

import anyshape

PYTHON = os.environ.get("FREE_THREADED_PYTHON")

pytestmark = pytest.mark.skipif(
    not PYTHON, reason="needs FREE_THREADED_PYTHON, which `make test-free-threaded` sets"
)

LOAD = """
import sys, anyshape, numpy as np
model, x = anyshape.load(sys.argv[1]), np.ones((2, 24), np.float32)
print(model(x)[1].tolist())
functions = []
sys.setprofile(lambda frame, event, _: event == "call" and functions.append(frame.f_code.co_name))
model(x)
sys.setprofile(None)
print(functions)
"""


def test_a_compile_leaves_the_gil_off_and_its_model_is_fast_with_it_on(tmp_path):
    code = """
import sys, anyshape
anyshape.compile(sys.argv[1]).save(sys.argv[2])
print(sys._is_gil_enabled())
"""
    saved = tmp_path / "m.anyshape"
    assert run_python(code, write_dense(tmp_path), saved, python=PYTHON) == "False\n"
    check_dense(anyshape.load(saved))
    assert run_python(LOAD, saved).splitlines()[1] == "['__call__']"


def test_a_model_that_was_saved_with_the_gil_is_fast_without_it(tmp_path):
    anyshape.compile(write_dense(tmp_path)).save(saved := tmp_path / "m.anyshape")
    assert run_python(LOAD, saved, python=PYTHON) == run_python(LOAD, saved)
