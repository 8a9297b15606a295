"""Where the data's modes may be: the rates of some clusters of their rows.

There are more clusters than most data have modes, since two clusters in one mode do no harm.
"""

import numpy as np

from ..kernels.device import CPU
from ..kernels.layout import Array
from ..runtime.rows import Rows

_ROUNDS, _SEEDS = 4, 8  # of k-means++, and the most seeds that each adds
_STEPS, _SPLITS = 3, 8
_NEARER = 0.8  # the most that a new seed leaves of a row's squared distance, if it wins the row
_LEAST_ROWS = 5  # in a cluster: fewer say little of a mode, and much of one row
_ROWS = 64, 1024  # the fewest and the most to cluster
_CELLS = 1 << 22


def some_rows(rows: Rows, width: int = 0) -> Array:
    """Return enough rows to cluster, in proportion to their weights, and the same at each call.

    ``width`` is that of what will be computed from them.
    """
    most = int(np.clip(_CELLS // max(width, rows.width), *_ROWS))
    count = min(most, max(rows.n_counted, int(min(rows.total_weight, most))))
    jitter = np.random.default_rng(0).uniform(0.001, 0.999, count)
    points = (np.arange(count) + jitter) * (rows.total_weight / count)
    if rows.weights is None:
        return rows.take(points.astype(np.intp))
    return rows.take(np.searchsorted(np.cumsum(rows.weights), points))


def typical_rows(rows: Rows, centres: Array, count: int, rng: np.random.Generator) -> Array:
    """Return so many rows, of which each cluster has its share."""
    some = rng.permutation(some_rows(rows))
    nearness = scores(CPU.pad(some, np.float32), centres, -(centres**2).sum(axis=1) / 2)
    order = nearness.argmax(axis=1).argsort(kind="stable")
    return some[order[((np.arange(count) + 0.5) * len(some) / count).astype(np.intp)]]


def scores(points: Array, slopes: Array, intercepts: Array) -> Array:
    """Return ``points @ slopes.T + intercepts`` for padded float32 points, without BLAS."""
    out = CPU.empty(len(points), len(slopes), np.float32)
    right, bias = CPU.pad(slopes.T, np.float32), CPU.pad(intercepts, np.float32)
    CPU.products.affine(points, 0, right, bias, out)
    return out[:, : len(slopes)]


def cluster(rows: Array) -> Array:
    """Return the rates of up to 40 clusters of some values in [0, 1], the largest first."""
    points, rng = CPU.pad(rows, np.float32), np.random.default_rng(0)
    norms, mean = np.einsum("ni,ni->n", points, points), points.mean(axis=0)

    def distances(centres: Array) -> Array:
        """Return the squared distances, less each point's own square."""
        return scores(points, -2 * centres, np.einsum("ki,ki->k", centres, centres))

    def moved(centres: Array) -> Array:
        """Take one of Lloyd's steps, and drop the smallest clusters."""
        labels, sums = distances(centres).argmin(axis=1), CPU.zeros_like(centres)
        members = CPU.pad(labels[:, None] == np.arange(len(centres)), np.float32)
        CPU.products.add_transposed_product(members, 0, points, sums)
        sizes = np.bincount(labels, minlength=len(centres))
        kept = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= _LEAST_ROWS)]
        centres = (sums[kept] + mean) / (sizes[kept, None] + 1) if len(kept) else mean[None]
        return centres.astype(np.float32)

    centres, n_seeds = mean[None], np.clip(len(rows) // (2 * _LEAST_ROWS * _ROUNDS), 1, _SEEDS)
    for _ in range(_ROUNDS):
        chances = np.cumsum(np.maximum(distances(centres).min(axis=1) + norms, 1e-6), dtype=float)
        seeds = np.searchsorted(chances, rng.random(n_seeds) * chances[-1])
        centres = np.vstack([centres, points[seeds]])
    centres = centres[1:]
    for _ in range(_STEPS):
        centres = moved(centres)
    for _ in range(_SPLITS):  # a centre between two modes is near neither
        nearest = distances(centres).min(axis=1)
        worst = points[np.argsort(-nearest - norms, kind="stable")[:_SEEDS]]
        won = (distances(worst) + norms[:, None] < _NEARER * (nearest + norms)[:, None]).sum(axis=0)
        if won.max() < _LEAST_ROWS:
            break
        centres = moved(np.vstack([centres, worst[won.argmax()]]))
    return centres[:, : rows.shape[1]].astype(np.float64)
