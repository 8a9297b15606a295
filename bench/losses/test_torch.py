"""`SampledSoftmax` against a full softmax, and a bfloat16 table against a float32 one."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, linear

from zfree_fast.torch import SampledSoftmax, ranking_nce

from ..conftest import seconds
from .nce_peers import N_ROWS, WIDTH, problem

N_ITEMS = 200_000


def step(optimiser, loss):
    optimiser.zero_grad()
    (value := loss()).backward()
    optimiser.step()
    return value.item()


@pytest.mark.row("`SampledSoftmax` step with SGD, 200,000 items, {gradients} gradients")
@pytest.mark.parametrize("gradients", ["dense", "sparse"])
def test_a_whole_step(race, gradients):
    """The peer adds up its gradient over chunks of rows, whose scores take 0.8 GB at most."""
    torch.manual_seed(0)
    frequencies, queries = (
        1 / torch.arange(1, N_ITEMS + 1),
        torch.randn(N_ROWS, WIDTH, requires_grad=True),
    )
    ours, theirs = (
        SampledSoftmax(WIDTH, frequencies, sparse=gradients == "sparse"),
        SampledSoftmax(WIDTH, frequencies),
    )
    targets, optimiser = (
        torch.multinomial(frequencies, N_ROWS, True),
        torch.optim.SGD(theirs.parameters(), 0.1),
    )
    exact = torch.compile(lambda x, y: cross_entropy(linear(x, theirs.weight, theirs.bias), y) / 4)

    def full_step():
        optimiser.zero_grad()
        for rows in torch.arange(N_ROWS).chunk(4):
            exact(queries[rows], targets[rows]).backward()
        optimiser.step()

    def agree(*_):
        found = [
            -each.log_prob(queries[:256])[range(256), targets[:256]].mean().item()
            for each in (ours, theirs)
        ]
        assert found[0] == pytest.approx(found[1], rel=0.05)

    sampled = partial(
        step, torch.optim.SGD(ours.parameters(), 0.1), partial(ours, queries, targets)
    )
    race(
        sampled,
        {"PyTorch compiled, full softmax": full_step},
        agree,
        target=100,
        rounds=3,
        trials=2,
    )


@pytest.mark.row("ranking NCE in PyTorch, a bfloat16 table's time over a float32 one's, {sharing}")
@pytest.mark.parametrize(("sharing", "shape"), [("64 own", (N_ROWS, 64)), ("256 shared", 256)])
def test_bfloat16(benchmark, report, sharing, shape):
    queries, items, bias, *rest = map(torch.from_numpy, problem(1_000_000, shape))

    def call(dtype, sparse):
        leaves = [
            each.detach().requires_grad_() for each in (queries, items.to(dtype), bias.to(dtype))
        ]
        return lambda: torch.autograd.grad(ranking_nce(*leaves, *rest, sparse=sparse), leaves)

    def measure(sparse):
        calls = call(torch.bfloat16, sparse), call(torch.float32, sparse)
        narrow, wide = np.median([[seconds(each) for each in calls] for _ in range(15)], axis=0)
        kind = "sparse" if sparse else "dense"
        return f"{narrow / wide:.2f} of {wide * 1e3:.0f} ms with {kind} gradients"

    report(benchmark.pedantic(lambda: ", ".join(map(measure, (True, False)))))
