"""`Ising.fit` against node-wise logistic regression on one thread; its loss against PyTorch."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from tests import datasets
from tests.cases import parameters, random_ising
from tests.ising.cases import answers
from zfree_fast import Ising, losses

from ..autograd import torch_mean
from ..tables import digits


def nodewise(X, others, solver):
    """Each coupling is in two regressions, so C=2 gives it the penalty of l2=1 in all."""
    width = X.shape[1]
    couplings = np.zeros((width, width))
    with threadpool_limits(1):
        for node in range(width):
            model = LogisticRegression(C=2, solver=solver, max_iter=1000)
            couplings[node, np.arange(width) != node] = model.fit(others[node], X[:, node]).coef_[0]
    return (couplings + couplings.T) / 2


def regressions(X):
    dense = [np.delete(X, node, axis=1) for node in range(X.shape[1])]  # not timed
    inputs = {"dense": dense, "sparse": [sparse.csr_array(each) for each in dense]}
    return {
        f"LogisticRegression, {solver}, {kind}": partial(nodewise, X, others, solver)
        for solver in ("lbfgs", "liblinear", "newton-cholesky")
        for kind, others in inputs.items()
    }


@pytest.mark.row("`Ising` by pseudolikelihood, {name}")
@pytest.mark.parametrize("name", ["epi", "news", "digits"])
def test_ising_fit(race, name):
    X = (digits() if name == "digits" else datasets.load(name)).astype(np.float64)
    model = partial(Ising, method="pseudolikelihood")
    optimum = datasets.ISING_OPTIMA.get(name) or model(tol=1e-9).fit(X).loss_curve_[-1]

    def agree(ours, theirs):  # related estimators, not the same one
        assert ours.loss_curve_[-1] == pytest.approx(optimum, rel=1e-5)
        assert np.corrcoef(ours.couplings_.ravel(), theirs.ravel())[0, 1] > 0.95

    target = {"epi": 30, "news": 20}.get(name)
    race(partial(model().fit, X), regressions(X), agree, target=target, rounds=7, trials=1)


@pytest.mark.row("`Ising` fit, default, {name}")
@pytest.mark.parametrize("name", ["epi", "news", "spikes50"])
def test_default_ising_fit(race, name):
    X = datasets.load(name).astype(np.float64)

    def agree(ours, theirs):
        assert np.corrcoef(ours.couplings_.ravel(), theirs.ravel())[0, 1] > 0.8

    race(partial(Ising(l2=1).fit, X), regressions(X), agree, target=2, rounds=7, trials=1)


def torch_sum(rows, couplings, fields):
    logits = torch.addmm(fields, rows, couplings)
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, rows, reduction="sum")


@pytest.mark.row("Ising pseudolikelihood, 100,000 x 100")
def test_ising_loss(race):
    rng = np.random.default_rng(0)
    X, arrays = rng.random((100_000, 100)) < 0.5, parameters(random_ising(rng, 100, 0.1), "float32")
    rows, tensors = torch.tensor(X).float(), [torch.tensor(x, requires_grad=True) for x in arrays]
    torch.compiler.reset()
    modes = {"eager": torch_sum, "compiled": torch.compile(torch_sum, dynamic=False)}
    peers = {
        f"PyTorch {mode}, {chunk} rows a call": partial(torch_mean, function, rows, tensors, chunk)
        for mode, function in modes.items()
        for chunk in (2000, 10_000)
    }

    def agree(ours, theirs):
        assert ours[0] == pytest.approx(theirs[0], rel=1e-5)
        tied = theirs[1][0] + theirs[1][0].T
        np.testing.assert_allclose(np.triu(ours[1][0], 1), np.triu(tied, 1), atol=1e-4)

    ours = partial(losses.ising_pseudolikelihood, X, *arrays)
    race(ours, peers, agree, target=5, rounds=15, operations=2 * X.size * X.shape[1])


@pytest.mark.row("`Ising` by pseudolikelihood, 20,000 x 1,000 dense bits with two hidden traits")
def test_wide_ising_fit(benchmark, report):
    X = answers(np.random.default_rng(0), 20_000, 1000, 0.5).astype(bool)
    Ising(method="pseudolikelihood", l2=1).fit(X[:500, :70])
    model = benchmark.pedantic(Ising(method="pseudolikelihood", l2=1).fit, [X])
    report(f"{benchmark.stats['min']:.1f} s, in {model.n_iter_} iterations")


@pytest.mark.row("`Ising` by {method} in mini-batches, epi")
@pytest.mark.parametrize("method", ["nce", "self_contrastive"])
def test_minibatch_contrasts(benchmark, report, method):
    model = Ising(method=method, l2=1, solver="minibatch", random_state=0)
    benchmark.pedantic(model.fit, [datasets.load("epi")], rounds=3)
    report(f"{benchmark.stats['median']:.1f} s for {model.n_iter_} epochs")
