"""`LogBilinear` keeps indexes and changes rows in place, and no user can tell."""

import copy
import pickle
import tracemalloc

import joblib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zfree_fast import LogBilinear, load
from zfree_fast.bilinear.ids import read_ids
from zfree_fast.bilinear.tally import Masses, Tally
from zfree_fast.bilinear.vocabulary import Vocabulary

from ..cases import rngs, sizes

TABLES = "item_embeddings_", "intercept_", "context_embeddings_", "position_weights_"


def fitted(n_ids=300, **arguments):
    ids = np.array([f"id{k}" for k in range(n_ids)], object)
    settings = {"n_negatives": 8, "n_iter": 1, "early_stopping": False, "random_state": 0}
    return LogBilinear(16, **settings | arguments).fit(ids, ids[::-1])


def tables(model):
    return [getattr(model, name).copy() for name in TABLES]


def step(model):
    return model.partial_fit(["id1"], ["id2"])


def peak_of_known_rows(n_ids):
    model = step(step(fitted(n_ids)))
    model.top_k(["id1"], exclude=[["id2"]])
    tracemalloc.start()
    for _ in range(2):
        step(model).top_k(["id1"], exclude=[["id2"]])
        assert len(model.classes_) == n_ids
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_a_known_row_allocates_nothing_like_the_vocabulary():
    assert peak_of_known_rows(100_000) - peak_of_known_rows(5000) < 2 * 100_000


@pytest.mark.parametrize("name", TABLES)
def test_an_array_that_a_user_took_or_set_keeps_its_values(name):
    model = step(fitted())
    taken = getattr(model, name)[:]
    before = taken.copy()
    assert (getattr(step(model), name) != before).any()
    setattr(model, name, given := before.copy())
    step(model)
    np.testing.assert_array_equal([taken, given], [before, before])


def test_a_shallow_copy_is_left_alone():
    model = step(fitted())
    twin, before = copy.copy(model), model.predict_proba(["id1"])
    after = step(model).predict_proba(["id1"])
    np.testing.assert_array_equal(twin.predict_proba(["id1"]), before)
    step(twin)
    np.testing.assert_array_equal(model.predict_proba(["id1"]), after)


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_mapped_file_is_left_alone(tmp_path, mode):
    joblib.dump(model := step(fitted()), path := tmp_path / "model")
    before = path.read_bytes()
    np.testing.assert_equal(tables(step(joblib.load(path, mode))), tables(step(model)))
    assert path.read_bytes() == before


def test_a_call_in_progress_sees_no_update():
    model = step(fitted())
    before = model.predict_proba(["id1"])

    class Row:
        def __array__(self, dtype=None, copy=None):
            step(model)
            return np.array(["id1"])

    np.testing.assert_array_equal(model.predict_proba(Row()), before)
    assert (model.predict_proba(["id1"]) != before).any()


@pytest.mark.parametrize("item", ["id2", "new"])
def test_a_failed_update_changes_nothing(monkeypatch, item):
    model, before = step(fitted()), tables(step(fitted()))
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(learning_rate=1e12).partial_fit(["id1"], [item])

    def interrupt(*_):
        raise KeyboardInterrupt

    model.set_params(learning_rate=1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(LogBilinear, "__setattr__", interrupt)  # The rows have been written by then.
        model.partial_fit(["id1"], [item])
    np.testing.assert_equal(tables(model), before)
    assert "new" not in model.classes_


@pytest.mark.parametrize("arguments", [{}, {"noise": "uniform"}, {"shared_negatives": False}])
def test_a_restored_stream_goes_on_bit_for_bit(rng, tmp_path, arguments):
    model = fitted(**arguments)
    for _ in range(30):
        model.save(tmp_path / "model")
        twins = load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
        for _ in range(2):
            X, y = np.char.add("id", rng.integers(330, size=(2, 3)).astype(str))
            weights = rng.choice([0.01, 1, 30], 3)
            for each in model, *twins:
                each.partial_fit(X, y, sample_weight=weights)
        for twin in twins:
            np.testing.assert_equal(tables(twin), tables(model))
            np.testing.assert_equal(twin.top_k(X), model.top_k(X))


def test_a_pickle_holds_no_index():
    model = fitted()
    size = len(pickle.dumps(model))
    model.top_k(["id1"], exclude=[["id2"]])
    assert len(pickle.dumps(model)) == size


def test_the_ids_can_be_set_but_not_changed_in_place():
    model = pickle.loads(pickle.dumps(fitted()))
    expected = model.score(["id1"], model.classes_[:1])
    with pytest.raises(ValueError, match="read-only"):
        model.classes_[0] = "other"
    model.classes_ = numbers = np.arange(300)[::-1].copy()
    numbers[:] = 0
    assert model.score(["id1"], [299]) == expected
    padded = model.set_params(padding="id1").predict_proba(["id1", "unseen"])
    np.testing.assert_array_equal(padded[0], padded[1])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", TABLES)
def test_a_value_that_is_not_finite_is_named(name, value):
    model = fitted()
    getattr(model, name)[-1] = value
    X, y = model.contexts_[-1:], model.classes_[-1:]
    calls = [model.predict, model.predict_proba, model.top_k]
    calls += [lambda X: model.score(X, y), lambda X: model.partial_fit(X, y)]
    calls += [lambda _: model.similar_items("id0")] * (name == "item_embeddings_")
    for call in calls:
        with pytest.raises(ValueError, match=f"{name} holds NaN or infinity"):
            call(X)


def test_scores_that_overflow_are_refused():
    model = fitted()
    model.item_embeddings_ *= 1e30
    model.context_embeddings_ *= 1e30
    with pytest.raises(ValueError, match="overflow float32"):
        model.predict(["id1"])


SPELLINGS = st.sampled_from([7, "7", "7.0", "007", 8.0, "8", -1, "-1", "nan", "cat", "a", "", None])


@given(st.lists(st.lists(SPELLINGS, min_size=1, max_size=4), min_size=1, max_size=4))
def test_an_index_that_has_grown_finds_what_a_new_one_does(batches):
    vocabulary = Vocabulary.of_one_group(np.empty(0, int))
    cells = np.array([each for batch in batches for each in batch], object)
    for batch in batches:
        earlier = vocabulary.ids.tolist()
        vocabulary, sources = vocabulary.extended([read_ids(np.array(batch, object), "X", -1)], -1)
        assert [earlier[k] for k in sources[sources >= 0]] == vocabulary.ids[sources >= 0].tolist()
        expected = Vocabulary.of_one_group(vocabulary.ids).places(read_ids(cells, "X", -1))
        np.testing.assert_array_equal(vocabulary.read(cells, "X", -1), expected)
        assert [vocabulary.read(cell, "X", -1)[0] for cell in cells[:, None]] == expected.tolist()


@given(rngs, sizes(200), sizes(500), st.sampled_from([0, 0.75, 1]))
def test_a_tally_draws_each_id_as_often_as_its_mass_says(rng, n_ids, n_draws, power):
    counts, masses = rng.exponential(size=n_ids) ** 3, Masses(0.5, 4.0, power)
    earlier = Tally(counts, masses, None)
    earlier.changed = rng.integers(n_ids, size=3)
    counts[earlier.changed] += 5
    tally = Tally(counts, masses, earlier)
    assert tally.total == Tally(counts, masses, None).total
    expected = n_draws * (counts + 0.5) ** power / ((counts + 0.5) ** power).sum()
    assert abs(np.bincount(tally.draw(n_draws, rng), minlength=n_ids) - expected).max() < 1 + 1e-9
