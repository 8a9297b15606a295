"""Gaussian and mixed networks, their kernels, and what every network can do."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from zfree_fast import GaussianMRF, Ising, IsingLasso, MixedLasso, load, networks, plot
from zfree_fast.continuous.gaussian.graphical_lasso import GraphicalLasso
from zfree_fast.kernels.solvers.regression import LINEAR, LOGISTIC, POISSON
from zfree_fast.networks.mixed_fit import _design
from zfree_fast.networks.mixed_paths import best_point

from .. import datasets
from ..cases import rngs, sizes
from ..reference import networks as reference

NETWORKS = [IsingLasso(binarize=0), Ising(binarize=0, l1=9), GaussianMRF(l1="ebic"), MixedLasso()]
every_network = pytest.mark.parametrize("model", NETWORKS, ids=lambda each: type(each).__name__)


def table(name):
    return pd.read_csv(datasets._path(f"{name}.csv", "tables"))


def expected(name):
    return np.loadtxt(datasets._path(f"{name}.csv", "expected"), delimiter=",")


def chain(rng, n_rows, links=(0.9, -0.6, 0.3, 0)):
    """Return real columns, each of which depends on the one before."""
    X = rng.normal(size=(n_rows, len(links) + 1))
    for k, link in enumerate(links):
        X[:, k + 1] += link * X[:, k]
    return pd.DataFrame(X, columns=["a", "b", "$c$", "d", "e"])


@given(rngs, sizes(40), st.integers(2, 60), st.sampled_from([0.02, 0.2, 2]), st.booleans())
def test_the_graphical_lasso_is_optimal(rng, width, n_rows, penalty, on_graph):
    X = rng.normal(size=(n_rows, width)) + rng.normal(size=(n_rows, 1))
    correlation, noise = np.atleast_2d(np.corrcoef(X.T)), rng.uniform(0.5, 1, (width, width))
    noise[rng.random(noise.shape) < 0.3 * on_graph] = np.inf
    solver = GraphicalLasso(correlation, noise := noise + noise.T, 5000, 1e-9)
    for each in 3 * penalty, penalty:
        precision = solver.at(each).precision
        assert reference.graphical_violation(correlation, precision, each * noise) < 1e-5


@settings(max_examples=60)
@given(rngs, sizes(40), st.integers(20, 150), st.sampled_from(["linear", "poisson", 1, 3, 4]))
def test_a_regression_is_optimal(rng, width, n_rows, kind):
    shares, noise = rng.dirichlet(np.full(n_rows, 5)), rng.choice([1, 1, 2, np.inf], width)
    design, _ = _design(rng.normal(size=(width, n_rows)) + rng.normal(size=n_rows), shares)
    Z = design.rows[:-1, :n_rows]
    signal = Z[0] + rng.normal(size=n_rows)
    if kind in ("linear", "poisson"):
        targets = (signal if kind == "linear" else rng.poisson(np.exp(signal / 2)))[None]
    else:
        classes = signal.argsort().argsort() * max(kind, 2) // n_rows
        kind, targets = "logistic", 1.0 * (classes == np.arange(kind)[:, None])
    family = {"linear": LINEAR, "poisson": POISSON, "logistic": LOGISTIC}[kind]
    choice = best_point(design, family, 1.0 * targets, noise, n_rows, 3 / n_rows, 0.95)
    bounds = np.where(noise < np.inf, choice.penalty * np.minimum(noise, 9), np.inf)
    assert choice.converged
    worst = reference.regression_violation(Z, targets, shares, kind, choice.slopes, bounds)
    assert worst < 1e-4 * choice.penalty + 1e-9


def test_bfis_network_is_qgraphs():
    items, theirs = table("bfi").iloc[:, :25].dropna(), expected("bfi.ebicglasso")
    model = GaussianMRF(l1="ebic").fit(items)
    np.testing.assert_array_equal(model.partial_correlations_ != 0, theirs != 0)
    np.testing.assert_allclose(model.partial_correlations_, theirs, atol=1e-4)
    assert (len(model.edge_list()), model.l1_ / len(items)) == (158, pytest.approx(0.03658915))
    again = GaussianMRF(l1=model.l1_).fit(items)
    np.testing.assert_allclose(again.precision_, model.precision_, atol=1e-4)


def test_a_sparse_gaussian_keeps_to_its_graph_and_takes_few_rows(rng):
    X, graph = chain(rng, 500), np.eye(5, k=1)
    graph[0, 1] = 0
    edges = GaussianMRF(l1="ebic", graph=graph).fit(X).edge_list(range(5))
    assert {*zip(edges.source, edges.target, strict=True)} - {(3, 4)} == {(1, 2), (2, 3)}
    assert np.isfinite(GaussianMRF(l1=1).fit(X[:3]).score(X))
    with pytest.raises(ValueError, match="l1 needs method="):
        GaussianMRF(l1=1, method="nce").fit(X)


@pytest.mark.parametrize(("name", "n_edges"), [("autism", 13), ("autism_large", 111)])
def test_the_mixed_networks_are_mgms(name, n_edges):
    X, theirs = table(name), expected(f"{name}.mgm.wadj")
    kinds = table(f"{name}.kinds").set_index("column")["kind"]
    model = MixedLasso(kinds=kinds[::-1]).fit(X)
    assert len(model.edge_list()) == n_edges
    np.testing.assert_array_equal(model.weights_ != 0, theirs != 0)
    np.testing.assert_allclose(model.weights_, theirs, atol=0.02)
    typed = X.astype(kinds.map({"real": float, "count": int, "categorical": "category"}))
    counts = dict(kinds[kinds == "count"])
    np.testing.assert_array_equal(MixedLasso(kinds=counts).fit(typed).weights_, model.weights_)


@pytest.fixture
def survey(rng):
    trait = rng.normal(size=800)
    return {
        "score": trait.tolist(),
        "visits": rng.poisson(np.exp(-trait / 2)).tolist(),
        "smokes": np.where(trait > rng.normal(size=800), "yes", "no").tolist(),
        "region": np.array(list("nsw"))[
            np.digitize(trait + rng.normal(size=800), [-1, 1])
        ].tolist(),
        "income": rng.integers(1000, 9000, 800).tolist(),
        "sex": rng.integers(1, 3, 800).tolist(),
    }


def test_kinds_and_signs_follow_the_data(survey, tmp_path):
    model = MixedLasso().fit(pd.DataFrame(survey))
    assert model.kinds_ == ["real", "real", "categorical", "categorical", "real", "categorical"]
    assert model.signs_[0].tolist() == [0, -1, 1, 0, 0, 0]
    assert (model.weights_[0] > 0).tolist() == [False, True, True, True, False, False]
    for other in pl.DataFrame(survey), list(zip(*survey.values(), strict=True)):
        other = other if isinstance(other, pl.DataFrame) else np.array(other, object)
        np.testing.assert_array_equal(MixedLasso().fit(other).weights_, model.weights_)
    MixedLasso(kinds={"visits": "count"}).fit(pd.DataFrame(survey)).save(tmp_path / "model")
    back = load(tmp_path / "model")
    assert (back.kinds, back.kinds_[:3]) == ({"visits": "count"}, ["real", "count", "categorical"])
    colours = plot.network(model, ax=Figure().subplots()).collections[0].get_colors()
    assert (colours[:, :3] == 0.5).all(axis=1).sum() == 1


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ({"score": "count"}, "Column 'score' .* no count"),
        ({"region": "real"}, "Column 'region' .* not a number"),
        ({"age": "real"}, "names the column 'age'"),
        ({"income": "categorical"}, r"Column 'income' of X has \d+ categories"),
        (["real"] * 5, "each of the 6 columns"),
        ("g", "must have one of"),
    ],
)
def test_wrong_kinds_are_named(survey, kinds, message):
    with pytest.raises(ValueError, match=message):
        MixedLasso(kinds=kinds).fit(pd.DataFrame(survey))


@pytest.mark.parametrize("word", ["NA", "many"])
def test_a_doubtful_state_gets_a_remedy_that_works(survey, word):
    X = pd.DataFrame(survey).assign(visits=[word, *np.minimum(survey["visits"][1:], 2).tolist()])
    with pytest.raises(ValueError, match="that column has a categorical type"):
        MixedLasso().fit(X)
    assert MixedLasso().fit(X.astype({"visits": "category"})).kinds_[1] == "categorical"


def test_mixed_weights_are_repeats_and_a_constant_has_no_edges(rng, survey):
    X, counts = pd.DataFrame(survey), rng.integers(3, size=800)
    repeated = MixedLasso().fit(X.loc[X.index.repeat(counts)]).weights_
    with pytest.warns(UserWarning, match="constant, and get no edges: 'site'"):
        model = MixedLasso(n_threads=1).fit(X.assign(site=1.5), sample_weight=counts)
    np.testing.assert_allclose(model.weights_, np.pad(repeated, (0, 1)), atol=1e-5)


@pytest.mark.filterwarnings("ignore:Some columns of X are", "ignore:Every column of X has only")
@parametrize_with_checks([MixedLasso()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@every_network
def test_every_network_lists_draws_and_resamples_its_edges(rng, model):
    X = chain(rng, 600).mask(rng.random((600, 5)) < 0.03)
    edges = (fitted := clone(model).fit(X)).edge_list()
    assert [(x.source, x.target, x.weight > 0) for x in edges[:2]] == [
        ("a", "b", 1),
        ("b", "$c$", 0),
    ]
    assert len(plot.network(fitted, ax=Figure().subplots()).collections[0].get_paths()) == len(
        edges
    )
    result = model.bootstrap(X, 12, random_state=0)
    assert result.networks.shape == (12, 5, 5)
    np.testing.assert_array_equal(result.edges.weight[: len(edges)], edges.weight)
    np.testing.assert_allclose(result.upper, np.quantile(result.networks, 0.975, axis=0))
    assert 0 < result.lower[0, 1] < result.upper[0, 1]
    padded = pd.concat([X[:1] * np.nan, X])
    np.testing.assert_allclose(model.bootstrap(padded, 12, 0).networks, result.networks, atol=1e-9)
    ax = plot.intervals(result, 2, ax=Figure().subplots())
    assert [each.get_parse_math() for each in ax.get_yticklabels()] == [False, False]


def test_a_resample_that_cannot_be_fitted_is_drawn_again(rng):
    X = chain(rng, 50).assign(rare=np.arange(50) < 1)
    with pytest.warns(UserWarning, match="drawn again.*constant.*'rare'"):
        assert np.isfinite(GaussianMRF().bootstrap(X, 20, 0).networks).all()


def test_centrality():
    model = Ising.from_parameters([[0, 2, -3], [2, 0, 0], [-3, 0, 0]], [0, 0, 0])
    result = networks.centrality(model, ["$x", "y", "z"])
    assert result.tolist() == [("$x", 5, -1), ("y", 2, 2), ("z", 3, -3)]
    ax = plot.centrality(result, ax=Figure().subplots())
    assert [each.get_text() for each in ax.get_yticklabels()] == ["$x", "z", "y"]
    ax.figure.draw_without_rendering()
    with pytest.raises(TypeError, match="model must be an IsingLasso"):
        networks.centrality(np.eye(3))


@pytest.mark.parametrize("model", [IsingLasso(binarize=0), GaussianMRF(l1="ebic")])
def test_stability_tells_structure_from_noise(rng, model, capsys):
    strong = networks.stability(model, chain(rng, 3000), 40, 0)
    assert (strong.strength, strong.expected_influence) == (0.75, 0.75)
    assert np.unique(strong.correlations.dropped, return_counts=True)[1].tolist() == [4] * 10
    weak = networks.stability(clone(model).set_params(verbose=1), chain(rng, 100, [0] * 4), 40, 0)
    assert weak.strength < 0.25
    assert "40/40" in capsys.readouterr().err
    assert len(plot.stability(strong, ax=Figure().subplots()).lines) == 3


@every_network
def test_groups_that_differ_are_told_apart(rng, model):
    X, Y = chain(rng, 500), chain(rng, 700, (0, -0.6, 0.3, 0))
    result = networks.compare(model, X, Y, 39, 0)
    assert result.p_structure == result.p_edges[0, 1] == pytest.approx(1 / 40)
    assert result.p_edges[3, 4] > 0.2
    own = [networks.centrality(clone(model).fit(each)).strength.sum() / 2 for each in (X, Y)]
    assert result.strength == pytest.approx(abs(own[0] - own[1]), abs=0.01)
    ax = plot.comparison(result, "strength", ax=Figure().subplots())
    assert sum(bar.get_height() for bar in ax.patches) == 39


def test_groups_that_are_alike_are_seldom_told_apart(rng):
    model = IsingLasso(binarize=0, n_threads=1)
    tests = [networks.compare(model, chain(rng, 120), chain(rng, 200), 19, k) for k in range(150)]
    p_values = np.array([(each.p_strength, each.p_structure) for each in tests])
    np.testing.assert_allclose((p_values < 0.051).mean(axis=0), 0.05, atol=0.04)
    np.testing.assert_allclose(p_values.mean(axis=0), 0.525, atol=0.07)


@pytest.mark.parametrize("model", [GaussianMRF(), IsingLasso(n_threads=1)], ids=repr)
def test_other_means_do_not_make_another_network(rng, model):
    states = np.arange(32)[:, None] >> np.arange(5) & 1

    def group(mean):
        if isinstance(model, GaussianMRF):
            return (3 + mean) * (chain(rng, 200) + mean)
        odds = np.exp(
            1.2 * (states[:, 1:] * states[:, :-1]).sum(axis=1) + mean * states.sum(axis=1)
        )
        return rng.choice(states, 300, p=odds / odds.sum())

    tests = [networks.compare(model, group(0), group(-2), 9, k) for k in range(60)]
    p_values = np.array([(each.p_strength, each.p_structure) for each in tests])
    assert (p_values < 0.11).mean(axis=0).max() < 0.23
    np.testing.assert_allclose(p_values.mean(axis=0), 0.55, atol=0.13)


def test_a_column_that_gives_the_group_away_is_noticed(rng):
    X, Y = (chain(rng, 100).assign(site=rng.choice(list(x), 100)) for x in ("pq", "rs"))
    with pytest.warns(UserWarning, match="little power"):
        networks.compare(MixedLasso(), X, Y, 2, 0)


def test_groups_may_come_in_any_container(rng, survey):
    first, second = ({k: x[part] for k, x in survey.items()} for part in (np.s_[:400], np.s_[400:]))
    results = [
        networks.compare(MixedLasso(), make(first), make(second), 3, 0).networks
        for make in (pd.DataFrame, pl.DataFrame, lambda x: pd.DataFrame(x).to_numpy())
    ]
    np.testing.assert_allclose(results[1:], [results[0]] * 2)
    typed = pl.DataFrame(first).cast({"region": pl.Categorical, "visits": pl.Float32})
    unlike = networks.compare(MixedLasso(), typed, pl.DataFrame(second), 3, 0)
    np.testing.assert_allclose(unlike.networks, results[0])
    with pytest.raises(ValueError, match="X has the column 'score' where Y has 'sex'"):
        networks.compare(MixedLasso(), pd.DataFrame(first), pd.DataFrame(second).iloc[:, ::-1])


def test_selection_on_the_sum_is_corrected(rng):
    X = rng.random((6000, 8)) < 0.4
    X[:, 1] = np.where(rng.random(6000) < 0.4, X[:, 0], X[:, 1])
    chosen = X[X.sum(axis=1) >= 4]
    assert len(IsingLasso().fit(chosen).edge_list()) > 20
    model = IsingLasso(min_sum=4).fit(chosen)
    assert [(edge.source, edge.target) for edge in model.edge_list()] == [(0, 1)]
    assert model.sample(20_000, 0).mean(axis=0) == pytest.approx([0.4] * 8, abs=0.06)
    alone = IsingLasso().fit(chosen[chosen[:, 1:].sum(axis=1) != 3])
    np.testing.assert_allclose(
        model.nodewise_couplings_[0], alone.nodewise_couplings_[0], atol=1e-5
    )
    assert IsingLasso(min_sum=4).bootstrap(chosen, 10, 0).inclusion[2:].mean() < 0.1
    with pytest.raises(ValueError, match=r"Row \d+ of X has 4 items on, .* min_sum=5"):
        IsingLasso(min_sum=5).fit(chosen)


@pytest.mark.parametrize("kind", [Ising, IsingLasso])
def test_each_column_may_have_its_own_levels(rng, kind, tmp_path):
    bits = chain(rng, 300) > 0
    pairs = [("f", "m"), (0, 1), (1, 2), ("No", "Yes"), (-1, 1)]
    X = pd.DataFrame({name: np.take(x, bits[name]) for name, x in zip(bits, pairs, strict=True)})
    plain, model = kind().fit(bits), kind(random_state=0).fit(X)
    assert (model.levels_, model.coding_) == (pairs, "binary")
    np.testing.assert_array_equal(model.couplings_, plain.couplings_)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").energy(X), plain.energy(bits))
    assert [tuple(sorted(set(x))) for x in model.sample(200).T] == pairs
    filled = model.impute(X.mask(np.eye(300, 5, dtype=bool)))
    assert all(filled.iloc[k, k] in pair for k, pair in enumerate(pairs))
    turned = kind(levels=dict(zip(bits, pairs, strict=True)) | {"a": ("m", "f")}).fit(X)
    assert turned.couplings_[0, 1] == pytest.approx(-plain.couplings_[0, 1], abs=0.01)
    with pytest.raises(ValueError, match="Column 'a' of X holds 'x' in row 4"):
        kind().fit(X.assign(a=X["a"].mask(X.index == 4, "x")))


def test_a_mixed_network_is_the_same_on_any_threads(rng, survey):
    X = pd.DataFrame(survey).mask(rng.random((800, 6)) < 0.05)
    np.testing.assert_array_equal(*(MixedLasso(n_threads=k).fit(X).weights_ for k in (1, 3)))


def test_a_blank_cell_does_not_change_its_columns_kind(survey, tmp_path):
    X = pd.DataFrame(survey)
    X.convert_dtypes().mask(np.eye(*X.shape, dtype=bool)).to_csv(tmp_path / "X.csv", index=False)
    clean, incomplete = MixedLasso().fit(X), pd.read_csv(tmp_path / "X.csv")
    for frame in incomplete, incomplete.convert_dtypes(), pl.read_csv(tmp_path / "X.csv"):
        model = MixedLasso().fit(frame)
        assert model.kinds_ == clean.kinds_
        np.testing.assert_allclose(model.weights_, clean.weights_, atol=0.05)


def test_whole_numbers_are_real_however_they_are_stored(rng):
    X = pd.DataFrame(rng.integers(101, size=(400, 6)), columns=list("abcdef"))
    for stored in X, X.astype(float), X.astype(str), X.to_numpy(np.uint8):
        model = MixedLasso().fit(stored)
        assert (model.kinds_, len(model.edge_list())) == (["real"] * 6, 0)
    worded = X.astype(object).mask(np.eye(400, 6) + np.eye(400, 6, -9) > 0, "refused").astype(str)
    assert MixedLasso(missing_values="refused").fit(worded).kinds_ == ["real"] * 6
    with pytest.raises(ValueError, match=r"'a' of X holds 'refused' .* missing_values="):
        MixedLasso().fit(worded)
    typed = pl.DataFrame({"a": list("123") * 9, "b": list("112233445") * 3})
    assert MixedLasso().fit(typed.cast({"a": pl.Categorical})).kinds_ == ["categorical", "real"]


@pytest.mark.parametrize(("n_rows", "n_classes"), [(120, 6), (800, 12), (5000, 14)])
def test_many_classes_do_not_join_independent_columns(rng, n_rows, n_classes):
    X = rng.integers(n_classes, size=(n_rows, 5))
    X[:, 1] = np.where(rng.random(n_rows) < 0.7, X[:, 0], X[:, 1])
    edges = MixedLasso(kinds="categorical").fit(X).edge_list()
    assert [(edge.source, edge.target) for edge in edges] == [(0, 1)]


def test_a_list_of_rows_keeps_each_columns_type():
    X = [[group, size, n] for group in "ab" for size in (0.1, 0.9, 1.4) for n in range(9)]
    assert MixedLasso().fit(X).kinds_ == ["categorical", "real", "real"]


def test_draws_are_not_dealt_by_the_seed_that_made_them():
    truth = Ising.from_parameters(1 - np.eye(4), np.full(4, -1.5))
    X = truth.sample(600, random_state=0)
    result = networks.compare(IsingLasso(), X[:300], X[300:], n_permutations=20, random_state=0)
    assert result.permuted.structure[0] < 2 * np.median(result.permuted.structure)
