"""Data as people really pass it: the clean result, or an error that names the cause."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from zfree_fast import BernoulliRBM, Ising

from ..cases import fitted

MODELS = {
    "Ising": lambda: Ising(),
    "Ising-sml": lambda: Ising(method="sml", n_iter=2, random_state=0),
    "RBM": lambda: BernoulliRBM(3, n_iter=2, random_state=0),
    "RBM-lbfgs": lambda: BernoulliRBM(3, method="pseudolikelihood", random_state=0),
}
every_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


def named(X):
    return pd.DataFrame(X, columns=list("abcdef"))


def read_only(X):
    X = X.astype(np.uint8)
    X.flags.writeable = False
    return X


def with_repeated_entries(X):
    halves = sparse.csr_array(X / 2)
    return sparse.csr_array(
        (halves.data.repeat(2), halves.indices.repeat(2), 2 * halves.indptr), X.shape
    )


def words(X, off="no", on="yes"):
    return np.where(X, on, off)


def untidy(X):
    spellings = np.array([["no", "no", "No", " NO"], ["yes", "yes", "Yes", "yes "]])
    return named(spellings[X, np.arange(len(X))[:, None] % 4])


FORMS = {
    "list": lambda X: X.tolist(),
    "bool": lambda X: X.astype(bool),
    "float16": lambda X: X.astype(np.float16),
    "big-endian": lambda X: X.astype(">f8"),
    "object": lambda X: X.astype(object),
    "fortran": lambda X: np.asfortranarray(X, float),
    "strided": lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
    "read-only": read_only,
    "csr": sparse.csr_matrix,
    "coo-bool": lambda X: sparse.coo_array(X > 0),
    "repeated-entries": with_repeated_entries,
    "frame": named,
    "nullable": lambda X: named(X).astype("Int8"),
    "boolean": lambda X: named(X).astype("boolean"),
    "mixed": lambda X: named(X).astype({"a": bool, "b": "Float32", "c": "boolean", "d": object}),
    "sparse-frame": lambda X: named(X).astype(pd.SparseDtype(int, 0)),
    "digits-as-text": lambda X: X.astype(str),
}
LEVELS = {
    "one-two": (lambda X: X + 1, (1, 2)),
    "bytes": (lambda X: (255 * X).astype(np.uint8), (0, 255)),
    "text": (words, ("no", "yes")),
    "mixed-case": (lambda X: words(X, on="Yes").tolist(), ("no", "Yes")),
    "untidy": (untidy, ("no", "yes")),
    "string": (lambda X: named(words(X)).astype("string"), ("no", "yes")),
    "categorical": (
        lambda X: named(words(X, "low", "high")).astype(
            pd.CategoricalDtype(["low", "mid", "high"])
        ),
        ("low", "high"),
    ),
    "numeric-categories": (lambda X: named(1 - X).astype(pd.CategoricalDtype([1, 0])), (1, 0)),
}


@every_model
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_container_gives_the_clean_result(bits, make, form):
    X, clean = form(bits), make().fit(bits)
    untouched = copy.deepcopy(X)
    model = make().fit(X)
    np.testing.assert_array_equal(fitted(model), fitted(clean))
    np.testing.assert_array_equal(model.score_samples(X), clean.score_samples(bits))
    np.testing.assert_array_equal(*(Z.data if sparse.issparse(X) else Z for Z in (X, untouched)))


@pytest.mark.parametrize(("form", "levels"), LEVELS.values(), ids=LEVELS)
def test_any_pair_of_values_gives_the_clean_result(bits, form, levels):
    clean, model = Ising(random_state=0).fit(bits), Ising(random_state=0).fit(form(bits))
    assert (model.levels_, model.coding_) == (levels, "binary")
    np.testing.assert_array_equal(fitted(model), fitted(clean))
    np.testing.assert_array_equal(model.gibbs(form(bits)), np.array(levels)[clean.gibbs(bits)])


@pytest.mark.parametrize("levels", [("yes", "no"), ("a", "A"), (1, 0)])
def test_levels_say_which_value_is_on(bits, levels):
    model = Ising(levels=levels).fit(words(bits, *levels))
    np.testing.assert_array_equal(fitted(model), fitted(Ising().fit(bits)))


def test_signs_as_text_are_spins(bits):
    model = Ising().fit(words(bits, "-1", "+1"))
    np.testing.assert_array_equal(fitted(model), fitted(Ising().fit(2 * bits - 1)))


def test_levels_are_fixed_at_fit(bits):
    model = Ising().fit(bits + 1)
    assert model.score(np.ones((1, 6))) == Ising().fit(bits).score(np.zeros((1, 6)))
    with pytest.raises(ValueError, match=r"holds 0 .* levels are 1 and 2"):
        model.score(bits)


@every_model
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_binarize(bits, make, container):
    model = make().set_params(binarize=-1).fit(container(3 * bits - 3))
    np.testing.assert_array_equal(fitted(model), fitted(make().fit(bits)))
    assert model.score(container(bits - 1)) == make().fit(bits).score(bits)


@every_model
@pytest.mark.parametrize(
    ("value", "dtype", "message"),
    [
        (-np.inf, float, "Column 'c' of X holds -inf in row 7. Replace"),
        (9, int, "Column 'c' of X holds 9 in row 7.*binarize"),
        (-1, int, "Column 'c' of X holds -1 in row 7.*binarize"),
        ("maybe", object, "Column 'c' of X holds 'maybe' in row 7.*Recode"),
    ],
)
def test_a_bad_cell_is_named(bits, make, value, dtype, message):
    frame = named(bits).astype(dtype)
    frame.iloc[[7, 9], 2] = value
    with pytest.raises(ValueError, match=message):
        make().fit(frame)
    model = make().fit(named(bits))
    if isinstance(model, Ising) or dtype is not int:  # an RBM scores any number, with a warning
        with pytest.raises(ValueError, match=message):
            model.score(frame)


@every_model
def test_a_chain_cannot_start_at_a_missing_value(bits, make):
    incomplete, model = (
        np.where(np.arange(3000).reshape(500, 6) == 10, np.nan, bits),
        make().fit(bits),
    )
    for X in (
        incomplete,
        sparse.csr_array(incomplete),
        np.ma.masked_array(bits, np.isnan(incomplete)),
    ):
        with pytest.raises(ValueError, match=r"Column 4 .* row 1; 499 of the 500"):
            model.gibbs(X)


@every_model
def test_bad_shapes_and_weights(bits, make):
    with pytest.raises(ValueError, match="no rows"):
        make().fit(named(bits).iloc[:0])
    model = make().fit(bits)
    for call in model.score_samples, model.energy, model.gibbs:
        with pytest.raises(ValueError, match=r"5 features, .* expecting 6 features"):
            call(bits[:, :5])
    with pytest.raises(ValueError, match="same order"):
        make().fit(named(bits)).score(named(bits).iloc[:, ::-1])
    for weights, message in (
        (1 - 2 * (np.arange(500) == 3), "-1.0 for row 3"),
        (np.full(500, np.nan), "nan for row 0"),
        (np.zeros(500), "zero for every row"),
        (np.ones(499), "500 rows"),
    ):
        with pytest.raises(ValueError, match=message):
            make().fit(bits, sample_weight=weights)


def test_ambiguous_levels_are_refused(bits):
    ordered = named(words(bits)).astype("category")
    ordered["b"] = ordered["b"].cat.reorder_categories(["yes", "no"])
    for X, message in (
        (named(bits).assign(e=-99 * bits[:, 4]), r"Column 'e' of X holds -99.*missing_values="),
        (ordered, "disagree on their order"),
        ([["yes"], ["yes"]], "could be off or on"),
        ([["a"], ["A"]], "two levels or two spellings"),
    ):
        with pytest.raises(ValueError, match=message):
            Ising().fit(X)
    for arguments in {"levels": (1, 1)}, {"levels": "ny"}, {"levels": (0, 1), "binarize": 0.5}:
        with pytest.raises(ValueError, match="levels"):
            Ising(**arguments).fit(bits)
