"""What `LogBilinear` promises."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

from zfree_fast import AliasSampler, LogBilinear

from ..reference import bilinear as reference

TRUTH = softmax(np.random.default_rng(1).normal(0, 1.5, (4, 6)), axis=1)


def draw(rng, n_rows):
    X = rng.integers(len(TRUTH), size=n_rows)
    return X, (rng.random((n_rows, 1)) > TRUTH.cumsum(axis=1)[X]).sum(axis=1)


def quick(**arguments):
    settings = {"n_negatives": 8, "n_iter": 3, "early_stopping": False, "random_state": 0}
    return LogBilinear(5, **settings | arguments)


def parameters(model):
    names = "item_embeddings_", "intercept_", "context_embeddings_", "position_weights_"
    return [getattr(model, name) for name in names]


@pytest.fixture
def pairs(rng):
    """Return two context columns with padding, and items."""
    X, y = draw(rng, 300)
    return np.column_stack([X, rng.integers(-1, 7, len(X))]), y


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"method": "nce"},
        {"method": "softmax"},
        {"n_negatives": 3, "shared_negatives": False},
        {"n_negatives": 32, "noise": "uniform"},
        {"n_negatives": 32, "noise": [1, 2, 3, 4, 5, 6]},
    ],
    ids=str,
)
def test_every_method_finds_the_conditional_distribution(rng, arguments):
    model = LogBilinear(random_state=0, **arguments).fit(*draw(rng, 40_000))
    np.testing.assert_allclose(model.predict_proba(np.arange(4)), TRUTH, atol=0.02)


def test_a_table_of_counts_is_as_good_as_its_rows():
    X, y = np.indices(TRUTH.shape).reshape(2, -1)
    model = LogBilinear(random_state=0).fit(X, y, sample_weight=1e4 * TRUTH.ravel())
    np.testing.assert_allclose(model.predict_proba(np.arange(4)), TRUTH, atol=0.03)


@pytest.mark.parametrize("method", ["softmax", "ranking_nce"])
def test_the_fit_reaches_the_penalised_optimum(rng, method):
    """The position weights are free, so the optimum is taken at their fitted values."""
    (X, y), weights = draw(rng, 200), rng.uniform(1, 5, 200)
    settings = {"l2": 30, "n_iter": 500, "n_negatives": 256, "batch_size": 64}
    model = quick(method=method, **settings).fit(X, y, sample_weight=weights)

    def objective(point):
        items, contexts, bias = point[:30].reshape(6, 5), point[30:50].reshape(4, 5), point[50:]
        log_p = reference.log_p(items, bias, contexts, model.position_weights_, X[:, None])
        return 15 * point[:50] @ point[:50] - weights @ log_p[np.arange(200), y]

    items, bias, contexts, _ = parameters(model)
    point = np.concatenate([items.ravel(), contexts.ravel(), bias], dtype=float)
    assert objective(point) == pytest.approx(optimize.minimize(objective, point).fun, rel=2e-3)


def test_early_stopping_prevents_overfitting(rng):
    X, y = rng.integers(300, size=(8000, 2)), rng.integers(50, size=8000)
    stopped = LogBilinear(l2=0, random_state=0).fit(X[:6000], y[:6000])
    unstopped = clone(stopped).set_params(early_stopping=False).fit(X[:6000], y[:6000])
    assert stopped.perplexity(X[6000:], y[6000:]) < 55 < unstopped.perplexity(X[6000:], y[6000:])
    assert stopped.n_iter_ == len(stopped.loss_curve_) == len(stopped.validation_loss_curve_) < 5
    assert (unstopped.n_iter_, unstopped.validation_loss_curve_) == (20, [])


def test_every_call_follows_the_public_attributes(pairs, rng):
    (X, y), weights = pairs, rng.random(300)
    model = pickle.loads(pickle.dumps(quick(groups=[0] * X.shape[1]).fit(X, y + 10)))
    log_p = reference.log_p(*parameters(model), X)
    np.testing.assert_array_equal(model.classes_, np.arange(10, 16))
    np.testing.assert_array_equal(model.contexts_, np.arange(7))
    np.testing.assert_allclose(model.predict_log_proba(X), log_p, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(X), np.exp(log_p), atol=1e-6)
    np.testing.assert_array_equal(model.predict(X), 10 + log_p.argmax(axis=1))
    items, chances = model.top_k(X)
    np.testing.assert_array_equal(items, 10 + np.argsort(-log_p))
    np.testing.assert_allclose(chances, np.exp(-np.sort(-log_p)), atol=1e-6)
    own = log_p[np.arange(300), y]
    assert model.score(X, y + 10, weights) == pytest.approx(np.average(own, weights=weights))
    assert model.perplexity(X, y + 10) == pytest.approx(np.exp(-own.mean()))
    model.intercept_ = model.intercept_[1:]
    with pytest.raises(ValueError, match=r"intercept_ has shape \(5,\)"):
        model.predict(X)


def test_scoring_never_holds_every_probability(rng):
    X, y = rng.integers(9, size=4000), rng.integers(20_000, size=4000)
    model = quick(classes=np.arange(20_000), n_threads=2).fit(X, y)
    model.score(X[:1], y[:1]), model.top_k(X[:1])
    tracemalloc.start()
    model.score(X, y), model.top_k(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 20_000 * 4 / 10


CONTAINERS = {
    "list": lambda X: X.tolist(),
    "fortran": np.asfortranarray,
    "int8": lambda X: X.astype(np.int8),
    "nan": lambda X: np.where(X < 0, np.nan, X),
    "none": lambda X: np.where(X < 0, None, X).tolist(),
    "masked": lambda X: np.ma.masked_less(X, 0),
    "digits": lambda X: X.astype(str),
    "bytes": lambda X: X.astype(bytes),
    "words": lambda X: np.where(X < 0, "", np.char.add("w", X.astype(str))),
    "far apart": lambda X: np.where(X < 0, -1, X << 58),
    "hashes": lambda X: [[2**64 + v if v >= 0 else None for v in row] for row in X.tolist()],
    "nullable": lambda X: (pd.DataFrame(X, dtype="Int64") + 2**60).mask(X < 0),
    "categories": lambda X: pd.DataFrame(X).astype("category"),
    "mixed": lambda X: pd.DataFrame(X).astype({0: str, 1: float}),
}


@pytest.mark.parametrize("change", CONTAINERS.values(), ids=CONTAINERS)
def test_any_spelling_of_the_contexts_gives_the_same_fit(pairs, change):
    (X, y), expected = pairs, quick().fit(*pairs)
    model = quick().fit(change(X), y)
    np.testing.assert_equal(parameters(model), parameters(expected))
    np.testing.assert_array_equal(model.predict_proba(change(X)), expected.predict_proba(X))


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["10", "9", "007", "7", "Cat", "cat"]),
        np.array([2.0, 3, 5, 7, 11, -1]),
        np.array([1, "a", 2, "b", 3, "nan"], object),
        np.arange(6, dtype=np.uint64) + np.uint64(2**63),
    ],
    ids=["text", "floats", "mixed", "unsigned"],
)
def test_items_come_back_as_they_were_written(labels):
    X = np.tile(np.arange(6), 50)
    model = quick(n_iter=30).fit(X, pd.Series(labels[X]))
    predicted = model.predict(np.arange(6)).tolist()
    assert [(type(each), each) for each in predicted] == [(type(x), x) for x in labels.tolist()]
    assert model.score(X, labels[X].tolist()) > -0.2
    if labels.dtype != object:
        np.testing.assert_array_equal(model.classes_, np.unique(labels))


def test_padding_missing_and_unseen_contexts_are_alike():
    X, y = [["a", "<pad>"], ["b", "a"], ["c", -1]] * 20, [0, 1, 2] * 20
    model = quick(padding="<pad>", groups=[0, 0]).fit(
        [*X, ["weightless", "a"]], [*y, 0], [1] * 60 + [0]
    )
    assert model.contexts_.tolist() == [-1, "a", "b", "c"]
    blanks = "<pad>", None, np.nan, "", "unseen", "weightless", 5
    rows = model.predict_proba([["a", blank] for blank in (*blanks, "b")])
    assert (rows == rows[0]).all(axis=1).tolist() == [True] * len(blanks) + [False]
    nothing = quick().fit([None] * 60, y)
    np.testing.assert_allclose(nothing.predict_proba([3]), [softmax(nothing.intercept_)], 1e-6)


def test_classes_lets_a_fold_lack_an_item(pairs):
    X, y = pairs[0], np.array(list("abcdef"), object)[pairs[1]]
    y[0] = "rare"
    with pytest.raises(ValueError, match=r"item 'rare' in row 0.*classes="):
        quick().fit(X[1:], y[1:]).score(X, y)
    model = quick(classes=["rare", *"fedcba"])
    search = GridSearchCV(model, {"l2": [0, 1]}, cv=KFold(3), error_score="raise").fit(X, y)
    assert -3 < search.best_score_ < 0
    chances = cross_val_predict(
        quick(classes=range(6)), *pairs, cv=KFold(3), method="predict_proba"
    )
    assert chances.shape == (300, 6)


def test_given_noise_follows_the_order_of_classes(pairs):
    q, order = np.array([1, 1, 2, 4, 8, 16]), [3, 0, 5, 1, 2, 4]
    expected = quick(noise=q).fit(*pairs).intercept_
    shuffled = quick(classes=order, noise=AliasSampler(q[order])).fit(*pairs).intercept_
    np.testing.assert_allclose(shuffled, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "data", "message"),
    [
        ({}, ([0.5, 1], [0, 1]), r"X holds .*0\.5.*not an id"),
        ({}, (np.float32([2**24, 1]), [0, 1]), "small enough to be exact"),
        ({}, ([np.inf, 1], [0, 1]), "X holds inf"),
        ({}, ([[0, 1], [1]], [0, 1]), "different lengths"),
        ({}, (pd.Series([[0], [1]]), [0, 1]), "one id in each cell"),
        ({}, (sparse.eye(2), [0, 1]), "sparse matrix"),
        ({}, ([], []), r"X has shape \(0, 1\)"),
        ({}, ([0, 1], [0]), r"y has shape \(1,\)"),
        ({}, ([0, 1], None), "y is None"),
        ({}, ([0, 1], ["a", None]), "missing value in row 1"),
        ({}, ([0, 1], [0, 1], [1, -1]), "sample_weight is -1"),
        ({"classes": [0]}, ([0, 1], [0, 1]), "item 1 in row 1"),
        ({"noise": [1, 0]}, ([0, 1], ["a", "b"]), "q = 0 to the item 'b'"),
        ({"noise": [1]}, ([0, 1], [0, 1]), "noise has 1 weights, but there are 2 items"),
        ({"noise": [1, 1], "classes": [0, 1, 1]}, ([0, 1], [0, 1]), "classes repeats"),
        ({"noise": "zipf"}, ([0, 1], [0, 1]), "noise must be"),
        ({"n_negatives": 0}, ([0, 1], [0, 1]), "n_negatives must be"),
        ({"learning_rate": 1e9}, ([0, 1], [0, 1]), "diverged.*Lower learning_rate"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_fitted(arguments, data, message):
    model = quick(**arguments)
    with pytest.raises(ValueError, match=message):
        model.fit(*data)
    with pytest.raises(NotFittedError):
        model.predict([0])


def test_columns_are_checked(pairs):
    X = pd.DataFrame(pairs[0], columns=["last", "before"])
    with pytest.raises(ValueError, match="feature names should match"):
        quick().fit(X, pairs[1]).predict(X[["before", "last"]])
    with pytest.raises(ValueError, match="X has 1 features"):
        quick().fit(*pairs).predict([0, 1])


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [({"n_iter": 1}, "Raise n_iter"), ({"learning_rate": 100, "n_iter": 3}, "Lower learning_rate")],
)
def test_warnings_say_what_to_change(rng, arguments, advice, capsys):
    with pytest.warns(ConvergenceWarning, match=advice):
        LogBilinear(random_state=0, verbose=1, **arguments).fit(*draw(rng, 2000))
    assert "LogBilinear" in capsys.readouterr().err


_FRACTIONS = "its X holds fractions, which are not ids"
_WORDING = "the input is refused, in words about ids"
DIFFERENCES = {
    "check_classifiers_one_label_sample_weights": _FRACTIONS,
    "check_positive_only_tag_during_fit": _FRACTIONS,
    "check_sample_weight_equivalence_on_dense_data": _FRACTIONS,
    "check_complex_data": _WORDING,
    "check_estimators_empty_data_messages": _WORDING,
    "check_fit2d_predict1d": "a vector is one column of contexts",
    "check_supervised_y_2d": "a column of items is taken without a warning",
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([LogBilinear(4, n_iter=30)], expected_failed_checks=lambda _: DIFFERENCES)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
