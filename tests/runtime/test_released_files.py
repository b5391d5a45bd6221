"""Files that an earlier release saved must open for good. Never make those in saved/ again.

dense and forever are those of `deploy_support`, and externs is the program of that name in
docs/usage.md.
"""

import platform
import signal
import sys

import numpy as np
import pytest
from tests.helpers.deploy_support import check_dense
from tests.helpers.differential import whole_numbers
from tests.helpers.support import ROOT, signal_soon

import anyshape
from anyshape.runtime import abi
from anyshape.runtime.cuda.abi import DeviceContext

SAVED = ROOT / "tests" / "saved"

on_their_platform = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="they hold x86-64 Linux code"
)


@on_their_platform
@pytest.mark.parametrize("threads", [1, 3])
def test_weights_threads_and_errors(threads):
    model = anyshape.load(SAVED / "dense.format1.anyshape", threads=threads)
    check_dense(model, rows=(3, 0, 5000, 5000))
    with pytest.raises(anyshape.InputError, match=r"x has shape \[1, 2\], expected \[n, 24\]"):
        model(whole_numbers(1, 2))


@on_their_platform
def test_externs_that_keep_their_arguments():
    kept = []
    externs = {
        "cumsum": lambda x, out: np.cumsum(x, out=out),
        "positive": lambda x: kept.append(x) or x[x > 0],
    }
    model = anyshape.load(SAVED / "externs.format1.anyshape", externs=externs)
    assert model(np.float32([1, -3, 5])).tolist() == [1, 3]
    assert model(np.float32([2, 2, 2])).tolist() == [2, 4, 6]
    assert [x.tolist() for x in kept] == [[1, -2, 3], [2, 4, 6]]


@on_their_platform
def test_ctrl_c_stops_a_call():
    model = anyshape.load(SAVED / "forever.format1.anyshape")
    assert not model(False)
    with pytest.raises(KeyboardInterrupt), signal_soon(signal.default_int_handler):
        model(np.array(True))
    assert not model(False)


def test_what_the_runtime_reads_and_writes_stays_where_it_is():
    promised = {
        abi.Context: {
            "weights": 0,
            "externs": 8,
            "pool": 16,
            "stack_limit": 24,
            "stack_end": 32,
            "lent": 56,
            "message": 88,
            "allocate_result": 4192,
            "cancel": 4200,
            "poll": 4208,
            "seed": 4224,
            "draws": 4232,
        },
        # These follow `Context`. If that grows, earlier GPU models still need this layout.
        DeviceContext: {"cuLaunchKernel": 4240, "kernels": 4312, "blas_status": 4396},
        abi.Block: {"capacity": 16, "references": 24, "adopted": 40},
    }
    for layout, offsets in promised.items():
        assert {name: getattr(layout, name).offset for name in offsets} == offsets
    assert (abi.BLOCK_HEADER, abi.MAX_RANK, abi.Status.BAD_INPUT) == (64, 32, 1)
