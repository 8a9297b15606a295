"""What the losses share before and after their operators: tensors, weights and reductions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..inputs.weights import read_weights
from ..messages import ArgumentError

_REDUCTIONS = "mean", "sum", "none"


def on_one_device(*values: Any) -> list[Any]:
    """Return some arguments as tensors on the device that they have chosen, or as None."""
    tensors = [each for each in values if isinstance(each, Tensor)]
    places = [each.device for each in tensors if each.requires_grad or not each.is_cpu]
    if any(each != places[0] or each.type not in ("cpu", "cuda") for each in places):
        raise ValueError(
            f"The tensors are on {sorted(set(map(str, places)))}, but these losses run on the CPU "
            "or on one CUDA device."
        )
    place = places[0] if places else torch.device("cpu")
    return [None if each is None else _tensor(each).to(place) for each in values]


def _tensor(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values
    if torch.compiler.is_compiling():
        return torch.as_tensor(values)
    return torch.from_numpy(np.require(values, requirements=("C", "W")))


def working_dtype(*tensors: Tensor | None) -> torch.dtype:
    """Return float32 if every tensor is that or narrower, and otherwise float64."""
    narrow = torch.float32, torch.bfloat16, torch.float16
    return torch.float32 if all(x is None or x.dtype in narrow for x in tensors) else torch.float64


@torch.library.custom_op("zfree_fast::checked_weights", mutates_args=())
def _checked_weights(weights: Tensor) -> Tensor:
    if weights.any():  # none at all is like a batch of padding
        read_weights(weights.reshape(-1).cpu().numpy(), weights.numel())
    return weights.clone()


_checked_weights.register_fake(torch.empty_like)


def shares_for(reduction: str, sample_weight: Tensor | None, counted: Tensor) -> Tensor:
    """Return each loss's float64 factor in a reduction, given a mask of those that count."""
    if reduction not in _REDUCTIONS:
        raise ArgumentError(f"reduction must be one of {_REDUCTIONS}, not {reduction!r}.")
    shares = counted.double()
    if sample_weight is not None:
        rank = sample_weight.ndim
        if rank > counted.ndim or sample_weight.shape != counted.shape[:rank]:
            raise ValueError(
                f"sample_weight has shape {tuple(sample_weight.shape)}, but the losses have shape "
                f"{tuple(counted.shape)}. Pass one weight for each row."
            )
        weights = _checked_weights(sample_weight.detach().double().contiguous())
        shares = shares * weights.reshape(*weights.shape, *[1] * (counted.ndim - rank))
    if reduction != "mean":
        return shares
    total = shares.sum()
    return shares / torch.where(total > 0, total, 1)


def reduced(losses: Tensor, reduction: str, sample_weight: Tensor | None) -> Tensor:
    """Return some losses' weighted mean or sum, or each one times its weight."""
    shares = shares_for(reduction, sample_weight, torch.ones_like(losses, dtype=torch.bool))
    terms = losses * shares
    return (terms if reduction == "none" else terms.sum()).to(working_dtype(losses))


def needs_formula(*tensors: Tensor | None) -> bool:
    """Return whether ``torch.func`` or forward mode is at work. Neither enters operators."""
    return torch._C._are_functorch_transforms_active() or any(
        each is not None and forward_ad.unpack_dual(each).tangent is not None for each in tensors
    )


def formula_gradients(
    formula: Callable[..., Tensor], inputs: Sequence[Tensor | None], upstream: Tensor
) -> list[Tensor | None]:
    """Return a formula's gradients as functions that can be differentiated again."""
    # One input may be made from another, as tied embeddings are. Views keep their parts apart.
    views = [each if each is None else each.view_as(each) for each in inputs]
    wanted = [each for each in views if each is not None and each.requires_grad]
    found = list(torch.autograd.grad(formula(*views), wanted, upstream, create_graph=True))
    return [found.pop(0) if each is not None and each.requires_grad else None for each in views]
