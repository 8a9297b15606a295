"""Pseudolikelihood and ratio matching for Ising models and RBMs, on the library's kernels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ..ising.model import from_matrix
from ..ising.parameters import read_ising
from ..kernels.layout import Array
from ..losses.bit_flips import ising_mean, rbm_mean, symmetrised
from ..objectives.bit_flips import PSEUDOLIKELIHOOD, RATIO_MATCHING
from ..rbm.model import RBM
from ..rbm.parameters import read_rbm
from ..runtime.threads import Threads
from . import formulas
from .arguments import flat_weights, in_working_dtype, on_one_device, reduced
from .arrays import as_arrays, on_host
from .fused import FusedLoss, Inputs, Options

_OBJECTIVES = {"pseudolikelihood": PSEUDOLIKELIHOOD, "ratio_matching": RATIO_MATCHING}


def _are_finite(model: Any, parameters: Sequence[Array]) -> bool:
    """Return whether a model's parameters are finite. It stays in float32 only if they are."""
    return model.dtype == np.float32 or all(np.isfinite(each).all() for each in parameters)


def _all_nan(parameters: Sequence[Array]) -> tuple[float, list[Array]]:
    return math.nan, [np.full_like(each, math.nan, order="C") for each in parameters]


def _mean(options: Options, gains: Tensor, sample_weight: Tensor | None) -> Tensor:
    weights = flat_weights(sample_weight, gains.shape[:1], "mean")
    return reduced(formulas.flips(options.method, gains), "mean", weights)


class _IsingLoss(FusedLoss):
    """Its inputs are couplings, fields, rows and weights."""

    n_parameters = 2

    def evaluate(self, options: Options, inputs: Inputs, engine: Threads) -> tuple[Any, Any]:
        device = engine.device
        couplings, fields, X = as_arrays(device, inputs[:3])
        if fields.ndim != 1 or couplings.shape != fields.shape * 2 or not fields.size:
            read_ising(couplings, fields)  # This raises, and says what is wrong.
        couplings = symmetrised(couplings, 0.5, device)
        model = from_matrix(couplings, fields, device)
        if not _are_finite(model, (couplings, fields)):
            return _all_nan((couplings, fields))
        objective, weights = _OBJECTIVES[options.method], on_host(inputs[3])
        return ising_mean(objective, model, X, weights, fields.dtype, entry_share=0.5)

    def formula(self, options: Options, inputs: Inputs) -> Tensor:
        couplings, fields, X, sample_weight = inputs
        return _mean(options, formulas.ising_gains(X.to(fields), couplings, fields), sample_weight)


class _RbmLoss(FusedLoss):
    """Its inputs are components, the visible and the hidden intercepts, rows and weights."""

    n_parameters = 3

    def evaluate(self, options: Options, inputs: Inputs, engine: Threads) -> tuple[Any, Any]:
        device = engine.device
        components, visible, hidden, X = as_arrays(device, inputs[:4])
        are_vectors = visible.ndim == hidden.ndim == 1
        if not (
            are_vectors and components.size and components.shape == hidden.shape + visible.shape
        ):
            read_rbm(components, visible, hidden)  # This raises, and says what is wrong.
        model = RBM.from_components(components, visible, hidden, device)
        if not _are_finite(model, (components, visible, hidden)):
            return _all_nan((components, visible, hidden))
        return rbm_mean(_OBJECTIVES[options.method], model, X, on_host(inputs[4]), components)

    def formula(self, options: Options, inputs: Inputs) -> Tensor:
        components, visible, hidden, X, sample_weight = inputs
        gains = formulas.rbm_gains(X.to(visible), components, visible, hidden)
        return _mean(options, gains, sample_weight)


_ising_loss = _IsingLoss("ising_loss")
_rbm_loss = _RbmLoss("rbm_loss")


def _loss(loss: FusedLoss, method: str, X: Any, sample_weight: Any, *parameters: Any) -> Tensor:
    X, sample_weight, *on_device = on_one_device(X, sample_weight, *parameters)
    return loss(Options(method), in_working_dtype(*on_device), X, sample_weight)


def ising_pseudolikelihood(
    X: Any, couplings: Tensor, fields: Tensor, *, sample_weight: Any = None
) -> Tensor:
    """Return the loss of `zfree_fast.losses.ising_pseudolikelihood`, for dense couplings.

    The model has their symmetric part, ``(couplings + couplings.T) / 2``, without its diagonal. So
    any square parameter can be trained, and each of a pair's entries gets half of its derivative.

    Examples
    --------
    >>> import torch
    >>> fields = torch.zeros(2, requires_grad=True)
    >>> ising_pseudolikelihood([[0, 1]], torch.zeros(2, 2), fields).backward()
    >>> fields.grad
    tensor([ 0.5000, -0.5000])
    """
    return _loss(_ising_loss, "pseudolikelihood", X, sample_weight, couplings, fields)


def ising_ratio_matching(
    X: Any, couplings: Tensor, fields: Tensor, *, sample_weight: Any = None
) -> Tensor:
    """Return the loss of `zfree_fast.losses.ising_ratio_matching`, for dense couplings.

    The couplings are read as in `ising_pseudolikelihood`.
    """
    return _loss(_ising_loss, "ratio_matching", X, sample_weight, couplings, fields)


def rbm_pseudolikelihood(
    X: Any,
    components: Tensor,
    intercept_visible: Tensor,
    intercept_hidden: Tensor,
    *,
    sample_weight: Any = None,
) -> Tensor:
    """Return the loss of `zfree_fast.losses.rbm_pseudolikelihood`."""
    return _loss(
        _rbm_loss,
        "pseudolikelihood",
        X,
        sample_weight,
        components,
        intercept_visible,
        intercept_hidden,
    )


def rbm_ratio_matching(
    X: Any,
    components: Tensor,
    intercept_visible: Tensor,
    intercept_hidden: Tensor,
    *,
    sample_weight: Any = None,
) -> Tensor:
    """Return the loss of `zfree_fast.losses.rbm_ratio_matching`."""
    return _loss(
        _rbm_loss,
        "ratio_matching",
        X,
        sample_weight,
        components,
        intercept_visible,
        intercept_hidden,
    )
