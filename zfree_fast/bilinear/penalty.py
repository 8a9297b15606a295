"""Choosing ``l2`` on the held-out rows, in few fits.

Each trial starts afresh, since a stronger penalty does not undo what a weaker one has learned by
heart. The best penalty is a little under the one that leaves every embedding at zero, so the steps
between trials are short.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..kernels.layout import Array
from .early_stopping import History
from .model import Embeddings

UNCHOSEN_L2 = 2.0  # This serves where no rows are held out.
_FIRST_L2 = 12.0  # This is for rows of weight 1.
_STEP = 1.5
_MOST_TRIALS = 6
# These are in nats a row.
_SLIGHT = 0.003
_STEEP = 0.03


class Trial(NamedTuple):
    """A fit at one penalty."""

    l2: float
    history: History
    parameters: Embeddings
    squares: Array


def best_trial(train: Callable[[float], Trial], weight: float) -> Trial:
    """Return the fit with the least held-out loss, of a few, given an observation's weight."""
    best = train(l2 := _FIRST_L2 * weight)
    # If the penalty is too weak, the loss climbs steeply after its best epoch.
    is_weak = best.history.validation[-1] > best.history.end + _STEEP
    for _ in range(_MOST_TRIALS - 1):
        trial = train(l2 := l2 * _STEP if is_weak else l2 / _STEP)
        history = trial.history
        gain = best.history.end - history.end
        best = trial if gain > 0 else best
        del trial  # Its parameters would add to the next trial's memory.
        if gain < _SLIGHT and (is_weak or not history.is_flat):
            break
    return best
