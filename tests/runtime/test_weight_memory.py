"""The initializer reads each weight when it needs it, so that loading holds no second copy."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from tests.helpers.memory_use import needs_mallinfo
from tests.helpers.support import ROOT

import anyshape


@needs_mallinfo
def test_peaks(tmp_path):
    pytest.importorskip("safetensors")
    command = [sys.executable, "-m", "tests.helpers.weight_peaks", tmp_path, "32", "1000"]
    peaks = json.loads(subprocess.check_output(command, cwd=ROOT))
    shutil.rmtree(tmp_path)
    assert peaks.pop("save") < 0.1
    assert peaks.pop("int4") < 0.75
    # The module holds a copy of the weights that are in no file.
    assert peaks.pop("bytes") < 2.35
    assert min(peaks.values()) > 0.7, peaks
    assert max(peaks.values()) < 1.35, peaks


_SHORTENED = """
!T = !relax.tensor<[4], f32>
relax.func private @init() -> !T attributes {initializer} {
  relax.call_packed "shorten"() : () -> ()
  %w = relax.constant file<"w.bin", 4, 16> : !T
  relax.return %w : !T
}
relax.func @main() -> !T {
  %w = relax.constant initialized 0 : !T
  relax.return %w : !T
}
"""


def test_a_file_that_is_cut_while_the_initializer_runs(tmp_path):
    (program := tmp_path / "program.mlir").write_text(_SHORTENED)
    np.arange(5, dtype=np.float32).tofile(weights := tmp_path / "w.bin")
    assert anyshape.compile(program, externs={"shorten": lambda: None})().tolist() == [1, 2, 3, 4]
    with pytest.raises(anyshape.CompileError, match=r"cannot read 16 bytes from .*w\.bin"):
        anyshape.compile(program, externs={"shorten": lambda: weights.write_bytes(b"")})
