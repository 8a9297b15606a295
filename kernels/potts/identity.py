"""Counting the rows that nearly repeat each row."""

from ..jit import kernel
from ..layout import Array
from ..maths.simd import PANEL, count_ones, load, pack


@kernel
def count_neighbours(codes: Array, rows: tuple[int, int], most: int, counts: Array) -> None:
    """Count for both rows each pair that differs in at most ``most`` columns.

    The pairs are those whose later row is in ``range(*rows)``. ``codes`` is padded.
    """
    for earlier in range(rows[1]):
        for later in range(max(rows[0], earlier + 1), rows[1]):
            changes = 0
            for column in range(0, codes.shape[1], PANEL):
                one, other = (
                    load(codes, (earlier, column), PANEL),
                    load(codes, (later, column), PANEL),
                )
                changes += count_ones(pack(one != other))
                if changes > most:  # most pairs are far apart
                    break
            else:
                counts[earlier] += 1
                counts[later] += 1
