"""`CategoricalRBM`, against enumeration and on data."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import chisquare
from sklearn.base import clone

from zfree_fast import BernoulliRBM, CategoricalRBM, load

from .. import datasets
from ..cases import random_rbm
from ..reference.categorical import Categorical

SIZES = [3, 1, 4, 2, 3]


def ready(rng, sizes=SIZES, n_hidden=3, scale=1.0):
    """Return a slow model, and the estimator with its parameters and rubbish in their padding."""
    slow = Categorical(sizes, random_rbm(rng, sum(sizes), n_hidden, scale))
    present = np.arange(max(sizes)) < np.c_[sizes]
    weights, biases = np.ones((n_hidden, *present.shape)), np.ones(present.shape)
    weights[:, present], biases[present] = slow.bits.components, slow.bits.visible
    arguments = {"categories": list(map(range, sizes)), "random_state": 0}
    return slow, CategoricalRBM.from_parameters(weights, biases, slow.bits.hidden, **arguments)


@pytest.fixture
def codes(rng):
    """Return 1,500 rows near one of three patterns, whose shares are 0.6, 0.3 and 0.1."""
    patterns = (np.arange(3)[:, None] + np.arange(10)) % 4
    rows = patterns[rng.choice(3, 1500, p=[0.6, 0.3, 0.1])]
    return np.where(rng.random(rows.shape) < 0.2, rng.integers(4, size=rows.shape), rows)


@pytest.mark.parametrize("n_hidden", [3, 30], ids=["few hidden states", "few rows"])
@pytest.mark.parametrize("scale", [0.5, 200])
def test_scores_are_those_of_enumeration(rng, n_hidden, scale):
    slow, model = ready(rng, n_hidden=n_hidden, scale=scale)
    X, hidden = slow.states(), rng.random((5, n_hidden))
    assert model.log_partition() == (pytest.approx(slow.log_partition()), 0, "exact")
    np.testing.assert_allclose(model.energy(X), -slow.log_p(X))
    assert np.exp(model.log_likelihood(X)).sum() == pytest.approx(1)
    conditionals = (slow.log_conditionals(X) * slow.one_hot(X)).sum(axis=1)
    np.testing.assert_allclose(model.score_samples(X), conditionals, atol=1e-9)
    np.testing.assert_allclose(model.transform(X), slow.hidden_means(X), atol=1e-12)
    expected = [np.pad(x, [(0, 0), (0, 4 - x.shape[1])]) for x in slow.visible_means(hidden)]
    np.testing.assert_allclose(model.inverse_transform(hidden), np.stack(expected, 1), atol=1e-12)


@pytest.mark.parametrize("how", ["hidden", "rows", "annealed", "gibbs"])
def test_draws_follow_the_model(rng, how, monkeypatch):
    slow, model = ready(rng, n_hidden=8 if how == "rows" else 3, scale=0.5)
    if how == "annealed":
        monkeypatch.setattr("zfree_fast.categorical_rbm.states.MOST_STATES", 0)
        value, _, method = model.log_partition()
        assert (value, method) == (pytest.approx(slow.log_partition(), abs=0.03), "ais")
    X = model.gibbs(np.zeros((40_000, 5)), 30) if how == "gibbs" else model.sample(40_000)
    counts = np.bincount(np.ravel_multi_index(X.T, SIZES), minlength=72)
    assert chisquare(counts, len(X) * softmax(slow.log_p(slow.states()))).pvalue > 1e-3


def test_missing_values_are_summed_out(rng):
    slow, model = ready(rng)
    states, row = slow.states(), [[np.nan, 0, 2, np.nan, 1]]
    own = states[(states[:, 2] == 2) & (states[:, 4] == 1)]
    logs = slow.log_p(own)
    assert model.energy(row) == pytest.approx(-logsumexp(logs))
    others = (
        logsumexp(slow.log_p(states[kept])) for kept in (states[:, 2] == 2, states[:, 4] == 1)
    )
    assert model.score_samples(row) == pytest.approx(2 * logsumexp(logs) - sum(others))
    np.testing.assert_allclose(model.transform(row)[0], softmax(logs) @ slow.hidden_means(own))
    np.testing.assert_array_equal(model.impute(row)[0], own[logs.argmax()])


def test_chains_complete_rows_that_lack_many_values(rng):
    slow, model = ready(rng, [3] * 9, 4, scale=0.7)
    states, row = slow.states(), [[1, *[np.nan] * 8]]
    logs = slow.log_p(own := states[states[:, 0] == 1])
    assert model.energy(row) == pytest.approx(-logsumexp(logs), abs=0.15)
    np.testing.assert_array_equal(model.impute(row)[0], own[logs.argmax()])


@pytest.mark.filterwarnings("ignore:This model's draws miss")
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"n_chains": 10, "n_temperatures": 1},
        {"n_temperatures": 3},
        {"method": "cd"},
        {"method": "pseudolikelihood"},
        {"method": "pseudolikelihood", "solver": "minibatch"},
    ],
    ids=str,
)
def test_every_method_learns(codes, arguments):
    model = CategoricalRBM(6, random_state=0, **arguments).fit(codes[:1200])
    # The true model scores -6.8, and independent columns -11.1.
    assert model.log_likelihood(codes[1200:]).mean() > (-9 if arguments else -7.2)
    assert model.components_.shape == (6, 10, 4)


@pytest.mark.parametrize("how", ["missing", "weighted", "streamed", "dask"])
def test_draws_look_like_the_data(rng, codes, how):
    model = CategoricalRBM(6, random_state=0)
    if how == "missing":
        model.fit(np.where(rng.random(codes.shape) < 0.2, np.nan, codes))
    elif how == "weighted":
        model.fit(np.r_[codes, 0 * codes], sample_weight=np.repeat([1, 0], len(codes)))
    elif how == "dask":
        model.fit(da.from_array(codes[codes[:, 0].argsort()], chunks=(250, -1)))
    else:
        for chunk in np.split(codes, 3) * 10:
            model.partial_fit(chunk)
    marginal_error, correlation, _, misplaced = model.diagnose(codes)
    assert (marginal_error < 0.06, correlation > 0.97, misplaced < 0.06) == (True,) * 3


def test_two_states_do_as_well_as_bits(digits):
    train, test = np.split(np.random.default_rng(0).permutation(digits[0] > 0.5), [1400])
    ours, theirs = (
        np.mean(
            [model.set_params(random_state=k).fit(train).log_likelihood(test) for k in range(2)]
        )
        for model in (CategoricalRBM(12, categories=[[False, True]] * 64), BernoulliRBM(12))
    )
    assert ours > 1.01 * theirs


@pytest.mark.parametrize("name", ["soybean", "bfi"])
def test_real_tables_beat_one_hot_bits(name):
    table = datasets.categories(name).dropna().sample(frac=1, random_state=0).astype("category")
    one_hot, n_train = pd.get_dummies(table), len(table) * 4 // 5
    ours = CategoricalRBM(16, random_state=0).fit(table[:n_train])
    theirs = BernoulliRBM(16, random_state=0).fit(one_hot[:n_train])
    gain = ours.log_likelihood(table[n_train:]) - theirs.log_likelihood(one_hot[n_train:])
    assert gain.mean() > 2
    assert ours.diagnose(table[:n_train]).marginal_error < 0.05


def test_tables_and_sequences_come_back_in_their_own_values(codes):
    words = pd.DataFrame(np.array(["a", "b", "c", "d"])[codes[:, :3]], columns=list("xyz"))
    model = CategoricalRBM(3, random_state=0).fit(words.assign(z=codes[:, 2] > 1))
    assert [each.tolist() for each in model.categories_[1:]] == [list("abcd"), [False, True]]
    assert not model.components_[:, 2, 2:].any()
    assert set(model.sample(200)[:, 0]) == set("abcd")
    with pytest.raises(ValueError, match="'x' of X holds 'e'"):
        model.transform(pd.DataFrame({"x": ["e"], "y": ["a"], "z": [True]}))
    sequences = ["".join(row) for row in np.array(list("ACGU"))[codes]]
    model.set_output(transform="pandas").fit(sequences)
    assert (model.alphabet_, model.transform(sequences[:2]).shape) == ("-ACGU", (2, 3))
    assert "ACGUACGUAC" in model.sample(200)
    assert model.impute(["ACGU?CGUAC"]).tolist() == ["ACGUACGUAC"]


def test_a_stream_continues_exactly_after_saving(codes, tmp_path):
    model = CategoricalRBM(4, n_temperatures=2, random_state=0).partial_fit(codes[:700])
    model.save(tmp_path / "model")
    copies = load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    for each in model, *copies:
        each.partial_fit(codes[700:])
    for each in copies:
        np.testing.assert_array_equal(each.components_, model.components_)
        np.testing.assert_array_equal(each.sample(5, 0), model.sample(5, 0))
    with pytest.raises(ValueError, match="list every state with categories="):
        model.partial_fit(codes + 1)


def test_a_streams_correction_waits_until_the_visible_biases_are_used(rng):
    patterns = rng.integers(4, size=(2, 30))[(rng.random(2000) < 0.3).astype(int)]
    X = np.where(rng.random(patterns.shape) < 0.05, rng.integers(4, size=patterns.shape), patterns)
    model = CategoricalRBM(8, categories=[range(4)] * 30, random_state=0)
    for batch in np.split(X, 100):
        model.partial_fit(batch).transform(batch)
    assert model._fitted.n_uncorrected
    assert model.diagnose(X).marginal_error < 0.1
    assert not model._fitted.n_uncorrected


def test_threads_change_nothing(codes):
    model = CategoricalRBM(70, batch_size=500, n_gibbs_steps=8, n_iter=2, random_state=0)
    first, second = (clone(model).set_params(n_threads=k).fit(codes) for k in (1, 3))
    np.testing.assert_array_equal(first.components_, second.components_)


def test_refusals(codes):
    weights, biases = np.zeros((2, 3, 4)), np.zeros((3, 4))
    for arguments, options, message in [
        ((weights[0], biases, [0, 0]), {}, "components must have 3 dimension"),
        ((weights, biases.T, [0, 0]), {}, r"intercept_visible has shape \(4, 3\)"),
        ((weights, biases, [0, np.nan]), {}, "intercept_hidden holds NaN"),
        ((weights, biases, [0, 0]), {"alphabet": "rna"}, "with up to 5 states"),
        ((weights, biases, [0, 0]), {"n_components": 3}, "have 2 hidden units"),
    ]:
        with pytest.raises(ValueError, match=message):
            CategoricalRBM.from_parameters(*arguments, **options)
    with pytest.raises(ValueError, match="method must be"):
        CategoricalRBM(method="nce").fit(codes)
    with pytest.raises(ValueError, match="differs in every row"):
        CategoricalRBM().fit(pd.DataFrame(codes).reset_index().add_prefix("q"))
    with pytest.raises(ValueError, match="missing value"):
        CategoricalRBM().partial_fit([[0, np.nan], [1, 1]])
    with pytest.raises(ValueError, match="missing value"):
        CategoricalRBM().partial_fit([["a", None], ["b", "c"]])
    with pytest.raises(MemoryError, match="Lower n_components"):
        CategoricalRBM(10**9).fit(codes)
