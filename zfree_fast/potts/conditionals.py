"""Pseudolikelihood for sites with any number of states."""

from functools import partial

import numpy as np

from ..kernels.layout import Array
from ..runtime.blocking import Blocking, Sums, cut
from ..runtime.rows import HELD_BYTES, Rows, slices
from ..runtime.threads import Threads
from .model import PottsModel
from .sites import Sites, in_turn, site_sums

# A gradient with so few features is cheap to add up, so threads split the rows and not the sites.
_FEW_FEATURES = 512
_NARROW = Blocking(least=2048, most=8192, multiple=1024)


def block_sums(model: PottsModel, block: Array, weights: Array) -> Sums:
    """Return the weighted sum of a block's losses and its gradient, for any engine to add up."""
    return site_sums(model.sites, model.pair, model.sites.index(block), weights)


def most_indexed(sites: Sites) -> int:
    """Return the bytes that an index of the rows may take, at 8 a cell."""
    return max(HELD_BYTES, 4 * sites.side**2)


class SiteLosses:
    """The pseudolikelihood's loss for each row, which monitors a fit by another method."""

    def losses(self, model: PottsModel, rows: Rows, engine: Threads) -> Array:
        """Return each row's loss."""
        return engine.each(model.site_losses, rows, model.blocking)


class SiteConditionals:
    """The weighted mean of `block_sums` over some rows, which are indexed once if there is room.

    A large model's gradient is too large to make one for each block, so threads split its sites.
    """

    def __init__(self, sites: Sites, rows: Rows, engine: Threads) -> None:
        device, total = engine.device, rows.total_weight
        narrow = sites.n_features <= _FEW_FEATURES and not device.is_gpu
        blocks = cut(len(rows), _NARROW) if narrow else [slice(0, len(rows))]
        if rows.is_sharded or 8 * len(rows) * len(sites) > most_indexed(sites):
            blocks = []
        self._parts = [
            (sites.index(rows.take(each)), device.put(rows.shares(each, total))) for each in blocks
        ]
        self._rows, self._engine = rows, engine

    def _indexed_mean(self, model: PottsModel) -> Sums:
        # With one block, threads split its sites, and the gradient overwrites the couplings.
        is_single = len(self._parts) == 1
        add = self._engine.sum if is_single else in_turn
        out = model.couplings if is_single else None

        def part(number: slice) -> Sums:
            index, weights = self._parts[number.start]
            return site_sums(model.sites, model.pair, index, weights, add, out)

        return self._engine.sum(part, slices(len(self._parts), 1))

    def mean(self, model: PottsModel, l2_fields: float = 0.0) -> Sums:
        """Return the mean loss plus ``l2_fields / 2 * sum(fields ** 2)``, and its gradient.

        The gradient may overwrite the model's couplings.
        """
        if self._parts:
            loss, gradients = self._indexed_mean(model)
        else:
            loss, gradients = self._engine.mean(partial(block_sums, model), self._rows, _NARROW)
        by_coupling, by_field = (each.astype(model.dtype, copy=False) for each in gradients)
        by_field += l2_fields * model.fields
        squares = float((model.fields.astype(np.float64) ** 2).sum())
        return loss + l2_fields / 2 * squares, (by_coupling, by_field)
