"""Runs the `RUN` lines of tests/filecheck as lit does, but with the Python tools in this process.

Starting `anyshape-opt` takes many times as long as any of these files does.
"""

import io
import os
import re
import runpy
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import filecheck.main
import pytest
from lit.ShCommands import Seq
from lit.ShUtil import ShParser

from anyshape.tools import opt

SUITE = Path(__file__).parent / "filecheck"
BIN = Path(sys.executable).parent
TOOLS = {"anyshape-opt": lambda argv: opt.main(argv[1:]), "filecheck": filecheck.main.main}

CONFIG = SimpleNamespace(environment={}, substitutions=[])
runpy.run_path(str(SUITE / "lit.cfg"), {"config": CONFIG, "lit_config": SimpleNamespace(params={})})
FILES = sorted(
    path.relative_to(SUITE).as_posix()
    for path in SUITE.rglob("*")
    if path.suffix in CONFIG.suffixes and path.parent.name not in (*CONFIG.excludes, "Output")
)


def run_command(argv, stdin):
    """Its exit status, and what it printed."""
    if argv[0] not in TOOLS:
        done = subprocess.run(argv, input=stdin, stdout=subprocess.PIPE, encoding="utf-8")
        return done.returncode, done.stdout
    stream = io.TextIOWrapper(io.BytesIO(stdin.encode()), "utf-8")
    with mock.patch("sys.stdin", stream), redirect_stdout(io.StringIO()) as stdout:
        try:
            status = TOOLS[argv[0]](list(argv))
        except SystemExit as ending:
            status = ending.code
    return status, stdout.getvalue()


def run_shell(parsed):
    if isinstance(parsed, Seq):
        assert parsed.op == "&&", f"{parsed.op} is not supported"
        run_shell(parsed.lhs)
        run_shell(parsed.rhs)
        return
    text = ""
    for command in parsed.commands:
        status, text = run_command(command.args, text)
        if status:
            pytest.fail(f"{' '.join(command.args)} failed\n{text}", pytrace=False)
        for (kind, *_), name in command.redirects:
            assert kind == ">", f"{kind} is not supported"
            Path(name).write_text(text, encoding="utf-8")
            text = ""


def run_file(path, folder):
    script = "\n".join(re.findall(r"RUN:(.*)", path.read_text(encoding="utf-8")))
    assert script, "there is no RUN line"
    for name, value in [*CONFIG.substitutions, ("%s", path), ("%t", folder / "temporary")]:
        script = script.replace(name, str(value))
    for line in script.replace("\\\n", "").splitlines():
        run_shell(ShParser(line).parse())


@pytest.mark.parametrize("name", FILES)
def test_filecheck(name, tmp_path):
    run_file(SUITE / name, tmp_path)


@pytest.mark.parametrize(
    "line", ['anyshape-opt "%s" | filecheck "%s"', 'anyshape-opt "%s" -p absent | cat', "false"]
)
def test_a_line_that_fails_fails_the_test(line, tmp_path):
    (tmp_path / "wrong.mlir").write_text(f"// RUN: {line}\n// CHECK: absent\n")
    with pytest.raises(pytest.fail.Exception):
        run_file(tmp_path / "wrong.mlir", tmp_path)


def test_lit_runs_the_installed_commands(tmp_path):
    path = SUITE / "transforms" / "unique_names.mlir"
    result = subprocess.run(
        [BIN / "lit", "--verbose", f"--param=output={tmp_path}", path],
        env=os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
