"""Default fits, judged as distributions: by their likelihood, and by their draws."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

import zfree_fast as zf

from .. import datasets
from ..cases import two_modes
from ..reference.models import all_states

SEEDS = pytest.mark.parametrize("seed", range(2))
BINARY = pytest.mark.parametrize("kind", [zf.BernoulliRBM, zf.Ising])


def clusters(seed, width, shares, flips=0.04, n_rows=2000):
    """Return noisy copies of some patterns, and their mean log-likelihood under that process."""
    rng = np.random.default_rng(seed)
    patterns = rng.random((len(shares), width)) < 0.5
    patterns[1] = ~patterns[0]
    X = patterns[rng.choice(len(shares), n_rows, p=shares)] ^ (rng.random((n_rows, width)) < flips)
    wrong = (X[:, None] ^ patterns).sum(axis=2)
    logs = np.log(shares) + wrong * np.log(flips) + (width - wrong) * np.log1p(-flips)
    return X, logsumexp(logs, axis=1).mean()


def worst_marginal(model, X):
    return abs(model.sample(6000, random_state=0).mean(axis=0) - X.mean(axis=0)).max()


def exact_moments(model):
    states = all_states(model.n_features_in_).astype(float)
    return states.T * np.exp(model.log_likelihood(states)) @ states


@SEEDS
@BINARY
@pytest.mark.parametrize(("width", "shares"), [(18, [0.25, 0.75]), (40, [0.2, 0.3, 0.5])])
def test_clusters_get_their_shares(kind, width, shares, seed):
    X, truth = clusters(seed, width, shares)
    model = kind(random_state=seed).fit(X)
    model.log_partition(X, n_temperatures=4000)  # a standard error under 0.1 is enough here
    assert model.log_likelihood(X).mean() > truth - 0.4
    assert worst_marginal(model, X) < 0.05


@pytest.mark.parametrize("seed", [0, 4])
@pytest.mark.parametrize(("epochs", "loss"), [(10, 4), (30, 1)])
def test_an_rbm_keeps_clusters_that_are_hundreds_of_bits_apart(epochs, loss, seed):
    X, truth = clusters(seed, 300, [0.3, 0.7])
    model = zf.BernoulliRBM(20, n_iter=epochs, random_state=seed).fit(X)
    assert model.log_likelihood(X).mean() > truth - loss  # of the 150 that one cluster would lose
    assert worst_marginal(model, X) < 0.07


@pytest.mark.parametrize(("n_rows", "seed"), [(500, 1), (500, 3), (2000, 4)])
def test_an_rbm_draws_many_distant_clusters_and_no_blends(n_rows, seed):
    X, _ = clusters(seed, 784, [0.1] * 10, n_rows=n_rows)
    model = zf.BernoulliRBM(40, random_state=seed).fit(X)
    draws = model.sample(1000, random_state=0)
    assert model.n_iter_ == 10
    assert abs(draws.mean(axis=0) - X.mean(axis=0)).max() < 0.15
    assert np.mean(cdist(draws, X[:200], "hamming").min(axis=1) > 0.2) < 0.02


def test_no_single_chain_sets_the_shares_of_a_sample():
    rng = np.random.default_rng(512)
    far = rng.random(3000) < 0.25
    X = rng.normal(size=(3000, 2)) + np.outer(far, [0, 12])
    model = zf.GaussianRBM(30, random_state=5).fit(X)
    shares = [(model.sample(6000)[:, 1] > 6).mean() for _ in range(15)]
    assert shares == pytest.approx([far.mean()] * 15, abs=0.05)


@SEEDS
@pytest.mark.parametrize("chunk", [50, 1000])
def test_a_stream_needs_no_schedule(chunk, seed):
    X, truth = clusters(seed, 18, [0.25, 0.75], n_rows=10_000)
    model = zf.BernoulliRBM(32, random_state=seed)
    for start in range(0, len(X), chunk):
        model.partial_fit(X[start : start + chunk])
    assert model.log_likelihood(X).mean() > truth - 0.4
    assert worst_marginal(model, X) < 0.07


@pytest.mark.parametrize("method", ["auto", "sml"])
@pytest.mark.parametrize(
    ("gap", "units", "seed"), [(9, 16, 0), (20, 16, 0), (12, 30, 0), (12, 30, 6)]
)
def test_far_apart_real_modes_get_their_shares(gap, units, seed, method):
    rng = np.random.default_rng(gap)
    far = rng.random(3000) < 0.25
    X = rng.normal(size=(3000, 2)) + np.outer(far, [0, gap])
    model = zf.GaussianRBM(units, method=method, random_state=seed).fit(X)
    assert (model.sample(6000)[:, 1] > gap / 2).mean() == pytest.approx(far.mean(), abs=0.04)


def test_a_moment_matched_pseudolikelihood_is_kept(bits):
    model, plain = zf.Ising().fit(bits), zf.Ising(method="pseudolikelihood").fit(bits)
    assert model.method_ == "pseudolikelihood"
    np.testing.assert_array_equal(model.couplings_, plain.couplings_)


@pytest.mark.parametrize("arguments", [{"l2": 300}, {"l1": 20}, {"graph": np.eye(6, k=1)}])
def test_a_penalty_or_a_graph_is_not_taken_for_a_poor_fit(rng, arguments):
    X = (rng.random((2000, 6)) < 0.35) ^ (rng.random((2000, 1)) < 0.5)
    assert zf.Ising(**arguments).fit(X).method_ == "pseudolikelihood"


@pytest.mark.parametrize("l2", [0, 100])
def test_sml_meets_the_conditions_of_greatest_likelihood(bits, l2):
    model = zf.Ising(method="sml", l2=l2, random_state=0).fit(bits)
    pull = l2 * model.couplings_ / len(bits)
    gaps = exact_moments(model) + pull - bits.T.astype(float) @ bits / len(bits)
    assert abs(gaps).max() < 0.004


def test_sml_after_pseudolikelihood_keeps_a_graph_and_zeros():
    X, graph = two_modes(16), sparse.csr_array(np.tri(16, k=-1) * (np.arange(16) != 3))
    on_graph = zf.Ising(graph=graph).fit(X)
    lasso, plain = (zf.Ising(l1=4, method=name).fit(X) for name in ("auto", "pseudolikelihood"))
    assert on_graph.method_ == lasso.method_ == "sml"
    assert not on_graph.couplings_.toarray()[(graph + graph.T).toarray() == 0].any()
    assert (plain.couplings_ == 0).sum() > 16
    assert not lasso.couplings_[plain.couplings_ == 0].any()
    assert max(worst_marginal(on_graph, X), worst_marginal(lasso, X)) < 0.03


@pytest.mark.parametrize("kind", [zf.Ising, zf.IsingLasso])
def test_a_default_fit_repeats_without_a_seed(kind):
    first, second = (kind(n_threads=count).fit(two_modes(30)) for count in (1, 2))
    np.testing.assert_array_equal(first.fields_, second.fields_)
    np.testing.assert_array_equal(first.couplings_, second.couplings_)


@pytest.mark.parametrize("method", ["auto", "sml"])
def test_sml_takes_mapped_files_and_dask_arrays(tmp_path, method):
    X = two_modes(16).astype(np.uint8)
    np.save(path := tmp_path / "bits.npy", X)
    for table in np.load(path, mmap_mode="r"), da.from_array(X, chunks=(700, -1)):
        model = zf.Ising(method=method, random_state=0).fit(table)
        assert model.method_ == "sml"
        assert worst_marginal(model, X) < 0.03


@BINARY
def test_weights_set_the_shares(kind):
    X = two_modes(16)
    weights = np.where(X.mean(axis=1) > 0.5, 4.0, 1.0)
    draws = kind(random_state=0).fit(X, sample_weight=weights).sample(6000)
    assert draws.mean() == pytest.approx(np.average(X.mean(axis=1), weights=weights), abs=0.03)


@pytest.mark.parametrize("width", [16, 24, 40])  # by a table, by exact draws, and by annealing
def test_the_lasso_has_the_marginals_and_keeps_the_intercepts(width):
    X = two_modes(width)
    model = zf.IsingLasso().fit(X)
    assert worst_marginal(model, X) < 0.03
    # An intercept is free, so its regression's predictions have the column's marginal.
    odds = model.thresholds_ + X @ model.nodewise_couplings_.T
    np.testing.assert_allclose((1 / (1 + np.exp(-odds))).mean(axis=0), X.mean(axis=0), atol=1e-4)


@pytest.mark.parametrize("call", ["sample", "log_likelihood"])
def test_a_chosen_method_that_misses_the_marginals_says_so(tmp_path, call):
    X = pd.DataFrame(two_modes(20)).add_prefix("item ")
    model = zf.Ising(method="pseudolikelihood").fit(X)
    assert model.method_ == "pseudolikelihood"
    model.save(path := tmp_path / "model.npz")
    for each in model, zf.load(path):
        with pytest.warns(UserWarning, match="column 'item .* of the rows.*method='auto'"):
            getattr(each, call)(5 if call == "sample" else X)
    model.fields_ = model.fields_ + 1  # no longer the fit's, so no more is said
    getattr(model, call)(5 if call == "sample" else X)


def test_classic_sml_names_its_remedy():
    model = zf.BernoulliRBM(8, n_chains=10, n_temperatures=1, random_state=0).fit(two_modes(20))
    with pytest.warns(UserWarning, match="the default n_chains and n_temperatures"):
        model.sample()


def test_log_partition_finds_a_mode_that_only_the_rows_show():
    """A narrow well of 60 bits holds most of Z, and chains from fair coins never fall into it."""
    width, slope, units = 60, 4.0, 30
    weights, hidden = np.zeros((units, width)), np.zeros(units)
    weights[0], hidden[0] = slope, 45 - slope * width
    model = zf.BernoulliRBM.from_parameters(weights, np.zeros(width), hidden, random_state=0)
    truth = np.logaddexp(width * np.log(2), hidden[0] + width * np.logaddexp(0, slope))
    X = np.random.default_rng(0).random((2000, width)) < 0.5
    X[:2] = True  # too few to be a cluster
    value, stderr, _ = model.log_partition(X)
    assert value == pytest.approx(truth + (units - 1) * np.log(2), abs=0.1)
    assert stderr < 0.1


@SEEDS
@pytest.mark.parametrize("method", ["auto", "sml"])
def test_a_ferromagnet_points_both_ways(method, seed):
    X = datasets.load("ferromagnet")
    model = zf.Ising(method=method, random_state=seed).fit(X)
    assert (model.sample(3000).sum(axis=1) > 0).mean() == pytest.approx(0.5, abs=0.08)
    assert model.log_likelihood(X).mean() > -7


def test_neurons_fire_as_often_as_in_the_data():
    train, test = datasets.train_test("spikes50")
    model = zf.Ising().fit(train)
    assert model.sample(4000, random_state=0).mean() == pytest.approx(train.mean(), rel=0.1)
    assert model.log_likelihood(test).mean() > -12.45


@pytest.mark.parametrize("kind", [zf.Ising, zf.IsingLasso])
def test_symptoms_have_their_marginals(kind):
    X = datasets.load("adhd")
    assert worst_marginal(kind().fit(X), X) < 0.04


@pytest.mark.parametrize(
    ("name", "units", "least", "slack"), [("mushrooms", 20, -18.5, 0.05), ("mnist", 16, -145, 0.06)]
)
def test_a_small_rbm_on_public_data(name, units, least, slack):
    train, test = datasets.train_test(name)
    model = zf.BernoulliRBM(units, random_state=0).fit(train[:10_000])
    assert model.log_likelihood(test).mean() > least
    assert worst_marginal(model, train[:10_000]) < slack
