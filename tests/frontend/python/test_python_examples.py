"""The examples that are written in Python, and the tutorial."""

import itertools
import re
import runpy

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from tests.helpers.differential import fenced, floats, softmax
from tests.helpers.support import EXAMPLES, ROOT

from anyshape import InputError, ops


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


def test_kmeans():
    kmeans_step = example("kmeans.py", "kmeans_step")
    for points, centres in [(floats(200, 5), floats(7, 5)), (floats(1, 1), floats(3, 1))]:
        moved, labels = kmeans_step(points, centres)
        np.testing.assert_array_equal(labels, cdist(points, centres).argmin(1))
        members = (points[labels == c] for c in range(len(centres)))
        means = [
            own.mean(0) if len(own) else old for own, old in zip(members, centres, strict=True)
        ]
        assert_close(moved, np.array(means))


def test_nearest_neighbours():
    nearest = example("nearest_neighbours.py", "nearest_neighbours")
    for queries, points, k in [(5, 600, 10), (2, 3, 10), (0, 4, 1), (3, 4, 0)]:
        a, b = floats(queries, 4), floats(points, 4)
        np.testing.assert_array_equal(nearest(a, b, k), cdist(a, b).argsort(1)[:, :k], strict=True)


def test_histogram():
    histogram = example("histogram.py", "histogram")
    for x in (floats(1000), np.float32([-2, 2, np.nan, np.inf, -1e30]), floats(0)):
        for bins in (1, 16):
            expected = np.histogram(x, bins, (-2, 2))[0]
            np.testing.assert_array_equal(histogram(x, bins, -2.0, 2.0), expected, strict=True)


def test_moving_average():
    average, x = example("moving_average.py", "moving_average"), floats(100)
    for width in (1, 7, 100):
        assert_close(average(x, width), np.convolve(x, np.ones(width) / width, "valid"))
    assert average(x, 101).shape == (0,)
    with pytest.raises(InputError, match="the width must be at least 1"):
        average(x, 0)


def test_viterbi_finds_the_best_of_all_paths():
    viterbi = example("viterbi.py", "viterbi")
    start, transition, emission = (np.float64(floats(*shape)) for shape in [(3,), (3, 3), (3, 4)])
    for observed in (np.array([0, 3, 1, 1, 2, 0]), np.array([2])):
        paths = np.array(list(itertools.product(range(3), repeat=len(observed))))
        steps = transition[paths[:, :-1], paths[:, 1:]].sum(1)
        scores = start[paths[:, 0]] + steps + emission[paths, observed].sum(1)
        path, score = viterbi(start, transition, emission, observed)
        assert (path.tolist(), score) == (
            paths[scores.argmax()].tolist(),
            pytest.approx(scores.max()),
        )


def test_csr_matvec():
    matvec, x = example("csr_matvec.py", "csr_matvec"), fenced(floats(45))
    matrix = scipy.sparse.csr_array(np.tril(floats(46, 45), -1))  # Rows of every length.
    values, columns, offsets = map(fenced, (matrix.data, matrix.indices, matrix.indptr))
    assert_close(matvec(values, columns, offsets, x), matrix @ x)
    assert_close(matvec(values, columns - np.int32(45), offsets, x), matrix @ x)
    for shift in (1, -1, 2**30):
        with pytest.raises(InputError, match="is out of range"):
            matvec(values, columns, offsets + np.int32(shift), x)
    with pytest.raises(InputError, match="index 44 is out of range for an axis of size 44"):
        matvec(values, columns, offsets, x[1:])


def test_top_p():
    sample, chances = example("top_p.py", "sample_top_p"), np.float32([0.05, 0.5, 0.15, 0.3])
    for p, expected in [(0.1, [0, 1, 0, 0]), (0.75, [0, 5 / 8, 0, 3 / 8]), (1.0, chances)]:
        drawn = [sample(np.log(chances), p, seed) for seed in range(2000)]
        assert np.bincount(drawn, minlength=4) / 2000 == pytest.approx(expected, rel=0.25)


def test_ragged_attention():
    attend, (q, k, v) = example("ragged_attention.py", "ragged_attention"), floats(3, 2, 50, 16)
    parts = [
        softmax(q[:, a:b] @ k[:, a:b].mT / 4) @ v[:, a:b] for a, b in [(0, 1), (1, 9), (9, 50)]
    ]
    assert_close(attend(q, k, v, np.array([0, 1, 1, 9, 50])), np.concatenate(parts, 1))
    with pytest.raises(InputError, match="the offsets must rise"):
        attend(q, k, v, np.array([0, 9, 1, 50]))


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
