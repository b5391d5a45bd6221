"""What is installed: every module, once, under `anyshape`."""

import os
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

from tests.helpers.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
FOLDERS = PROJECT["tool"]["setuptools"]["package-dir"]


def modules():
    """Where each source file belongs in a wheel."""
    found = []
    for folder, _, names in os.walk(ROOT / "src" / "anyshape", followlinks=True):
        package = Path(folder).relative_to(ROOT / "src")
        found += [package / name for name in names if name.endswith(".py")]
    return found


def build(kind, source, destination):
    """Calls the backend itself, so that nothing is downloaded."""
    code = f"from setuptools import build_meta; build_meta.build_{kind}({str(destination)!r})"
    done = subprocess.run([sys.executable, "-c", code], cwd=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (built,) = destination.iterdir()
    return built


def test_the_package_list_is_whole():
    packages = {".".join(path.parent.parts) for path in modules()}
    assert sorted(PROJECT["tool"]["setuptools"]["packages"]) == sorted(packages)


def test_each_top_level_folder_is_mapped_and_linked():
    names = {path.parent.name for path in ROOT.glob("*/__init__.py")} - {"tests"}
    assert {"anyshape": "src/anyshape"} | {f"anyshape.{name}": name for name in names} == FOLDERS
    for name in names:
        assert (ROOT / "src" / "anyshape" / name).resolve() == ROOT / name


def test_a_wheel_from_the_sdist_holds_every_module_once(tmp_path):
    # A copy, because a build leaves files in its source tree.
    source = tmp_path / "source"
    for folder in FOLDERS.values():
        shutil.copytree(ROOT / folder, source / folder, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    with tarfile.open(build("sdist", source, tmp_path / "sdist")) as sdist:
        sdist.extraction_filter = getattr(tarfile, "data_filter", None)
        sdist.extractall(tmp_path / "unpacked")
    (unpacked,) = (tmp_path / "unpacked").iterdir()

    with zipfile.ZipFile(build("wheel", unpacked, tmp_path / "wheel")) as wheel:
        names = [name for name in wheel.namelist() if ".dist-info/" not in name]
    page = [path for path in ROOT.glob("tools/explorer/page/*.*") if path.suffix != ".py"]
    data = ["anyshape/py.typed", *(f"anyshape/{p.relative_to(ROOT).as_posix()}" for p in page)]
    assert sorted(names) == sorted([*data, *(path.as_posix() for path in modules())])
