"""Weights that let score matching fit a density whose support has edges.

The loss comes from an integration by parts, whose term at an edge vanishes only if the density
does. A weight h that vanishes there cures that: the loss becomes h (|g| ** 2 / 2 + Laplacian) +
g . grad h, for the gradient g of log p (Hyvarinen 2007). Here h vanishes quadratically, so that
even a gradient like 1 / x has a finite loss.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...kernels.layout import Array
from ...runtime.rows import Rows
from ..moments import Moments
from .support import Support, depths

# Denoising's noise erases an edge if it is over this share of the rows' spread across that edge.
_MOST_BLUR = 0.1


@dataclass(frozen=True)
class Edges:
    """Faces with ``normals @ x >= offsets``, scaled so that h has risen to 1 at a depth of 1."""

    normals: Array
    offsets: Array

    @classmethod
    def of(cls, support: Support, rows: Rows, moments: Moments, noise_std: Array | None) -> Self:
        """Return the faces that so many rows are near that to ignore them would bias the fit.

        The bias is about the share of rows within a standard deviation of the face. It matters if
        it is over the sampling error, 1 / sqrt(n).
        """
        axes = np.eye(rows.width)
        normals = np.concatenate([axes, -axes, support.normals])
        standard = normals * moments.scales
        spreads = np.sqrt(np.vecdot(standard @ moments.correlation, standard))
        offsets = np.concatenate([support.low, -support.high, support.offsets])

        def near(own: Rows) -> Array:
            limits, blocks = (offsets + spreads)[:, None], depths(own, normals)
            return np.sum([(each < limits) @ own.shares(at, 1.0) for at, each in blocks], axis=0)

        kept = rows.reduce(near) / rows.total_weight > max(rows.total_weight, len(rows)) ** -0.5
        if noise_std is not None:
            blurs = np.linalg.norm(normals * noise_std, axis=1)
            kept &= blurs < 1.001 * _MOST_BLUR * spreads
            offsets = offsets + blurs
        return cls(normals[kept] / spreads[kept, None], offsets[kept] / spreads[kept])

    def weights(self, block: Array) -> tuple[Array, Array]:
        """Return h, a smooth step in the depth inside the nearest face, and its gradient."""
        depths = block @ self.normals.T - self.offsets
        nearest, depth = depths.argmin(axis=1), depths.min(axis=1).clip(0, 1)
        slopes = 6 * depth * (1 - depth)
        return depth**2 * (3 - 2 * depth), slopes[:, None] * self.normals[nearest]
