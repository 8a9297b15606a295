"""Where some rows lie, as far as they show it.

An exponential family keeps its coefficients when it is confined to a region, and only its
normaliser changes. So if the family holds the truth, a fit within the data's range is right whether
or not the support ends there.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Self

import numpy as np

from ...inputs.cells import EXACT
from ...inputs.real import ROUNDING
from ...kernels.layout import Array, padded
from ...kernels.maths.ranges import column_ranges
from ...runtime.rows import Rows, slices

_BLOCK_ROWS = 1 << 12
_DEPTH_CELLS = 1 << 16
# A grid of fractions has at most this many values. More are taken for rounded measurements.
_MOST_VALUES = 21
# Up to this many columns, every pair's sum and difference is tried as an edge.
_MOST_PAIRED = 16
# Up to this many columns, so many tangents for each are tried too, which follow a curved edge.
_MOST_CURVED = 4
_N_TANGENTS = 64
# A slanted edge counts if the noise would have put this many rows beyond it.
_MIN_EMPTIED_ROWS = 4
# An infinite end is kept as one so many times the data's range away, which a grid can start from.
_FAR = 1e6


@dataclass(frozen=True)
class Support:
    """A box, cut by slanted faces: the rows x within both ends, with ``normals @ x >= offsets``."""

    low: Array
    high: Array
    steps: Array  # between each column's values, or 0 where they are continuous
    normals: Array
    offsets: Array

    @classmethod
    def box(cls, rows: Rows) -> Self:
        """Return each column's range, and the grid that it lies on."""
        low, high = rows.reduce(_ends, combine=_outer_ends)
        whole = rows.reduce(partial(_whole_steps, low, high), combine=_common).clip(0)
        few = rows.reduce(_few_values, combine=_unions)
        steps = np.where(whole, whole, [_coarse_step(values) for values in few])
        return cls(low, high, steps, np.empty((0, rows.width)), np.empty(0))

    def widened(self, low: Array, high: Array) -> Self:
        """Return this box with its ends moved out, as far as its grid goes towards some others."""
        far = _FAR * np.where(self.high > self.low, self.high - self.low, 1)
        gaps = np.minimum([self.low - low, high - self.high], far)
        counts = np.floor(gaps / np.where(self.steps, self.steps, 1) + 1e-6)
        below, above = np.where(self.steps, counts * self.steps, gaps)
        low, high = np.maximum(low, self.low - below), np.minimum(high, self.high + above)
        return replace(self, low=low, high=high)

    def cut(self, rows: Rows, draws: Array) -> Self:
        """Return this box with the slanted edges that the rows keep to, and some draws do not."""
        if len(draws := draws[self.holds(draws)]) < 2:
            return self
        normals = _candidates(draws)
        rounding = ROUNDING * abs(normals) @ np.maximum(-self.low, self.high)
        offsets = _least(rows, normals) - rounding
        beyond, kept = _beyond(normals, offsets, draws), []
        least = _MIN_EMPTIED_ROWS * max(1, len(draws) / len(rows))
        while (counts := np.bitwise_count(beyond).sum(axis=1)).max() >= least:
            kept.append(face := counts.argmax())
            beyond &= ~beyond[face]
        return replace(self, normals=normals[kept], offsets=offsets[kept])

    def holds(self, block: Array) -> Array:
        """Return a mask of the rows that are inside."""
        columns = np.ascontiguousarray(block.T)
        boxed = (columns >= self.low[:, None]) & (columns <= self.high[:, None])
        return boxed.all(axis=0) & (self.normals @ columns >= self.offsets[:, None]).all(axis=0)


def _ends(rows: Rows) -> Array:
    """Return each column's least and greatest value."""
    return reduce(_outer_ends, (column_ranges(rows.take(at)) for at in rows.chunks()))


def _outer_ends(first: Array, second: Array) -> Array:
    return np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])


def depths(rows: Rows, normals: Array) -> Iterator[tuple[slice, Array]]:
    """Yield blocks of whole words of rows, each with ``normals @ block.T``, which fits in cache."""
    for at in slices(len(rows), 64 * max(1, _DEPTH_CELLS // (64 * len(normals)))):
        yield at, normals @ rows.take(at).T


def _least(rows: Rows, normals: Array) -> Array:
    """Return the least of ``normal @ row``, for each normal."""

    def part(own: Rows) -> Array:
        return reduce(np.minimum, (each.min(axis=1) for _, each in depths(own, normals)))

    return rows.reduce(part, combine=np.minimum)


def _beyond(normals: Array, offsets: Array, draws: Array) -> Array:
    """Return a row of words for each face, with a bit set for each draw that is outside it."""
    octets = np.zeros((len(normals), padded(len(draws), 64) // 8), np.uint8)
    for at, each in depths(Rows(draws), normals):
        bits = np.packbits(each < offsets[:, None], axis=1)
        octets[:, at.start // 8 :][:, : bits.shape[1]] = bits
    return octets.view(np.uint64)


def _whole_steps(low: Array, high: Array, rows: Rows) -> Array:
    """Return the greatest common step of each column of whole numbers, and -1 for the others."""

    def part(block: Array) -> Array:
        whole = (block == np.floor(block)).all(axis=0) & (np.maximum(-low, high) < EXACT)
        steps = np.full(len(low), -1)
        steps[whole] = np.gcd.reduce((block[:, whole] - low[whole]).astype(np.int64))
        return steps

    return reduce(_common, (part(rows.take(index)) for index in rows.chunks()))


def _common(first: Array, second: Array) -> Array:
    return np.where(np.minimum(first, second) < 0, -1, np.gcd(first, second))


def _few_values(rows: Rows) -> list[Array]:
    found = list(rows.take(slice(1)).T)
    for index in slices(len(rows), _BLOCK_ROWS):
        if all(len(each) > _MOST_VALUES for each in found):
            break
        found = _unions(found, list(rows.take(index).T))
    return found


def _unions(first: list[Array], second: list[Array]) -> list[Array]:
    """Return each column's distinct values, or just too many of them."""
    pairs = zip(first, second, strict=True)
    return [a if len(a) > _MOST_VALUES else np.union1d(a, b)[: _MOST_VALUES + 1] for a, b in pairs]


def _coarse_step(values: Array) -> float:
    """Return the step of a few evenly spaced values, such as scaled counts, and otherwise 0."""
    if not 2 <= len(values) <= _MOST_VALUES:
        return 0.0
    places = (values - values[0]) / np.diff(values).min()
    is_even = abs(places - np.rint(places)).max() < 1e-4 and places[-1] <= 2 * _MOST_VALUES
    return float(np.ptp(values) / np.rint(places[-1])) if is_even else 0.0


def _candidates(draws: Array) -> Array:
    """Return inward normals: of a total, of sums and differences, and towards some draws."""
    width, axes = draws.shape[1], np.eye(draws.shape[1])
    pairs = itertools.combinations(axes, 2) if width <= _MOST_PAIRED else itertools.pairwise(axes)
    plain = np.array([np.ones(width), *(a + sign * b for a, b in pairs for sign in (1, -1))])
    if width > _MOST_CURVED:
        return np.concatenate([plain, -plain])
    centred = draws - draws.mean(axis=0)
    scales = centred.std(axis=0).clip(np.finfo(np.float64).tiny)
    standard = centred / scales
    tangents = standard[: _N_TANGENTS * width] @ np.linalg.pinv(standard.T @ standard) / scales
    return np.concatenate([plain, -plain, tangents])
