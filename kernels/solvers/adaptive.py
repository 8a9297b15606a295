"""The RMSprop step, with penalties, and the running mean of the steps."""

import math

from ..jit import inline, kernel
from ..layout import Array


@inline
def step_one(
    state: tuple[float, ...], total: float, l2: float, l1: float, settings: tuple[float, ...]
) -> tuple[float, float, float, float]:
    """Return a coordinate and its history after a step against a gradient summed over some rows.

    Shrinking after each noisy step would leave few exact zeros. So each coordinate keeps the L1
    pull that it has not yet used, in either direction, and spends it to stay at zero (the
    cumulative penalty of Tsuruoka, Tsujii and Ananiadou, 2009).
    """
    (point, square, down, up), (rate, forgetting, rows, batch_size) = state, settings
    gradient = total / batch_size
    square += forgetting * (gradient * gradient - square)
    # The floor is the size of a gradient that one row in a batch would give.
    size = rate / math.sqrt(square + 0.01 / (batch_size * batch_size))
    share = size * rows / batch_size
    moved = (point - size * gradient) / (1 + share * l2)
    can_fall, can_rise = down + share * l1, up + share * l1
    pull = min(max(moved, -can_rise), can_fall)
    return moved - pull, square, can_fall - pull, can_rise + pull


@kernel
def adaptive_step(
    point: Array, sums: Array, history: Array, penalties: Array, settings: tuple[float, ...]
) -> None:
    """Do `step_one` for every coordinate. LLVM vectorises this loop."""
    squares, down, up, l2, l1 = history[0], history[1], history[2], penalties[0], penalties[1]
    for k in range(len(point)):
        state = point[k], squares[k], down[k], up[k]
        point[k], squares[k], down[k], up[k] = step_one(state, sums[k], l2[k], l1[k], settings)


@kernel
def blend(mean: Array, latest: Array, share: float) -> None:
    """Move a vector a share of the way to another. LLVM vectorises this loop."""
    for k in range(len(mean)):
        mean[k] += share * (latest[k] - mean[k])
