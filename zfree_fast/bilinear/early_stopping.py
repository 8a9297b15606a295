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

_FEWEST_HELD_OUT = 20  # Fewer expected held-out rows say too little to stop on.
_LEAST_GAIN = 1e-3  # An epoch makes progress if it gains so many nats a row.
_LEAST_PATIENCE_STEPS = 200  # Small starting weights take about this long to begin moving.


class Stopping(NamedTuple):
    """When to stop."""

    n_epochs: int
    fraction: float  # This share of the data is held out. With zero, every epoch runs.
    patience: int  # Training stops after so many epochs without progress.


class History(NamedTuple):
    """Mean losses: on the same rows at the start and the end, then for each epoch."""

    start: float
    end: float
    training: list[float]
    validation: list[float]
    cut_short: bool  # The held-out loss was still falling at the last epoch.


def hold_out(weights: Array, fraction: float, rng: np.random.Generator) -> Array:
    """Return the share of each row to hold out, as if a row of weight w were w repeats."""
    repeats = np.clip(np.rint(weights), 1, 1 << 40).astype(np.int64)
    shares = rng.binomial(repeats, fraction) / repeats
    useful = fraction * repeats.sum(dtype=float) >= _FEWEST_HELD_OUT and shares.min() < 1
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
    rate, l2 = settings
    held = hold_out(weights, stopping.fraction, rng)
    fixed_key = new_key(rng)  # Every evaluation draws the same negatives.
    shares = weights / weights.mean()
    training_weights, held_weights = ((shares * x).astype(np.float32) for x in (1 - held, held))
    rows = np.flatnonzero(training_weights)
    held_rows = rng.permutation(np.flatnonzero(held_weights))
    steps.penalise(l2 / weights.mean(), steps.count_ids(rows), len(rows))
    sample = rng.permutation(rows)[:1000]
    if len(held_rows):
        start = steps.loss(held_rows, held_weights, fixed_key)
    else:
        start = steps.loss(sample, training_weights, fixed_key)
    training: list[float] = []
    validation: list[float] = []
    patience = max(stopping.patience, -(-_LEAST_PATIENCE_STEPS * steps.batch_size // len(rows)))
    best, idle = None, 0
    while len(training) < stopping.n_epochs and idle < patience:
        training.append(steps.epoch(rng.permutation(rows), training_weights, rate, new_key(rng)))
        check_finite(training[-1], len(training), rate)  # Only huge parameters give a huge loss.
        if len(held_rows):
            loss = steps.loss(held_rows, held_weights, fixed_key)
            least = min(validation, default=np.inf)
            best = steps.snapshot() if loss < least else best
            idle = 0 if loss < least - _LEAST_GAIN else idle + 1
            validation.append(loss)
        report((validation or training)[-1])
    steps.settle(steps.average if best is None else best)
    if best is not None:
        steps.finish(held_rows, held_weights, rate, new_key(rng))
    check_finite(steps.largest(), len(training), rate)
    end = min(validation) if validation else steps.loss(sample, training_weights, fixed_key)
    return History(start, end, training, validation, cut_short=bool(validation) and not idle)


def check_history(history: History, learning_rate: float) -> None:
    """Warn if sparse Adagrad made the loss worse, or ran out of epochs while it was helping."""
    if history.end > 1.05 * history.start + 0.3:
        warn(
            f"The fit ended worse than the items' frequencies: its loss rose from "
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
