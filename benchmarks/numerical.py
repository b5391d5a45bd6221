"""The numerical programs of `examples/`, as NumPy or SciPy would have them and as loops for Numba.

Each case makes its arguments from a random generator. All three sides take the same ones.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import scipy.special

Array = np.ndarray


def kmeans_step(points: Array, centres: Array) -> tuple[Array, Array]:
    labels = np.argmin((centres * centres).sum(1) - 2 * (points @ centres.T), axis=1)
    # A sparse product is several times faster than np.add.at.
    ones, starts = np.ones(len(points), points.dtype), np.arange(len(points) + 1)
    members = scipy.sparse.csc_array((ones, labels, starts), (len(centres), len(points)))
    counts = np.bincount(labels, minlength=len(centres))[:, None]
    return np.where(counts > 0, members @ points / np.maximum(counts, 1), centres), labels


def kmeans_loops(points: Array, centres: Array) -> tuple[Array, Array]:
    products, squares = points @ centres.T, (centres * centres).sum(1)
    labels = np.zeros(len(points), np.int64)
    sums, counts = np.zeros_like(centres), np.zeros(len(centres), np.int64)
    for i in range(len(points)):
        best, least = 0, np.float32(np.inf)
        for c in range(len(centres)):
            distance = squares[c] - np.float32(2) * products[i, c]
            if distance < least:
                best, least = c, distance
        labels[i] = best
        counts[best] += 1
        for j in range(points.shape[1]):
            sums[best, j] += points[i, j]
    for c in range(len(centres)):
        sums[c] = sums[c] / np.float32(counts[c]) if counts[c] else centres[c]
    return sums, labels


def nearest_neighbours(queries: Array, points: Array, k: int) -> Array:
    distances = (points * points).sum(1) - 2 * (queries @ points.T)
    nearest = np.argpartition(distances, k, axis=1)[:, :k]
    order = np.argsort(np.take_along_axis(distances, nearest, 1), axis=1)
    return np.take_along_axis(nearest, order, 1)


def nearest_loops(queries: Array, points: Array, k: int) -> Array:
    products, squares = queries @ points.T, (points * points).sum(1)
    nearest = np.zeros((len(queries), k), np.int64)
    for q in range(len(queries)):
        best = np.full(k, np.inf, np.float32)
        for p in range(len(points)):
            distance = squares[p] - np.float32(2) * products[q, p]
            if distance < best[k - 1]:
                at = k - 1
                while at > 0 and distance < best[at - 1]:
                    best[at], nearest[q, at] = best[at - 1], nearest[q, at - 1]
                    at -= 1
                best[at], nearest[q, at] = distance, p
    return nearest


def histogram(x: Array, bins: int, low: float, high: float) -> Array:
    return np.histogram(x, bins, (low, high))[0]


def histogram_loops(x: Array, bins: int, low: float, high: float) -> Array:
    counts, scale = np.zeros(bins, np.int64), bins / (high - low)
    for value in x:
        if low <= value <= high:
            counts[min(int((value - low) * scale), bins - 1)] += 1
    return counts


def moving_average(x: Array, width: int) -> Array:
    totals = np.cumulative_sum(x, dtype=np.float64, include_initial=True)
    return ((totals[width:] - totals[:-width]) / width).astype(x.dtype)


def moving_average_loops(x: Array, width: int) -> Array:
    means, total = np.empty(len(x) - width + 1, x.dtype), 0.0
    for i in range(width - 1):
        total += x[i]
    for i in range(len(means)):
        total += x[i + width - 1]
        means[i] = total / width
        total -= x[i]
    return means


def viterbi(start: Array, transition: Array, emission: Array, observed: Array) -> tuple[Array, Any]:
    scores, came_from = start + emission[:, observed[0]], []
    for symbol in observed[1:]:
        ways = scores[:, None] + transition
        came_from.append(ways.argmax(0))
        scores = ways.max(0) + emission[:, symbol]
    path = [scores.argmax()]
    for row in reversed(came_from):
        path.append(row[path[-1]])
    return np.array(path[::-1]), scores.max()


def viterbi_loops(
    start: Array, transition: Array, emission: Array, observed: Array
) -> tuple[Array, Any]:
    states, scores = len(start), start + emission[:, observed[0]]
    came_from, best = np.zeros((len(observed), states), np.int64), np.empty_like(scores)
    for t in range(1, len(observed)):
        best[:] = -np.inf
        for i in range(states):
            for j in range(states):
                if scores[i] + transition[i, j] > best[j]:
                    best[j], came_from[t, j] = scores[i] + transition[i, j], i
        for j in range(states):
            scores[j] = best[j] + emission[j, observed[t]]
    path = np.full(len(observed), scores.argmax())
    for t in range(len(observed) - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return path, scores.max()


def csr_matvec(values: Array, columns: Array, offsets: Array, x: Array) -> Callable[[], Array]:
    """Builds SciPy's matrix ahead of the timing."""
    matrix = scipy.sparse.csr_array((values, columns, offsets), (len(offsets) - 1, len(x)))
    return lambda: matrix @ x


def csr_loops(values: Array, columns: Array, offsets: Array, x: Array) -> Array:
    y = np.empty(len(offsets) - 1, x.dtype)
    for i in range(len(y)):
        total = np.float32(0)
        for k in range(offsets[i], offsets[i + 1]):
            total += values[k] * x[columns[k]]
        y[i] = total
    return y


def sample_top_p(logits: Array, p: float, seed: int) -> Any:
    order = np.argsort(-logits)
    totals = np.cumsum(scipy.special.softmax(logits)[order])
    nucleus = totals[: np.searchsorted(totals, p) + 1]
    return order[np.searchsorted(nucleus, np.random.default_rng(seed).uniform(0, nucleus[-1]))]


def top_p_loops(logits: Array, p: float, seed: int) -> Any:
    np.random.seed(seed)
    order, weights = np.argsort(-logits), np.exp(logits - logits.max())
    totals = np.cumsum(weights[order]) / weights.sum()
    nucleus = totals[: np.searchsorted(totals, p) + 1]
    return order[np.searchsorted(nucleus, np.random.random() * nucleus[-1])]


def ragged_attention(q: Array, k: Array, v: Array, offsets: Array) -> Array:
    out = np.empty_like(q)
    for a, b in pairwise(offsets):
        scores = q[:, a:b] @ k[:, a:b].mT / q.shape[2] ** 0.5
        out[:, a:b] = scipy.special.softmax(scores, axis=-1) @ v[:, a:b]
    return out


def ragged_loops(q: Array, k: Array, v: Array, offsets: Array) -> Array:
    out, scale = np.empty_like(q), np.float32(q.shape[2] ** -0.5)
    for i in range(len(offsets) - 1):
        a, b = offsets[i], offsets[i + 1]
        for head in range(len(q)):
            scores = q[head][a:b] @ k[head][a:b].T * scale
            for row in scores:
                row[:] = np.exp(row - row.max())
                row /= row.sum()
            out[head, a:b] = scores @ v[head][a:b]
    return out


def _normal(rng: np.random.Generator, *shape: int) -> Array:
    return rng.standard_normal(shape, np.float32)


def _markov_model(rng: np.random.Generator) -> tuple[Any, ...]:
    tables = (rng.dirichlet(np.ones(n), rows) for rows, n in ((None, 32), (32, 32), (32, 100)))
    return *map(np.log, tables), rng.integers(100, size=2000)


def _sparse_matrix(rng: np.random.Generator) -> tuple[Any, ...]:
    size = 20_000
    matrix = scipy.sparse.random_array((size, size), density=32 / size, dtype="f4", rng=rng).tocsr()
    return matrix.data, matrix.indices, matrix.indptr, _normal(rng, size)


def _ragged_batch(rng: np.random.Generator) -> tuple[Any, ...]:
    offsets = np.cumulative_sum(rng.integers(8, 200, 32), include_initial=True)
    return *_normal(rng, 3, 4, offsets[-1], 64), offsets


class Case(NamedTuple):
    file: str
    """The example, which has a function of the same name as `with_numpy`."""
    arguments: Callable[[np.random.Generator], tuple[Any, ...]]
    with_numpy: Callable[..., Any]
    with_loops: Callable[..., Any]
    is_random: bool = False


CASES = {
    "k-means step, 20,000 x 16 points, 32 centres": Case(
        "kmeans.py",
        lambda r: (_normal(r, 20_000, 16), _normal(r, 32, 16)),
        kmeans_step,
        kmeans_loops,
    ),
    "10 nearest of 10,000 x 16 points, 200 queries": Case(
        "nearest_neighbours.py",
        lambda r: (_normal(r, 200, 16), _normal(r, 10_000, 16), 10),
        nearest_neighbours,
        nearest_loops,
    ),
    "Histogram, 1,000,000 values, 256 bins": Case(
        "histogram.py",
        lambda r: (_normal(r, 1_000_000), 256, -4.0, 4.0),
        histogram,
        histogram_loops,
    ),
    "Moving average, 1,000,000 values, width 100": Case(
        "moving_average.py",
        lambda r: (_normal(r, 1_000_000), 100),
        moving_average,
        moving_average_loops,
    ),
    "Viterbi, 32 states, 2,000 steps": Case("viterbi.py", _markov_model, viterbi, viterbi_loops),
    "CSR by vector, 20,000 rows of about 32": Case(
        "csr_matvec.py", _sparse_matrix, csr_matvec, csr_loops
    ),
    "Top-p sampling, 50,000 logits": Case(
        "top_p.py",
        lambda r: (3 * _normal(r, 50_000), 0.9, 1),
        sample_top_p,
        top_p_loops,
        is_random=True,
    ),
    "Ragged attention, 32 sequences of 8 to 200, 4 x 64": Case(
        "ragged_attention.py", _ragged_batch, ragged_attention, ragged_loops
    ),
}
