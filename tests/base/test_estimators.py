"""What both estimators promise."""

import pickle

import numpy as np
import pytest
from dask.base import tokenize
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from zfree_fast import BernoulliRBM, Ising

from ..cases import METHODS, fitted, peak_megabytes
from ..ising.cases import lattice

both = pytest.mark.parametrize("kind", [Ising, BernoulliRBM])


def expected_failures(estimator):
    if isinstance(estimator, Ising) or estimator.method not in ("cd", "sml"):
        return {}
    reason = "mini-batches draw rows by weight, which equals repeating them only in distribution"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore:Some columns of X are")
@parametrize_with_checks(
    [
        Ising(binarize=0.5),
        Ising(binarize=0.5, method="sml", n_iter=3),
        BernoulliRBM(binarize=0.5),
        BernoulliRBM(3, binarize=0.5, method="pseudolikelihood"),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@both
def test_gibbs_moves_on_between_calls_and_after_pickling(bits, kind):
    model = kind(random_state=0).fit(bits)
    first, copy = model.gibbs(bits), pickle.loads(pickle.dumps(model))
    second = model.gibbs(bits)
    assert (first != second).any()
    np.testing.assert_array_equal(copy.gibbs(bits), second)
    np.testing.assert_array_equal(model.fit(bits).gibbs(bits), first)
    np.testing.assert_array_equal(model.gibbs(bits, n_steps=0), bits)


@both
def test_score_is_the_weighted_mean(rng, bits, kind):
    model, weights = kind().fit(bits), rng.random(len(bits))
    expected = np.average(model.score_samples(bits), weights=weights)
    assert model.score(bits, sample_weight=weights) == pytest.approx(expected)


@both
def test_convergence_warnings_say_what_to_change(bits, kind):
    with pytest.warns(ConvergenceWarning, match="max_iter=2.*Raise max_iter") as caught:
        assert kind(method="pseudolikelihood", max_iter=2).fit(bits).n_iter_ == 2
    assert caught[0].filename == __file__
    with pytest.warns(ConvergenceWarning, match=r"Lower learning_rate \(now 30\)"):
        kind(method="sml", learning_rate=30, n_iter=1, random_state=0).fit(bits)


@both
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rate", [1e9, 1e300])
def test_divergence_raises_and_keeps_the_earlier_fit(bits, kind, method, rate):
    model = kind(method=method, solver="minibatch", l2=0, n_iter=2, random_state=0).fit(bits[:, :4])
    before = fitted(model)
    with pytest.raises(ValueError, match=r"diverged.*Lower learning_rate"):
        model.set_params(learning_rate=rate).fit(bits)
    np.testing.assert_array_equal(fitted(model), before)
    assert model.n_features_in_ == 4


@both
def test_a_failed_first_fit_leaves_nothing(kind):
    model = kind()
    with pytest.raises(ValueError, match="NaN"):
        model.fit([[0, np.nan]])
    with pytest.raises(NotFittedError):
        model.score([[0, 1]])


@both
@pytest.mark.parametrize("method", ["pseudolikelihood", "sml"])
def test_progress_bar(capsys, bits, kind, method):
    model = kind(method=method, n_iter=3, random_state=0).fit(bits)
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=1).fit(bits)
    shown = capsys.readouterr().err
    assert f"{model.n_iter_}/{model.n_iter_}" in shown
    assert f"loss={model.loss_curve_[-1]:.6g}" in shown


@both
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("method", "pl"),
        ("l2", -1),
        ("l2", np.nan),
        ("batch_size", 0),
        ("n_iter", 2.5),
        ("learning_rate", 0),
        ("n_threads", -1),
        ("binarize", "half"),
        ("solver", None),
    ],
)
def test_bad_arguments_are_named(bits, kind, name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        kind(**{name: value}).fit(bits)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "model",
    [Ising(tol=0.1, n_threads=2), BernoulliRBM(16, n_iter=1, batch_size=100, n_threads=2)],
    ids=["Ising", "BernoulliRBM"],
)
def test_the_data_are_never_expanded_whole(rng, container, model):
    X = container((rng.integers(20, size=(120_000, 200), dtype=np.uint8) == 0).view(np.uint8))
    assert peak_megabytes(lambda: model.fit(X).score(X)) < 22  # 24 as bytes, 96 as float32


@pytest.mark.parametrize(("method", "most"), [("pseudolikelihood", 60), ("auto", 90)])  # its chains
def test_a_large_lattice_needs_no_square_array(rng, method, most):
    X = rng.random((200, 10_000)) < 0.5
    model = Ising(method=method, graph=lattice(100), n_threads=2)
    assert peak_megabytes(lambda: (model.fit(X).score(X), model.gibbs(X))) < most  # 100 as bytes


@both
def test_an_estimator_is_no_dataclass_to_other_libraries(bits, kind):
    """Dask would give two fits with the same arguments one key."""
    first, second = (kind(random_state=0).fit(X) for X in (bits, bits[:50]))
    assert tokenize(first) != tokenize(second)
    assert not hasattr(kind, "method")
