"""What is installed: every module, once, under `anyshape`."""

import os
import zipfile
from pathlib import Path

from tests.helpers.support import ROOT
from tests.helpers.wheels import FOLDERS, PROJECT, build_wheel


def modules():
    """Where each source file belongs in a wheel."""
    found = []
    for folder, _, names in os.walk(ROOT / "src" / "anyshape", followlinks=True):
        package = Path(folder).relative_to(ROOT / "src")
        found += [package / name for name in names if name.endswith(".py")]
    return found


def test_the_package_list_is_whole():
    packages = {".".join(path.parent.parts) for path in modules()}
    assert sorted(PROJECT["tool"]["setuptools"]["packages"]) == sorted(packages)


def test_each_top_level_folder_is_mapped_and_linked():
    names = {path.parent.name for path in ROOT.glob("*/__init__.py")} - {"tests"}
    assert {"anyshape": "src/anyshape"} | {f"anyshape.{name}": name for name in names} == FOLDERS
    for name in names:
        assert (ROOT / "src" / "anyshape" / name).resolve() == ROOT / name


def test_a_wheel_from_the_sdist_holds_every_module_once(tmp_path):
    with zipfile.ZipFile(build_wheel(tmp_path)) as wheel:
        names = [name for name in wheel.namelist() if ".dist-info/" not in name]
    page = [path for path in ROOT.glob("tools/explorer/page/*.*") if path.suffix != ".py"]
    data = ["anyshape/py.typed", *(f"anyshape/{p.relative_to(ROOT).as_posix()}" for p in page)]
    assert sorted(names) == sorted([*data, *(path.as_posix() for path in modules())])
