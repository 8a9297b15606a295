"""A fitted model is one object: calls see all of one fit, and follow any change by a user."""

import copy
import cProfile
import pickle
import pstats
import sys
import threading
from functools import partial

import joblib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import zfree_fast as zf
from zfree_fast.base.checksums import checksum
from zfree_fast.base.fitted import Fitted

from ..cases import rngs
from ..saved import attributes
from ..saved.models import MODELS, outputs

SCORED = [name for name in MODELS if name != "MixedLasso"]
PARAMETERS = {
    "Ising": ["couplings_", "fields_"],
    "IsingLasso": ["couplings_", "fields_"],
    "BernoulliRBM": ["components_", "intercept_visible_", "intercept_hidden_"],
    "CategoricalRBM": ["components_", "intercept_visible_", "intercept_hidden_"],
    "Potts": ["couplings_", "fields_"],
    "GaussianMRF": ["location_", "precision_"],
    "GaussianRBM": ["components_", "intercept_visible_", "intercept_hidden_", "scale_"],
    "ProductOfExperts": ["components_", "location_"],
    "ExponentialFamily": ["coef_"],
    "LogBilinear": ["item_embeddings_", "intercept_", "context_embeddings_", "position_weights_"],
}


@pytest.mark.parametrize("name", SCORED)
def test_a_change_in_place_acts_as_a_new_value_does(name):
    model, X = MODELS[name]()
    for attribute in PARAMETERS[name]:
        held, twin = getattr(model, attribute), pickle.loads(pickle.dumps(model))
        before = outputs(model, X)  # The user took the array before this call derived anything.
        setattr(twin, attribute, 1.5 * held)
        held *= 1.5
        assert outputs(model, X) == outputs(twin, X) != before


def test_parameters_that_no_user_has_held_are_not_read_again(monkeypatch):
    model, X = zf.Ising.from_parameters(np.zeros((3, 3)), np.ones(3)), np.eye(3)
    twin = copy.copy(model).set_params(random_state=1)  # It shares the arrays.
    assert model.energy(X)[0] == twin.energy(X)[0] == -1
    with monkeypatch.context() as patch:
        patch.delattr("zfree_fast.base.fitted.checksum")
        assert model.energy(X)[0] == -1
    model.fields_[0] = 2
    assert model.energy(X)[0] == twin.energy(X)[0] == -2


@pytest.mark.parametrize("name", SCORED)
def test_looking_at_a_model_does_not_change_its_hash(name):
    model, X = MODELS[name]()
    before = joblib.hash(model)
    getattr(model, PARAMETERS[name][0])
    (model.predict if name == "LogBilinear" else model.energy)(X)
    assert joblib.hash(model) == before


def test_a_stream_does_not_share_its_curve(rng):
    X = rng.random((10, 4)) < 0.5
    model = zf.BernoulliRBM(3).partial_fit(X)
    held = model.loss_curve_
    model.partial_fit(X)
    held.clear()
    assert len(model.loss_curve_) == 2


def test_one_changed_weight_in_a_large_model_takes_effect(rng):
    model = zf.BernoulliRBM.from_parameters(rng.normal(size=(90, 300)), np.zeros(300), np.zeros(90))
    X = np.eye(300)[[123]]
    assert model.transform(X)[0, 45] < 1
    model.components_[45, 123] = 50
    assert model.transform(X)[0, 45] == 1
    model.components_[45, 123] = np.nan
    with pytest.raises(ValueError, match="components holds NaN"):
        model.transform(X)


def test_a_change_in_place_is_checked():
    model = zf.Potts.from_parameters(np.zeros((2, 2, 2, 2)), np.zeros((2, 2)))
    assert model.energy([[0, 1]]) == 0
    model.categories_[1] = np.arange(300)
    with pytest.raises(ValueError, match="up to 300 states"):
        model.energy([[0, 299]])


def test_a_changed_argument_takes_effect_and_is_checked(bits):
    model = zf.BernoulliRBM(2, random_state=0).fit(bits)
    expected = model.transform(bits)
    model.binarize = 5
    np.testing.assert_array_equal(model.transform(10 * bits), expected)
    model.n_threads = 0
    with pytest.raises(ValueError, match="n_threads must be"):
        model.transform(bits)


def test_attributes_come_and_go_with_the_fit(bits):
    model = zf.Ising(method="nce", random_state=0)
    assert not hasattr(model, "couplings_")
    assert "nce_log_partition_" in attributes(model.fit(bits))
    assert not hasattr(model.set_params(method="auto").fit(bits), "nce_log_partition_")
    assert not hasattr(clone(model), "couplings_")


def test_parameters_that_are_partly_set_are_named(bits):
    model = zf.BernoulliRBM(2)
    model.components_ = np.zeros((2, 6))
    for call in model.transform, model.partial_fit:
        with pytest.raises(NotFittedError, match="no intercept_visible_"):
            call(bits)


def test_a_pickle_holds_nothing_derived(rng):
    model = zf.BernoulliRBM.from_parameters(rng.normal(size=(90, 300)), np.zeros(300), np.zeros(90))
    model.transform(np.eye(300))
    assert len(pickle.dumps(model)) < 1.1 * model.components_.nbytes


def test_a_transform_of_one_row_makes_few_calls(rng):
    X = rng.random((20, 784))
    model, profile = zf.BernoulliRBM(n_iter=0).fit(X), cProfile.Profile()
    model.transform(X[:1])
    profile.runcall(model.transform, X[:1])
    assert pstats.Stats(profile).total_calls < 150


def results_during(read, *writes):
    """Return what a call gives, or raises, while other threads run each write a number of times."""

    def repeat(write):
        for _ in range(30):
            write()

    threads, found = [threading.Thread(target=repeat, args=[each]) for each in writes], set()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            found.add(outcome(read))
    finally:
        sys.setswitchinterval(interval)
    return found


def outcome(call):
    try:
        return repr(call())
    except ValueError as error:
        return str(error)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["Potts", "Ising", "BernoulliRBM", "GaussianMRF"])
def test_a_call_during_two_refits_sees_one_of_them(rng, kind):
    model = getattr(zf, kind)(max_iter=2, random_state=0)
    tables = [
        rng.integers(30 if kind == "Potts" else 2, size=(60, 6)),
        rng.integers(2, size=(60, 6)),
    ]
    if kind != "GaussianMRF":
        model.set_params(method="pseudolikelihood", l2=1)
    if kind != "Potts":
        tables[1] = tables[1][:, :3]
    read = partial(model.score, tables[0])
    whole = {model.fit(table) and outcome(read) for table in tables}
    assert results_during(read, *(partial(model.fit, table) for table in tables)) <= whole


def test_top_k_during_partial_fit_names_the_right_item():
    ids = 1000 + np.arange(2000) % 20
    model, new = zf.LogBilinear(8, random_state=0).fit(ids, ids), iter(range(999, 0, -1))
    found = results_during(
        lambda: model.top_k([1005], 1).items.item(),
        lambda: model.partial_fit([key := next(new)], [key]),
    )
    assert found == {"1005"}


@given(rngs, st.integers(2, 200), st.sampled_from("bfd"), st.sampled_from("CF"), st.integers(0, 2))
def test_a_checksum_sees_the_changes_that_users_make(rng, size, dtype, order, change):
    matrix = np.array(rng.integers(1, 4, size=(size, size)), dtype, order=order)
    before, (i, j) = checksum(matrix), rng.choice(size, 2, replace=False)
    edited = matrix.copy(order="K")
    assert checksum(edited) == before
    if change == 0:
        edited[[i, j], [j, i]] *= -1
    elif change == 1:
        edited[[i, j]] = edited[[j, i]]
    else:
        edited[-1, -1] += 1
    assert (checksum(edited) == before) == (edited == matrix).all()
    assert (checksum(sparse.csr_array(edited)) == checksum(sparse.csr_array(matrix))) == (
        edited == matrix
    ).all()


def test_a_clone_has_its_own_fitted_noise():
    noise = zf.Ising.from_parameters(np.zeros((3, 3)), np.ones(3), l2=2)
    own = clone(zf.Ising(method="nce", noise=noise)).set_params(noise__l2=5).noise
    own.fields_[0] = 0
    assert (noise.l2, noise.fields_.tolist(), own.fields_.tolist()) == (2, [1, 1, 1], [0, 1, 1])


@given(seed=st.integers(0, 2**32 - 1))
def test_an_integer_seeds_the_stream_that_numpy_would(seed):
    assert pickle.dumps(Fitted().stream(seed)) == pickle.dumps(np.random.RandomState(seed))


def test_an_argument_that_has_passed_is_checked_again_if_it_may_differ():
    X, codes = np.random.default_rng(0).normal(size=(50, 2)), [-99]
    model = zf.GaussianMRF(max_iter=1000, missing_values=codes).fit(X)
    with pytest.raises(ValueError, match="max_iter must be an integer"):
        zf.GaussianMRF(max_iter=1000.0).fit(X)
    codes.append([1])
    with pytest.raises(ValueError, match="missing_values must be"):
        model.fit(X)
