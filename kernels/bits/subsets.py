"""Tables with a row for each state of a few bits. Bit k of a row's number is the k-th bit."""

from ..jit import inline
from ..layout import Array
from ..maths.simd import LANES, add_to, full, load, store


@inline
def fold(table: Array, n_bits: int, marginals: Array) -> None:
    """Write each bit's sum over the states that have it on, and leave the total in row 0.

    Adding the table's upper half to its lower half sums out one bit, so all of it costs two
    additions a state.
    """
    for column in range(0, table.shape[1], LANES):
        for bit in range(n_bits - 1, -1, -1):
            sums = full(table, 0, LANES)
            for state in range(1 << bit):
                upper = load(table, (state + (1 << bit), column), LANES)
                add_to(table, (state, column), upper)
                sums += upper
            store(marginals, (bit, column), sums)
