"""`IsingLasso`: its networks, its input and its bootstrap."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from zfree_fast import Ising, IsingLasso
from zfree_fast.networks import nodewise

from .. import datasets
from ..cases import fitted, rngs, sizes
from ..ising.cases import answers
from ..reference import lasso as reference

odd_columns = pytest.mark.filterwarnings("ignore:Some columns of X are")
gammas = st.sampled_from([0, 0.25, 1])


@pytest.fixture
def bits(rng):
    """Return 500 rows of 6 bits, with dependencies strong enough to give edges."""
    X = answers(rng, 500, 6)
    assert len(IsingLasso().fit(X).edge_list()) > 4
    return X


@odd_columns
@parametrize_with_checks([IsingLasso(binarize=0.5)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("name", "n_edges"), [("adhd", 70), ("epi", 310)])
def test_the_networks_are_isingfits(name, n_edges):
    def expected(part):
        return np.loadtxt(datasets._path(f"{name}.isingfit.{part}.csv", "expected"), delimiter=",")

    model = IsingLasso().fit(datasets.load(name))
    assert len(model.edge_list()) == n_edges
    np.testing.assert_array_equal(model.couplings_ != 0, expected("weiadj") != 0)
    np.testing.assert_allclose(model.couplings_, expected("weiadj"), atol=1e-3)
    np.testing.assert_allclose(model.thresholds_, expected("thresholds"), atol=1e-3)
    np.testing.assert_allclose(model.nodewise_couplings_, expected("asymm_tight"), atol=1e-5)
    np.testing.assert_allclose(model.lambdas_, expected("lambda"), rtol=1e-9)


@odd_columns
@given(rngs, sizes(130), sizes(70), st.sampled_from([0, 2, 20]), gammas, st.booleans())
def test_optimality_at_each_chosen_penalty(rng, n_rows, width, strength, gamma, weighted):
    X = answers(rng, n_rows, width, strength)
    weights = np.exp(rng.normal(1, 2, n_rows)) if weighted else np.ones(n_rows)
    weights[0] += 2 * weighted  # Weights that add up to about 1 are refused.
    model = IsingLasso(gamma=gamma).fit(X, sample_weight=weights)
    kept, shares = np.minimum(weights @ X, weights @ (1 - X)) > 1, weights / weights.sum()
    assert not model.nodewise_couplings_[~np.outer(kept, kept) | np.eye(width, dtype=bool)].any()
    for node in np.flatnonzero(kept):
        others = kept & (np.arange(width) != node)
        Z, scales = reference.standardised(X[:, others], shares)
        slopes, penalty = model.nodewise_couplings_[node, others], model.lambdas_[node]
        intercept = model.thresholds_[node] + shares @ X[:, others] @ slopes
        _, gradient, by_intercept = reference.loss(
            Z, X[:, node], shares, scales * slopes, intercept
        )
        worst = reference.violation(gradient, slopes, penalty).max(initial=abs(by_intercept))
        assert worst <= 1e-5 * penalty + 1e-12


def assert_chooses_as_the_reference(X, weights, gamma):
    model = IsingLasso(gamma=gamma).fit(X, sample_weight=weights)
    penalty, slopes = reference.chosen(X[:, 1:], X[:, 0], weights, gamma)
    assert model.lambdas_[0] == pytest.approx(penalty)
    np.testing.assert_array_equal(model.nodewise_couplings_[0, 1:] != 0, slopes != 0)
    np.testing.assert_allclose(model.nodewise_couplings_[0, 1:], slopes, atol=1e-3)
    return slopes


@settings(max_examples=12)
@given(rngs, st.integers(100, 400), st.integers(2, 12), gammas)
def test_the_least_ebic_is_chosen(rng, n_rows, width, gamma):
    assert_chooses_as_the_reference(answers(rng, n_rows, width), rng.uniform(1, 3, n_rows), gamma)


@pytest.mark.parametrize("width", [41, 42])
def test_the_path_is_shorter_if_rows_are_fewer_than_predictors(rng, width):
    X = rng.integers(2, size=(40, width))
    X[:, 0] = X[:, 1] ^ (np.arange(40) < 3)
    assert assert_chooses_as_the_reference(X, np.ones(40), 0.25).any()


def test_rules_and_gamma(rng):
    X = answers(rng, 200, 15)
    both, either = IsingLasso().fit(X), IsingLasso(rule="or").fit(X)
    slopes = both.nodewise_couplings_
    np.testing.assert_array_equal(either.couplings_, (slopes + slopes.T) / 2)
    np.testing.assert_array_equal(both.couplings_, either.couplings_ * (slopes * slopes.T != 0))
    counts = [len(model.edge_list()) for model in (IsingLasso(gamma=3).fit(X), both, either)]
    assert counts[0] < counts[1] < counts[2]


@odd_columns
@pytest.mark.filterwarnings("ignore:In .* resamples")
@pytest.mark.parametrize("shape", [(150, 8), (20, 25), (12, 40)])
def test_whole_weights_repeat_rows(rng, shape):
    X, counts = answers(rng, *shape), rng.integers(4, size=shape[0])
    model, repeated = IsingLasso(random_state=0), rng.permutation(X.repeat(counts, axis=0))
    expected = fitted(model.fit(repeated)), model.lambdas_, model.bootstrap(repeated, 3)
    model.fit(X, sample_weight=counts)
    actual = fitted(model), model.lambdas_, model.bootstrap(X, 3, sample_weight=counts)
    np.testing.assert_equal(actual, expected)


def test_a_table_too_large_to_merge(rng, monkeypatch):
    X, weights = answers(rng, 300, 9), rng.integers(3, size=300)
    expected = fitted(IsingLasso().fit(X, sample_weight=weights))
    monkeypatch.setattr("zfree_fast.runtime.rows._MERGED_ROWS", 10)
    for table in sparse.csr_array(X), 1.0 + X:
        model = IsingLasso().fit(table, sample_weight=weights)
        np.testing.assert_allclose(fitted(model), expected, atol=1e-5)


def test_recoding_keeps_the_distribution(bits):
    plain, spin = IsingLasso().fit(bits), IsingLasso().fit(2 * bits - 1)
    words = IsingLasso(levels=("never", "at times")).fit(np.where(bits, "At times ", "never"))
    assert (spin.coding_, words.coding_, spin.levels_) == ("spin", "binary", (-1, 1))
    np.testing.assert_array_equal(fitted(words), fitted(plain))
    np.testing.assert_array_equal(fitted(IsingLasso(binarize=2).fit(1 + 3 * bits)), fitted(plain))
    np.testing.assert_allclose(spin.log_likelihood(2 * bits - 1), plain.log_likelihood(bits))
    np.testing.assert_array_equal(4 * spin.nodewise_couplings_, plain.nodewise_couplings_)
    upper = spin.bootstrap(2 * bits - 1, 3, 0).upper
    np.testing.assert_array_equal(4 * upper, plain.bootstrap(bits, 3, 0).upper)


def test_a_fitted_network_is_an_ising_model(bits):
    model, gaps = IsingLasso(random_state=0).fit(bits), np.where(np.eye(6), np.nan, bits[:6])
    twin = Ising.from_parameters(model.couplings_, model.fields_, random_state=0)
    for name, argument in ("score", bits), ("sample", 9), ("gibbs", bits), ("impute", gaps):
        np.testing.assert_array_equal(getattr(model, name)(argument), getattr(twin, name)(argument))


def test_rare_columns_are_left_out_by_name(bits):
    once = np.arange(500) == 7
    frame = pd.DataFrame(bits, columns=list("abcdef")).assign(none=0, once=once, most=~once)
    with pytest.warns(UserWarning, match="one minority value.*'none', 'once', 'most'") as caught:
        model = IsingLasso().fit(frame)
    assert [each.filename for each in caught] == [__file__]
    rest = IsingLasso().fit(bits)
    np.testing.assert_allclose(model.couplings_, np.pad(rest.couplings_, (0, 3)), atol=1e-9)
    np.testing.assert_allclose(model.lambdas_, np.pad(rest.lambdas_, (0, 3)))
    np.testing.assert_allclose(model.fields_[6:], np.log([0.5 / 500.5, 1.5 / 499.5, 499.5 / 1.5]))


def test_tiny_tables(bits):
    with pytest.warns(UserWarning, match="constant"):
        model = IsingLasso().fit([[0, 1]])
    assert (model.nodewise_couplings_.shape, model.n_iter_) == ((2, 2), 1)
    assert pd.DataFrame(model.edge_list()).shape == (0, 3)
    assert expit(IsingLasso().fit(bits[:, :1]).fields_) == pytest.approx(bits[:, 0].mean())
    lopsided = IsingLasso().fit([[0], [1]], sample_weight=[3, 1e11])
    assert lopsided.fields_ == pytest.approx(np.log(1e11 / 3))
    independent = IsingLasso().fit([[0, 0], [0, 1], [1, 0], [1, 1]])
    assert not fitted(independent).any()
    pair = IsingLasso().fit([[0, 0], [1, 1], [0, 1], [1, 0]], sample_weight=[400, 400, 100, 100])
    assert pair.couplings_[0, 1] == pytest.approx(np.log(16), abs=0.05)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_copy_is_linked_to_its_original_alone(bits, sign):
    X = np.column_stack([bits, bits[:, 2] if sign > 0 else 1 - bits[:, 2]])
    with pytest.warns(UserWarning, match="duplicates or exact opposites: 2 and 6"):
        model = IsingLasso(rule="or").fit(X)
    assert np.flatnonzero(model.couplings_[6]).tolist() == [2]
    assert 10 < sign * model.couplings_[2, 6] < 20


@pytest.mark.parametrize(
    ("name", "value"), [("gamma", -1), ("gamma", np.nan), ("rule", True), ("n_threads", 0)]
)
def test_bad_arguments_are_named(bits, name, value):
    for call in IsingLasso.fit, IsingLasso.bootstrap:
        with pytest.raises(ValueError, match=f"{name} must be"):
            call(IsingLasso(**{name: value}), bits)


def test_an_interrupted_fit_keeps_the_last(bits, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = IsingLasso().fit(bits[:, :4])
    before = fitted(model)
    monkeypatch.setattr(nodewise, "advance", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(bits)
    np.testing.assert_equal((fitted(model), model.n_features_in_), (before, 4))


def test_a_path_that_runs_out_of_steps_is_named(bits, monkeypatch):
    def falter(*arguments, advance=nodewise.advance):
        advance(*arguments)
        arguments[-1].unconverged[3] = True

    monkeypatch.setattr(nodewise, "advance", falter)
    with pytest.warns(ConvergenceWarning, match="did not converge: 3"):
        IsingLasso().fit(bits)


@pytest.mark.parametrize("model", [IsingLasso(), Ising(l1=5, graph=sparse.eye_array(6, k=1))])
def test_pandas_and_networkx_take_the_edge_list(bits, model):
    names, graph = list("uvwxyz"), nx.Graph()
    edges = model.fit(pd.DataFrame(bits, columns=names)).edge_list()
    graph.add_nodes_from(names)
    graph.add_weighted_edges_from(edges)
    np.testing.assert_array_equal(
        nx.to_numpy_array(graph), sparse.csr_array(model.couplings_).toarray()
    )
    frame = pd.DataFrame(edges)
    assert list(frame) == ["source", "target", "weight"]
    assert frame["weight"].abs().is_monotonic_decreasing
    assert len(frame) == graph.number_of_edges() > 0
    assert model.edge_list("UVWXYZ")[0].source == edges[0].source.upper()
    numbered = model.fit(pd.DataFrame(bits, columns=np.arange(1, 7))).edge_list()
    np.testing.assert_array_equal(numbered.source - 1, model.fit(bits).edge_list().source)


def test_the_bootstrap_summarises_fits_to_resamples(rng):
    X = answers(rng, 120, 7)
    model, names = IsingLasso(rule="or"), list("abcdefg")
    frame = pd.DataFrame(X, columns=names)
    result = model.bootstrap(frame, 25, np.random.default_rng(1), confidence_level=0.8)
    assert vars(model) == model.get_params()

    rows, counts = np.unique(X, axis=0, return_counts=True)  # in the order that merging leaves
    draws = np.random.default_rng(1).multinomial(120, counts / 120, 25)
    fits = np.array([model.fit(rows.repeat(draw, axis=0)).couplings_ for draw in draws])
    np.testing.assert_allclose(result.networks, fits, rtol=1e-3)
    np.testing.assert_allclose(
        [result.lower, result.upper], np.quantile(result.networks, [0.1, 0.9], axis=0)
    )
    np.testing.assert_array_equal(result.inclusion, (fits != 0).mean(axis=0))
    assert result.n_degenerate == 0
    whole = model.fit(X).couplings_
    assert len(result.edges) == np.triu(fits.any(axis=0) | (whole != 0)).sum()
    for source, target, *values in result.edges:
        at = names.index(source), names.index(target)
        assert values == [whole[at], result.lower[at], result.upper[at], result.inclusion[at]]


def test_resamples_that_lose_a_rare_column_are_counted(bits):
    frame = pd.DataFrame(bits, columns=list("abcdef")).assign(rare=np.arange(500) < 2)
    with pytest.warns(UserWarning, match=r"In \d+ of the 200 resamples.*: 'rare'\."):
        result = IsingLasso().bootstrap(frame, 200, random_state=0)
    assert result.n_degenerate / 200 == pytest.approx(3 * np.exp(-2), abs=0.1)  # Poisson, 0 or 1
    assert np.isfinite([result.lower, result.upper]).all()


def test_a_bootstrap_with_no_edges():
    result = IsingLasso(gamma=99).bootstrap(
        np.tile([[0, 0, 1], [0, 1, 0], [1, 0, 0], [1, 1, 1]], (9, 1)), 2, 0
    )
    assert (pd.DataFrame(result.edges).shape, result.inclusion.tolist()) == ((0, 6), [[0] * 3] * 3)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_resamples", 0),
        ("confidence_level", 95),
        ("sample_weight", 1e-9),
        ("sample_weight", 1e30),
    ],
)
def test_the_bootstraps_arguments_are_checked(bits, name, value):
    with pytest.raises(ValueError, match=name):
        IsingLasso().bootstrap(bits, **{name: value})


def test_progress_bars(capsys, bits):
    IsingLasso().bootstrap(bits, 3)
    assert capsys.readouterr() == ("", "")
    IsingLasso(verbose=1).bootstrap(bits, 3)
    shown = capsys.readouterr().err
    assert "6/6" in shown
    assert "3/3" in shown
