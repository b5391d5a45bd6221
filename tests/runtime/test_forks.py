"""A child that is forked while another thread is in the middle of a load or a compile."""

import textwrap

import pytest
from tests.helpers.support import EXAMPLES, run_python

import anyshape

PRELUDE = """
import faulthandler, gc, os, pickle, sys, threading, time, warnings
import anyshape, logging
warnings.simplefilter("ignore", DeprecationWarning)
faulthandler.dump_traceback_later(90, exit=True)
SAVED, reached, forking = sys.argv[1], threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)

def linger():
    "Keeps the busy thread where it is until a fork that does not wait for it is over."
    if threading.current_thread().name == "busy" and not reached.is_set():
        reached.set()
        forking.wait()
        time.sleep(0.2)
        logging.getLogger("takes the lock of logging")

def on_entering(name, action):
    sys.setprofile(lambda frame, *_: frame.f_code.co_qualname == name and action())

def in_child():
    pass
"""

FORK = """
thread = threading.Thread(target=busy, name="busy", daemon=True)
thread.start()
reached.wait()
if (pid := os.fork()) == 0:
    import signal
    signal.alarm(60)
    import numpy as np
    in_child()
    model = pickle.loads(pickle.dumps(anyshape.load(SAVED)))
    print(model(np.ones((1, 1), np.float32)), gc.isenabled(), flush=True)
    os._exit(0)
assert os.waitpid(pid, 0)[1] == 0
thread.join()
anyshape.load(SAVED)
"""

PLACES = {
    "the import of the runtime": """
        def busy():
            on_entering("_new_key", linger)
            anyshape.load(SAVED)
    """,
    "LLVM, which unloads a model": """
        import llvmlite.binding as llvm
        def busy():
            model = anyshape.load(SAVED)
            llvm.ffi.register_lock_callback(linger, lambda: None)
            del model
            gc.collect()
    """,
    "loads that always overlap": """
        def load_until_forked():
            while not forked.is_set():
                anyshape.load(SAVED)
                reached.set()
        def busy():
            for _ in range(3):
                threading.Thread(target=load_until_forked).start()
        forked = threading.Event()
        os.register_at_fork(after_in_parent=forked.set)
    """,
    "the compile of a function": """
        negate = anyshape.function("f32[]")(lambda x: -x)
        def busy():
            on_entering("FuseOps.rewrite", linger)
            negate(1.0)
        def in_child():
            assert negate(2.0) == -2
            assert anyshape.function("f32[]")(lambda x: x + x)(2.0) == 4
    """,
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("forks") / "tile.anyshape"
    anyshape.compile(EXAMPLES / "tile.mlir").save(path)
    return path


@pytest.mark.parametrize("place", PLACES)
def test_the_child_loads_unpickles_and_compiles(place, saved):
    assert run_python(PRELUDE + textwrap.dedent(PLACES[place]) + FORK, saved) == "[[1. 1.]] True\n"


def test_a_compile_that_forks_goes_on_in_both_processes(saved):
    code = """
pids, negate = [], anyshape.function("f32[]")(lambda x: -x)
on_entering("FuseOps.rewrite", lambda: pids or pids.append(os.fork()))
result = negate(1.0)
if pids[0]:
    os.waitpid(pids[0], 0)
print(result, gc.isenabled(), flush=True)
os._exit(0)
"""
    assert run_python(PRELUDE + code, saved) == "-1.0 True\n" * 2


def test_a_python_that_cannot_fork(saved):
    code = """
import os, sys, numpy as np
del os.fork, os.register_at_fork
import anyshape
print(anyshape.load(sys.argv[1], threads=2)(np.ones((1, 1), np.float32)))
"""
    assert run_python(code, saved) == "[[1. 1.]]\n"
