"""Score-matching loss and gradient, 20,000 x 64 x 128 in float32, against PyTorch."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.functional import softplus

from zfree_fast.continuous.projections import HIDDEN_UNIT, ProjectionModel
from zfree_fast.objectives.score_matching import ScoreMatching
from zfree_fast.runtime.rows import Rows
from zfree_fast.runtime.threads import Threads, available_threads

from ..autograd import assert_same_sums, torch_mean

ROWS, WIDTH, PROJECTIONS = 20_000, 64, 128


def problem():
    """Return rows, and a Gaussian RBM's parameters."""
    rng = np.random.default_rng(0)
    arrays = [
        rng.normal(0, 0.1, shape) for shape in ((PROJECTIONS, WIDTH), PROJECTIONS, WIDTH, WIDTH)
    ]
    arrays[-1] += 1
    return rng.standard_normal((ROWS, WIDTH), np.float32), [x.astype(np.float32) for x in arrays]


def log_density(rows, weights, offsets, linear, stiffness):
    fields = rows @ weights.T + offsets
    return (softplus(fields) - fields / 2).sum(-1) + rows @ linear - rows**2 @ stiffness / 2


def by_backward_passes(rows, *parameters):
    rows = rows.detach().requires_grad_()
    gradient = partial(torch.autograd.grad, inputs=rows, create_graph=True)
    (scores,) = gradient(log_density(rows, *parameters).sum())
    laplacian = sum(gradient(scores[:, i].sum())[0][:, i].sum() for i in range(rows.shape[1]))
    return scores.square().sum() / 2 + laplacian


def by_hessians(rows, *parameters):
    def loss(row):
        score = torch.func.grad(log_density)
        hessian = torch.func.jacfwd(score)(row, *parameters)
        return score(row, *parameters).square().sum() / 2 + hessian.diagonal().sum()

    return torch.vmap(loss)(rows).sum()


def by_closed_form(rows, weights, offsets, linear, stiffness):
    means = torch.sigmoid(torch.addmm(offsets, rows, weights.T))
    scores = torch.addmm(linear - stiffness * rows, means - 0.5, weights)
    laplacian = (means * (1 - means)).sum(0) @ weights.square().sum(1)
    return scores.square().sum() / 2 + laplacian - len(rows) * stiffness.sum()


def our_mean(rows, arrays, engine):
    """Do what each iteration of a fit does."""
    model = ProjectionModel(HIDDEN_UNIT, arrays, np.float32, engine.device)
    return ScoreMatching().mean(model, rows, engine)


@pytest.mark.row("score matching, 20,000 x 64 x 128, {laplacian} Laplacian")
@pytest.mark.parametrize("laplacian", ["autograd", "closed-form"])
def test_score_matching(race, laplacian):
    X, arrays = problem()
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    torch.compiler.reset()
    if laplacian == "autograd":
        modes, chunks = {"backward passes": by_backward_passes, "vmap": by_hessians}, (250, 2000)
    else:
        compiled = torch.compile(by_closed_form, dynamic=False)
        modes, chunks = {"eager": by_closed_form, "compiled": compiled}, (1000, 4000, ROWS)
    peers = {
        f"PyTorch {mode}, {chunk} rows a call": partial(
            torch_mean, function, torch.from_numpy(X), tensors, chunk
        )
        for mode, function in modes.items()
        for chunk in chunks
    }
    slow = laplacian == "autograd"
    options = {"target": 20, "trials": 1} if slow else {"target": 2, "rounds": 15}
    with Threads() as pool, Threads(1) as single:  # a fit keeps its threads between iterations

        def ours():
            return our_mean(Rows(X), arrays, pool if available_threads() > 1 else single)

        agree = partial(assert_same_sums, rel=1e-4)
        race(ours, peers, agree, operations=5 * X.size * PROJECTIONS, **options)
