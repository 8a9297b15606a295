"""The Potts pseudolikelihood, a strip of sites at a time.

A feature is one state of one site, and site i has features ``starts[i]`` to ``starts[i + 1]``. The
couplings are a symmetric matrix of features, zero within a site. A row's logits are a sum of that
matrix's rows, and the matrix's gradient is a sum of the logits' slopes. Both are gathers, from a
strip of columns narrow enough to stay in cache. Strips share nothing, so threads can split them.

Neither gather visits a site's commonest state. The strip holds differences from that state's row,
and that row's gradient is what the site's other states leave of the total.

A site whose code is `ABSENT` has no term, and adds nothing to the others'. To the gathers that is
one more state, whose couplings are zero. These follow all the features, in their sites' order.
"""

from typing import NamedTuple

import numpy as np

from .. import layout
from ..jit import ZERO, inline, kernel
from ..layout import Array
from ..maths.functions import exp_or_zero, log, maximum
from ..maths.simd import (
    LANES,
    PANEL,
    add_to,
    full,
    load,
    load_before,
    prefetch,
    scratch,
    store,
    store_before,
    transpose_tile,
    where,
    widen,
)
from ..maths.vector import Lanes

ABSENT = (1 << 16) - 1
_BATCH = 1024  # rows whose slopes stay in cache until they are gathered
_CALL_CELLS = 1 << 25  # of the data, times the strip's panels, in one call of a kernel
SPAN = PANEL + LANES  # of an unaligned row of a strip
AHEAD = 8  # rows to prefetch: each is on another page, where the processor would not look

Lists = tuple[Array, Array]  # list k is ``items[ends[k] : ends[k + 1]]``
Pair = tuple[Array, Array]  # couplings and fields, or their gradients


class Index(NamedTuple):
    """Rows of codes, arranged for the gathers."""

    codes: Array  # sites by padded rows
    usual: Array  # each site's commonest feature, which the lists leave out
    by_row: Lists  # of features
    by_feature: Lists  # of rows within a batch, for each batch and then each feature


@inline
def _feature(starts: Array, site: int, code: int) -> int:
    return starts[-1] + site if code == ABSENT else starts[site] + code


@kernel
def _count(codes: Array, starts: Array, counts: Array) -> None:
    for row in range(len(codes)):
        for site in range(codes.shape[1]):
            counts[row // _BATCH, _feature(starts, site, codes[row, site])] += 1


@kernel
def _list(
    codes: Array, starts: Array, usual: Array, by_row: Lists, places: Array, rows: Array
) -> None:
    (ends, features), count = by_row, 0
    for row in range(len(codes)):
        place = places[row // _BATCH]
        for site in range(codes.shape[1]):
            feature = _feature(starts, site, codes[row, site])
            if feature != usual[site]:
                features[count], rows[place[feature]] = feature, row % _BATCH
                count, place[feature] = count + 1, place[feature] + 1
        ends[row + 1] = count


def index_rows(codes: Array, starts: Array) -> Index:
    """Arrange rows of uint16 codes."""
    counts = np.zeros((-(-len(codes) // _BATCH), starts[-1] + codes.shape[1]), np.int64)
    _count(codes, starts, counts)
    usual = starts[:-1] + [each.argmax() for each in np.split(counts.sum(axis=0), starts[1:])[:-1]]
    counts[:, usual] = 0
    ends = np.r_[0, counts.cumsum()]
    by_row = np.zeros(len(codes) + 1, np.int64), np.empty(ends[-1], np.uint32)
    by_feature = ends, np.empty(ends[-1], np.uint16)
    _list(codes, starts, usual, by_row, ends[:-1].reshape(counts.shape).copy(), by_feature[1])
    by_site = layout.zeros(codes.shape[1], len(codes), np.uint16, LANES)
    by_site[:, : len(codes)] = codes.T
    return Index(by_site, usual, by_row, by_feature)


def strip_width(n_rows: int) -> int:
    """Return the most features in a strip, unless one site has more."""
    return PANEL


@kernel
def _take_strip(
    parameters: Pair, starts: Array, usual: Array, sites: tuple[int, int], strip: Array
) -> None:
    """Write each feature's differences, and in a last row the logits of the usual features."""
    (couplings, fields), low, high = parameters, starts[sites[0]], starts[sites[1]]
    for left in range(low, high, PANEL):
        logits = load_before(fields, left, high, PANEL)
        for site in range(len(usual)):
            common = load_before(couplings, (usual[site], left), high, PANEL)
            logits += common
            for feature in range(starts[site], starts[site + 1]):
                prefetch(couplings, (feature + AHEAD, left), SPAN)
                own = load_before(couplings, (feature, left), high, PANEL)
                store(strip, (feature, left - low), own - common)
            store(strip, (starts[-1] + site, left - low), -common)
        store(strip, (len(strip) - 1, left - low), logits)


@kernel
def _put_strip(
    sums: Array, starts: Array, usual: Array, sites: tuple[int, int], gradients: Pair
) -> None:
    """Write the gradients, from each feature's sum of slopes and in a last row their total."""
    (by_coupling, by_field), low, high = gradients, starts[sites[0]], starts[sites[1]]
    for site in range(len(usual)):
        for left in range(low, high, PANEL):
            rest = load(sums, (len(sums) - 1, left - low), PANEL)
            rest -= load(sums, (starts[-1] + site, left - low), PANEL)
            for feature in range(starts[site], starts[site + 1]):
                prefetch(by_coupling, (feature + AHEAD, left), SPAN)
                own = load(sums, (feature, left - low), PANEL)
                store_before(by_coupling, (feature, left), high, own)
                rest -= own
            store_before(by_coupling, (usual[site], left), high, rest)
    for feature in range(low, high):
        by_field[feature] = sums[len(sums) - 1, feature - low]


@inline
def _gather(table: Array, lists: Lists, k: int, column: int) -> Lanes:
    """Return the sum of a panel of the rows in list k."""
    (ends, items), sums = lists, full(table, 0, PANEL)
    for entry in range(np.uint64(ends[k]), np.uint64(ends[k + 1])):
        sums += load(table, (items[entry], column), PANEL)
    return sums


@inline
def _softmax(logits: Array, first: int, stop: int, codes: Lanes, weights: Lanes) -> Lanes:
    """Turn one site's logits into weighted slopes, with rows as lanes.

    Return the loss, and the logit of each row's own state.
    """
    top = own = load(logits, (first, 0), LANES)
    for k in range(first + 1, stop):
        logit = load(logits, (k, 0), LANES)
        top, own = maximum(logit, top), where(codes != k - first, own, logit)
    norm = full(logits, 0, LANES)
    for k in range(first, stop):
        odds = exp_or_zero(load(logits, (k, 0), LANES) - top)
        store(logits, (k, 0), odds)
        norm += odds
    weights = where(codes != ABSENT, weights, 0)
    share = weights / norm
    for k in range(first, stop):
        slope = share * load(logits, (k, 0), LANES)
        store(logits, (k, 0), where(codes != k - first, slope, slope - weights))
    return where(codes != ABSENT, top - own + log(norm), 0), where(codes != ABSENT, own, 0)


@kernel
def _visit(
    strip: Array,
    starts: Array,
    index: Index,
    weights: Array,
    sites: tuple[int, int],
    rows: tuple[int, int],
    work: tuple[Array, Array],
    out: tuple[Array, Array],
) -> None:
    """Add some whole batches to the rows' scores, and to the sums of slopes if there are any."""
    (slopes, turned), (scores, sums) = work, out
    n_features, width, low = len(strip) - 1, strip.shape[1], starts[sites[0]]
    for batch in range(rows[0], rows[1], _BATCH):
        size = min(_BATCH, rows[1] - batch)
        for top in range(0, size, LANES):
            for row in range(top, top + LANES):  # past the end, the last row repeats with no weight
                for column in range(0, width, PANEL):
                    logits = _gather(strip, index.by_row, batch + min(row, size - 1), column)
                    store(slopes, (row, column), logits + load(strip, (n_features, column), PANEL))
            for column in range(0, width, LANES):
                transpose_tile(slopes, (top, column), turned, (column, ZERO))
            shares = load(weights, batch + top, LANES)
            for site in range(sites[0], sites[1]):
                codes = load(index.codes, (site, batch + top), LANES)
                first, stop = starts[site] - low, starts[site + 1] - low
                loss, own = _softmax(turned, first, stop, codes, shares)
                add_to(scores, (0, batch + top), widen(loss))
                add_to(scores, (1, batch + top), widen(own))
            for column in range(0, width, LANES):
                transpose_tile(turned, (column, ZERO), slopes, (top, column))
        for column in range(0, width if len(sums) else 0, PANEL):
            first = batch // _BATCH * n_features
            for feature in range(n_features):
                slope = _gather(slopes, index.by_feature, first + feature, column)
                add_to(sums, (feature, column), slope)
            slope = full(slopes, 0, PANEL)
            for row in range(size):
                slope += load(slopes, (row, column), PANEL)
            add_to(sums, (n_features, column), slope)


def conditionals(
    parameters: Pair,
    starts: Array,
    index: Index,
    weights: Array,
    sites: slice,
    scores: Array,
    gradients: Pair | None,
) -> None:
    """Add up some sites' losses in ``scores[0]``, and their own states' logits in ``scores[1]``.

    Write these sites' columns of the weighted loss's gradients, which may overwrite the couplings.
    A pair's derivative is the sum of its two entries, and entries within a site mean nothing.
    ``weights`` and ``scores`` are padded.
    """
    ends, n_rows, dtype = (sites.start, sites.stop), len(index.by_row[0]) - 1, weights.dtype
    height, width = starts[-1] + len(starts), starts[sites.stop] - starts[sites.start]
    strip = layout.empty(height, width, dtype)
    sums = layout.zeros(height if gradients else 0, width, dtype)
    work = layout.empty(_BATCH, width, dtype), layout.empty(strip.shape[1], LANES, dtype, LANES)
    _take_strip(parameters, starts, index.usual, ends, strip)
    step = _BATCH * max(1, _CALL_CELLS * PANEL // (_BATCH * len(index.usual) * strip.shape[1]))
    for first in range(0, n_rows, step):
        rows = first, min(first + step, n_rows)
        _visit(strip, starts, index, weights, ends, rows, work, (scores, sums))
    if gradients:
        _put_strip(sums, starts, index.usual, ends, gradients)


@inline
def _prefetch_mirror(matrix: Array, top: int, left: int) -> None:
    """Fetch a later tile from below the diagonal, where tiles run down a column."""
    for row in range(left + 2 * LANES, left + 3 * LANES):
        prefetch(matrix, (row, top), LANES)


@kernel
def spread(corners: Array, scales: Array, values: Array, matrix: Array) -> None:
    """Write square tiles of ``scales * values`` to both sides of a matrix's diagonal.

    Tile k starts at ``corners[k]``. On the diagonal, it is added to its own transpose.
    """
    tile = scratch(matrix, LANES, LANES)
    for k in range(len(corners)):
        top, left = corners[k, 0], corners[k, 1]
        _prefetch_mirror(matrix, top, left)
        for row in range(LANES):
            at = k, row, ZERO
            store(tile, (row, 0), load(scales, at, LANES) * load(values, at, LANES))
        transpose_tile(tile, (ZERO, ZERO), matrix, (left, top))
        for row in range(LANES):
            line = load(tile, (row, 0), LANES)
            if top == left:
                line += load(matrix, (top + row, left), LANES)
            store(matrix, (top + row, left), line)


@kernel
def tie(corners: Array, scales: Array, gradients: Pair, means: Array, out: Array) -> None:
    """Write the tiles of ``scales * (C + C.T)``, for C = by_coupling - outer(means, by_field)."""
    (matrix, by_field), tile = gradients, scratch(out, LANES, LANES)
    for k in range(len(corners)):
        top, left = corners[k, 0], corners[k, 1]
        _prefetch_mirror(matrix, top, left)
        transpose_tile(matrix, (left, top), tile, (ZERO, ZERO))
        slopes, marginals = load(by_field, left, LANES), load(means, left, LANES)
        for row in range(LANES):
            both = load(matrix, (top + row, left), LANES) + load(tile, (row, 0), LANES)
            both -= means[top + row] * slopes + by_field[top + row] * marginals
            store(out, (k, row, ZERO), load(scales, (k, row, ZERO), LANES) * both)
