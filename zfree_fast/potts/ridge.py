"""Choosing a Potts model's ``l2`` for a table, by the pseudolikelihood of held-out rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..kernels.layout import Array
from ..methods.job import Job
from ..runtime.rows import Rows
from .pseudolikelihood import CodedData, descend

_RIDGES = np.logspace(3, -1, 13)
_FOLDS = 5
# No more folds are fitted once this many rows have been held out.
_ENOUGH_HELD_OUT = 2000
# A penalty is a prior, so the one that suits a subsample of this size suits all the rows.
_MOST_ROWS = 20_000
_MOST_COPIES = 1e9
# The path ends once the loss is this many nats a row above its least.
_STOPPING_RISE = 0.01
# With more features than this, there is room for only one fold.
_WIDE_FEATURES = 4096
_PATH_TOL = 1e-2
_PATH_MAX_ITER = 100


def _distinct(rows: Rows) -> tuple[Array, Array]:
    """Return the distinct rows and their weights, so that order and repeats change nothing."""
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    picked = np.flatnonzero(weights)
    if len(picked) > _MOST_ROWS:
        picked = np.sort(rows.shuffled(np.random.default_rng(0), _MOST_ROWS))
        weights = np.full(len(rows), rows.total_weight / rows.n_counted)
    codes, places = np.unique(rows.take(picked), axis=0, return_inverse=True)
    return codes, np.bincount(places.ravel(), weights[picked])


def _splits(rows: Rows, n_features: int) -> Iterator[tuple[Rows, Rows]]:
    """Yield rows to fit and rows to score. A row of weight n is dealt to the folds as n copies."""
    codes, weights = _distinct(rows)
    copies = np.clip(np.rint(weights), 1, _MOST_COPIES).astype(np.int64)
    dealt = np.random.default_rng(0).multinomial(copies, np.full(_FOLDS, 1 / _FOLDS))
    wanted = 1 if n_features > _WIDE_FEATURES else _ENOUGH_HELD_OUT
    for counts in dealt.T:
        if wanted > 0 and counts.any() and (counts < copies).any():
            kept, held = (weights * (share / copies) for share in (copies - counts, counts))
            yield Rows(codes[kept > 0], kept[kept > 0]), Rows(codes[held > 0], held[held > 0])
            wanted -= int(np.count_nonzero(counts))


def _path(data: CodedData, held: Rows, l2_fields: float, job: Job) -> Iterator[float]:
    """Yield the held-out rows' total loss at each ridge. Each fit starts where the last ended."""
    point = None
    for l2 in _RIDGES:
        fit, model = descend(data, l2, l2_fields, job, point)
        point = fit.parameters
        losses = job.engine.each(model.site_losses, held, model.blocking)
        del model
        yield float(np.einsum("n,n", losses, np.asarray(held.weights)))


def held_out_l2(data: CodedData, l2_fields: float, job: Job) -> float:
    """Return the best ridge, interpolated between the path's points by a parabola."""
    sites = data.sites
    job = replace(job, tol=_PATH_TOL, max_iter=_PATH_MAX_ITER, verbose=0)
    splits = list(_splits(data.rows, sites.n_features))
    if not splits:
        return 1.0
    total = sum(held.total_weight for _, held in splits)
    paths = [_path(CodedData(sites, x, sites.marginals(x)), y, l2_fields, job) for x, y in splits]
    losses = []
    for sums in zip(*paths, strict=True):
        losses.append(sum(sums) / total)
        if losses[-1] > min(losses) + _STOPPING_RISE:
            break
    best, shift = int(np.argmin(losses)), 0.0
    if 0 < best < len(losses) - 1:
        before, after = losses[best - 1] - losses[best], losses[best + 1] - losses[best]
        shift = (before - after) / (before + after) / 2
    return float(f"{_RIDGES[best] * (_RIDGES[1] / _RIDGES[0]) ** shift:.2g}")
