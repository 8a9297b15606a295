"""The pairwise marginals of a Potts model's features."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from ..kernels.device import Device
from ..kernels.layout import Array
from ..runtime.rows import Rows, slices
from ..runtime.threads import Threads
from .sites import Sites

# One float32 sum has this many rows. Up to this many features, those sums are added in float64.
_FLOAT32_ROWS = 4096
_FLOAT64_FEATURES = 4096
_TASK_CELLS = 1 << 17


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


def pair_marginals(sites: Sites, rows: Rows, engine: Threads) -> Array:
    """Return each pair of features' share of some rows' weight, in float32 on the device."""
    device, engine = sites.device, engine.for_parts_of(rows)
    count, mean_weight = len(rows), rows.total_weight / len(rows)

    def totals(own: Rows) -> Array:
        part = sites.new_matrix(np.float32)
        sums = device.xp.zeros(
            part.shape, np.float32 if sites.side > _FLOAT64_FEATURES else np.float64
        )
        for at in slices(len(own), _FLOAT32_ROWS):
            block, shares = device.put(own.take(at)), own.shares(at, mean_weight) / count
            sums += pair_sums(sites, block, shares, engine, part, None)
        return sums

    return rows.reduce(totals).astype(np.float32, copy=False)


def connected(sites: Sites, joint: Array) -> Iterator[Array]:
    """Yield the covariances of each site's features with those of the later sites."""
    get, count = sites.device.get, sites.n_features
    marginals = get(joint.diagonal())[:count]
    for low, high in pairwise(sites.starts.tolist()):
        yield get(joint[low:high, high:count]) - marginals[low:high, None] * marginals[high:]


def _shares(counts: Array, axes: tuple[int, ...]) -> Array:
    """Return counts over their sums along some axes, or equal shares where there are none."""
    counts = np.where(counts.any(axis=axes, keepdims=True), counts, 1)
    return counts / counts.sum(axis=axes, keepdims=True)


def conditional_marginals(sites: Sites, marginals: Array) -> Array:
    """Return each feature's marginal among the rows in which its site is present."""
    marginals = np.where(sites.sums(marginals) > 0, marginals, 1)
    return marginals / sites.sums(marginals)


def present_marginals(sites: Sites, rows: Rows, engine: Threads) -> tuple[Array, Iterator[Array]]:
    """Return `conditional_marginals` by site, and each site's (later sites, q, q) pair marginals.

    A pair's are among the rows in which both sites are present. The results are on the host.
    """
    n_sites, q = len(sites), int(sites.sizes[0])
    get, size = sites.device.get, n_sites * (q + 1)
    codes = np.minimum(rows.take(slice(None)), q)  # An absent site becomes one more state.
    joint = pair_marginals(Sites(sites.sizes + 1, sites.device), Rows(codes, rows.weights), engine)
    by_site = joint[:size, :size].reshape(n_sites, q + 1, n_sites, q + 1)[:, :q, :, :q]
    pairs = (get(by_site[site, :, site + 1 :]).transpose(1, 0, 2) for site in range(n_sites))
    singles = get(joint.diagonal())[:size].reshape(n_sites, -1)[:, :q]
    return _shares(singles, (1,)), (_shares(each, (1, 2)) for each in pairs)


def times(rows: Array, matrix: Array, device: Device) -> Array:
    """Return the product of some rows on the host with a float32 matrix on a device."""
    left = device.pad(rows, np.float32)
    out = device.empty(len(rows), len(matrix), np.float32)
    if len(rows):
        device.products.affine(left, 0, matrix, device.zeros_like(left)[0], out)
    return device.get(out).astype(np.float64)
