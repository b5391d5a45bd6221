"""MLIR text in a string, and results that leave their rank to inference."""

import numpy as np
import pytest
from tests.helpers.support import expand_types

import anyshape
from anyshape.driver import building

NEGATE = expand_types("""relax.func @main(%x: f32[n]) -> f32[n] {
  %y = relax.neg %x : (f32[n]) -> f32[n]
  relax.return %y : f32[n]
}""")


def test_a_string_is_compiled_once(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path))
    # This process may have outlived an edit of the compiler, which turns the cache off.
    monkeypatch.setattr("anyshape.driver.fingerprints._compiler", lambda: "fixed")
    built, build = [], building.build
    monkeypatch.setattr(building, "build", lambda *args: built.append(args[0]) or build(*args))
    other = NEGATE.replace("neg", "abs")
    for text, result in [(NEGATE, -2), (other, 2), (NEGATE, -2)]:
        assert anyshape.compile(text)(np.float32([2])).tolist() == [result]
    assert built == [NEGATE, other]


@pytest.mark.parametrize(
    "text",
    [NEGATE.replace("\n", " "), "\ufeff" + NEGATE.replace("\n", "\r\n"), f"{NEGATE}\n// a.mlir"],
)
def test_text_as_users_have_it(text):
    assert str(anyshape.lower(text, stop_at="te")) == str(anyshape.lower(NEGATE, stop_at="te"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (NEGATE.replace("neg %x", "neg %z"), "<string>:2:.*%z is used before it is defined"),
        (NEGATE.replace("neg", "not"), "relax.not at <string>:2:3"),
        (NEGATE[:-1], "<string>:"),
        (NEGATE.replace("neg", "\ud800"), "<string>:2: this is not UTF-8"),
        ("absent.mlir", "cannot read absent.mlir: [Nn]o such file"),
        ("my models/{name}.onnx", "cannot read my models/{name}.onnx: [Nn]o such file"),
        ("my models/{name}.onx", "is not the path of a .mlir"),
        ("absent", "absent is not the path of a .mlir"),
    ],
)
def test_errors_tell_text_from_a_path(source, message):
    with pytest.raises(anyshape.CompileError, match=f"(?s){message}"):
        anyshape.compile(source)


def test_a_result_of_open_rank_feeds_any_op():
    model = anyshape.compile(
        expand_types("""
        te.func @twice(%x: f32[k]) -> f32[k] {
          %y = te.compute (i) -> %x[i] * 2.0 : f32[k]
          te.return %y : f32[k]
        }
        relax.func private @negated(%x: f32[k]) -> f32[*] {
          %y = relax.neg %x : (f32[k]) -> f32[*]
          relax.return %y : f32[*]
        }
        relax.func @main(%a: f32[n, m], %v: f32[?]) -> f32[*] {
          %out = relax.dataflow -> f32[*] {
            %p = relax.matmul %a, %v : (f32[n, m], f32[?]) -> f32[*]
            %q = relax.mul %p, %p : (f32[*], f32[*]) -> f32[*]
            relax.output %q : f32[*]
          }
          %r = relax.call_dps @twice(%out) : (f32[*]) -> f32[*]
          %s = relax.call @negated(%r) : (f32[*]) -> f32[*]
          %t = relax.concat %s, %v axis 0 : (f32[*], f32[?]) -> f32[*]
          relax.return %t : f32[*]
        }""")
    )
    assert model(np.float32([[1, 2], [3, 4]]), np.float32([1, 1])).tolist() == [-18, -98, 1, 1]


@pytest.mark.parametrize(
    ("first", "message"),
    [
        ("relax.neg %x", "relax.sum at <string>:3:3: axis 1 is out of range"),
        ('relax.call_packed "f"(%x)', "relax.sum at <string>:3:3: .* has no known rank"),
    ],
)
def test_an_op_on_an_open_rank_is_still_checked(first, message):
    text = f"""relax.func @main(%x: f32[n]) -> f32[*] {{
  %y = {first} : (f32[n]) -> f32[*]
  %z = relax.sum %y axes [1] : (f32[*]) -> f32[*]
  relax.return %z : f32[*]\n}}"""
    with pytest.raises(anyshape.CompileError, match=message):
        anyshape.lower(expand_types(text))
