"""Losses for a user's own energy: any differentiable function from rows to -log p + a constant.

Score matching needs each row's energy to depend on that row alone, and refuses any other.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..base.arguments import whole
from . import formulas
from .arguments import flat_weights, on_one_device, reduced

Energy = Callable[[Tensor], Tensor]

_SLICES = whole(1).or_else(None)


def _rows(x: Any, sample_weight: Any, reduction: str) -> tuple[Tensor, Tensor | None]:
    """Return the rows as floats, and their checked weights."""
    x, sample_weight = on_one_device(x, sample_weight)
    if x.ndim < 2 or not x.numel():
        raise ValueError(
            f"x has shape {tuple(x.shape)}, but it must be rows by features, and not empty. For "
            "one feature, pass x[:, None]."
        )
    weights = flat_weights(sample_weight, x.shape[:1], reduction)
    return x if x.is_floating_point() else x.to(torch.get_default_dtype()), weights


def _energies(energy: Energy, x: Tensor) -> Tensor:
    """Return the rows' energies, as a vector or a column."""
    values, n_rows = energy(x), x.shape[0]
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"energy returned shape {tuple(values.shape)} for {n_rows} rows, but it must give one "
            "number for each."
        )
    return values


def _require_separate_rows(energies: Tensor, x: Tensor) -> None:
    """Raise if the energies of the first half of the rows depend on the second half."""
    half = x.shape[0] // 2
    in_first_half = torch.zeros_like(energies)
    in_first_half[:half] = 1
    (slopes,) = torch.autograd.grad(energies, x, in_first_half, retain_graph=True)
    if slopes[half:].abs().max().item() > 0:
        raise ValueError(
            "A row's energy depends on other rows, as with batch normalisation in training mode, "
            "so its slope is not the model's score. Use LayerNorm or GroupNorm, or call eval() on "
            "those layers."
        )


def _slopes(energy: Energy, x: Tensor, *, checks_rows: bool = True) -> tuple[Tensor, Tensor]:
    """Return the rows as autograd knows them, and the energy's gradient by each, flattened."""
    if x.is_inference():  # Autograd cannot record such a tensor, but can record its copy.
        x = x.clone()
    x = x.view_as(x) if x.requires_grad else x.detach().requires_grad_()
    energies = _energies(energy, x)
    if checks_rows:
        _require_separate_rows(energies, x)
    (slopes,) = torch.autograd.grad(energies, x, torch.ones_like(energies), create_graph=True)
    return x, slopes.flatten(1)


def _laplacians(x: Tensor, slopes: Tensor, n_slices: int | None, create_graph: bool) -> Tensor:
    """Return the trace of each row's Hessian, or its estimate along ``n_slices`` random signs."""

    def hessian_times(direction: Tensor) -> Tensor:
        (product,) = torch.autograd.grad(
            slopes,
            x,
            direction,
            retain_graph=True,
            create_graph=create_graph,
            materialize_grads=True,
        )
        return product.flatten(1)

    if not slopes.requires_grad:
        return slopes.new_zeros(len(x))
    terms = []
    for k in range(n_slices or slopes.shape[1]):
        direction = torch.zeros_like(slopes)
        if n_slices:
            direction.bernoulli_(0.5).mul_(2).sub_(1)
            terms.append((hessian_times(direction) * direction).sum(dim=1))
        else:
            direction.select(1, k).fill_(1)
            terms.append(hessian_times(direction).select(1, k).clone())  # A view would keep it all.
    total = sum(terms[1:], start=terms[0])
    return total / n_slices if n_slices and n_slices > 1 else total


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
    _SLICES.check("n_slices", n_slices)
    x, weights = _rows(x, sample_weight, reduction)
    is_training = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        x, slopes = _slopes(energy, x)
        laplacians = _laplacians(x, slopes, n_slices, create_graph=is_training)
    if not laplacians.any() and slopes.any():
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
    x, weights = _rows(x, sample_weight, reduction)
    spread = on_one_device(x, noise_std)[1].to(x.dtype)
    if not ((spread > 0) & spread.isfinite()).all():
        raise ValueError(f"noise_std must be finite and above 0, not {noise_std!r}.")
    draws, spread = torch.randn_like(x), spread.expand_as(x)
    noise = draws * spread
    wanted = (draws / spread).flatten(1)
    with torch.inference_mode(False), torch.enable_grad():
        _, ahead = _slopes(energy, x + noise)
        _, behind = _slopes(energy, x - noise, checks_rows=False)
    losses = ((ahead - wanted).square() + (behind + wanted).square()).sum(dim=1) / 4
    return reduced(losses, reduction, weights)


def _flips(method: str, energy: Energy, x: Any, sample_weight: Any, reduction: str) -> Tensor:
    x, weights = _rows(x, sample_weight, reduction)
    if x.addcmul(x, x, value=-1).any():  # Only 0 and 1 are their own squares.
        raise ValueError("x must hold only 0 and 1. Recode or threshold the data.")
    bits = x.flatten(1)
    n_rows, width = bits.shape
    flips = torch.eye(width + 1, width, dtype=x.dtype, device=x.device)  # The last flips no bit.
    neighbours = (bits[:, None] - flips).abs().reshape(-1, *x.shape[1:])
    flipped, own = _energies(energy, neighbours).reshape(n_rows, -1).split([width, 1], dim=1)
    gains = own - flipped
    return reduced(formulas.flips(method, gains), reduction, weights)


def pseudolikelihood(
    energy: Energy, x: Tensor, *, sample_weight: Any = None, reduction: str = "mean"
) -> Tensor:
    """Return the mean of each row's sum of -log p(a bit | the rest), for rows of 0 and 1.

    The energy is given every row, as it is and with each of its bits flipped, in one batch. The
    other arguments are as in `score_matching`.
    """
    return _flips("pseudolikelihood", energy, x, sample_weight, reduction)


def ratio_matching(
    energy: Energy, x: Tensor, *, sample_weight: Any = None, reduction: str = "mean"
) -> Tensor:
    """Return the mean of each row's sum of p(a bit's flip | the rest) ** 2, for rows of 0 and 1.

    The arguments are as in `pseudolikelihood`.
    """
    return _flips("ratio_matching", energy, x, sample_weight, reduction)
