"""Counting the rows that nearly repeat each row."""

from ...layout import Array
from ..runtime import cuda, kernel, on_threads


@kernel
def _count_neighbours(columns: Array, first: int, count: int, most: int, counts: Array) -> None:
    """Give a thread to each pair. ``columns`` is columns by rows, so that a warp reads a line."""
    stop = first + count
    for pair in range(cuda.grid(1), count * stop, cuda.gridsize(1)):
        later, earlier, changes = first + pair // stop, pair % stop, 0
        for column in range(len(columns) if earlier < later else 0):
            changes += columns[column, earlier] != columns[column, later]
            if changes > most:
                break
        if earlier < later and changes <= most:  # integers add up the same in any order
            cuda.atomic.add(counts, earlier, 1)
            cuda.atomic.add(counts, later, 1)


def count_neighbours(codes: Array, rows: tuple[int, int], most: int, counts: Array) -> None:
    """Count for both rows each pair that differs in at most ``most`` columns."""
    (first, stop), columns = rows, codes[: rows[1]].T.copy()
    on_threads(_count_neighbours, (stop - first) * stop, columns, first, stop - first, most, counts)
