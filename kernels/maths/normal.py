"""Standard normal draws from the counter-based generator."""

import math

from ..jit import inline, kernel
from ..layout import Array, empty
from .functions import exp, log, polynomial
from .philox import uniforms
from .simd import PANEL, store
from .vector import Lanes

SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(9, -1, -1))


@inline
def normals(key: int, step: int, row: int, start: int, like: Lanes) -> Lanes:
    """Return 64 draws by Box and Muller's method, from `uniforms`' rows 2 ``row`` and the next.

    Half a turn gives the sine its whole distribution. No draw passes 5.8.
    """
    radius = exp(0.5 * log(-2 * log(uniforms(key, step, 2 * row, start, like))))
    angle = math.pi * (uniforms(key, step, 2 * row + 1, start, like) - 0.5)
    return radius * angle * polynomial(angle * angle, SINE)


@kernel
def _fill(key: int, first: int, out: Array) -> None:
    """Write a stream's panels, from the one numbered ``first``, to the rows of ``out``."""
    for row in range(len(out)):
        store(out, (row, 0), normals(key, first + row, 0, 0, out))


def stream(key: int, start: int, stop: int) -> Array:
    """Return the float64 draws at some places in a key's stream."""
    first = start // PANEL
    out = empty(-(-stop // PANEL) - first, PANEL, float)
    _fill(key, first, out)
    return out.reshape(-1)[start - first * PANEL : stop - first * PANEL]
