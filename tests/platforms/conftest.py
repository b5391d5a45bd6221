import os
import pickle
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from tests.helpers.support import ROOT
from tests.helpers.wheels import build_wheel


@dataclass
class Machine:
    """An emulated machine, as `.ci/install-arm` or `.ci/install-windows` has set it up."""

    name: str
    interpreter: list
    environment: dict
    baselines: list
    """The options of `compile` for its newest processor, and then for its oldest."""
    c_compiler: str
    library_suffix: str

    @property
    def folder(self):
        return ROOT / "build" / self.name

    def run(self, *command, cwd=ROOT, **variables):
        """Runs one of its programs, and gives the output."""
        return self._run([self.folder / "run", *command], cwd, variables)

    def python(self, *arguments, cwd=ROOT, **variables):
        return self._run([*self.interpreter, *arguments], cwd, variables)

    def _run(self, command, cwd, variables):
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(
            command,
            cwd=cwd,
            env=inherited | self.environment | variables,
            input="",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=600,
        )
        assert done.returncode == 0, done.stdout[-8000:]
        return done.stdout

    def call(self, folder, jobs, **variables):
        """Each job is a model or its file, the options of `load`, and the feeds of each call."""
        sent = []
        for name, (model, *rest) in jobs.items():
            if isinstance(model, Path):
                shutil.copy(model, folder / f"{name}.anyshape")
            else:
                model.save(folder / f"{name}.anyshape")
            sent.append((f"{name}.anyshape", *rest))
        (folder / "jobs").write_bytes(pickle.dumps(sent))
        self.python(ROOT / "tests/helpers/guest.py", "jobs", "results", cwd=folder, **variables)
        return dict(zip(jobs, pickle.loads((folder / "results").read_bytes()), strict=True))


def _arm():
    baselines = [{"cpu": "armv8.2-a+dotprod"}, {"cpu": "armv8-a"}]
    environment = {"PYTHONPATH": str(ROOT / "src")}
    interpreter = [ROOT / "build/arm/python"]
    return Machine("arm", interpreter, environment, baselines, "aarch64-linux-gnu-gcc", ".so")


def _windows(scratch):
    """There anyshape is installed, from a wheel."""
    baselines = [{"system": "windows"}, {"system": "windows", "cpu": "x86-64"}]
    interpreter = [ROOT / "build/windows/run", "python.exe"]
    machine = Machine("windows", interpreter, {}, baselines, "x86_64-w64-mingw32-gcc", ".dll")
    wheel = build_wheel(scratch)
    install = "-m", "pip", "install", "--no-index", "--no-compile", "--disable-pip-version-check"
    machine.python("-m", "pip", "uninstall", "--yes", "anyshape")
    assert "Successfully installed anyshape" in machine.python(
        *install, wheel.name, cwd=wheel.parent
    )
    return machine


@pytest.fixture(scope="session")
def machine(request, tmp_path_factory):
    name = request.config.getoption("--machine")
    if name is None or not (ROOT / "build" / name / "run").exists():
        pytest.skip("`make test-arm` and `make test-windows` set up the machine")
    return _arm() if name == "arm" else _windows(tmp_path_factory.mktemp("wheel"))
