"""Epochs of sparse Adagrad that stop when held-out rows no longer improve."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..kernels.layout import Array
from ..kernels.maths.philox import new_key
from ..messages import warn
from ..optim.minibatch import check_finite
from .adagrad import AdagradSteps

_LEAST_HELD = 20  # expected held-out counts; fewer say too little to stop on
_GAIN = 1e-3  # nats a row that count as progress
_PATIENT_STEPS = 200  # small starting weights take about this long to begin moving


class Stopping(NamedTuple):
    """When to stop."""

    n_epochs: int
    fraction: float  # of the data to hold out; zero runs every epoch
    patience: int  # epochs without progress


class History(NamedTuple):
    """Mean losses: on the same rows at the start and the end, then for each epoch."""

    start: float
    end: float
    training: list[float]
    validation: list[float]
    cut_short: bool  # the held-out loss was still falling


def hold_out(weights: Array, fraction: float, rng: np.random.Generator) -> Array:
    """Return the share of each row to hold out, as if a row of weight w were w repeats."""
    repeats = np.clip(np.rint(weights), 1, 1 << 40).astype(np.int64)
    shares = rng.binomial(repeats, fraction) / repeats
    useful = fraction * repeats.sum(dtype=float) >= _LEAST_HELD and shares.min() < 1
    return shares * useful


def descend(
    steps: AdagradSteps,
    weights: Array,
    settings: tuple[float, float],
    stopping: Stopping,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> History:
    """Train at a learning rate and an ``l2``, on rows of positive weight.

    With held-out rows, this goes back to the best epoch and then takes one pass over them, so that
    an id that is only there is learned too.
    """
    (rate, l2), held = settings, hold_out(weights, stopping.fraction, rng)
    shares, fixed_key = weights / weights.mean(), new_key(rng)
    training_weights, held_weights = ((shares * x).astype(np.float32) for x in (1 - held, held))
    rows, held_rows = (
        np.flatnonzero(training_weights),
        rng.permutation(np.flatnonzero(held_weights)),
    )
    steps.penalise(l2 / weights.mean(), steps.count_ids(rows), len(rows))
    sample = rng.permutation(rows)[:1000], training_weights
    start = steps.loss(*((held_rows, held_weights) if len(held_rows) else sample), fixed_key)
    training: list[float] = []
    validation: list[float] = []
    patience = max(stopping.patience, -(-_PATIENT_STEPS * steps.batch_size // len(rows)))
    best, idle = None, 0
    while len(training) < stopping.n_epochs and idle < patience:
        training.append(steps.epoch(rng.permutation(rows), training_weights, rate, new_key(rng)))
        check_finite(training[-1], len(training), rate)  # a loss that large needs such parameters
        if len(held_rows):
            loss = steps.loss(held_rows, held_weights, fixed_key)
            least = min(validation, default=np.inf)
            best = steps.snapshot() if loss < least else best
            idle = 0 if loss < least - _GAIN else idle + 1
            validation.append(loss)
        report((validation or training)[-1])
    steps.settle(steps.average if best is None else best)
    if best is not None:
        steps.finish(held_rows, held_weights, rate, new_key(rng))
    check_finite(steps.largest(), len(training), rate)
    end = min(validation) if validation else steps.loss(*sample, fixed_key)
    return History(start, end, training, validation, cut_short=bool(validation) and not idle)


def check_history(history: History, learning_rate: float) -> None:
    """Warn if sparse Adagrad made the loss worse, or ran out of epochs while it was helping."""
    if history.end > 1.05 * history.start + 0.3:
        warn(
            f"The fit ended worse than the items' own rates: its loss rose from "
            f"{history.start:.4g} to {history.end:.4g}. "
            f"Lower learning_rate (now {learning_rate:g}).",
            ConvergenceWarning,
        )
    elif history.cut_short:
        warn(
            f"The held-out loss was still falling after {len(history.training)} epoch(s). "
            "Raise n_iter.",
            ConvergenceWarning,
        )
