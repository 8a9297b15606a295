"""The rates at which a Potts model's features occur together, and the axes of their correlation."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..engines.rows import Rows, slices
from ..engines.threads import Threads
from ..kernels.layout import Array
from .sites import Sites

_CHUNK = 4096  # rows in one float32 sum
_SMALL = 4096  # features, up to which the sums of those are float64
_TASK_CELLS = 1 << 17
_POWERS = 6


def site_tasks(sites: Sites, n_rows: int) -> list[tuple[int, int]]:
    """Return the ends of runs of sites that are each worth a thread's while."""
    work = n_rows * len(sites) + sites.side**2 // len(sites)
    size = len(sites) if sites.device.is_gpu else -(-_TASK_CELLS // work)
    return [(each.start, each.stop) for each in slices(len(sites), size)]


def pair_sums(
    sites: Sites, block: Array, weights: Array, engine: Threads, out: Array, less: Array | None
) -> Array:
    """Write each pair of features' total weight in some rows, ``less`` a matrix, and return it."""
    device, starts = sites.device, sites.starts
    features, weights = sites.features(block), device.read_only(weights, out.dtype)

    def part(ends: tuple[int, int]) -> None:
        own = slice(starts[ends[0]], starts[ends[1]])
        if less is None:
            out[own] = 0
        else:
            np.negative(less[own], out=out[own])
        device.potts_pairs.add_pairs(features, weights, ends, out)

    engine.run([partial(part, ends) for ends in site_tasks(sites, len(block))])
    return out


def pair_rates(sites: Sites, rows: Rows, engine: Threads) -> Array:
    """Return each pair of features' share of some rows' weight, in float32 on the device."""
    device, engine = sites.device, engine.for_parts_of(rows)
    count, mean_weight = len(rows), rows.total_weight / len(rows)

    def totals(own: Rows) -> Array:
        part = sites.new_matrix(np.float32)
        sums = device.xp.zeros(part.shape, np.float32 if sites.side > _SMALL else np.float64)
        for at in slices(len(own), _CHUNK):
            block, shares = device.put(own.take(at)), own.shares(at, mean_weight) / count
            sums += pair_sums(sites, block, shares, engine, part, None)
        return sums

    return rows.reduce(totals).astype(np.float32, copy=False)


def main_axes(times: Callable[[Array], Array], size: int, count: int) -> tuple[Array, Array]:
    """Return about the greatest eigenvalues of a covariance, and their unit vectors as rows.

    ``times`` multiplies some rows by it. This is subspace iteration, with the same start each time.
    """
    images = np.random.default_rng(0).normal(size=(min(count, size), size))
    for _ in range(_POWERS):
        squares, mixes = np.linalg.eigh(np.einsum("ai,bi->ab", images, images))
        kept = squares > 1e-9 * squares.max()
        axes = np.einsum("ak,ai->ki", mixes[:, kept] / squares[kept] ** 0.5, images)
        if not len(axes):
            return np.zeros(0), axes
        images = times(axes)
    values, mixes = np.linalg.eigh(np.einsum("ai,bi->ab", axes, images))
    return values[::-1], np.einsum("ak,ai->ki", mixes[:, ::-1], axes)
