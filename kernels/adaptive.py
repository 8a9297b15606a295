"""The RMSprop step, with penalties."""

import math

from .jit import kernel
from .layout import Array


@kernel
def adaptive_step(
    point: Array,
    sums: Array,
    history: Array,
    penalties: Array,
    rate: float,
    forgetting: float,
    rows: int,
    batch_size: int,
) -> None:
    """Step against a gradient summed over ``rows`` rows, with each coordinate's L2 and L1 terms.

    Shrinking after each noisy step would leave few exact zeros. So each coordinate keeps the L1
    pull that it has not yet used, in either direction, and spends it to stay at zero (the
    cumulative penalty of Tsuruoka, Tsujii and Ananiadou, 2009). LLVM vectorises this loop.
    """
    squares, down, up = history[0], history[1], history[2]
    l2, l1 = penalties[0], penalties[1]
    for k in range(len(point)):
        gradient = sums[k] / batch_size
        square = squares[k] + forgetting * (gradient * gradient - squares[k])
        # The floor is the size of a gradient that one row in a batch would give.
        size = rate / math.sqrt(square + 0.01 / batch_size**2)
        share = size * rows / batch_size
        moved = (point[k] - size * gradient) / (1 + share * l2[k])
        can_fall, can_rise = down[k] + share * l1[k], up[k] + share * l1[k]
        pull = min(max(moved, -can_rise), can_fall)
        point[k], squares[k] = moved - pull, square
        down[k], up[k] = can_fall - pull, can_rise + pull
