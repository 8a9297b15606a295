"""Choosing a pairwise model's ``l2``, by the pseudolikelihood of held-out rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..kernels.layout import Array
from ..runtime.rows import Rows
from .job import Job

# This fits the pseudolikelihood to some rows at each ridge in turn, and yields the models.
RidgePath = Callable[[Rows, Array, Job], Iterator[Any]]

_FOLDS = 5
# No more folds are fitted once this many rows have been held out.
_ENOUGH_HELD_OUT = 2000
# A penalty is a prior, so the one that suits a subsample of this size suits all the rows.
_MOST_ROWS = 20_000
_MOST_COPIES = 1e9
# The path ends once the loss is this many nats a row above its least.
_STOPPING_RISE = 0.01
_PATH_TOL = 1e-2
_PATH_MAX_ITER = 100


def _distinct(rows: Rows) -> tuple[Array, Array]:
    """Return the distinct rows and their weights, so that order and repeats change nothing.

    A stack of imputations gives one copy of each row, since the others would give its values away.
    """
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    picked = np.flatnonzero(weights)
    if len(picked) > _MOST_ROWS or rows.epoch:
        picked = np.sort(rows.shuffled(np.random.default_rng(0), _MOST_ROWS))
        weights = np.full(len(rows), rows.total_weight / rows.n_counted)
    codes = np.ascontiguousarray(rows.take(picked))
    whole_rows = codes.view(f"V{codes[0].nbytes}").ravel()
    _, firsts, places = np.unique(whole_rows, return_index=True, return_inverse=True)
    return codes[firsts], np.bincount(places, weights[picked])


def _splits(rows: Rows, most: int) -> Iterator[tuple[Rows, Rows]]:
    """Yield rows to fit and rows to score. A row of weight n is dealt to the folds as n copies."""
    codes, weights = _distinct(rows)
    copies = np.clip(np.rint(weights), 1, _MOST_COPIES).astype(np.int64)
    dealt = np.random.default_rng(0).multinomial(copies, np.full(_FOLDS, 1 / _FOLDS))
    n_held = 0
    for counts in dealt.T:
        if most and n_held < _ENOUGH_HELD_OUT and counts.any() and (counts < copies).any():
            kept, held = (weights * (share / copies) for share in (copies - counts, counts))
            yield Rows(codes[kept > 0], kept[kept > 0]), Rows(codes[held > 0], held[held > 0])
            n_held += int(np.count_nonzero(counts))
            most -= 1


def held_out_l2(rows: Rows, path: RidgePath, ridges: Array, job: Job, *, is_wide: bool) -> float:
    """Return the best of some falling ridges, interpolated by a parabola in their logs.

    A model that ``is_wide`` gets one fold, since the folds' paths are in memory together.
    """
    quick = {"method": job.quick_method, "tol": _PATH_TOL, "max_iter": _PATH_MAX_ITER}
    job = replace(job, **quick, blocks=None, verbose=0)  # type: ignore[arg-type]
    splits = list(_splits(rows, 1 if is_wide else _FOLDS))
    if not splits:
        return 1.0

    def held_out_loss(models: Iterator[Any], held: Rows) -> float:
        model = next(models)
        losses = job.engine.each(model.site_losses, held, model.blocking)
        return float(np.einsum("n,n", losses, np.asarray(held.weights)))

    folds = [(path(kept, ridges, job), held) for kept, held in splits]
    total = sum(held.total_weight for _, held in splits)
    losses = []
    for _ in ridges:
        losses.append(sum(held_out_loss(models, held) for models, held in folds) / total)
        if losses[-1] > min(losses) + _STOPPING_RISE:
            break
    best, shift = int(np.argmin(losses)), 0.0
    if 0 < best < len(losses) - 1:
        before, after = losses[best - 1] - losses[best], losses[best + 1] - losses[best]
        shift = (before - after) / (before + after) / 2
    return float(f"{ridges[best] * (ridges[1] / ridges[0]) ** shift:.2g}")
