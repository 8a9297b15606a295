"""Checks on an Ising model's parameters."""

from typing import Any

import numpy as np
from scipy import sparse

from ..inputs.parameters import finite, precision
from ..kernels.layout import Array


def read_ising(couplings: Any, fields: Any) -> tuple[Any, Array]:
    """Return exactly symmetric couplings, dense or CSR, and fields of the same dtype."""
    fields = finite(fields, "fields", 1)
    if sparse.issparse(couplings):
        couplings = sparse.csr_array(couplings, copy=True)
        couplings.sum_duplicates()
        dtype = precision(finite(couplings.data, "couplings", 1), fields)
    else:
        couplings = finite(couplings, "couplings", 2)
        dtype = precision(couplings, fields)
    if couplings.shape != (len(fields), len(fields)) or not len(fields):
        raise ValueError(
            f"couplings has shape {couplings.shape}, but there are {len(fields)} fields. "
            "It must be (n_features, n_features), with at least one feature."
        )
    couplings = couplings.astype(dtype, copy=False)
    if len(loops := couplings.diagonal().nonzero()[0]):
        raise ValueError(
            f"couplings is not zero on its diagonal, at {int(loops[0])}. "
            "A bit has no coupling to itself: move that value into fields."
        )
    if gap := abs(couplings - couplings.T).max():
        if gap > 100 * np.finfo(dtype).eps * abs(couplings).max():
            raise ValueError(
                "couplings must be symmetric. If it holds one triangle, pass "
                "couplings + couplings.T."
            )
        couplings = couplings / 2 + couplings.T / 2
    return couplings, fields.astype(dtype, copy=False)
