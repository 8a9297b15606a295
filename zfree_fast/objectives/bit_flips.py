"""Pseudolikelihood and ratio matching: one sum over bit flips, with two links."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..data.rows import Rows
from ..engines.threads import Threads, cut
from ..kernels import links
from ..kernels.layout import Array
from ..models.protocols import Gradients, Model, Sums


@dataclass(frozen=True)
class BitFlips:
    """The sum over bits of a link of log p(the row with that bit flipped) - log p(the row)."""

    link: int
    power: int  # a conditional with variance v has curvature about power * v ** power

    def losses(self, model: Model, rows: Rows, engine: Threads) -> Array:
        """Return each row's loss."""

        def part(block: Array, _first: int) -> Array:
            return model.flip_losses(self.link, block)

        return engine.apply(part, rows, model.blocking, np.empty(len(rows)))

    def mean(self, model: Model, rows: Rows, engine: Threads) -> Sums:
        """Return the weighted mean loss and its gradient."""
        return engine.mean(partial(model.flip_sums, self.link), rows, model.blocking)

    def batch_gradient(self, model: Model, batch: Array, _key: int, engine: Threads) -> Gradients:
        """Return the gradient summed over a mini-batch."""

        def part(index: slice) -> Sums:
            return model.flip_sums(
                self.link, batch[index], engine.device.xp.ones(index.stop - index.start)
            )

        return engine.sum(part, cut(len(batch), model.blocking))[1]


PSEUDOLIKELIHOOD = BitFlips(links.PSEUDOLIKELIHOOD, power=1)
RATIO_MATCHING = BitFlips(links.RATIO_MATCHING, power=2)
