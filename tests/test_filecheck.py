"""Runs tests/filecheck through lit."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = Path(__file__).parent / "filecheck"
BIN = Path(sys.executable).parent
FOLDERS = sorted(path.name for path in SUITE.iterdir() if any(path.glob("**/*.*")))


@pytest.mark.parametrize("folder", FOLDERS)
def test_filecheck(folder, tmp_path):
    result = subprocess.run(
        [BIN / "lit", "--verbose", f"--param=output={tmp_path}", SUITE / folder],
        env=os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
