"""Several padded matrices from one allocation, since each costs a small call a microsecond.

The memory is itself a padded matrix that is one panel wide, and a kernel cuts it up.
"""

from .jit import inline
from .layout import Array
from .maths.simd import PANEL


@inline
def panels(columns: int) -> int:
    """Return the rows of memory that one row of a padded matrix takes."""
    return (columns + PANEL - 1) // PANEL


@inline
def carve(memory: Array, rows: int, columns: int) -> tuple[Array, Array]:
    """Return a padded matrix from the start of some memory, and the memory after it."""
    height = rows * panels(columns)
    return memory[:height].reshape(rows, panels(columns) * PANEL), memory[height:]
