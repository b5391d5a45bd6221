"""The examples that are written in Python, and the tutorial."""

import re
import runpy

import numpy as np
import pytest
from tests.helpers.differential import floats, softmax
from tests.helpers.support import EXAMPLES, ROOT

from anyshape import ops


def example(file, function):
    """Runs the file as a script, and gives one of its functions."""
    path = EXAMPLES / file
    assert len(path.read_text().splitlines()) < 30
    return runpy.run_path(str(path), run_name="__main__")[function]


def assert_close(got, want):
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def test_tile():
    tile = example("tile.py", "tile")
    for x in (floats(3, 37), floats(1, 1), floats(2, 0)):
        np.testing.assert_array_equal(tile(x), np.tile(x, (1, 2)), strict=True)


def test_matmul_relu():
    matmul_relu = example("matmul_relu.py", "matmul_relu")
    for n, d, m in [(70, 300, 67), (1, 5, 1), (3, 0, 2)]:
        a, b = floats(n, d), floats(d, m)
        assert_close(matmul_relu(a, b), np.maximum(a @ b, 0))


def test_rms_norm():
    rms_norm = example("rms_norm.py", "rms_norm")
    for n, d in [(33, 768), (2, 5), (0, 3)]:
        x, weight = floats(n, d), floats(d)
        expected = x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + 1e-6) * weight
        assert_close(rms_norm(x, weight), expected)


def test_attention_in_steps_is_attention_over_the_whole_text():
    attend = example("causal_attention.py", "attend")
    q, k, v = floats(3, 2, 24, 16)
    expected = softmax(np.where(np.tri(24, dtype=bool), q @ k.mT / 4, -np.inf)) @ v
    cache = [k[:, :0], v[:, :0]]
    for step in (slice(0, 19), slice(19, 20), slice(20, 24)):
        out, *cache = attend(q[:, step], k[:, step], v[:, step], *cache)
        assert_close(out, expected[:, step])
    np.testing.assert_array_equal(cache, [k, v])


def test_stencil():
    laplacian = example("stencil.py", "laplacian")
    for u in (floats(9, 37), floats(1, 1), floats(0, 4)):
        p = np.pad(u, 1)
        assert_close(laplacian(u), p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u)


def test_extern_call():
    top_two = example("extern_call.py", "top_two")
    for x in (floats(4, 9), floats(3, 1)):
        weights, order = top_two(x)
        np.testing.assert_array_equal(order, np.argsort(-x)[:, :2])
        assert_close(weights, softmax(-np.sort(-x)[:, :2]))


@pytest.fixture
def tutorial():
    return (ROOT / "docs" / "tutorial.md").read_text()


def test_the_tutorial_prints_what_it_shows(tutorial, capsys):
    blocks = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", tutorial, re.DOTALL)
    assert len(blocks) == tutorial.count("```python")
    namespace = {"__name__": "tutorial"}
    for code, shown in blocks:
        exec(compile(code, "tutorial.md", "exec"), namespace)
        assert capsys.readouterr().out == shown


def test_the_tutorial_lists_every_op(tutorial):
    assert [name for name in ops.__all__ if f"`{name}`" not in tutorial] == []
