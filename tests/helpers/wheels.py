"""Builds the project's wheel."""

import shutil
import subprocess
import sys
import tarfile
import tomllib

from tests.helpers.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
FOLDERS = PROJECT["tool"]["setuptools"]["package-dir"]


def build_wheel(scratch):
    """Goes by way of the sdist, and of a copy, because a build leaves files in its source tree."""
    source = scratch / "source"
    for folder in FOLDERS.values():
        shutil.copytree(ROOT / folder, source / folder, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    with tarfile.open(_build("sdist", source, scratch / "sdist")) as sdist:
        sdist.extraction_filter = getattr(tarfile, "data_filter", None)
        sdist.extractall(scratch / "unpacked")
    (unpacked,) = (scratch / "unpacked").iterdir()
    return _build("wheel", unpacked, scratch / "wheel")


def _build(kind, source, destination):
    """Calls the backend itself, so that nothing is downloaded."""
    code = f"from setuptools import build_meta; build_meta.build_{kind}({str(destination)!r})"
    done = subprocess.run([sys.executable, "-c", code], cwd=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (built,) = destination.iterdir()
    return built
