"""NCE's noise for a family of unknown support: within the data's range, and on its grid."""

import math
from dataclasses import replace

import numpy as np
from scipy import linalg
from scipy.special import ndtr

from ...kernels.layout import Array
from ...kernels.maths.normal import stream
from ...kernels.maths.philox import new_key
from ...runtime.rows import Generated, Rows
from ..moments import Frame
from .support import Support

# This is the standard deviation of a logistic density of scale 1.
_LOGISTIC_STD = math.pi / math.sqrt(3)
_BINS = 16
# The histogram is smoothed by spreading this share, and this many rows, evenly over its bins.
_EVEN_SHARE = 0.05
_EVEN_ROWS = 100


class BoxedNoise:
    """Each column is logistic about its regression on the earlier ones, and cut off at its ends.

    The regressions are those of the Gaussian that is standard in a ``frame``. A column on a grid is
    rounded to it, with enough spread that even a rare value is drawn. Any other is given the shape
    of some ``rows``, by a histogram of their ranks in its logistic.
    """

    def __init__(self, frame: Frame, support: Support, rows: Rows | None = None) -> None:
        self._mean, self._steps = frame.location, support.steps
        self._low, self._high = support.low, support.high
        unit = np.eye(len(support.low))
        factor = linalg.qr(replace(frame, location=0 * self._mean).outward(unit), mode="r")[0]
        # [i, j] is column j's slope on column i.
        self._slopes = unit - linalg.solve_triangular(factor / factor.diagonal()[:, None], unit)
        self._scales = np.hypot(factor.diagonal(), self._steps / 2) / _LOGISTIC_STD
        self._heights = np.ones((len(unit), _BINS))
        if rows is not None:
            even = _EVEN_SHARE + _EVEN_ROWS / max(len(rows), rows.total_weight)
            heights = rows.reduce(self._count) * (_BINS / rows.total_weight)
            self._heights = np.where(self._steps[:, None], 1, (heights + even) / (1 + even))

    def draws(self, count: int, rng: np.random.Generator) -> Rows:
        """Return draws that take no memory."""
        key, width = new_key(rng), len(self._mean)

        def make(index: slice) -> Array:
            normal = stream(key, index.start * width, index.stop * width).reshape(-1, width)
            return self._from_uniform(ndtr(normal.T.astype(np.float64, order="C")))

        return Rows(Generated((count, width), make))

    def log_q(self, block: Array) -> Array:
        """Return each row's log-density, which is its log-probability along a grid."""
        offsets, inside, bins = self._placed(block)
        # A cell from a to b holds expit(b) * expit(-a) * (1 - exp(a - b)).
        distances, halves = abs(offsets), self._steps / self._scales / 2
        shares = _expit(distances + halves) * _expit(distances - halves) / inside
        widths = np.where(self._steps, -np.expm1(-2 * halves), 1 / self._scales)
        logs = np.log(shares * self._heights.take(bins)) - distances
        return logs.sum(axis=1) + (np.log(widths) + halves).sum()

    def _cut_off(self, means: Array, at: int | slice = slice(None)) -> tuple[Array, Array, Array]:
        """Return some columns' centres, and the mass that each would have beyond either end."""
        low, high = self._low[at], self._high[at]
        half_step, scale = self._steps[at] / 2, self._scales[at]
        centres = (self._mean[at] + means).clip(low, high)
        under = _expit((low - half_step - centres) / scale)
        over = _expit((centres - high - half_step) / scale)
        return centres, under, over

    def _placed(self, block: Array) -> tuple[Array, Array, Array]:
        """Return each value in its logistic's units, that logistic's mass in range, and the bin."""
        centres, under, over = self._cut_off((block - self._mean) @ self._slopes)
        offsets, inside = (block - centres) / self._scales, 1 - under - over
        bins = ((_expit(offsets) - under) / inside * _BINS).clip(0, _BINS - 1).astype(int)
        return offsets, inside, bins + _BINS * np.arange(block.shape[1])

    def _count(self, rows: Rows) -> Array:
        counts = np.zeros(self._heights.size)
        for index in rows.chunks():
            _, _, bins = self._placed(rows.take(index))
            weights = rows.shares(index, 1.0)
            counts += np.bincount(bins.ravel(), weights.repeat(rows.width), len(counts))
        return counts.reshape(-1, _BINS)

    def _from_uniform(self, columns: Array) -> Array:
        centred, knots = np.empty_like(columns), np.linspace(0, 1, _BINS + 1)
        for k, (step, low) in enumerate(zip(self._steps, self._low, strict=True)):
            ranks = columns[k]
            if (self._heights[k] != 1).any():
                ranks = np.interp(ranks, np.cumsum([0, *self._heights[k]]) / _BINS, knots)
            centres, under, over = self._cut_off(self._slopes[:k, k] @ centred[:k], k)
            inside = 1 - under - over
            odds = (under + ranks * inside) / (over + (1 - ranks) * inside)
            values = centres + self._scales[k] * np.log(odds)
            if step:
                values = low + step * np.rint((values - low) / step)
            columns[k] = values.clip(low, self._high[k])
            centred[k] = columns[k] - self._mean[k]
        return np.ascontiguousarray(columns.T)


def _expit(values: Array) -> Array:
    """Return the logistic function. SciPy's is not vectorised, and takes three times as long."""
    return 1 / (1 + np.exp(np.minimum(-values, 700)))
