"""The kernels' losses in plain PyTorch: slower, but differentiable any number of times."""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def softplus(x: Tensor) -> Tensor:
    """Return log(1 + exp(x)). PyTorch's own is linear past 20, which float64 would notice."""
    return -logsigmoid(-x)


def nce(method: str, positive: Tensor, negative: Tensor, count: Tensor | int) -> Tensor:
    """Return each row's loss, from scores less their log q. ``count`` is binary NCE's K."""
    if method == "ranking_nce":
        return -torch.cat([positive[:, None], negative], dim=1).log_softmax(dim=1)[:, 0]
    log_count = count.log() if isinstance(count, Tensor) else math.log(count)
    dropped = negative == -math.inf
    terms = softplus(negative.masked_fill(dropped, 0) - log_count).masked_fill(dropped, 0)
    return softplus(log_count - positive) + terms.sum(dim=1)


def flips(method: str, gains: Tensor) -> Tensor:
    """Return each row's loss, from what each bit's flip adds to its log-probability."""
    return (gains.sigmoid().square() if method == "ratio_matching" else softplus(gains)).sum(dim=1)


def ising_gains(X: Tensor, couplings: Tensor, fields: Tensor) -> Tensor:
    """Return what each flip adds to an Ising model's log-probability, for any square matrix."""
    upper = (couplings + couplings.T).triu(1) / 2
    return (1 - 2 * X) * (X @ (upper + upper.T) + fields)


def rbm_gains(X: Tensor, components: Tensor, visible: Tensor, hidden: Tensor) -> Tensor:
    """Return what each flip adds to an RBM's log-probability."""
    steps = 1 - 2 * X
    fields = (X @ components.T + hidden)[:, None]
    rises = softplus(fields + steps[..., None] * components.T) - softplus(fields)
    return steps * visible + rises.sum(dim=2)
