"""A table's sparse gradient, added up one row at a time.

The gradient is a list of entries, each of which adds a multiple of a source row to a table row.
Sorting them by table row lets each sum stay in registers and be written once, with no atomics and
no pass over untouched rows. The sort is stable, so no split of the work changes a sum's order.

An entry is one integer with three fields: table row, source row, and the column of its multiple.
"""

from typing import NamedTuple

import numpy as np

from ..jit import ZERO, inline, kernel, subroutine
from ..layout import Array, zeros
from ..maths.halves import to_bfloat16
from ..maths.simd import load, prefetch, scratch, store_before
from .gather import weighted_sum

AHEAD = 8  # source rows on their way into the cache
_DIGIT_BITS = 11
_HALVES = 32  # in a cache line


class Packing(NamedTuple):
    """Where an entry's upper two fields start, and how many bits the table row takes."""

    source: int
    row: int
    row_bits: int


class Terms(NamedTuple):
    """What the entries refer to."""

    sources: Array
    source_biases: Array  # one more column of ``sources``, for the table's biases
    multiples: Array  # a source past its last row counts once


class TableGradient(NamedTuple):
    """The gradient by a table and its biases. If dense, its first and last fields are empty."""

    rows: Array  # the items that were touched, in order
    by_item: Array
    by_bias: Array
    n_rows: Array  # that are in use, as a vector of one on the device


def packing(n_rows: int, n_sources: int, n_columns: int) -> Packing:
    """Return the fields for these ranges. Arrays that fit in memory leave bits to spare."""
    source = (n_columns - 1).bit_length()
    return Packing(source, source + (n_sources - 1).bit_length(), (n_rows - 1).bit_length())


@inline
def entry(fields: Packing, row: int, source: int, column: int) -> int:
    """Pack an entry."""
    return row << fields.row | source << fields.source | column


@kernel
def list_entries(fields: Packing, rows: Array, source: int, column: int, out: Array) -> int:
    """Write an entry for each table row in a matrix, whose corner is at a source and a column."""
    for i in range(len(rows)):
        line = out[i * rows.shape[1] :]
        for k in range(rows.shape[1]):
            line[k] = entry(fields, rows[i, k], source + i, column + k)
    return rows.size


@kernel
def sort_entries(fields: Packing, entries: Array, spare: Array) -> bool:
    """Sort by table row, a digit at a time, and return whether the result is in ``spare``."""
    passes = -(-fields.row_bits // _DIGIT_BITS)
    bits, places = -(-fields.row_bits // max(passes, 1)), scratch(np.uint64, 1, 2048)[0]
    mask, one = np.uint64((1 << bits) - 1), np.uint64(1)
    for digit in range(passes):
        shift = fields.row + digit * bits
        for value in range(1 << bits):
            places[value] = 0
        for k in range(len(entries)):
            places[np.uint64(entries[k] >> shift) & mask] += one
        start = np.uint64(0)
        for value in range(1 << bits):
            places[value], start = start, start + places[value]
        for k in range(len(entries)):
            key = np.uint64(entries[k] >> shift) & mask
            spare[places[key]] = entries[k]
            places[key] += one
        entries, spare = spare, entries
    return passes % 2 == 1


@kernel
def _sort_candidates(
    fields: Packing, positives: Array, negatives: Array, entries: Array, spare: Array
) -> None:
    n_rows, by_source = len(positives), negatives.reshape(len(negatives), -1)
    are_shared = negatives.ndim == 1
    column = 0 if are_shared else by_source.shape[1]
    list_entries(fields, positives.reshape(-1, 1), ZERO, column, entries)
    list_entries(fields, by_source, n_rows if are_shared else 0, ZERO, entries[n_rows:])
    if sort_entries(fields, entries, spare):
        for k in range(len(entries)):
            entries[k] = spare[k]


def sort_candidates(n_items: int, positives: Array, negatives: Array, entries: Array) -> None:
    """Write an entry for each positive and negative, sorted by table row.

    A row's own negatives take its first columns of multiples. Shared ones, which are a vector, are
    sources of their own after the rows.
    """
    if negatives.ndim == 1:
        fields = packing(n_items, len(positives) + len(negatives), 1)
    else:
        fields = packing(n_items, len(positives), negatives.shape[1] + 1)
    _sort_candidates(fields, positives, negatives, entries, np.empty(len(entries), np.int64))


def terms_of(queries: Array, by_score: Array, by_shared: Array) -> Terms:
    """Return what `sort_candidates`' entries refer to, given read-only queries and `Factors`."""
    sources, biases = queries, np.empty(len(queries) + len(by_shared), queries.dtype)
    biases.fill(1)
    if len(by_shared):
        sources = np.concatenate([queries, by_shared[:, :-1]])
        sources.setflags(write=False)
        biases[len(queries) :] = by_shared[:, -1]
    return Terms(sources, biases, np.ascontiguousarray(by_score))


@subroutine
def unpack(fields: Packing, terms: Terms, entries: Array, sources: Array, amounts: Array) -> None:
    """Write each entry's source and multiple. ``sources`` has room for `AHEAD` more."""
    source_mask, column_mask = (1 << fields.row) - 1, (1 << fields.source) - 1
    for k in range(len(entries)):
        later = entries[min(k + 4 * AHEAD, len(entries) - 1)]
        prefetch(terms.multiples, ((later & source_mask) >> fields.source, later & column_mask), 1)
        source = np.uint64((entries[k] & source_mask) >> fields.source)
        listed = source < np.uint64(len(terms.multiples))
        amounts[k] = terms.multiples[source, np.uint64(entries[k] & column_mask)] if listed else 1
        sources[k] = source
    for k in range(AHEAD):
        sources[len(entries) + k] = 0


@inline
def sum_run(
    fields: Packing, terms: Terms, lists: tuple[Array, Array, Array], start: int, out: Array
) -> tuple[int, float]:
    """Add up the entries for one table row, from ``start``. Return their end and the biases' sum.

    ``lists`` are the sorted entries and what `unpack` wrote.
    """
    entries, sources, amounts = lists[0][start:], lists[1][start:], lists[2][start:]
    count, by_bias = 0, 0.0
    for k in range(len(entries)):
        if entries[k] >> fields.row != entries[0] >> fields.row:
            break
        count, by_bias = k + 1, by_bias + amounts[k] * terms.source_biases[np.uint64(sources[k])]
    weighted_sum(terms.sources, sources[:count], amounts, sources[AHEAD:], out)
    return start + count, by_bias


@kernel
def list_rows(fields: Packing, entries: Array, rows: Array) -> int:
    """Write the distinct table rows of sorted entries, and return their number."""
    count, previous = 0, -1
    for k in range(len(entries)):
        row = entries[k] >> fields.row
        count += row != previous
        rows[np.uint64(count - 1)] = previous = row
    return count


@inline
def _place(fields: Packing, head: int, run: int, is_dense: bool) -> int:
    """Return where a run's sum goes, given its first entry and its number."""
    return head >> fields.row if is_dense else run


@kernel
def _sum_runs(
    fields: Packing,
    terms: Terms,
    lists: tuple[Array, Array, Array],
    is_dense: bool,
    out: tuple[Array, Array],
) -> None:
    unpack(fields, terms, lists[0], lists[1], lists[2])
    start, run = ZERO, ZERO
    while start < len(lists[0]):
        place = _place(fields, lists[0][start], run, is_dense)
        start, out[1][place] = sum_run(fields, terms, lists, start, out[0][place])
        run += 1


@kernel
def _sum_runs_to_bfloat16(
    fields: Packing,
    terms: Terms,
    lists: tuple[Array, Array, Array],
    is_dense: bool,
    out: tuple[Array, Array],
    line: Array,
) -> None:
    unpack(fields, terms, lists[0], lists[1], lists[2])
    start, run = ZERO, ZERO
    width = out[0].shape[1]
    while start < len(lists[0]):
        place = _place(fields, lists[0][start], run, is_dense)
        start, out[1][place] = sum_run(fields, terms, lists, start, line[:width])
        for j in range(0, width, _HALVES):
            store_before(out[0], (place, j), width, to_bfloat16(load(line, j, _HALVES)))
        run += 1


def sum_runs(
    fields: Packing, terms: Terms, entries: Array, is_dense: bool, by_item: Array, by_bias: Array
) -> None:
    """Write each table row's gradient, and its bias's: at that row if dense, or else in turn.

    A gradient of uint16 gets the bits of bfloat16.
    """
    dtype = terms.sources.dtype
    lists = entries, np.empty(len(entries) + AHEAD, np.int64), np.empty(len(entries), dtype)
    if by_item.itemsize == 2:
        line = zeros(1, by_item.shape[1], dtype)[0]
        _sum_runs_to_bfloat16(fields, terms, lists, is_dense, (by_item, by_bias), line)
    else:
        _sum_runs(fields, terms, lists, is_dense, (by_item, by_bias))


def distinct_rows(fields: Packing, entries: Array) -> Array:
    """Return the table rows of sorted entries, each once."""
    spare = np.empty(len(entries), np.int64)
    return spare[: list_rows(fields, entries, spare)].copy()
