"""Fitting and scoring rows with missing values."""

import itertools
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.base import clone

from zfree_fast import BernoulliRBM, GaussianMRF, Ising, IsingLasso, MixedLasso, Potts

from .. import datasets
from ..cases import METHODS
from ..ising.cases import answers
from ..reference.networks import Spins, gaussian_em

MODELS = [
    Ising(binarize=2.5),
    IsingLasso(binarize=2.5),
    BernoulliRBM(3, binarize=2.5, n_iter=2, random_state=0),
    Potts(method="pseudolikelihood"),
    GaussianMRF(),
    GaussianMRF(l1="ebic"),
    MixedLasso(kinds=["real", "count", "categorical", "real"]),
]
every_model = pytest.mark.parametrize("model", MODELS, ids=lambda each: type(each).__name__)
pytestmark = pytest.mark.filterwarnings("ignore:EBIC chose the densest")


def learned(model, X, **options):
    model = clone(model).fit(X, **options)
    names = "couplings_", "components_", "precision_", "weights_"
    return next(getattr(model, name) for name in names if hasattr(model, name))


def punched(rng, X, share, *, is_driven=False):
    """Return rows with values missing at random, or more often where the first three are high."""
    chances = np.full(X.shape, share)
    if is_driven:
        chances[:, :3] = 0
        chances *= 0.1 + X[:, :3].sum(axis=1, keepdims=True) ** 1.5
        chances = np.minimum(chances * share / chances.mean(), 0.9)
    return np.where(rng.random(X.shape) < chances, np.nan, X)


@pytest.fixture
def likert(rng):
    traits = rng.normal(size=(300, 1)) + rng.normal(size=(300, 4))
    return np.clip(np.rint(2.5 + traits), 1, 4)


@pytest.mark.parametrize("share", [0.1, 0.3])
@pytest.mark.parametrize("is_driven", [False, True])
def test_an_ising_model_is_as_near_the_truth_as_exact_ems(share, is_driven):
    spins, divergences = Spins(10), []
    for rng in map(np.random.default_rng, range(5)):
        exact = spins.log_p(truth := spins.truth(rng))
        X = punched(rng, spins.draw(truth, 1000, rng), share, is_driven=is_driven)
        fits = Ising().fit(X).log_likelihood(spins.states), spins.log_p(spins.em(X, 0.5))
        divergences.append([np.exp(exact) @ (exact - each) for each in fits])
    ours, theirs = np.mean(divergences, axis=0)
    assert ours < 1.15 * theirs


@pytest.mark.parametrize("is_driven", [False, True])
def test_imputed_values_are_no_evidence_for_edges(is_driven):
    spins, false, true = Spins(10), np.zeros(2), []
    for rng in map(np.random.default_rng, range(20)):
        X = spins.draw(truth := spins.truth(rng), 1000, rng)
        tables = X, punched(rng, X, 0.3, is_driven=is_driven)
        found = np.array([IsingLasso().fit(each).couplings_[spins.pairs] != 0 for each in tables])
        false += found[:, truth[:45] == 0].sum(axis=1)
        true += found[1, truth[:45] != 0].tolist()
    assert false[1] <= 1.5 * false[0]
    assert np.mean(true) > 0.7


@pytest.mark.parametrize("model", [Ising(method=name, random_state=0) for name in METHODS])
def test_every_method_corrects_for_which_values_are_missing(rng, model):
    """The second value is mostly missing where the first is on, and they mostly agree."""
    X = 1.0 * ((rng.random((2000, 1)) < 0.5) ^ (rng.random((2000, 2)) < 0.1))
    X[(X[:, 0] == 1) & (rng.random(2000) < 0.7), 1] = np.nan
    assert model.fit(X).sample(20_000).mean(axis=0) == pytest.approx([0.5, 0.5], abs=0.06)


@pytest.mark.parametrize("model", [Potts(), BernoulliRBM(4, random_state=0)])
def test_other_models_do_too(rng, model):
    X = 1.0 * ((rng.random((2000, 1)) < 0.5) ^ (rng.random((2000, 4)) < 0.1))
    X[(X[:, 0] == 1) & (rng.random(2000) < 0.7), 1:3] = np.nan
    assert model.fit(X).sample(20_000).mean(axis=0) == pytest.approx([0.5] * 4, abs=0.06)


@pytest.mark.parametrize("kind", ["real", "count", "categorical"])
def test_a_mixed_network_is_near_the_complete_rows(rng, kind):
    X = rng.normal(size=(3000, 4)).cumsum(axis=1)
    X[:, 2] = np.digitize(X[:, 2], [-1, 1])
    model = MixedLasso(kinds={2: kind})
    incomplete = np.where((X[:, :1] > 0) & (rng.random(X.shape) < [0, 0.5, 0.5, 0.5]), np.nan, X)
    np.testing.assert_allclose(learned(model, incomplete), learned(model, X), atol=0.06, rtol=0.15)


def test_a_gaussian_has_the_greatest_likelihood(rng):
    X = punched(rng, rng.normal(size=(80, 4)).cumsum(axis=1) * [1, 10, 1e3, 0.1] + 50, 0.2)
    model, (mean, covariance) = GaussianMRF().fit(X), gaussian_em(X, 60)
    np.testing.assert_allclose(model.location_, mean, rtol=1e-5)
    np.testing.assert_allclose(np.linalg.inv(model.precision_), covariance, rtol=1e-4)
    by_nce = GaussianMRF(method="nce", random_state=0).fit(X)
    np.testing.assert_allclose(by_nce.partial_correlations_, model.partial_correlations_, atol=0.15)


@pytest.mark.parametrize("options", [{}, {"l2": 5}, {"l1": "ebic"}, {"graph": np.eye(12, k=1)}])
def test_a_gaussian_needs_no_complete_row(rng, options):
    X = rng.normal(size=(600, 12)).cumsum(axis=1)
    incomplete = np.where(np.arange(600)[:, None] % 3 == np.arange(12) % 3, np.nan, X)
    model = GaussianMRF(**options)
    assert model.fit(incomplete).score(X) > clone(model).fit(X).score(X) - 0.5


def test_a_gaussian_scores_and_imputes_the_missing_values(rng):
    model = GaussianMRF(random_state=0).fit(rng.normal(size=(50, 3)).cumsum(axis=1))
    mean, covariance = model.location_, np.linalg.inv(model.precision_)
    X = np.array([[2, np.nan, np.nan], [np.nan] * 3, [1, 2, 3]])
    first, whole = (
        multivariate_normal(mean[0], covariance[0, 0]),
        multivariate_normal(mean, covariance),
    )
    expected = [first.logpdf(2), 0, whole.logpdf(X[2])]
    np.testing.assert_allclose(
        [model.score_samples(X), model.log_likelihood(X)], [expected] * 2, atol=1e-9
    )
    slopes = covariance[0] / covariance[0, 0]
    filled = model.impute(pd.DataFrame(X))
    np.testing.assert_allclose(filled, [mean + slopes * (2 - mean[0]), mean, X[2]])
    draws = model.impute(np.tile(X[0], (20_000, 1)), how="sample")
    np.testing.assert_allclose(
        np.cov(draws.T), covariance - np.outer(slopes, covariance[0]), atol=0.06
    )


@every_model
def test_blank_rows_and_rows_of_no_weight_change_nothing(rng, likert, model):
    for X in likert, punched(rng, likert, 0.1):
        padded = np.insert(X, [0, 7, 7, 300], np.nan, axis=0)
        np.testing.assert_array_equal(learned(model, padded), learned(model, X))
    weights = np.r_[np.ones(300), np.zeros(9)]
    ignored = learned(model, np.vstack([X, X[:9]]), sample_weight=weights)
    np.testing.assert_allclose(ignored, learned(model, X), atol=1e-9)


@every_model
def test_every_way_to_write_a_missing_value(rng, likert, model):
    X = punched(rng, likert, 0.1)
    expected, coded = learned(model, X), np.nan_to_num(X, nan=-99).astype(int)
    text = np.where(np.isnan(X), " Refused", coded.astype(str))
    tables = [pd.DataFrame(X).astype("Int64"), pl.DataFrame(X).fill_nan(None), sparse.csr_array(X)]
    tables += [np.ma.masked_equal(coded, -99), coded, text, pd.DataFrame(text).astype("category")]
    for table in tables:
        actual = learned(clone(model).set_params(missing_values=[-99, "refused"]), table)
        np.testing.assert_allclose(actual, expected, atol=1e-9)


@every_model
@pytest.mark.parametrize("code", [-99, 999, -9, 98])
def test_a_code_that_is_not_listed_is_refused(rng, likert, model, code):
    frame = pd.DataFrame(punched(rng, likert, 0.1), columns=list("abcd"))
    frame.iloc[200:203, 1] = code
    for table in frame, frame.dropna().astype(int), frame.dropna().astype(str):
        with pytest.raises(ValueError, match=rf"Column 'b' .*{code}.*missing_values=\[{code}\]"):
            clone(model).fit(table)


def test_values_that_only_look_like_codes_are_observed(rng, likert):
    ages, changes = rng.integers(18, 100, 300), rng.integers(-9, 10, 300)
    X = np.column_stack([ages, changes, likert[:, 0], np.append(rng.normal(size=299), -99)])
    assert GaussianMRF().fit(X).location_ == pytest.approx(X.mean(axis=0))
    X[0, 2] = 99
    assert GaussianMRF(missing_values=None).fit(X).location_ == pytest.approx(X.mean(axis=0))


@every_model
def test_a_column_with_no_observed_values_is_named(likert, model):
    frame = pd.DataFrame(likert, columns=list("abcd"))
    with pytest.raises(ValueError, match=r"only missing values.*: 'c'\."):
        clone(model).fit(frame.assign(c=None))
    frame.loc[5:, "c"] = np.nan
    with pytest.raises(ValueError, match=r"only missing values.*: 'c'\."):
        clone(model).fit(frame, sample_weight=1.0 * (frame.index >= 5))


@pytest.mark.parametrize("model", [Potts(), MixedLasso(kinds="categorical")])
@pytest.mark.parametrize("ids", [np.arange(300), [f"p{k}" for k in range(299)] + [None]])
def test_a_row_number_is_no_category(likert, model, ids):
    with pytest.raises(ValueError, match="Column 'id' of X differs in every row"):
        model.fit(pd.DataFrame(likert, columns=list("abcd")).assign(id=ids))


@pytest.fixture(params=["Ising", "spins", "BernoulliRBM", "Potts"])
def small(request, rng):
    """Return a fitted model, and all its states."""
    sizes = [2, 3, 4, 2] if request.param == "Potts" else [2] * 5
    states = np.array(list(itertools.product(*map(range, sizes))), float)
    states = 2 * states - 1 if request.param == "spins" else states
    X = pd.DataFrame(rng.choice(states, 400, p=rng.dirichlet(np.ones(len(states)))))
    kinds = {"Potts": partial(Potts, l2=1), "BernoulliRBM": partial(BernoulliRBM, 3)}
    return kinds.get(request.param, Ising)(random_state=0).fit(X), states


@pytest.mark.parametrize(("most_exact", "error"), [(12, 1e-6), (0, 0.25)])
def test_scores_sum_out_the_missing_values(rng, small, monkeypatch, most_exact, error):
    (model, states), exact = small, small[0].log_likelihood(small[1])
    monkeypatch.setattr("zfree_fast.mcmc.missing.imputation.MOST_EXACT", most_exact)
    X = np.vstack([punched(rng, rng.choice(states, 12), 0.4), states[0], states[0] * np.nan])

    def completing(row):
        return (np.isnan(row) | (states == row)).all(axis=1)

    def marginal(row):
        return logsumexp(exact[completing(row)])

    def pseudolikelihood(row):
        others = np.where(np.eye(len(row)), np.nan, row)
        return sum(marginal(row) - marginal(each) for each in others)

    marginals = np.array(list(map(marginal, X)))
    np.testing.assert_allclose(model.log_likelihood(X), marginals, atol=error)
    np.testing.assert_allclose(
        -model.energy(X) - model.log_partition().value, marginals, atol=error
    )
    np.testing.assert_allclose(model.score_samples(X), list(map(pseudolikelihood, X)), atol=error)
    if hasattr(model, "transform"):
        means = [np.average(model.transform(states), 0, np.exp(exact) * completing(x)) for x in X]
        np.testing.assert_allclose(model.transform(X), means, atol=error)


def test_grey_rows_keep_their_values_and_their_scores(rng):
    X = rng.random((200, 6))
    model = BernoulliRBM(3, n_iter=2, random_state=0).fit(incomplete := punched(rng, X, 0.05))
    whole = ~np.isnan(incomplete).any(axis=1)
    for call in model.score_samples, model.transform, model.energy:
        np.testing.assert_allclose(call(incomplete)[whole], call(X[whole]), atol=1e-6)
    assert model.n_iter_ == 2


@pytest.mark.parametrize("n_missing", [12, 13])
def test_grey_values_inform_any_number_of_missing_ones(rng, n_missing):
    weights = rng.normal(0, 0.5, (6, 30))
    model = BernoulliRBM.from_parameters(
        weights, rng.normal(size=30), -0.3 * weights.sum(axis=1), random_state=0
    )
    X = rng.random((3, 30)) ** 2
    X[:, :n_missing], X[0, -5:] = np.nan, [0, 1, 1, 0, 1]
    calls = model.energy, model.transform, model.score_samples, partial(model.impute, how="mean")
    results = [call(X) for call in calls] + [model.impute(X)]
    for row, energy, hidden, score, mean, mode in zip(X, *results, strict=True):
        whole = np.tile(row, (1 << n_missing, 1))
        whole[:, :n_missing] = list(itertools.product([0, 1], repeat=n_missing))
        logs = -model.energy(whole)
        shares = np.exp(logs - logsumexp(logs))
        assert energy == pytest.approx(-logsumexp(logs), abs=0.15)
        assert hidden == pytest.approx(shares @ model.transform(whole), abs=0.08)
        assert mean == pytest.approx(shares @ whole, abs=0.03)
        assert mode == pytest.approx(whole[logs.argmax()])
        flips = (np.where(flip, 1 - whole, whole) for flip in np.eye(30)[n_missing:])
        odds = np.array([logsumexp(-model.energy(each)) for each in flips]) - logsumexp(logs)
        assert score == pytest.approx(-np.logaddexp(0, odds).sum(), abs=0.4)


def test_a_fit_draws_missing_values_from_the_grey_ones_beside_them(rng):
    X = np.where(rng.random((600, 1)) < 0.5, 0.9, 0.1) + rng.uniform(-0.05, 0.05, (600, 16))
    incomplete = X.copy()
    incomplete[:400, :4] = np.nan
    model = BernoulliRBM(4, random_state=0).fit(incomplete)
    assert model.impute(incomplete, how="mean") == pytest.approx(X, abs=0.2)


def test_a_selected_sample_with_missing_values_has_no_false_edges(rng):
    X = punched(rng, rng.random((8000, 8)) < 0.4, 0.1)
    X = X[np.nansum(X, axis=1) >= 4]
    assert len(IsingLasso().fit(X).edge_list()) > 20
    assert not len(IsingLasso(min_sum=4).fit(X).edge_list())


def test_heavy_rows_get_a_draw_for_each_repeat(rng):
    X = punched(rng, answers(rng, 3000, 4, 1), 0.3)
    rows, counts = np.unique(np.nan_to_num(X, nan=9), axis=0, return_counts=True)
    merged = learned(Ising(missing_values=9), rows, sample_weight=counts)
    np.testing.assert_allclose(merged, learned(Ising(), X), atol=0.08)


def test_soybean_keeps_all_its_classes():
    frame = pd.read_csv(datasets._path("soybean.csv", "tables"))
    model = Potts().fit(frame)
    assert len(model.categories_[0]) == 19
    assert not model.impute(frame).isna().any(axis=None)
    assert (model.impute(frame.assign(Class=None))["Class"] == frame["Class"]).mean() > 0.9


def test_a_gaussians_log_partition_takes_incomplete_rows(rng):
    X = np.where(rng.random((50, 3)) < 0.1, np.nan, rng.normal(size=(50, 3)))
    model = GaussianMRF().fit(X)
    assert model.log_partition(X) == model.log_partition()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_blank_rows_likelihood_is_one_for_a_large_model(rng, form):
    couplings = np.triu(rng.normal(0, 0.2, (40, 40)), 1)
    model = Ising.from_parameters(couplings + couplings.T, np.zeros(40))
    X = np.ones((3, 40))
    X[0], X[1, 1:] = np.nan, np.nan
    logs = model.log_likelihood(form(X))
    assert logs[0] == 0
    assert logs[1] != 0
    assert logs[2] == pytest.approx(model.log_likelihood(X[2:])[0], abs=0.3)
