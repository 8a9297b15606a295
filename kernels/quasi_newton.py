"""The two-loop recursion of L-BFGS."""

from .jit import kernel, subroutine
from .layout import Array
from .simd import PANEL, full, load, store, total


@subroutine
def _add_and_dot(vector: Array, scale: float, amount: float, term: Array, other: Array) -> float:
    """Do ``vector = scale * (vector + amount * term)``, and return ``vector @ other``."""
    sums = full(vector, 0, PANEL)
    for k in range(0, len(vector), PANEL):
        moved = scale * (load(vector, k, PANEL) + amount * load(term, k, PANEL))
        store(vector, k, moved)
        sums += moved * load(other, k, PANEL)
    return float(total(sums))


@kernel
def two_loops(
    pairs: tuple[Array, Array, Array], rows: Array, amounts: Array, vector: Array
) -> None:
    """Multiply ``vector`` by the inverse Hessian that some steps and gradient changes imply.

    ``pairs`` holds the steps, the changes and their inner products, and ``rows`` lists them from
    the oldest. Each pass over ``vector`` applies one correction and measures the next.
    """
    steps, changes, agreements = pairs
    newest = changes[rows[-1]]
    scale = agreements[rows[-1]] / _add_and_dot(newest, 1.0, 0.0, newest, newest)
    amount, term = 0.0, newest
    for row in rows[::-1]:
        amounts[row] = _add_and_dot(vector, 1.0, amount, term, steps[row]) / agreements[row]
        amount, term = -amounts[row], changes[row]
    for row in rows:
        overlap = _add_and_dot(vector, scale, amount, term, changes[row]) / agreements[row]
        scale, amount, term = 1.0, amounts[row] - overlap, steps[row]
    _add_and_dot(vector, 1.0, amount, term, term)
