"""An RBM's bit-flip losses in plain PyTorch."""

import torch
from torch.nn.functional import softplus

from ..autograd import assert_same_sums

LINKS = {"pseudolikelihood": softplus, "ratio_matching": lambda delta: torch.sigmoid(delta) ** 2}


def torch_sum(link, rows, weights, visible, hidden):
    fields, steps = torch.addmm(hidden, rows, weights), 1 - 2 * rows
    after = softplus(fields[:, None, :] + steps[:, :, None] * weights).sum(dim=2)
    return link(steps * visible + after - softplus(fields).sum(dim=1, keepdim=True)).sum()


def agree(ours, theirs):
    loss, (by_weight, *by_biases) = theirs
    assert_same_sums(ours, (loss, [by_weight.T, *by_biases]), rel=1e-5)
