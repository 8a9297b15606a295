"""Score matching, and denoising score matching.

By Stein's lemma, E[score(x + s e) . e / s] is the mean Laplacian at x + s e. So the denoising loss
is score matching on noisy rows, plus a constant. It is computed in that form, whose variance does
not grow as the noise shrinks. Antithetic pairs of noise remove most of the variance that is left.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..energy.protocols import ScoreMatched, Smooth
from ..kernels.layout import Array
from ..kernels.maths.normal import stream
from ..kernels.maths.philox import new_key
from ..runtime.blocking import Gradients, Sums
from ..runtime.rows import Generated, Rows
from ..runtime.threads import Threads
from .row_loss import RowLoss

_FEWEST_NOISY_ROWS = 1 << 14


def hyvarinen(model: Smooth, block: Array) -> Array:
    """Return each row's |gradient of log p| ** 2 / 2 + Laplacian."""
    scores, laplacians = model.derivatives(block)
    return (scores * scores).sum(axis=1) / 2 + laplacians


class ScoreMatching(RowLoss[ScoreMatched]):
    """The mean of `hyvarinen`."""

    def block_losses(self, model: ScoreMatched, block: Array) -> Array:
        """Return each row's loss."""
        return hyvarinen(model, block)

    def block_sums(self, model: ScoreMatched, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of the rows' losses, and its gradient."""
        return model.score_matching_sums(block, weights)


def paired_normals(key: int, index: slice, width: int, first: int = 0) -> Array:
    """Return some rows, counted from ``first``, of an endless table of antithetic pairs."""
    index = slice(first + index.start, first + index.stop)
    pairs = stream(key, index.start // 2 * width, (index.stop + 1) // 2 * width).reshape(-1, width)
    both = np.stack([pairs, -pairs], axis=1).reshape(-1, width)
    return both[index.start % 2 :][: index.stop - index.start]


def copied(rows: Rows) -> Rows:
    """Return each row an even number of times: twice, or more often if they are few."""
    count = 2 * -(-_FEWEST_NOISY_ROWS // (2 * len(rows)))

    def copies(own: Rows) -> Generated:
        def make(index: slice) -> Array:
            block = own.take(slice(index.start // count, -(-index.stop // count)))
            return block[np.arange(index.start, index.stop) // count - index.start // count]

        return Generated((count * len(own), own.width), make)

    return Rows(rows.view(copies), None if rows.weights is None else np.repeat(rows.weights, count))


@dataclass
class Denoising(ScoreMatching):
    """Score matching with noise added: once for L-BFGS, or afresh for each mini-batch."""

    spread: Callable[[Array], Array]  # from standard normal rows to the noise, on the host

    def fixed_rows(self, rows: Rows, stream: Callable[[], np.random.Generator]) -> Rows:
        """Return `copied` rows with fixed noise."""
        key = new_key(stream())

        def with_noise(own: Rows) -> Generated:
            def make(index: slice) -> Array:
                normal = paired_normals(key, index, own.width, own.first)
                return own.take(index) + self.spread(normal)

            return Generated((len(own), own.width), make)

        clean = copied(rows)
        return Rows(clean.view(with_noise), clean.weights).held()

    def batch_gradient(
        self, model: ScoreMatched, batch: Array, key: int, engine: Threads
    ) -> Gradients:
        """Return the gradient summed over a mini-batch."""
        noise = self.spread(paired_normals(key, slice(0, 2 * len(batch)), model.width))
        noisy = np.repeat(batch, 2, axis=0) + engine.device.put(noise)
        return tuple(each / 2 for each in super().batch_gradient(model, noisy, key, engine))
