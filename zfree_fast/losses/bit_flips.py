"""Pseudolikelihood and ratio matching for Ising models and RBMs."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..inputs.frames import column_names, row_labels
from ..inputs.labels import require_one_order
from ..inputs.tables import read_table
from ..inputs.units import bits
from ..inputs.weights import read_weights
from ..ising.model import GraphIsing, IsingModel, from_matrix
from ..ising.parameters import read_ising
from ..kernels.device import Device, on_gpu
from ..kernels.ising.symmetry import symmetrise
from ..kernels.layout import Array, read_only
from ..kernels.placement import on_device_of
from ..objectives.bit_flips import PSEUDOLIKELIHOOD, RATIO_MATCHING, BitFlips
from ..rbm.model import RBM
from ..rbm.parameters import read_rbm
from ..runtime.blocking import Sums
from ..runtime.rows import DeviceRows, Rows
from ..runtime.threads import Threads
from .arguments import shares_of

# Up to this many multiplications, threads and further blocks would cost more than they save.
_ONE_BLOCK_WORK = 1 << 26
_RBM_FLIP_COST = 8  # An RBM's flips take about this many times the work of its energy.


def _read_bits(X: Any) -> Rows:
    return bits(read_table(X).numeric(), "Recode or threshold the data.")


def _checked_block(X: Array, block: Array) -> Array:
    """Return a block of ``X`` as booleans. If it is not bits, reading all of ``X`` says why."""
    is_on = block == 1
    if np.count_nonzero(block != 0) > np.count_nonzero(is_on):
        _read_bits(X)
    return is_on


def _rows(X: Any, device: Device) -> Rows:
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return Rows(X, decode=None if X.dtype.kind == "b" else partial(_checked_block, X))
    if on_gpu(X):
        X = device.put(X)
        if X.ndim == 2 and X.size and ((X == 0) | (X == 1)).all():
            return DeviceRows(X, device=device)
        X = device.get(X)  # The host's checks will say what is wrong.
    return _read_bits(X)


def _mean(objective: BitFlips, model: IsingModel | RBM, X: Any, sample_weight: Any) -> Sums:
    device = model.device
    rows = _rows(X, device)
    if rows.width != model.width:
        raise ValueError(
            f"X has {rows.width} columns, but the parameters are for {model.width}. "
            "Pass one column for each visible unit."
        )
    n_rows = len(rows)
    row_work = model.row_work * (_RBM_FLIP_COST if model.n_hidden else 1)
    weights = read_weights(sample_weight, n_rows, X)
    if n_rows <= model.blocking.most and n_rows * row_work <= _ONE_BLOCK_WORK:
        block = rows.take_on(device, slice(0, n_rows))
        loss, gradients = model.flip_sums(
            objective.link, block, device.put(shares_of(weights, n_rows))
        )
    else:
        with Threads(device=device) as engine:
            loss, gradients = objective.mean(model, replace(rows, weights=weights), engine)
    if not math.isfinite(loss):
        raise ValueError("The loss overflows float64. Scale the parameters down.")
    return loss, gradients


def symmetrised(matrix: Array, scale: float, device: Device) -> Array:
    """Return ``scale * (matrix + matrix.T)`` with a zero diagonal, less any padding."""
    size = len(matrix)
    if device.is_gpu:
        out = matrix[:, :size] + matrix[:, :size].T
        np.fill_diagonal(out, 0)
        return out if scale == 1 else scale * out
    out = np.empty((size, size), matrix.dtype)
    symmetrise(read_only(matrix, matrix.dtype), scale, out)
    return out


def ising_mean(
    objective: BitFlips,
    model: IsingModel,
    X: Any,
    sample_weight: Any,
    dtype: DTypeLike,
    entry_share: float = 1.0,
) -> tuple[float, tuple[Any, Array]]:
    """Return the mean loss and its gradients. A pair's entries each get a share of its own."""
    loss, (by_coupling, by_field) = _mean(objective, model, X, sample_weight)
    if type(model) is GraphIsing:
        tied = model.graph.to_sparse(by_coupling)
    else:
        tied = symmetrised(by_coupling, entry_share, model.device)
    return loss, (tied.astype(dtype, copy=False), by_field[: model.width].astype(dtype))


def rbm_mean(
    objective: BitFlips, model: RBM, X: Any, sample_weight: Any, components: Array
) -> tuple[float, tuple[Array, Array, Array]]:
    """Return the mean loss and its gradients, in the dtype and the order of ``components``."""
    loss, (by_weight, by_visible, by_hidden) = _mean(objective, model, X, sample_weight)
    order: Literal["C", "F"] = "F" if components.flags.f_contiguous else "C"
    return loss, (
        by_weight[:, : model.n_hidden].T.astype(components.dtype, order, copy=False),
        by_visible[: model.width].astype(components.dtype),
        by_hidden[: model.n_hidden].astype(components.dtype),
    )


def _may_have_labels(*parameters: Any) -> bool:
    return set(map(type, parameters)) != {np.ndarray}


def _ising(
    objective: BitFlips, X: Any, couplings: Any, fields: Any, sample_weight: Any
) -> tuple[float, tuple[Any, Array]]:
    with on_device_of(X, couplings, fields, sample_weight) as device:
        if device.is_gpu and hasattr(couplings, "tocsr"):
            raise ValueError(
                "Sparse couplings have no CUDA path in this function. Pass them dense, or fit "
                "Ising(graph=..., device='cuda')."
            )
        if _may_have_labels(couplings, fields):
            require_one_order(
                column_names(X), column_names(couplings), row_labels(couplings), row_labels(fields)
            )
        couplings, fields = read_ising(couplings, fields)
        model = from_matrix(couplings, fields, device)
        return ising_mean(objective, model, X, sample_weight, fields.dtype)


def _rbm(
    objective: BitFlips, X: Any, components: Any, visible: Any, hidden: Any, sample_weight: Any
) -> tuple[float, tuple[Array, Array, Array]]:
    with on_device_of(X, components, visible, hidden, sample_weight) as device:
        if _may_have_labels(components, visible, hidden):
            require_one_order(column_names(X), column_names(components), row_labels(visible))
            require_one_order(row_labels(components), row_labels(hidden))
        components, visible, hidden = read_rbm(components, visible, hidden)
        model = RBM.from_components(components, visible, hidden, device)
        return rbm_mean(objective, model, X, sample_weight, components)


def ising_pseudolikelihood(
    X: Any, couplings: Any, fields: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> tuple[float, tuple[Any, Array]]:
    """Return the negative log-pseudolikelihood of an Ising model, and its gradients.

    The model is ``log p(x) = fields @ x + sum_{i<j} couplings[i, j] x[i] x[j] - log Z``.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        Zeros and ones.
    couplings : {array-like, sparse matrix} of shape (n_features, n_features)
        Symmetric, with a zero diagonal. If sparse, only its stored entries are parameters, and
        their gradient is sparse too.
    fields : array-like of shape (n_features,)
        The biases.
    sample_weight : array-like of shape (n_samples,), optional
        Non-negative weights for the mean.

    Returns
    -------
    loss : float
        The mean over rows.
    gradients : tuple
        By ``couplings`` and ``fields``. Entries ``[i, j]`` and ``[j, i]`` both hold the derivative
        for the tied pair.

    Examples
    --------
    >>> import numpy as np
    >>> loss, (_, by_field) = ising_pseudolikelihood([[0, 1]], np.zeros((2, 2)), np.zeros(2))
    >>> round(loss, 4), by_field
    (1.3863, array([ 0.5, -0.5]))
    """
    return _ising(PSEUDOLIKELIHOOD, X, couplings, fields, sample_weight)


def ising_ratio_matching(
    X: Any, couplings: Any, fields: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> tuple[float, tuple[Any, Array]]:
    """Return the ratio-matching loss of an Ising model, and its gradients.

    The arguments and results are those of `ising_pseudolikelihood`.
    """
    return _ising(RATIO_MATCHING, X, couplings, fields, sample_weight)


def rbm_pseudolikelihood(
    X: Any,
    components: ArrayLike,
    intercept_visible: ArrayLike,
    intercept_hidden: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> tuple[float, tuple[Array, Array, Array]]:
    """Return the negative log-pseudolikelihood of a binary RBM, and its gradients.

    The model is
    ``log p(x) = intercept_visible @ x + sum(softplus(components @ x + intercept_hidden)) - log Z``.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        Zeros and ones.
    components : array-like of shape (n_components, n_features)
        The weights.
    intercept_visible : array-like of shape (n_features,)
        The visible biases.
    intercept_hidden : array-like of shape (n_components,)
        The hidden biases.
    sample_weight : array-like of shape (n_samples,), optional
        Non-negative weights for the mean.

    Returns
    -------
    loss : float
        The mean over rows.
    gradients : tuple
        By ``components``, ``intercept_visible`` and ``intercept_hidden``.

    Examples
    --------
    >>> loss, gradients = rbm_pseudolikelihood([[0, 1]], [[0.0, 0.0]], [0.0, 0.0], [0.0])
    >>> round(loss, 4), gradients[0]
    (1.3863, array([[ 0.25, -0.25]]))
    """
    return _rbm(PSEUDOLIKELIHOOD, X, components, intercept_visible, intercept_hidden, sample_weight)


def rbm_ratio_matching(
    X: Any,
    components: ArrayLike,
    intercept_visible: ArrayLike,
    intercept_hidden: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> tuple[float, tuple[Array, Array, Array]]:
    """Return the ratio-matching loss of a binary RBM, and its gradients.

    The arguments and results are those of `rbm_pseudolikelihood`.
    """
    return _rbm(RATIO_MATCHING, X, components, intercept_visible, intercept_hidden, sample_weight)
