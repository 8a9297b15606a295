"""The default Gaussian and product of experts, judged as densities and beside other tools."""

import numpy as np
import pytest
from scipy import integrate, stats
from sklearn.covariance import OAS
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris, load_wine
from sklearn.decomposition import FastICA

from zfree_fast import GaussianMRF, GaussianRBM, ProductOfExperts
from zfree_fast.continuous.experts.model import EXPERTS

from .cases import METHODS, SOURCES, amari


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kinds", [*([name] * 4 for name in SOURCES), [*SOURCES] * 2], ids="+".join)
def test_each_expert_takes_its_sources_tail(kinds, seed):
    rng = np.random.default_rng(seed)
    sources = np.column_stack([SOURCES[kind](rng, 5000) for kind in kinds])
    mixing = rng.normal(size=(len(kinds),) * 2)
    X = stats.zscore(sources) @ mixing.T
    model, peer = ProductOfExperts(random_state=seed).fit(X), FastICA(random_state=seed).fit(X)
    assert amari(model.components_ @ mixing) < 2 * amari(peer.components_ @ mixing)
    found = np.array(kinds)[abs(model.components_ @ mixing).argmax(axis=1)]
    assert model.experts_.tolist() == np.where(found == "uniform", "flat", "student").tolist()
    assert model.score(X) > GaussianMRF().fit(X).score(X)


@pytest.mark.parametrize(
    "arguments",
    [
        {"method": "score_matching"},
        {"method": "denoising_score_matching"},
        {"method": "nce"},
        {"solver": "minibatch"},
    ],
    ids=str,
)
def test_every_method_unmixes_light_and_heavy_tails(rng, arguments):
    sources = np.column_stack([SOURCES[kind](rng, 4000) for kind in ["uniform", "laplace"] * 2])
    mixing = np.eye(4) + 0.4
    model = ProductOfExperts(**arguments, random_state=0).fit(sources @ mixing.T)
    assert amari(model.components_ @ mixing) < 0.15


@pytest.mark.parametrize("n_components", [None, 5])
def test_heavy_tails_get_students_expert(rng, n_components):
    X = rng.standard_t(3, (6000, 4)) @ rng.normal(size=(4, 4))
    auto, student, logistic = (
        ProductOfExperts(n_components, expert=name, random_state=0).fit(X[:3000]).score(X[3000:])
        for name in ("auto", "student", "logistic")
    )
    assert auto > max(student - 0.03, logistic + 0.05)


def test_each_source_chooses_for_itself(rng):
    X = np.column_stack([rng.logistic(size=8000), rng.standard_t(3, 8000), rng.random(8000)])
    model = ProductOfExperts(random_state=0).fit(X)
    names = model.experts_[abs(model.components_).argmax(axis=0)]
    assert names.tolist() == ["logistic", "student", "flat"]


@pytest.mark.parametrize("method", METHODS)
def test_methods_that_students_expert_misleads_keep_the_logistic(rng, method):
    model = ProductOfExperts(method=method, random_state=0).fit(rng.lognormal(size=(2000, 2)))
    assert set(model.experts_) == {"logistic"}


def test_extra_experts_fit_light_tails_better_than_a_gaussian(rng):
    X = rng.uniform(-1, 1, (4000, 3)) @ np.tri(3)
    model = ProductOfExperts(6, random_state=0).fit(X)
    assert model.method_ == "nce"
    assert model.score(X) > GaussianMRF().fit(X).score(X)
    with pytest.raises(ValueError, match="as many experts as features"):
        model.set_params(method="likelihood").fit(X)


@pytest.mark.parametrize("expert", EXPERTS)
def test_each_expert_is_a_density_with_variance_1_that_its_draws_follow(rng, expert):
    model = ProductOfExperts(expert=expert, random_state=0).fit(rng.normal(size=(100, 1)))
    model.components_[:], model.location_[:] = 1, 0
    grid = np.linspace(-400, 400, 400_001)
    density = np.exp(model.score_samples(grid[:, None]))
    assert np.trapezoid([density, density * grid**2], grid) == pytest.approx(1, abs=1e-3)
    shares = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert (
        stats.kstest(model.sample(20_000)[:, 0], lambda x: np.interp(x, grid, shares)).pvalue
        > 0.001
    )


@pytest.mark.parametrize("density", [0.2, 0.5, 0.9])
@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_a_gaussian_on_a_graph_has_the_datas_moments_there(rng, load, density):
    X = load().data
    graph = np.triu(rng.random((X.shape[1],) * 2) < density)
    model, scales = GaussianMRF(graph=graph).fit(X), np.outer(X.std(axis=0), X.std(axis=0))
    free = graph | graph.T | np.eye(len(graph), dtype=bool)
    gaps = np.linalg.inv(model.precision_ * scales) - np.corrcoef(X.T)
    np.testing.assert_allclose(np.where(free, gaps, model.precision_), 0, atol=1e-7)
    assert model.method_ == "likelihood"
    assert np.isfinite(model.score(model.sample(5)))


def test_nearly_collinear_columns_fit_on_a_graph(rng):
    X = rng.normal(size=(999, 1)) + 1e-4 * rng.normal(size=(999, 6))
    model = GaussianMRF(graph=np.roll(np.eye(6), 1, 0) + np.roll(np.eye(6), -1, 0)).fit(X)
    assert model.energy(X).mean() == pytest.approx(3, abs=1e-5)  # as at any optimum


def test_a_graph_that_the_rows_cannot_fill_is_refused(rng):
    with pytest.raises(ValueError, match=r"do not determine.*raise l2"):
        GaussianMRF(graph=np.triu(np.ones((8, 8)), 2)).fit(rng.normal(size=(3, 8)))


@pytest.mark.parametrize("kind", [GaussianMRF, ProductOfExperts])
def test_the_advice_for_a_wide_table_works(rng, kind):
    X, new = rng.normal(size=(2, 30, 50))
    with pytest.raises(ValueError, match="set l2: about the number of columns"):
        kind(method="likelihood").fit(X)
    assert kind(l2=50, random_state=0).fit(X).score(new) > -90  # the truth is -71


@pytest.mark.parametrize("l2", [1e-9, 1e-3, 10])
@pytest.mark.parametrize("graph", [None, np.triu(np.ones((7, 7))) - np.eye(7, k=6)])
def test_any_penalty_fits_a_singular_table(rng, l2, graph):
    X = rng.normal(size=(40, 5)) @ np.eye(5, 7)
    X[:, 5], X[:, 6] = X[:, 0], X[:, 1] + X[:, 2]
    for rows in X, X[:3], X[[0, 1, 2, 3] * 9]:
        assert np.linalg.eigvalsh(GaussianMRF(l2=l2, graph=graph).fit(rows).precision_)[0] > 0


def test_extra_experts_are_about_as_good_as_a_square_model_on_skewed_columns():
    X = load_breast_cancer().data
    square, larger = (ProductOfExperts(count, random_state=0).fit(X) for count in (30, 45))
    assert larger.score(X) > square.score(X) - 1 > GaussianMRF().fit(X).score(X) + 3


@pytest.mark.parametrize("seed", range(4))
def test_a_gaussian_rbms_draws_have_each_columns_spread_on_rounded_data(seed):
    X = np.random.default_rng(seed).binomial(4, 0.4, (2000, 5))
    draws = GaussianRBM(random_state=seed).fit(X).sample(5000)
    assert draws.std(axis=0) == pytest.approx(X.std(axis=0), rel=0.15)


@pytest.mark.parametrize("n_rows", [4, 10, 40])
def test_too_few_rows_are_shrunk_as_by_scikit_learn(rng, n_rows):
    X = rng.normal(size=(n_rows, 40)).cumsum(axis=1) * np.geomspace(0.01, 100, 40)
    scales = X.std(axis=0)
    expected = OAS().fit(X / scales).precision_ / np.outer(scales, scales)
    np.testing.assert_allclose(GaussianMRF().fit(X).precision_, expected, rtol=1e-6, atol=1e-12)
    weights = rng.permutation(np.arange(n_rows) % 2 + 1)[: n_rows // 2 + 1]
    some = X[: len(weights)]
    repeated = GaussianMRF().fit(some.repeat(weights, axis=0)).precision_
    np.testing.assert_allclose(GaussianMRF().fit(some, None, weights).precision_, repeated, 1e-6)


def test_the_penalty_of_an_rbms_nce_keeps_clusters_narrow(rng):
    X = rng.normal(np.where(rng.random((4000, 1)) < 0.3, 5, -5))
    model = GaussianRBM(2, method="nce", random_state=0).fit(X)
    np.testing.assert_allclose(model.scale_, 1, atol=0.06)


@pytest.mark.filterwarnings("ignore:This model.s draws miss")
@pytest.mark.parametrize(("load", "slack"), [(load_iris, 0.5), (load_wine, 3), (load_diabetes, 5)])
def test_the_penalty_of_an_rbms_nce_suits_small_tables(load, slack):
    X = np.random.default_rng(0).permutation(load().data)
    train, test = np.split(X, [2 * len(X) // 3])
    model = GaussianRBM(method="nce", random_state=0).fit(train)
    gaussian = GaussianMRF().fit(train)
    assert model.log_likelihood(test).mean() > gaussian.log_likelihood(test).mean() - slack
