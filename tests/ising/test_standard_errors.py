"""An Ising model's standard errors."""

import numpy as np
import pytest
from scipy import sparse

from zfree_fast import Ising

from ..reference.networks import Spins


def flat(couplings, fields):
    couplings = sparse.csr_array(couplings).toarray()
    return np.append(couplings[np.triu_indices(len(fields), 1)], fields)


@pytest.fixture
def X(rng):
    spins = Spins(5)
    return spins.draw(spins.truth(rng), 1500, rng)


@pytest.mark.parametrize(
    ("method", "n_fits"), [("auto", 150), ("ratio_matching", 150), ("sml", 12)]
)
def test_intervals_cover(method, n_fits):
    spins, covered = Spins(8), []
    for rng in map(np.random.default_rng, range(n_fits)):
        X = spins.draw(truth := spins.truth(rng), 1000, rng)
        model = Ising(method=method, random_state=rng, n_threads=1).fit(X)
        errors = flat(*model.standard_errors(X))
        covered.append(abs(flat(model.couplings_, model.fields_) - truth) < 1.96 * errors)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02 if n_fits > 100 else 0.04)


def test_one_pair_has_the_error_of_a_log_odds_ratio():
    X, counts = [[0, 0], [0, 1], [1, 0], [1, 1]], np.array([40, 10, 25, 30])
    for method in "pseudolikelihood", "ratio_matching":
        errors = (
            Ising(method=method, l2=0, tol=1e-8).fit(X, None, counts).standard_errors(X, counts)
        )
        assert errors.couplings[0, 1] == pytest.approx(np.sqrt((1 / counts).sum()))


@pytest.mark.parametrize("graph", [None, sparse.eye_array(5, k=1)])
@pytest.mark.parametrize("recode", [lambda x: x, lambda x: 2 * x - 1])
def test_the_sandwich_agrees_with_resamples(X, graph, recode):
    model = Ising(method="pseudolikelihood", graph=graph).fit(X := recode(X))
    errors = model.standard_errors(X)
    assert sparse.issparse(errors.couplings) == sparse.issparse(graph)
    resampled = model.set_params(l1=1e-9).standard_errors(X, n_resamples=300)
    np.testing.assert_allclose(flat(*errors), flat(*resampled), rtol=0.15)
    edges = model.edge_list(standard_errors=errors)
    assert edges[0].stderr == errors.couplings[edges[0].source, edges[0].target]


def test_the_likelihoods_hessian_may_come_from_draws(X, monkeypatch):
    model = Ising(method="sml", n_iter=5, random_state=0).fit(X)
    exact = flat(*model.standard_errors(X))
    monkeypatch.setattr("zfree_fast.ising.standard_errors._MOST_ENUMERATED_BITS", 0)
    np.testing.assert_allclose(flat(*model.standard_errors(X)), exact, rtol=0.05)


def test_missing_values_widen_the_errors(rng, X):
    incomplete = np.where(rng.random(X.shape) < [0.5, 0.5, 0, 0, 0], np.nan, X)
    whole, wider = (Ising().fit(x).standard_errors(x, n_resamples=40) for x in (X, incomplete))
    ratios = wider.couplings[[0, 3], [1, 4]] / whole.couplings[[0, 3], [1, 4]]
    assert ratios == pytest.approx([2, 1], rel=0.3)


def test_a_constant_column_has_none(X):
    with pytest.warns(UserWarning, match="constant"):
        model = Ising().fit(padded := np.column_stack([X, np.ones(len(X))]))
    couplings, fields = model.standard_errors(padded)
    assert np.isnan([*couplings[5, :5], fields[5]]).all()
    np.testing.assert_allclose(fields[:5], Ising().fit(X).standard_errors(X).fields, rtol=1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"method": "sml"}, {"method": "ratio_matching"}, {"l1": 1e-9}]
)
@pytest.mark.parametrize("recode", [lambda x: x, lambda x: 1 - 2 * x])
def test_independent_rare_bits_are_seldom_significant(rng, options, recode):
    X = rng.random((1000, 12)) < 0.03
    X[:, 1] = np.where(rng.random(1000) < 0.6, X[:, 0], X[:, 1])
    model = Ising(l2=1, random_state=0, **options).fit(X := recode(X))
    errors = model.standard_errors(X, n_resamples=20)
    z = abs(flat(model.couplings_, model.fields_) / flat(*errors))[:66]
    assert z[0] > 4
    assert np.mean(z[1:] > 1.96) < 0.1


def test_their_bootstrap_intervals_hold_zero(rng):
    X = rng.random((1000, 12)) < 0.03
    edges = Ising(method="pseudolikelihood", l2=1).bootstrap(X, 40, 0).edges
    assert np.mean((edges.lower > 0) | (edges.upper < 0)) < 0.1


def test_too_many_parameters_are_refused():
    model = Ising.from_parameters(np.zeros((1500, 1500)), np.zeros(1500))
    with pytest.raises(MemoryError, match="sandwich of 1,125,750 parameters"):
        model.standard_errors(np.eye(1500))
