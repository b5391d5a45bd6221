"""What each operating system does in its own way. `make test-windows` runs these there too."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tests.helpers.deploy_support import FOREVER, WEIGHTS, check_dense, write_dense
from tests.helpers.ported_programs import MATHS, maths
from tests.helpers.support import compile_text, run_python

import anyshape
from anyshape.lowering.target import Target
from anyshape.runtime import model_file
from anyshape.runtime.system import SYSTEM


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """No code page has all of its name."""
    (folder := tmp_path_factory.mktemp("systems") / "é 重み δ").mkdir()
    return folder


@pytest.fixture(scope="module")
def dense(folder):
    return anyshape.compile(write_dense(folder), threads=3)


def test_weights_come_from_a_folder_of_any_name_and_threads_share_a_model(dense):
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(lambda rows: check_dense(dense, rows=(rows, 3000)), range(8)))


def test_plain_arrays_take_the_fast_call(dense):
    x = np.ones((2, 24), np.float32)
    dense(x)
    np.testing.assert_array_equal(dense._fast(x)[0], x @ WEIGHTS + np.arange(40))
    assert dense._fast(x.astype(np.float64)) is None


def test_a_file_is_replaced_while_a_model_maps_it(dense, tmp_path):
    dense.save(path := tmp_path / "m.anyshape")
    mapped = anyshape.load(path, mmap=True)
    compile_text(FOREVER).save(path)
    check_dense(mapped)
    assert not anyshape.load(path)(False)
    del mapped
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "win32", reason="elsewhere an open file is replaced")
def test_a_file_that_another_program_holds_stays_whole(dense, tmp_path):
    (path := tmp_path / "m.anyshape").write_bytes(b"earlier")
    with path.open("rb"), pytest.raises(anyshape.CompileError, match=r"cannot write .*m\.anyshape"):
        dense.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]
    threading.Timer(0.03, path.open("rb").close).start()
    dense.save(path)
    assert model_file.read(path).main.inputs == dense.inputs


def test_a_change_shows_although_the_times_are_set_back(tmp_path):
    (path := tmp_path / "file").write_bytes(b"1")
    (before,), status = SYSTEM.change_times(path), path.stat()
    assert abs(before - time.time_ns()) < 60 * 10**9
    time.sleep(0.05)
    path.write_bytes(b"2")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert SYSTEM.change_times(path) > [before]
    assert SYSTEM.is_trusted(path)


def test_every_function_of_the_c_library_is_found():
    x = np.arange(1, 8) / 8
    expected = [function(x) for function in MATHS.values()]
    expected += [np.fmod(x, x * x).astype(type) for type in "dfe"] + [np.rint(x).astype("f")]
    # The oldest processors have no instructions for rounding, or for f16.
    model = anyshape.compile(maths(), cpu="x86-64" if Target.host().is_x86 else "armv8-a")
    for got, want in zip(model(x), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-12, strict=True)


CTRL_C = """
import ctypes, os, signal, sys, threading, numpy as np, anyshape

def press():
    if sys.platform == "win32":
        assert ctypes.windll.kernel32.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0)
    else:
        os.kill(os.getpid(), signal.SIGINT)

if sys.platform == "win32":  # A parent may have turned Ctrl-C off.
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
signal.signal(signal.SIGINT, signal.default_int_handler)
model = anyshape.load(sys.argv[1])
model(np.array(False))
threading.Timer(0.3, press).start()
try:
    model(np.array(True))
except KeyboardInterrupt:
    print("stopped, and then", model(np.array(False)))
"""


def test_ctrl_c_stops_a_call(tmp_path):
    compile_text(FOREVER).save(tmp_path / "m.anyshape")
    # On Windows, the key goes to every process of a console, so the child gets one of its own.
    flags = subprocess.CREATE_NO_WINDOW if sys.platform == "win32" else 0
    output = run_python(CTRL_C, tmp_path / "m.anyshape", creationflags=flags)
    assert output == "stopped, and then False\n"
