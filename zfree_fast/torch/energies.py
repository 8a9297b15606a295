"""Losses for a user's own energy: any differentiable function from rows to -log p + a constant.

Each row's energy must depend on that row alone, which rules out batch normalisation in training.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..base.arguments import whole
from . import formulas
from .arguments import on_one_device, reduced

Energy = Callable[[Tensor], Tensor]


def _rows(x: Any, sample_weight: Any) -> tuple[Tensor, Tensor | None]:
    x, weights = on_one_device(x, sample_weight)
    if x.ndim < 2 or not x.numel():
        raise ValueError(
            f"x has shape {tuple(x.shape)}, but it must be rows by features, and not empty. For "
            "one feature, pass x[:, None]."
        )
    return x if x.is_floating_point() else x.to(torch.get_default_dtype()), weights


def _energies(energy: Energy, x: Tensor) -> Tensor:
    values = energy(x)
    if values.shape not in ((len(x),), (len(x), 1)):
        raise ValueError(
            f"energy returned shape {tuple(values.shape)} for {len(x)} rows, but it must give one "
            "number for each."
        )
    return values.reshape(-1)


def _slopes(energy: Energy, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows as autograd knows them, and the energy's gradient by each, flattened."""
    x = x.view_as(x) if x.requires_grad else x.detach().requires_grad_()
    (slopes,) = torch.autograd.grad(_energies(energy, x).sum(), x, create_graph=True)
    return x, slopes.flatten(1)


def _directions(like: Tensor, n_slices: int | None) -> Iterator[Tensor]:
    """Yield a vector for each row: random signs so many times, or else each axis in turn."""
    for k in range(n_slices or like.shape[1]):
        along = torch.zeros_like(like)
        along[:, k : k + 1] = 1
        yield 2 * along.bernoulli_(0.5) - 1 if n_slices else along


def score_matching(
    energy: Energy,
    x: Tensor,
    *,
    n_slices: int | None = None,
    sample_weight: Any = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the mean of ``|grad E| ** 2 / 2 - Laplacian of E`` (Hyvarinen 2005).

    Parameters
    ----------
    energy : callable
        From a batch of rows to one number for each. It must be smooth: a ReLU's curvature is all
        at its kink, where no row sees it. Use SiLU, softplus or tanh.
    x : Tensor of shape (n_rows, ...)
        Real data, whose density falls smoothly to zero at any edges.
    n_slices : int, optional
        Estimate the Laplacian without bias from this many random directions (Song and others
        2019). The default is exact, and takes a backward pass for each feature.
    sample_weight : array-like of shape (n_rows,), optional
        A non-negative weight for each row.
    reduction : {"mean", "sum", "none"}, default="mean"
        How to combine the rows' losses.

    Examples
    --------
    >>> score_matching(lambda x: x.square().sum(dim=1) / 2, torch.zeros(5, 3)).item()
    -3.0
    """
    whole(1).or_else(None).check("n_slices", n_slices)
    (x, weights), keep = _rows(x, sample_weight), torch.is_grad_enabled()
    with torch.enable_grad():
        x, slopes = _slopes(energy, x)
        laplacians = slopes.new_zeros(len(x))
        for along in _directions(slopes, n_slices) if slopes.requires_grad else ():
            options = {"retain_graph": True, "create_graph": keep, "materialize_grads": True}
            (bends,) = torch.autograd.grad(slopes, x, along, **options)
            laplacians = laplacians + (bends.flatten(1) * along).sum(dim=1) / (n_slices or 1)
    if slopes.any() and not laplacians.any():
        raise ValueError(
            "The energy has no curvature at any row, as with ReLU units, so score matching would "
            "only flatten it. Use a smooth activation such as SiLU, or denoising_score_matching."
        )
    return reduced(slopes.square().sum(dim=1) / 2 - laplacians, reduction, weights)


def denoising_score_matching(
    energy: Energy, x: Tensor, noise_std: Any, *, sample_weight: Any = None, reduction: str = "mean"
) -> Tensor:
    """Return the mean of ``|grad E(x + noise) - noise / noise_std ** 2| ** 2 / 2`` (Vincent 2011).

    It fits the data blurred by Gaussian noise, which comes from PyTorch's generator. Each draw is
    used with both signs, which keeps the gradient's variance finite as ``noise_std`` falls.

    ``noise_std`` is positive, and broadcasts against ``x``. The rest is as in `score_matching`,
    except that the energy need not be smooth.
    """
    x, weights = _rows(x, sample_weight)
    spread = on_one_device(x, noise_std)[1].to(x.dtype)
    if not ((spread > 0) & spread.isfinite()).all():
        raise ValueError(f"noise_std must be finite and above 0, not {noise_std!r}.")
    draws, spread = torch.randn_like(x), spread.expand_as(x)
    noise, wanted = draws * spread, (draws / spread).flatten(1)
    with torch.enable_grad():
        ahead, behind = (_slopes(energy, x + sign * noise)[1] for sign in (1, -1))
    losses = ((ahead - wanted).square() + (behind + wanted).square()).sum(dim=1) / 4
    return reduced(losses, reduction, weights)


def _flips(
    energy: Energy, given: tuple[Any, Any], is_ratio_matching: bool, reduction: str
) -> Tensor:
    x, weights = _rows(*given)
    if ((x != 0) & (x != 1)).any():
        raise ValueError("x must hold only 0 and 1. Recode or threshold the data.")
    bits = x.flatten(1)
    flipped = (bits[:, None] - torch.eye(bits.shape[1]).to(x)).abs().reshape(-1, *x.shape[1:])
    gains = _energies(energy, x)[:, None] - _energies(energy, flipped).reshape(bits.shape)
    return reduced(formulas.flips(is_ratio_matching, gains), reduction, weights)


def pseudolikelihood(
    energy: Energy, x: Tensor, *, sample_weight: Any = None, reduction: str = "mean"
) -> Tensor:
    """Return the mean of each row's sum of -log p(a bit | the rest), for rows of 0 and 1.

    The energy is given every row with each of its bits flipped, in one batch. The other arguments
    are as in `score_matching`.
    """
    return _flips(energy, (x, sample_weight), False, reduction)


def ratio_matching(
    energy: Energy, x: Tensor, *, sample_weight: Any = None, reduction: str = "mean"
) -> Tensor:
    """Do `pseudolikelihood` with each row's sum of p(a bit's flip | the rest) ** 2."""
    return _flips(energy, (x, sample_weight), True, reduction)
