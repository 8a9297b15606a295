"""Checks on a Potts model's parameters."""

from typing import Any

import numpy as np

from ..inputs.parameters import finite, numbers, precision
from ..kernels.layout import Array
from ..kernels.placement import holding


def shaped_potts(couplings: Any, fields: Any) -> tuple[Array, Array]:
    """Return (L, L, q, q) couplings, whose values are not yet checked, and (L, q) fields."""
    couplings, fields = numbers(couplings, "couplings", 4), finite(fields, "fields", 2)
    n_sites, n_states = fields.shape
    if couplings.shape != (n_sites, n_sites, n_states, n_states) or not fields.size:
        raise ValueError(
            f"couplings has shape {couplings.shape}, but fields has shape {fields.shape}. They "
            "must be (L, L, q, q) and (L, q), for L columns with q states, and not empty."
        )
    return couplings, fields


def read_potts(couplings: Any, fields: Any) -> tuple[Array, Array]:
    """Return symmetric (L, L, q, q) couplings and (L, q) fields, both of one dtype."""
    couplings, fields = shaped_potts(couplings, fields)
    n_sites, dtype = len(fields), precision(couplings, fields)
    couplings, fields = couplings.astype(dtype, copy=False), fields.astype(dtype, copy=False)
    device = holding(couplings)
    sites = device.xp.arange(n_sites)
    loops = np.flatnonzero(finite(couplings[sites, sites], "couplings", 3).any(axis=(1, 2)))
    if len(loops):
        raise ValueError(
            f"couplings[{int(loops[0])}, {int(loops[0])}] is not zero. A column has no coupling to "
            "itself: move that block's diagonal into fields."
        )
    # Symmetry is checked in pieces, since a copy of all the couplings might not fit.
    step = max(1, device.scratch_cells // couplings[0].size)
    for first in range(0, n_sites, step):
        own = finite(couplings[first : first + step, first:], "couplings", 4)
        mirrored = couplings[first:, first : first + step].transpose(1, 0, 3, 2)
        if (own == mirrored).all():
            continue
        gap = abs(own - finite(mirrored, "couplings", 4)).max()
        if gap > 100 * np.finfo(dtype).eps * max(1, float(abs(own).max())):
            raise ValueError(
                "couplings must be symmetric: [i, j, a, b] equal to [j, i, b, a]. If it holds one "
                "triangle, pass couplings + couplings.transpose(1, 0, 3, 2)."
            )
    return couplings, fields
