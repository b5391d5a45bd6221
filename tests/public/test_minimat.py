"""examples/minimat: a front end and a pass in a package of their own."""

import ast
import runpy
import subprocess
import sys
import tomllib
from importlib import import_module

import numpy as np
import pytest
from tests.helpers.support import EXAMPLES, install

import anyshape
from anyshape.tools import opt

FOLDER = EXAMPLES / "minimat"


@pytest.fixture
def minimat(tmp_path, monkeypatch):
    project = tomllib.loads((FOLDER / "pyproject.toml").read_text())["project"]
    monkeypatch.syspath_prepend(FOLDER)
    install(tmp_path, monkeypatch, **project["entry-points"]["xdsl.universe"])
    return import_module("minimat")


def test_it_is_short_and_uses_only_what_is_public():
    sources = [path.read_text() for path in (FOLDER / "minimat").glob("*.py")]
    assert sum(len(source.splitlines()) for source in sources) < 150
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert {name for name in modules if name.startswith("anyshape")} == {"anyshape"}


def test_least_squares_agrees_with_numpy(minimat, capsys):
    fit = runpy.run_path(str(FOLDER / "fit.py"))["fit"]
    assert capsys.readouterr().out == "y = 2.00 x + 1.00, off by 0.00\n"
    for rows, columns in [(40, 5), (3, 1), (0, 2), (4, 0)]:
        random = np.random.default_rng(rows)
        a, b = (random.normal(size=s).astype(np.float32) for s in [(rows, columns), rows])
        expected = np.linalg.lstsq(a, b)[0]
        x, error = fit(a, b, 0.5 / max(np.square(a).sum(axis=0).max(initial=0), 1))
        np.testing.assert_allclose(x, expected, atol=1e-4, strict=True)
        assert error == pytest.approx(np.linalg.norm(a @ expected - b), abs=1e-4)


def test_the_pass_has_a_filecheck_test(minimat, capsys):
    test = str(FOLDER / "reassociate.mlir")
    assert opt.main([test, "-p", "reassociate"]) == 0
    printed = capsys.readouterr().out
    subprocess.run([sys.executable, "-m", "filecheck", test], input=printed, text=True, check=True)


def test_precedence_and_a_file_from_windows(minimat, tmp_path):
    lines = ["input v[2 * n]  % even", "", "output 8 - 2 - -v .* v ./ 2 + v' * exp(v - v), 1"]
    (path := tmp_path / "a.mm").write_text("\r\n".join(lines), "utf-8-sig", newline="")
    y, one = minimat.compile(path)(np.float32([2, 4]))
    assert (y.tolist(), one) == ([14, 20], 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("output A * A", "3 == 2 is never true"),
        ("output A + B", "expected a number or a variable, not B"),
        ("output (A", r"expected an operator or \), not the end"),
        ("output A A", "expected an operator or the end, not A"),
        ("output", "expected input, output"),
        ("output wobble(A)", "no elementwise op 'wobble'"),
        ("input v[n +]", r"cannot read 'n \+'"),
    ],
)
def test_an_error_names_its_line(minimat, tmp_path, line, message):
    (path := tmp_path / "a.mm").write_text(f"input A[2, 3]\n{line}\n")
    with pytest.raises(anyshape.CompileError, match=f"a.mm:2:1: .*{message}"):
        minimat.compile(path)
