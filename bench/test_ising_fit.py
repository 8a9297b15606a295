"""`Ising().fit` against node-wise logistic regression on one thread."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from tests import datasets
from zfree_fast import Ising


def nodewise(X, others, solver):
    """Each coupling is in two regressions, so C=2 gives it the penalty of l2=1 in all."""
    width = X.shape[1]
    couplings = np.zeros((width, width))
    with threadpool_limits(1):
        for node in range(width):
            model = LogisticRegression(C=2, solver=solver, max_iter=1000)
            couplings[node, np.arange(width) != node] = model.fit(others[node], X[:, node]).coef_[0]
    return (couplings + couplings.T) / 2


def digits():
    X = load_digits().data > 8
    return X[:, X.sum(axis=0) >= 10]


@pytest.mark.parametrize("n_threads", [None, 1])
@pytest.mark.parametrize("name", ["epi", "news", "digits"])
def test_ising_fit(race, name, n_threads):
    X = (digits() if name == "digits" else datasets.load(name)).astype(np.float64)
    optimum = datasets.ISING_OPTIMA.get(name) or Ising(tol=1e-9).fit(X).loss_curve_[-1]

    def agree(ours, theirs):  # related estimators, not the same one
        assert ours.loss_curve_[-1] == pytest.approx(optimum, rel=1e-5)
        assert np.corrcoef(ours.couplings_.ravel(), theirs.ravel())[0, 1] > 0.95

    dense = [np.delete(X, node, axis=1) for node in range(X.shape[1])]  # not timed
    inputs = {"dense": dense, "sparse": [sparse.csr_array(each) for each in dense]}
    peers = {
        f"LogisticRegression, {solver}, {kind}": partial(nodewise, X, others, solver)
        for solver in ("lbfgs", "liblinear", "newton-cholesky")
        for kind, others in inputs.items()
    }
    target = 20 if name in datasets.ISING_OPTIMA and n_threads is None else None
    race(
        partial(Ising(n_threads=n_threads).fit, X), peers, agree, target=target, rounds=7, trials=1
    )
