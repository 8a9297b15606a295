"""Pseudolikelihood for Potts models."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..inputs.categories import read_codes
from ..inputs.tables import read_table
from ..inputs.weights import read_weights
from ..kernels.device import Device, on_gpu
from ..kernels.layout import Array
from ..kernels.placement import on_device_of
from ..potts.conditionals import SiteConditionals
from ..potts.model import PottsModel
from ..potts.parameters import read_potts
from ..potts.sites import Sites
from ..runtime.rows import DeviceRows, Rows
from ..runtime.threads import Threads


def _rows(X: Any, n_states: int, device: Device) -> Rows:
    if on_gpu(X):
        X = device.put(X)
        if X.ndim == 2 and X.size and X.min() >= 0 and X.max() < n_states and not (X % 1).any():
            return DeviceRows(X, device=device)
        X = device.get(X)  # The host's checks will say what is wrong.
    return Rows(read_codes(read_table(X).numeric(), n_states))


def potts_pseudolikelihood(
    X: Any, couplings: ArrayLike, fields: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> tuple[float, tuple[Array, Array]]:
    """Return the negative log-pseudolikelihood of a Potts model, and its gradients.

    A row's loss is ``-sum_i log p(x[i] | the rest)``, where
    ``log p(x) = sum_i fields[i, x[i]] + sum_{i<j} couplings[i, j, x[i], x[j]] - log Z``.

    Parameters
    ----------
    X : array-like of shape (n_samples, L)
        Codes from 0 to q - 1.
    couplings : array-like of shape (L, L, q, q)
        ``[i, j, a, b]`` equals ``[j, i, b, a]``, and each ``[i, i]`` is zero.
    fields : array-like of shape (L, q)
        The biases.
    sample_weight : array-like of shape (n_samples,), optional
        Non-negative weights for the mean.

    Returns
    -------
    loss : float
        The mean over rows.
    gradients : tuple
        By ``couplings`` and ``fields``. Entries ``[i, j, a, b]`` and ``[j, i, b, a]`` both hold the
        derivative for the tied pair.

    Examples
    --------
    >>> import numpy as np
    >>> loss, gradients = potts_pseudolikelihood([[0, 3]], np.zeros((2, 2, 4, 4)), np.zeros((2, 4)))
    >>> round(loss, 4), gradients[1][0]
    (2.7726, array([-0.75,  0.25,  0.25,  0.25]))
    """
    with (
        on_device_of(X, couplings, fields, sample_weight) as device,
        Threads(device=device) as engine,
    ):
        couplings, fields = read_potts(couplings, fields)
        n_sites, n_states = fields.shape
        dtype = fields.dtype
        rows = _rows(X, n_states, device)
        sites = Sites(np.full(n_sites, n_states), device)
        if rows.width != n_sites:
            raise ValueError(
                f"X has {rows.width} columns, but the parameters are for {n_sites}. "
                "Pass one column for each row of fields."
            )
        rows = replace(rows, weights=read_weights(sample_weight, len(rows), X))
        model = PottsModel(sites, *sites.pack(couplings, fields, dtype))
        loss, (by_coupling, by_field) = SiteConditionals(sites, rows, engine).mean(model)
        if not math.isfinite(loss):
            raise ValueError(f"The loss overflows {dtype}. Scale the parameters down.")
        tied, by_field = sites.unpack((by_coupling + by_coupling.T, by_field), dtype)
        tied.reshape(n_sites**2, -1)[:: n_sites + 1] = 0  # No site is coupled to itself.
        return loss, (tied, by_field)
