"""Coordinates in which a Potts model is quick to fit."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from ..kernels.layout import Array
from ..kernels.maths.simd import LANES
from ..runtime.blocking import Gradients
from ..runtime.rows import slices
from .model import PottsModel
from .sites import Sites

_TASK_CELLS = 1 << 18
# This is about the weight that the usual penalty leaves to a state that never occurs.
_PSEUDOCOUNT = 0.1
# This is a guess at the share of a feature's variance that is left, given the other sites.
_UNEXPLAINED = 0.4


def point_size(sites: Sites) -> int:
    """Return the length of a `PottsFamily`'s points."""
    return sites.side * (sites.side + LANES) // 2 + sites.n_features


class PottsFamily:
    """A `Family` with centred inputs: a point is (couplings, fields + couplings @ means), scaled.

    The couplings are the tiles of their upper triangle, where an entry that is no parameter has
    scale 0. Each site's fields are shifted to a sum of zero, which is the least penalised of the
    ways to write one distribution.
    """

    def __init__(
        self,
        sites: Sites,
        means: Array,
        total_weight: float,
        penalties: tuple[float, float],
        dtype: DTypeLike,
        run: Callable[[list[Callable[[], None]]], None],
    ) -> None:
        """Take the data's marginals, and ``l2`` and ``l2_fields`` per unit of weight."""
        self._sites, self._run = sites, run
        device = sites.device
        self._means = device.pad(means, np.float64)
        smoothed = means + _PSEUDOCOUNT / np.clip(total_weight, 10, 1e6)
        self._marginals = smoothed / sites.sums(smoothed)
        varies = sites.sizes[sites.owners] > 1
        variances = np.where(varies, self._marginals * (1 - self._marginals), 1)
        variances *= np.minimum(sites.sums(smoothed), 1)  # a site may often be absent
        self.field_scales = (_UNEXPLAINED * variances + penalties[1]) ** -0.5
        tiles = device.put(np.column_stack(np.triu_indices(sites.side // LANES)))
        self._corners = LANES * device.read_only(tiles, np.int64)

        def by_tile(values: Array, padding: tuple[int, int]) -> tuple[Array, Array]:
            """Return the values of each tile's rows and of its columns."""
            extra = sites.side - len(values)
            rows, columns = (
                device.put(np.pad(values, (0, extra), constant_values=fill)).reshape(-1, LANES)
                for fill in padding
            )
            return rows[tiles[:, 0], :, None], columns[tiles[:, 1], None, :]

        scales = np.multiply(*by_tile(variances.astype(dtype), (1, 1)))
        scales *= 2 * _UNEXPLAINED  # a coupling is in two conditionals
        scales += max(penalties[0], float(np.finfo(np.float32).tiny))
        np.sqrt(scales, out=scales)
        np.divide(np.less(*by_tile(sites.owners, (len(sites), -1))), scales, out=scales)
        self.scales = scales.reshape(-1)

    def start(self) -> Array:
        """Return the point of independent sites."""
        fields = self._sites.zero_sum(np.log(self._marginals)) / self.field_scales
        point = self._sites.device.xp.zeros(point_size(self._sites), self.scales.dtype)
        point[len(self.scales) :] = self._sites.device.put(fields)
        return point

    def coupling_norm(self, point: Array) -> float:
        """Return the Euclidean norm of the couplings at a point, with each pair once."""
        couplings = self.scales * point[: len(self.scales)]
        return float(np.einsum("i,i", couplings, couplings)) ** 0.5

    def model(self, point: Array, dtype: DTypeLike) -> PottsModel:
        """Return the model at a point of that dtype."""
        sites, device = self._sites, self._sites.device
        matrix = device.empty(sites.side, sites.side, dtype, LANES)
        self._by_tiles(
            lambda at, scales, part: device.potts.spread(at, scales, part, matrix), point
        )
        means = self._means[: sites.side].astype(dtype)
        pulls = device.xp.empty(sites.side, dtype)

        def pull(rows: slice) -> None:
            pulls[rows] = np.einsum("ij,j->i", matrix[rows], means)

        self._run([partial(pull, rows) for rows in self._tasks(sites.side, sites.side)])
        fields = self.field_scales * device.get(point[len(self.scales) :])
        fields = self._sites.zero_sum(fields - device.get(pulls[: sites.n_features]))
        return PottsModel(sites, matrix, device.pad(fields, dtype))

    def pull_back(self, gradients: Gradients) -> Array:
        """Return a model's gradient in these coordinates."""
        by_coupling, by_field = gradients
        sites, device = self._sites, self._sites.device
        slopes = sites.zero_sum(device.get(by_field[: sites.n_features]).astype(np.float64))
        pair = by_coupling, device.pad(slopes, by_field.dtype)
        means = self._means.astype(by_field.dtype)
        out = device.xp.empty(point_size(sites), by_field.dtype)
        self._by_tiles(
            lambda at, scales, part: device.potts.tie(at, scales, pair, means, part), out
        )
        out[len(self.scales) :] = device.put(self.field_scales * slopes)
        return out

    def _tasks(self, count: int, cells_each: int) -> list[slice]:
        return slices(count, count if self._sites.device.is_gpu else -(-_TASK_CELLS // cells_each))

    def _by_tiles(self, function: Callable[[Array, Array, Array], None], vector: Array) -> None:
        """Call a function with some tiles' corners, scales and part of a vector, for all tiles."""
        scales = self.scales.astype(vector.dtype, copy=False).reshape(-1, LANES, LANES)
        tiles = vector[: scales.size].reshape(scales.shape)
        tasks = self._tasks(len(tiles), LANES**2)
        self._run([partial(function, self._corners[k], scales[k], tiles[k]) for k in tasks])
