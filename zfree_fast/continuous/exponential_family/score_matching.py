"""Score matching for an exponential family, whose loss is coef.gram.coef / 2 + linear.coef."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...kernels.layout import Array
from ...objectives.score_matching import paired_normals
from ...runtime.rows import Rows
from .edges import Edges
from .statistics import Statistics


@dataclass
class LinearScores:
    """The loss for a user's statistics, with noise added to the rows if ``noise_std`` is given."""

    functions: Statistics
    noise_std: Array | None = None
    key: int = 0
    edges: Edges | None = None

    def losses(self, coef: Array, rows: Rows) -> Array:
        """Return each row's loss."""
        return rows.gather(partial(self._losses, coef))

    def quadratic(self, rows: Rows) -> tuple[Array, Array]:
        """Return ``gram`` and ``linear`` for the weighted mean."""
        return rows.reduce(partial(self._sums, rows.total_weight))

    def _losses(self, coef: Array, rows: Rows) -> Array:
        terms = self._terms(rows)
        return np.concatenate(
            [h * np.square(coef @ a).sum(axis=1) / 2 + b @ coef for _, h, a, b in terms]
        )

    def _sums(self, total_weight: float, rows: Rows) -> tuple[Array, Array]:
        gram, linear = np.zeros((1, 1)), np.zeros(1)
        for index, weights, slopes, laplacians in self._terms(rows):
            shares = rows.shares(index, 1.0) / total_weight
            scaled = np.multiply(slopes.transpose(1, 2, 0), np.sqrt(shares * weights), order="C")
            flat = scaled.reshape(len(scaled), -1)
            gram, linear = gram + flat @ flat.T, linear + shares @ laplacians
        return gram, linear

    def _terms(self, rows: Rows) -> Iterator[tuple[slice, Array | float, Array, Array]]:
        """Yield the edges' weights, the Jacobians, and the weighted divergences.

        With noise, Stein's lemma can stand in for the Laplacian.
        """
        functions, noise_std = self.functions, self.noise_std
        by_stein = noise_std is not None and functions.functions["laplacian"] is None
        for index, clean in functions.blocks(rows):
            block = clean
            if noise_std is not None:
                normal = paired_normals(self.key, index, rows.width, rows.first)
                block = clean + noise_std * normal
            if self.edges:
                weights, rises = self.edges.weights(block)
                block = np.where(weights[:, None] > 0, block, clean)  # the rest may be outside
            slopes = functions.finite("jacobian", block)
            if by_stein:
                laplacians = np.einsum("nki,ni->nk", slopes, normal / noise_std)
            else:
                laplacians = functions.finite("laplacian", block)
            if self.edges:
                laplacians = laplacians * weights[:, None]
                if not by_stein:  # Stein's term is already the whole divergence.
                    laplacians += np.einsum("nki,ni->nk", slopes, rises)
            yield index, weights if self.edges else 1.0, slopes, laplacians
