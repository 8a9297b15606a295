"""Fitting rows with missing values, by stochastic EM and multiple imputation.

Each round moves a quick imputation model towards the completed rows, and then redraws the missing
values from it, given the observed ones. The late rounds' completions are stacked, and share their
rows' weights. Any method then fits the stack as it would complete rows. That is consistent if the
values are missing at random: if the chance of that depends only on a row's observed values.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ...energy.protocols import DiscreteModel
from ...inputs.observed import IncompleteRows
from ...kernels.bits.tempering import Path
from ...kernels.layout import Array
from ...kernels.maths.philox import new_key
from ...kernels.maths.simd import PANEL
from ...runtime.blocking import cut
from ...runtime.rows import Rows
from ...runtime.threads import Threads

# Given completed rows and a mask of the missing values, this refits and redraws those in place.
Round = Callable[[Rows, Array], None]
# Given completed rows and that mask, this steps on from its last fit and returns the model.
ImputationModel = Callable[[Rows, Array], DiscreteModel]

# Each round multiplies EM's error by about the share of missing information.
_ERROR_LEFT = 1e-3  # The burn-in aims to leave this share of the error.
_LEAST_BURN_IN = 4
_MOST_BURN_IN = 100
# The usual advice is one imputation for each per cent that is missing.
_LEAST_IMPUTATIONS = 5
_MOST_IMPUTATIONS = 40
_STACK_BYTES = 1 << 28
_MOST_COPIES = 1 << 14  # Weights are split into about this many incomplete rows at most.
_SWEEPS = 3
IMPUTATION_STEPS = 6  # A round takes up to this many iterations of L-BFGS.
IMPUTATION_TOL = 1e-3
LEAST_IMPUTATION_L2 = 0.1  # With no penalty, a rare value could be imputed so as to fit perfectly.


def by_gibbs(imputation_model: ImputationModel, engine: Threads, rng: np.random.Generator) -> Round:
    """Return the round of a discrete model, whose chains are clamped to the observed values."""

    def run(rows: Rows, missing: Array) -> None:
        model, key, device = imputation_model(rows, missing), new_key(rng), engine.device
        base = 0 * model.mean_field(np.full((1, model.states.n_features), 0.5))
        incomplete = np.flatnonzero(missing.any(axis=1))

        def redraw(index: slice) -> None:
            some = incomplete[index]
            path = Path(base, np.zeros(len(some), int), np.ones(1 + _SWEEPS), key, index.start)
            chains = model.temper(device.put(rows.table[some]), device.put(missing[some]), path)
            rows.table[some] = device.get(chains.states)

        blocking = model.blocking._replace(multiple=PANEL)
        engine.run([partial(redraw, index) for index in cut(len(incomplete), blocking)])

    return run


def _repeated(data: IncompleteRows) -> IncompleteRows:
    """Return rows in which a weight of 3 is three rows, each of which gets its own draws."""
    incomplete = data.missing.any(axis=1)
    unit = max(1, data.weights[incomplete].sum() / _MOST_COPIES)
    copies = np.where(incomplete, np.maximum(np.rint(data.weights / unit), 1), 1).astype(np.intp)
    return IncompleteRows(
        values=np.repeat(data.values, copies, axis=0),
        missing=np.repeat(data.missing, copies, axis=0),
        weights=np.repeat(data.weights / copies, copies),
    )


def _rounds(data: IncompleteRows) -> tuple[int, int]:
    """Return how many rounds to discard and to keep, from the two least observed columns."""
    observed = np.sort(np.average(~data.missing, axis=0, weights=data.weights))
    lost = max(1 - observed[:2].prod(), _ERROR_LEFT)
    burn_in = math.log(_ERROR_LEFT) / math.log(min(lost, 0.99))
    room = _STACK_BYTES // (data.values[0].nbytes * data.missing.any(axis=1).sum())
    n_kept = max(2, min(np.clip(100 * lost, _LEAST_IMPUTATIONS, _MOST_IMPUTATIONS), room))
    return int(np.clip(burn_in, _LEAST_BURN_IN, _MOST_BURN_IN)), int(n_kept)


def completed(data: IncompleteRows, run: Round, rng: np.random.Generator) -> tuple[Rows, Array]:
    """Return the stack of completions, with a row's copies together, and a mask of the draws."""
    epoch = len(data.values)
    data = _repeated(data)
    values, missing = data.values, data.missing
    burn_in, n_kept = _rounds(data)
    for cells, absent in zip(values.T, missing.T, strict=True):
        cells[absent] = rng.choice(cells[~absent], absent.sum())
    incomplete = missing.any(axis=1)
    rows = Rows(values, data.weights)
    copies = np.where(incomplete, n_kept, 1)
    stack = np.repeat(values, copies, axis=0)
    firsts = (copies.cumsum() - copies)[incomplete]
    for number in range(-burn_in, n_kept):
        run(rows, missing)
        stack[firsts + max(number, 0)] = values[incomplete]
    weights = np.repeat(data.weights / copies, copies)
    return Rows(stack, weights, epoch=epoch), np.repeat(missing, copies, axis=0)


def filled(
    data: Rows | IncompleteRows,
    imputation_model: Callable[[IncompleteRows], ImputationModel],
    engine: Threads,
    stream: Callable[[], np.random.Generator],
) -> Rows:
    """Return complete rows as they are, and others `completed` by a discrete imputation model."""
    if isinstance(data, Rows):
        return data
    rng = stream()
    return completed(data, by_gibbs(imputation_model(data), engine, rng), rng)[0]
