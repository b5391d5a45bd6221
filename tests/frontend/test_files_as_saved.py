"""Text and arrays as other systems save them give what a clean file gives."""

import io
import sys

import numpy as np
import pytest
from tests.helpers.support import EXAMPLES

import anyshape
from anyshape.frontend.python.specs import parse_conditions, parse_type
from anyshape.tools import cli, opt

TEXTS = {
    "mlir": (EXAMPLES / "tile.mlir").read_text(),
    "onnxtxt": (EXAMPLES / "positions.onnxtxt").read_text(),
}
COMMENTS = {"mlir": "//", "onnxtxt": "#"}
WAYS = {
    "CRLF": lambda text, comment: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text, comment: text.encode("utf-8-sig"),
    "tabs": lambda text, comment: text.replace(" ", "\t").encode(),
    "no final newline": lambda text, comment: f"{text}{comment} the end".encode(),
    "comments": lambda text, comment: text.replace("\n", f" {comment} naïve 名 ✓\n").encode(),
}


@pytest.fixture
def printed(capsys, monkeypatch):
    def printed(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = opt.main(list(map(str, arguments)))
        return capsys.readouterr()[status]

    return printed


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("format", TEXTS)
def test_text(format, way, printed, tmp_path):
    data, path = WAYS[way](TEXTS[format], COMMENTS[format]), tmp_path / f"my café.{format.upper()}"
    path.write_bytes(data)
    clean = printed("-f", format, stdin=TEXTS[format].encode())
    assert "relax.return" in clean
    assert printed(path) == printed("-f", format, stdin=data) == clean


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("format", TEXTS)
def test_utf_16_is_named(format, encoding, printed, tmp_path):
    (path := tmp_path / f"wide.{format}").write_text(TEXTS[format], encoding)
    assert "if it is UTF-16" in printed("-f", format, stdin=path.read_bytes())
    with pytest.raises(anyshape.CompileError, match=rf"wide\.{format}:1: .* if it is UTF-16"):
        anyshape.compile(path)


def test_the_cache_and_saved_models_take_such_files_too(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path / "the cache"))
    path, saved = tmp_path / "My Model.ONNXTXT", tmp_path / "My Model.ANYSHAPE"
    text = '<ir_version: 9, opset_import: ["" : 18]> # location\ng (float x) => (y) {y = Neg(x)}'
    path.write_text(text, "utf-8-sig", newline="\r")
    anyshape.compile(path).save(saved)
    assert len(list((tmp_path / "the cache").iterdir())) == 1
    assert anyshape.compile(path)(2.0) == anyshape.compile(saved)(2.0) == -2


@pytest.mark.parametrize(
    "location",
    [
        '"m.py":3:4 to :9',
        '"f"("m.py":3:4 to 5:6)',
        '"m.py":3',
        'callsite("m.py":3:4 at "n.py":1:1)',
        'fused<"cse">["m.py":3:4, "g"]',
    ],
)
@pytest.mark.parametrize("alias", ["#loc1 = ", "  #place="])
def test_locations_as_mlir_writes_them(location, alias):
    text = f"""func.func @main(%x: tensor<2xf32>) -> tensor<3xf32> {{
      // #old = loc(
      %y = tensor.cast %x : tensor<2xf32> to tensor<?xf32> loc({location})
      %z = tensor.cast %y : tensor<?xf32> to tensor<3xf32> loc({alias.strip(" =")})
      return %z : tensor<3xf32>
    }}\n{alias}loc({location})"""
    with pytest.raises(anyshape.CompileError, match=r"m\.py:3"):
        anyshape.compile(text)


def test_specs():
    assert parse_type("\tf32[n,\r\n\t2 * m]\r\n") == parse_type("f32[n, 2 * m]")
    assert parse_conditions("n <= 8\r\n\tand\tm > 1\n") == parse_conditions("n <= 8 and m > 1")


@pytest.mark.parametrize(("dtype", "order"), [("<f4", "F"), (">f4", "C"), (">f4", "F")])
def test_arrays(dtype, order, tmp_path):
    x, given, result = np.arange(6).reshape(2, 3), tmp_path / "my x.NPY", tmp_path / "y.npz"
    with given.open("wb") as file:
        np.save(file, x.astype(dtype, order))
    assert not cli.main(["run", str(EXAMPLES / "tile.mlir"), "-i", f"x={given}", "-o", str(result)])
    with np.load(result) as saved:
        assert saved["output0"].tolist() == np.tile(x, 2).tolist()
