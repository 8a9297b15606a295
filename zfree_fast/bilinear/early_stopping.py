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
# Embeddings leave zero slowly under a strong penalty. So patience is several times as long while
# the held-out losses are all within so many nats.
_FLAT_PATIENCE = 3
_FLAT = 0.03
_LEAST_PATIENCE_STEPS = 200  # Small starting weights take about this long to begin moving.


class Stopping(NamedTuple):
    """When to stop."""

    n_epochs: int
    patience: int  # Training stops after so many epochs without progress.


class Split(NamedTuple):
    """Each row's weight in training and among the held-out rows, in units of the mean weight."""

    training: Array
    held: Array
    held_rows: Array  # These are shuffled. If there are none, every epoch runs.
    unit: float
    key: int  # Every evaluation draws the same negatives.


class History(NamedTuple):
    """Mean losses: on the same rows at the start and the end, then for each epoch."""

    start: float
    end: float
    training: list[float]
    validation: list[float]
    cut_short: bool  # The held-out loss was still falling at the last epoch.
    is_flat: bool  # It shows that nothing was learned, whether truly or by heart.


def hold_out(weights: Array, repeats: Array, fraction: float, rng: np.random.Generator) -> Split:
    """Hold out a share of the observations, of which each row stands for so many ``repeats``."""
    shares, unit = rng.binomial(repeats, fraction) / repeats, float(weights.mean())
    shares *= fraction * repeats.sum(dtype=float) >= _FEWEST_HELD_OUT and shares.min() < 1
    key = new_key(rng)
    training, held = ((weights / unit * x).astype(np.float32) for x in (1 - shares, shares))
    return Split(training, held, rng.permutation(np.flatnonzero(held)), unit, key)


def descend(
    steps: AdagradSteps,
    split: Split,
    settings: tuple[float, float],
    stopping: Stopping,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> History:
    """Train at a learning rate and an ``l2``.

    With held-out rows, this goes back to the best epoch and then takes one pass over them, so that
    an id that is only there is learned too.
    """
    rate, l2 = settings
    training_weights, held_weights, held_rows, unit, fixed_key = split
    rows = np.flatnonzero(training_weights)
    steps.penalise(l2 / unit, steps.count_ids(rows), len(rows))
    sample = rng.permutation(rows)[:1000]
    if len(held_rows):
        start = steps.loss(held_rows, held_weights, fixed_key)
    else:
        start = steps.loss(sample, training_weights, fixed_key)
    training: list[float] = []
    validation: list[float] = []
    patience = max(stopping.patience, -(-_LEAST_PATIENCE_STEPS * steps.batch_size // len(rows)))
    best, idle, flat = None, 0, False
    while len(training) < stopping.n_epochs and idle < patience * (_FLAT_PATIENCE if flat else 1):
        training.append(steps.epoch(rng.permutation(rows), training_weights, rate, new_key(rng)))
        check_finite(training[-1], len(training), rate)  # Only huge parameters give a huge loss.
        if len(held_rows):
            loss = steps.loss(held_rows, held_weights, fixed_key)
            least = min(validation, default=np.inf)
            best = steps.snapshot() if loss < least else best
            idle = 0 if loss < least - _LEAST_GAIN else idle + 1
            validation.append(loss)
            flat = max(start, *validation) < min(validation) + _FLAT
        report((validation or training)[-1])
    steps.settle(steps.average if best is None else best)
    if best is not None:
        steps.finish(held_rows, held_weights, rate, new_key(rng))
    check_finite(steps.largest(), len(training), rate)
    end = min(validation) if validation else steps.loss(sample, training_weights, fixed_key)
    return History(
        start, end, training, validation, cut_short=bool(validation) and not idle, is_flat=flat
    )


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
