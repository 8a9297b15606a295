"""Fitting rows with missing answers, by stochastic EM and multiple imputation.

Each round moves a quick pilot model towards the completed rows, and then draws the holes again
from it, given their rows' answers. The late rounds' completions are stacked, and share their rows'
weights. Any method then fits the stack as it would complete rows. That is consistent if an answer's
chance of being missing depends only on the row's other answers: if it is missing at random.
"""

import math
from collections.abc import Callable

import numpy as np

from ..energy.protocols import DiscreteModel
from ..inputs.observed import IncompleteRows
from ..kernels.layout import Array
from ..runtime.rows import Rows
from ..runtime.threads import Threads
from .population import Population, starting_fields

# Takes the completed rows, and a mask of their holes. It refits, and draws those again in place.
Round = Callable[[Rows, Array], None]
ImputationModel = Callable[
    [Rows, Array], DiscreteModel
]  # takes the same, and steps on from its last fit

_BURN_IN = 4, 100  # rounds: EM's error shrinks in each by about the share of missing information
_LEFT = 1e-3  # of that error
_KEPT = 5, 40  # completions; the usual advice is one for each per cent that is missing
_STACK_BYTES = 1 << 28
_MOST_COPIES = 1 << 14  # of rows with holes, beyond which a weight is not split into repeats
_SWEEPS = 3
IMPUTATION_STEPS, IMPUTATION_TOL = 6, 1e-3  # of L-BFGS in a round
LEAST_IMPUTATION_L2 = (
    0.1  # without a penalty, the holes of a rare answer could be drawn to fit perfectly
)


def by_gibbs(imputation_model: ImputationModel, engine: Threads, rng: np.random.Generator) -> Round:
    """Return the round of a discrete model, whose chains are clamped to the answers."""

    def run(rows: Rows, missing: Array) -> None:
        model, some = imputation_model(rows, missing), missing.any(axis=1)
        values, free = rows.table[some], missing[some]
        fair = starting_fields(model, np.full((1, model.states.n_features), 0.5))[1:]
        chains = Population(model, fair, np.ones(len(free), int), engine, rng, (values, free))
        chains.place(values)
        chains.run(np.ones(_SWEEPS))
        rows.table[missing] = engine.device.get(chains.states)[free]

    return run


def _repeated(data: IncompleteRows) -> IncompleteRows:
    """Return rows in which a weight of 3 is three rows, each of which gets its own draws."""
    incomplete = data.missing.any(axis=1)
    unit = max(1, data.weights[incomplete].sum() / _MOST_COPIES)
    copies = np.where(incomplete, np.maximum(np.rint(data.weights / unit), 1), 1).astype(np.intp)
    parts = data.values, data.missing, data.weights / copies
    return IncompleteRows(*(np.repeat(each, copies, axis=0) for each in parts))


def _rounds(data: IncompleteRows) -> tuple[int, int]:
    """Return how many to discard and to keep, by the two columns that are least often answered."""
    answered = np.sort(np.average(~data.missing, axis=0, weights=data.weights))
    lost = max(1 - answered[:2].prod(), _LEFT)
    burn_in = math.log(_LEFT) / math.log(min(lost, 0.99))
    room = _STACK_BYTES // (data.values[0].nbytes * data.missing.any(axis=1).sum())
    return int(np.clip(burn_in, *_BURN_IN)), int(max(2, min(np.clip(100 * lost, *_KEPT), room)))


def completed(data: IncompleteRows, run: Round, rng: np.random.Generator) -> tuple[Rows, Array]:
    """Return the stack of completions, with a row's copies together, and a mask of the draws."""
    epoch, data = len(data.values), _repeated(data)
    values, missing, (burn_in, n_kept) = data.values, data.missing, _rounds(data)
    for cells, holes in zip(values.T, missing.T, strict=True):
        cells[holes] = rng.choice(cells[~holes], holes.sum())
    incomplete, rows = missing.any(axis=1), Rows(values, data.weights)
    copies = np.where(incomplete, n_kept, 1)
    stack, firsts = np.repeat(values, copies, axis=0), (copies.cumsum() - copies)[incomplete]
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
    """Return complete rows as they are, and others `completed` by a discrete pilot."""
    if isinstance(data, Rows):
        return data
    rng = stream()
    return completed(data, by_gibbs(imputation_model(data), engine, rng), rng)[0]
