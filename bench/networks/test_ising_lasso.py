"""`IsingLasso` against R's IsingFit, if it is there, and a scikit-learn path on one thread."""

from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from tests import datasets
from tests.reference import lasso as reference
from zfree_fast import IsingLasso

from ..r import r_network
from ..tables import digits


def table(name):
    return digits()[:, :16].astype(np.uint8) if name == "digits" else datasets.load(name)


def agree(share, tolerance, ours, theirs):
    """Check that all but a share of the pairs are alike, as edges and within a tolerance."""
    differ = ((ours.couplings_ != 0) != (theirs != 0)) | (abs(ours.couplings_ - theirs) > tolerance)
    assert differ.mean() <= share


@pytest.mark.row("`IsingLasso` fit, {name}")
@pytest.mark.parametrize("name", ["adhd", "epi"])
def test_against_isingfit(race, tmp_path, name):
    X, call = table(name), "IsingFit::IsingFit(x, plot = FALSE, progressbar = FALSE)$weiadj"
    with r_network(call, X, tmp_path) as isingfit:
        ours, peers = partial(IsingLasso().fit, X), {"IsingFit": isingfit}
        race(ours, peers, partial(agree, 0, 0.005), target=15, trials=2)


def regression(X, y):
    """Return the slopes with the least EBIC, on the same penalties and by the same rule to stop."""
    (n, p), shares = X.shape, np.full(len(X), 1 / len(X))
    Z, scales = reference.standardised(X, shares)
    null, gradient, _ = reference.loss(Z, y, shares, np.zeros(p), np.log(y.mean() / (1 - y.mean())))
    # saga is slower, even with warm starts. Scaling the intercept all but frees it of the penalty.
    model = LogisticRegression(
        l1_ratio=1, solver="liblinear", intercept_scaling=100, max_iter=10_000, random_state=0
    )
    best, chosen, last = 2 * n * null, np.zeros(p), null
    for k, penalty in enumerate(abs(gradient).max() * np.geomspace(1, 1e-4, 100)[1:], 1):
        slopes = model.set_params(C=1 / (n * penalty)).fit(Z, y).coef_[0]
        loss = reference.loss(Z, y, shares, slopes, model.intercept_[0])[0]
        ebic = 2 * n * loss + np.count_nonzero(slopes) * (np.log(n) + 0.5 * np.log(p))
        if ebic < best:
            best, chosen = ebic, slopes / scales
        if k >= 4 and (last - loss < 1e-5 * null or loss < 1e-3 * null):
            break
        last = loss
    return chosen


def nodewise(X):
    slopes = np.zeros((X.shape[1], X.shape[1]))
    with threadpool_limits(1):
        for node, others in enumerate(~np.eye(X.shape[1], dtype=bool)):
            slopes[node, others] = regression(X[:, others], X[:, node])
    return (slopes + slopes.T) / 2 * (slopes * slopes.T != 0)


@pytest.mark.row("`IsingLasso` fit, {name}")
@pytest.mark.parametrize("name", ["digits", "adhd"])
def test_against_scikit_learn(race, name):
    X = table(name)
    peers = {"LogisticRegression, liblinear": partial(nodewise, X)}
    race(partial(IsingLasso().fit, X), peers, partial(agree, 0.1, 0.05), trials=1)


@pytest.mark.row("`IsingLasso.bootstrap`, {name}")
@pytest.mark.filterwarnings("ignore:In .* resamples")
@pytest.mark.parametrize("name", ["adhd", "epi"])
def test_bootstrap(benchmark, report, name):
    X = table(name)
    result = benchmark.pedantic(IsingLasso(random_state=0).fit(X).bootstrap, [X])
    assert result.inclusion.max() == 1
    report(f"1,000 resamples in {benchmark.stats['median']:.0f} s")
