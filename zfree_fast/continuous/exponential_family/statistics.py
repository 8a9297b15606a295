"""Calling a user's statistics and their derivatives, on one thread, and checking the results."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...kernels.layout import Array
from ...runtime.rows import Generated, Rows, slices

Function = Callable[[Array], Any]

# A block's Jacobians stay in cache, unless that leaves it fewer than the usual rows for a call.
_CACHED_CELLS = 1 << 17
_USUAL_ROWS = 512
_RESULT_CELLS = 1 << 21  # They are never larger than this.
_SPOT_ROWS = 8
# These are shares of a column's spread. Only the longer steps outlast float32's rounding.
_DIFFERENCE_STEPS = 1e-4, 1e-2, 1e-1
_TOLERANCE = 1e-3


@dataclass
class Statistics:
    """The functions, for rows of some width. ``count`` is None until the first call."""

    functions: dict[str, Function | None]
    width: int
    count: int | None = None

    def call(self, name: str, block: Array) -> Array:
        """Return one function's float64 result, whose shape is checked."""
        function = self.functions[name]
        if function is None:
            shape = ", ".join(map(str, self._wanted(name, "n_samples")))
            raise ValueError(
                f"This needs the derivatives of the statistics. Pass {name}=, a function of X that "
                f"returns shape ({shape}). NCE needs none to fit."
            )
        with np.errstate(all="ignore"):  # noise may fall outside the support
            result = np.asarray(function(block.copy()), np.float64)
        if self.count is None and result.ndim > 1 and result.shape[1]:
            self.count = result.shape[1]
        if result.shape != self._wanted(name, len(block)):
            raise ValueError(
                f"{name} must return shape {self._wanted(name, len(block))} for X of shape "
                f"{block.shape}, but it returned shape {result.shape}."
            )
        return result

    def _wanted(self, name: str, n_rows: int | str) -> tuple[int | str, ...]:
        return n_rows, self.count or "n_statistics", *[self.width] * (name == "jacobian")

    def counted(self, rows: Rows) -> int:
        """Return ``count``, after a first call if need be."""
        return self.count or self.call("statistics", rows.take(slice(2))).shape[1]

    def blocks(self, rows: Rows) -> Iterator[tuple[slice, Array]]:
        """Yield blocks whose Jacobians are of a moderate size."""
        row_cells = self.width * self.counted(rows)
        size = min(max(_CACHED_CELLS // row_cells, _USUAL_ROWS), _RESULT_CELLS // row_cells)
        for index in slices(len(rows), max(2, size)):
            yield index, rows.take(index)

    def each(self, function: Callable[[Array], Array], rows: Rows) -> Array:
        """Return a function's results for every block of one part of some rows."""
        out = np.empty(0)
        for index, block in self.blocks(rows):
            part = function(block)
            out = out if index.start else np.empty((len(rows), *part.shape[1:]))
            out[index] = part
        return out

    def of(self, rows: Rows) -> Rows:
        """Return the statistics of rows that must lie in the support."""
        count = self.counted(rows)

        def lazily(own: Rows) -> Generated:
            return Generated((len(own), count), lambda at: self.finite("statistics", own.take(at)))

        return Rows(rows.view(lazily), rows.weights).held()

    def finite(self, name: str, block: Array) -> Array:
        """Return one function's result, and raise if any of it is not finite."""
        result = self.call(name, block)
        if not np.isfinite(result).all():
            row, k = np.argwhere(~np.isfinite(result))[0][:2]
            raise ValueError(
                f"{name} gives NaN or infinity for statistic {k} at {block[row].tolist()}. Every "
                "row must lie in the family's support, with any noise of denoising added."
            )
        return result

    def spot_check(self, rows: Rows, scales: Array) -> None:
        """Compare the derivatives with central differences, on a few rows."""
        spots = rows.take(np.unique(np.linspace(0, len(rows) - 1, _SPOT_ROWS).astype(int)))
        typical = np.median(abs(spots - np.median(spots, axis=0)), axis=0)  # It ignores outliers.
        spreads = np.where(typical > 0, np.minimum(typical, scales), scales)
        for name in "jacobian", "laplacian":
            if self.functions[name] is not None:
                estimates = (
                    self._estimate(name, spots, step * spreads) for step in _DIFFERENCE_STEPS
                )
                # The statistics set the count first, so that a wrong shape is blamed rightly.
                self.counted(rows)
                _compare(name, spots, self.finite(name, spots), estimates)

    def _estimate(self, name: str, spots: Array, steps: Array) -> Array:
        """Return what a function should give by central differences, and a bound on their error."""
        source = "statistics" if name == "jacobian" else "jacobian"
        slopes = [self._slopes(source, spots, column, step) for column, step in enumerate(steps)]
        return np.stack(slopes, axis=-1) if name == "jacobian" else np.sum(slopes, axis=0)

    def _slopes(self, name: str, spots: Array, column: int, step: float) -> Array:
        """Return differences over half a step, and their gap from those over a whole one."""
        moves = np.array([1, -1, 0.5, -0.5])[:, None] * np.full(len(spots), step)
        moved = np.tile(spots, (4, 1))
        moved[:, column] += moves.ravel()
        values = self.call(name, moved)
        values = (values[:, :, column] if name == "jacobian" else values).reshape(*moves.shape, -1)
        gaps = np.diff(moved[:, column].reshape(2, 2, -1), axis=1)[:, 0, :, None]
        with np.errstate(all="ignore"):
            blur = 1e-14 * abs(values[0] / gaps[1])
            far, near = (values[1::2] - values[::2]) / gaps
            return np.stack([near, 10 * abs(far - near) + blur])


def _compare(name: str, spots: Array, given: Array, estimates: Iterator[Array]) -> None:
    """Raise for a derivative that the first estimate contradicts, and no later one confirms."""
    slack = _TOLERANCE * abs(given).max(axis=0)
    expected, error = next(estimates)
    wrong = abs(given - expected) > error + slack
    while wrong.any() and (later := next(estimates, None)) is not None:
        wrong &= ~(abs(given - later[0]) <= later[1] + slack)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0])
        by = f" by feature {at[2]}" if name == "jacobian" else ""
        raise ValueError(
            f"{name} disagrees with finite differences for statistic {at[1]}{by}: at "
            f"{spots[at[0]].tolist()} it gives {given[at]:.6g}, and they give "
            f"{expected[at]:.6g}. Check its formula and its sign."
        )
