"""A table's sparse gradient, added up from sorted entries with no atomics.

A frequent item has far more entries than the others, so warps take equal chunks of the entries.
A sum that began in an earlier chunk leaves a carry, and the carries are added in order.
"""

from ...layout import Array
from ...nce.grouping import Packing, Terms
from ..arrays import xp
from ..maths.functions import ONE, ZERO
from ..runtime import THREADS, WARP, cuda, kernel, on_threads, on_warps

_CHUNK = 2 * THREADS
_AT_ONCE = 4  # columns for each lane


def list_entries(fields: Packing, rows: Array, source: int, column: int, out: Array) -> int:
    """Write an entry for each table row in a matrix, whose corner is at a source and a column."""
    entries = out[: rows.size].reshape(rows.shape)
    xp.left_shift(rows, fields.row, out=entries)
    entries |= xp.arange(source, source + len(rows))[:, None] << fields.source
    entries |= xp.arange(column, column + rows.shape[1])
    return int(rows.size)


def sort_entries(fields: Packing, entries: Array, spare: Array) -> bool:
    """Sort in place, and return that the result is not in ``spare``."""
    entries.sort()
    return False


def list_rows(fields: Packing, entries: Array, rows: Array) -> int:
    """Write the distinct table rows of sorted entries, and return their number."""
    every, fresh = rows[: len(entries)], xp.ones(len(entries), bool)
    xp.right_shift(entries, fields.row, out=every)
    fresh[1:] = every[1:] != every[:-1]
    distinct = every[fresh]
    rows[: len(distinct)] = distinct
    return len(distinct)


@kernel
def _sum_chunks(
    shifts: tuple[int, int],
    sources: Array,
    source_biases: Array,
    multiples: Array,
    entries: Array,
    first_runs: Array,
    places: Array,
    by_row: Array,
    by_bias: Array,
    carries: Array,
) -> None:
    """Give a warp a chunk, and a few columns for each lane. A carry's last column is the bias."""
    sums, (low, high), width = cuda.local.array(_AT_ONCE, sources.dtype), shifts, by_row.shape[1]
    lane, per_chunk = cuda.grid(1) % WARP, (width - 1) // (_AT_ONCE * WARP) + 1
    for task in range(cuda.grid(1) // WARP, len(carries) * per_chunk, cuda.gridsize(1) // WARP):
        chunk, left = task // per_chunk, task % per_chunk * _AT_ONCE * WARP + lane
        k, stop, run = chunk * _CHUNK, min((chunk + 1) * _CHUNK, len(entries)), first_runs[chunk]
        carried = k > 0 and entries[k - 1] >> high == entries[k] >> high
        while k < stop:
            row, bias = entries[k] >> high, ZERO
            for part in range(_AT_ONCE):
                sums[part] = ZERO
            while k < stop and entries[k] >> high == row:
                source, column = (entries[k] & (1 << high) - 1) >> low, entries[k] & (1 << low) - 1
                amount = multiples[source, column] if source < len(multiples) else ONE
                bias, k = bias + amount * source_biases[source], k + 1
                for part in range(_AT_ONCE):
                    sums[part] += amount * sources[source, min(left + part * WARP, width - 1)]
            target, place = (carries, chunk) if carried else (by_row, places[run])
            for part in range(_AT_ONCE):
                if left + part * WARP < width:
                    target[place, left + part * WARP] = sums[part]
            if left == 0 and carried:
                carries[chunk, width] = bias
            elif left == 0:
                by_bias[place] = bias
            carried, run = False, run + 1


@kernel
def _add_carries(
    first_runs: Array, places: Array, carries: Array, by_row: Array, by_bias: Array
) -> None:
    """Give a thread a column of the chunks that start with one run. A chunk may have no carry."""
    width = by_row.shape[1]
    for cell in range(cuda.grid(1), carries.size, cuda.gridsize(1)):
        chunk, j, sums = cell // (width + 1), cell % (width + 1), ZERO
        run = first_runs[chunk]
        if chunk == 0 or first_runs[chunk - 1] != run:
            while chunk < len(carries) and first_runs[chunk] == run:
                sums, chunk = sums + carries[chunk, j], chunk + 1
            if j < width:
                by_row[places[run], j] += sums
            else:
                by_bias[places[run]] += sums


def sum_runs(
    fields: Packing,
    terms: Terms,
    entries: Array,
    rows: tuple[Array, Array],
    out: tuple[Array, Array],
) -> None:
    """Write each table row's gradient, and its bias's. ``rows`` has them and their places."""
    first_runs, width = xp.searchsorted(rows[0], entries[::_CHUNK] >> fields.row), out[0].shape[1]
    carries = xp.zeros((len(first_runs), width + 1), out[0].dtype)
    n_warps, shifts = len(carries) * -(-width // (_AT_ONCE * WARP)), (fields.source, fields.row)
    on_warps(_sum_chunks, n_warps, shifts, *terms, entries, first_runs, rows[1], *out, carries)
    on_threads(_add_carries, carries.size, first_runs, rows[1], carries, *out)
