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
_ENOUGH = 2000  # held-out rows, after which no more folds are fitted
_MOST_ROWS = 20_000  # a penalty is a prior, so the one that suits these suits more
_MOST_COPIES = 1e9
_PAST = 0.01  # nats a row above the least loss, which ends the path
_WIDE = 4096  # features, past which there is room for only one fold
_TOL, _ITERATIONS = 1e-2, 100  # for each fit on the path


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
    """Yield rows to fit and rows to score. A weight counts as so many rows, which may part."""
    codes, weights = _distinct(rows)
    copies = np.clip(np.rint(weights), 1, _MOST_COPIES).astype(np.int64)
    dealt = np.random.default_rng(0).multinomial(copies, np.full(_FOLDS, 1 / _FOLDS))
    wanted = 1 if n_features > _WIDE else _ENOUGH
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
        point, losses = fit.parameters, job.engine.each(model.site_losses, held, model.blocking)
        del model
        yield float(np.einsum("n,n", losses, np.asarray(held.weights)))


def held_out_l2(data: CodedData, l2_fields: float, job: Job) -> float:
    """Return the best ridge, between the path's points by a parabola."""
    sites, job = data.sites, replace(job, tol=_TOL, max_iter=_ITERATIONS, verbose=0)
    splits, losses = list(_splits(data.rows, sites.n_features)), list[float]()
    if not splits:
        return 1.0
    total = sum(held.total_weight for _, held in splits)
    paths = [_path(CodedData(sites, x, sites.marginals(x)), y, l2_fields, job) for x, y in splits]
    for sums in zip(*paths, strict=True):
        losses.append(sum(sums) / total)
        if losses[-1] > min(losses) + _PAST:
            break
    best, shift = int(np.argmin(losses)), 0.0
    if 0 < best < len(losses) - 1:
        before, after = losses[best - 1] - losses[best], losses[best + 1] - losses[best]
        shift = (before - after) / (before + after) / 2
    return float(f"{_RIDGES[best] * (_RIDGES[1] / _RIDGES[0]) ** shift:.2g}")
