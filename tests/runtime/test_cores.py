"""The default number of threads, under CPU quotas in files that stand in for the system's."""

import ctypes
import os

import pytest
from llvmlite import ir

from anyshape.lowering.llvm.code import Code, native
from anyshape.lowering.llvm.module import object_code
from anyshape.lowering.llvm.platform import platform_of
from anyshape.lowering.llvm.values import Int
from anyshape.lowering.target import Target
from anyshape.runtime import cores
from anyshape.runtime.jit import link

pytestmark = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")


def version_1(group, quota):
    return {f"cpu/{group}cpu.cfs_quota_us": quota, f"cpu/{group}cpu.cfs_period_us": 100_000}


@pytest.fixture
def set_up(tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "MEMBERSHIPS", tmp_path / "own")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"own": "0::/", "cpu.max": "200000 100000"}, 2),
        ({"own": "0::/", "cpu.max": "max 100000"}, 64),
        ({"own": "0::/", "cpu.max": "9900000 100000"}, 64),
        ({"own": "0::/", "cpu.max": "1000 100000"}, 1),
        ({"own": "0::/a/b:c", "a/cpu.max": "250000 100000", "a/b:c/cpu.max": "8 1"}, 3),
        ({"own": "0::/a", "b/cpu.max": "1 1"}, 64),
        ({"own": "3:cpuset:/\n2:cpu,cpuacct:/docker/x\n0::/", **version_1("", 400_000)}, 4),
        ({"own": "2:cpu:/a", **version_1("", -1), **version_1("a/", 500_000)}, 5),
        ({"own": "0::/\nnonsense", "cpu.max": "5 0"}, 64),
    ],
)
def test_in_python(set_up, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    set_up(files)
    assert cores.usable_cores() == expected


def test_in_a_c_library(set_up):
    @native("cores", exported=True)
    def usable_cores(code: Code) -> Int:
        return platform_of(code).usable_cores()

    usable_cores.emit(module := ir.Module())
    library = link(object_code(str(module), Target.host()), ["cores"])
    count, every = ctypes.CFUNCTYPE(ctypes.c_int64)(library["cores"]), len(os.sched_getaffinity(0))
    for files, expected in [
        ({}, every),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "100001 100000"}, min(every, 2)),
        ({"cpu.max": "max 100000", **version_1("", -1)}, every),
        (version_1("", 100_000), 1),
    ]:
        set_up(files)
        assert count() == expected, files
