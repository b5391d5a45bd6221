"""Extensions that a package offers through its entry point, and their ops in traced Python."""

import sys
from importlib import import_module

import numpy as np
import pytest
from tests.helpers.support import EXAMPLES, expand_types, install
from xdsl.xdsl_opt_main import xDSLOptMain

import anyshape
from anyshape import ops
from anyshape.tools import cli, opt

NEAREST = EXAMPLES / "plugin" / "nearest.mlir"
SCALE = """
import anyshape
from anyshape.dialects.relax.elementwise import ElementwiseOp
EXTENSION = anyshape.Extension([ElementwiseOp.variant("scale", ARITY=1, ELEMENT=lambda x: x * {})])
"""
SCALED = expand_types("""
relax.func @main(%x: f32[n]) -> f32[n] {
  %y = relax.scale %x : (f32[n]) -> f32[n]
  relax.return %y : f32[n]
}""")


@pytest.fixture
def geometry(monkeypatch):
    monkeypatch.syspath_prepend(NEAREST.parent)
    return import_module("anyshape_geometry")


@pytest.fixture
def installed(geometry, tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, geometry="anyshape_geometry:EXTENSION")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("run -i points=points.npy -i centres=centres.npy", "[ 1.  2. 32.]"),
        ("inspect", "different numbers of coordinates"),
        ("compile -o nearest.anyshape", "nearest.anyshape"),
        ("explore -o page.html", "wrote page.html"),
    ],
)
def test_the_commands_know_an_installed_op(installed, command, expected, capsys):
    np.save("points.npy", np.float32([[0, 1], [4, 4], [9, 9]]))
    np.save("centres.npy", np.float32([[0, 0], [5, 5]]))
    name, *options = command.split()
    assert cli.main([name, str(NEAREST), *options]) == 0
    printed = capsys.readouterr()
    assert expected in printed.out
    assert "warning" not in printed.err


def test_installed_passes_run_only_on_programs_that_have_the_op(installed, geometry, capsys):
    def passes(source, **options):
        names = []
        anyshape.lower(source, stop_at="relax", after_pass=lambda n, *_: names.append(n), **options)
        return names.count("skip-roots")

    assert (passes(NEAREST), passes(EXAMPLES / "tile.mlir")) == (1, 0)
    assert passes(NEAREST, extensions=[geometry.EXTENSION]) == 1
    assert passes(NEAREST, extensions=[anyshape.Extension(ops=geometry.EXTENSION.ops)]) == 0
    assert opt.main([str(NEAREST), "--stop-at", "relax"]) == 0
    xDSLOptMain(args=[str(NEAREST), "-p", "skip-roots"]).run()
    assert capsys.readouterr().out.count("geometry.distances %points, %centres squared") == 2


def test_a_plain_universe_gives_its_dialects(geometry, tmp_path, monkeypatch):
    (tmp_path / "plain.py").write_text(
        "from xdsl.universe import Universe\nfrom anyshape_geometry import EXTENSION\n"
        "UNIVERSE = Universe(all_dialects=EXTENSION.all_dialects)"
    )
    install(tmp_path, monkeypatch, plain="plain:UNIVERSE")
    assert "sqrt" in str(anyshape.lower(NEAREST, stop_at="te"))


def test_an_upgraded_extension_is_not_served_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path / "cache"))
    # This process may have outlived an edit of the compiler, which turns the cache off.
    monkeypatch.setattr("anyshape.driver.fingerprints._compiler", lambda: "fixed")
    (path := tmp_path / "scaled.mlir").write_text(SCALED)
    for factor in (2, 3):
        (site := tmp_path / f"site{factor}").mkdir()
        (site / "scaling.py").write_text(SCALE.format(factor))
        monkeypatch.delitem(sys.modules, "scaling", raising=False)
        install(site, monkeypatch, scaling="scaling:EXTENSION")
        for source in (path, SCALED):
            assert anyshape.compile(source)(np.float32([1, 2])).tolist() == [factor, 2 * factor]
    assert opt.main([str(path), "-o", str(tmp_path / "out.mlir")]) == 0


def test_two_packages_cannot_define_one_op(tmp_path, monkeypatch):
    for name in ("one", "two"):
        (tmp_path / f"scale_{name}.py").write_text(SCALE.format(2))
    install(tmp_path, monkeypatch, one="scale_one:EXTENSION", two="scale_two:EXTENSION")
    with pytest.raises(anyshape.CompileError, match=r"relax\.scale is defined by both one and two"):
        anyshape.lower(SCALED)


def test_a_broken_package_is_a_warning(tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, broken="absent_module:EXTENSION")
    with pytest.warns(RuntimeWarning, match="absent_module:EXTENSION cannot be loaded"):
        anyshape.lower(EXAMPLES / "tile.mlir", stop_at="relax")


def test_traced_python_applies_an_op(geometry):
    @anyshape.function("f32[n, d]", "f32[k, e]")
    def far(a, b):
        squares = ops.apply(geometry.DistancesOp, a, b, squared=True)
        flat = ops.apply("relax.reshape", squares, shape=[a.shape[0] * b.shape[0]])
        roots = ops.apply(geometry.DistancesOp, a, b, squared=False)
        return ops.apply("relax.add", flat, 1), roots

    for n, k, d in [(5, 3, 4), (0, 1, 2), (1, 1, 0)]:
        a, b = np.split(np.random.default_rng(n).random((n + k, d), np.float32), [n])
        expected = np.square(a[:, None] - b).sum(axis=2)
        flat, roots = far(a, b)
        np.testing.assert_allclose(flat, expected.ravel() + 1, rtol=1e-5, strict=True)
        np.testing.assert_allclose(roots, np.sqrt(expected), rtol=1e-5, strict=True)
    with pytest.raises(anyshape.InputError, match=r"test_installed.*different numbers of coord"):
        far(np.zeros((2, 3), np.float32), np.zeros((2, 4), np.float32))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda op, x: ops.apply(op, x), "takes 2 operands, not 1"),
        (lambda op, x: ops.apply(op, x, x[0]), "takes two matrices of floats"),
        (lambda op, x: ops.apply(op, x, x, square=True), "no property square; it has squared"),
        (lambda op, x: ops.apply(op, x, x, squared="yes"), "cannot be 'yes'"),
        (lambda op, x: ops.apply("relax.softmax", x), "needs the property axis"),
        (lambda op, x: ops.apply(np.exp, x), "is not a subclass of TensorOp"),
    ],
)
def test_a_wrong_application_names_the_users_line(geometry, body, message):
    with pytest.raises(
        anyshape.CompileError, match=rf"test_installed_extensions.py:\d+.*{message}"
    ):
        anyshape.function("f32[n, 3]")(lambda x: body(geometry.DistancesOp, x))
