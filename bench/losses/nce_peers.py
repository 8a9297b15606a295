"""The NCE losses in plain PyTorch, and their arguments."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.functional import embedding

from zfree_fast import AliasSampler

N_ROWS, WIDTH = 4096, 128


def problem(n_items, shape, n_rows=N_ROWS):
    rng, noise = np.random.default_rng(0), AliasSampler.unigram(1 / np.arange(1, n_items + 1))
    shapes = (n_rows, WIDTH), (n_items, WIDTH), n_items
    parameters = [rng.standard_normal(each, np.float32) * 0.3 for each in shapes]
    ids = noise.sample(n_rows, rng), noise.sample(shape, rng)
    return [*parameters, *ids, noise.log_q.astype(np.float32)]


def by_products(queries, items):
    return torch.bmm(items, queries[:, :, None])[:, :, 0]


def by_broadcasting(queries, items):
    return (items * queries[:, None]).sum(dim=2)


def own_loss(dots, queries, items, bias, positives, negatives, log_q):
    ids = torch.cat([positives[:, None], negatives], dim=1)
    scores = dots(queries, embedding(ids, items)) + (bias - log_q)[ids]
    return (scores.logsumexp(dim=1) - scores[:, 0]).mean()


def torch_peers(functions, arrays, device="cpu"):
    tensors = [
        torch.tensor(each, device=device, requires_grad=k < 3) for k, each in enumerate(arrays)
    ]

    def run(function):
        loss = function(*tensors)
        gradients = torch.autograd.grad(loss, tensors[:3])
        return loss.item(), gradients

    torch.compiler.reset()
    return {
        f"PyTorch {mode}, {name}": partial(run, version)
        for name, function in functions.items()
        for mode, version in (("eager", function), ("compiled", torch.compile(function)))
    }


OWN = {"bmm": partial(own_loss, by_products), "broadcast": partial(own_loss, by_broadcasting)}


def agree(ours, theirs):
    assert ours[0] == pytest.approx(theirs[0], rel=1e-5)
    for mine, other in zip(ours[1], theirs[1], strict=True):
        assert (torch.from_dlpack(mine) - other).norm() < 1e-4 * other.norm()
