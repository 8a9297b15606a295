"""The `Potts` estimator."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import softmax
from scipy.stats import chisquare
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from zfree_fast import Ising, Potts, plot, read_alignment
from zfree_fast.mcmc.missing import imputation
from zfree_fast.runtime import memory

from .. import families
from ..families import PROTEIN, spelled
from ..reference import potts as reference


@pytest.fixture
def truth(rng):
    return reference.random_potts(rng, [3, 2, 4, 3, 2], 0.6)


@pytest.fixture
def codes(rng, truth):
    states = truth.states()
    return rng.choice(states, 600, p=softmax(truth.log_p(states)))


@pytest.fixture
def table(codes):
    return pd.DataFrame(np.array(["a", "b", "c", "d"])[codes], columns=list("vwxyz"))


@pytest.fixture
def model(truth):
    categories = [range(size) for size in truth.sizes]
    return Potts.from_parameters(
        truth.couplings, truth.fields, categories=categories, random_state=0
    )


@pytest.fixture(params=["exact", "chains"])
def method(request, monkeypatch):
    if request.param == "chains":
        monkeypatch.setattr("zfree_fast.energy.states._MOST_STATES", 0)
        monkeypatch.setattr(imputation, "MOST_EXACT", 0)
    return request.param


def slow_twin(model):
    return reference.Potts(
        model.couplings_, model.fields_, np.array([*map(len, model.categories_)])
    )


def assert_drawn_from(draws, states, log_p):
    counts = (draws[:, None] == states).all(axis=2).sum(axis=0)
    assert counts.sum() == len(draws)
    groups = np.argsort(np.argsort(log_p)) * 6 // len(log_p)
    expected = np.bincount(groups, softmax(log_p)) * len(draws)
    assert (
        chisquare(np.bincount(groups, counts)[expected > 0], expected[expected > 0]).pvalue > 1e-3
    )


@pytest.mark.filterwarnings("ignore:Column .* of X has the")
@parametrize_with_checks([Potts()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_fit_is_the_optimum_of_the_stated_objective(rng, codes, table):
    given = rng.random(len(codes))
    model = Potts(method="pseudolikelihood", l2=3, l2_fields=0.5, reweight=0.8, tol=1e-10)
    model.fit(table, sample_weight=given)
    np.testing.assert_array_equal(model.sequence_weights_, reference.identity_weights(codes, 0.8))
    weights, J, h = given * model.sequence_weights_, model.couplings_, model.fields_
    loss, (by_pair, by_field) = slow_twin(model).mean(codes, weights)
    penalty = (3 / 4 * (J**2).sum() + 0.5 / 2 * (h**2).sum()) / weights.sum()
    assert model.loss_curve_[-1] == pytest.approx(loss + penalty, rel=1e-12)
    np.testing.assert_allclose(weights.sum() * by_pair + 3 * J, 0, atol=1e-7)
    np.testing.assert_allclose(weights.sum() * by_field + 0.5 * h, 0, atol=1e-7)


def test_two_states_agree_with_ising(bits):
    ising, potts = Ising(l2=2, tol=1e-9).fit(bits), Potts(l2=8, l2_fields=0, tol=1e-9).fit(bits)
    np.testing.assert_allclose(4 * potts.couplings_[:, :, 1, 1], ising.couplings_, atol=1e-7)
    np.testing.assert_allclose(potts.score_samples(bits), ising.score_samples(bits), atol=1e-7)
    np.testing.assert_allclose(potts.log_likelihood(bits), ising.log_likelihood(bits), atol=1e-7)


def test_every_container_gives_the_same_fit(rng):
    codes = rng.integers(21, size=(50, 6))
    codes[1] = codes[0]
    texts, letters = spelled(codes), np.array(list(PROTEIN))[codes]
    frame = pd.DataFrame(letters).astype(pd.CategoricalDtype(list(PROTEIN)))
    stated = Potts(method="pseudolikelihood", l2=2.0, l2_fields=0.02, reweight=0.8)
    expected = clone(stated).fit(codes)
    for X in texts, np.array(texts), pd.Series(texts), [each.lower() for each in texts]:
        model = Potts().fit(X)
        np.testing.assert_array_equal(model.couplings_, expected.couplings_)
        assert model.alphabet_ == "".join(model.categories_[5]) == PROTEIN
        np.testing.assert_array_equal(model.energy(letters), expected.energy(codes))
    for X in frame, codes.astype(float), codes.tolist():
        np.testing.assert_array_equal(stated.fit(X).couplings_, expected.couplings_)
        assert (Potts().fit(X).sequence_weights_ == 1).all()


def test_numbers_are_places_in_an_alphabet(rng):
    codes = rng.integers(21, size=(50, 6))
    model, texts = Potts(alphabet="protein").fit(codes), spelled(codes)
    np.testing.assert_array_equal(model.contact_scores(), Potts().fit(texts).contact_scores())
    np.testing.assert_array_equal(model.energy(codes), model.energy(texts))
    filled = model.impute([[np.nan, *codes[0, 1:]]])
    assert spelled(np.intp(filled)) == model.impute(["X" + texts[0][1:]]).tolist()
    digits = Potts(alphabet="10", reweight=None).fit([[1], [1], [0]])  # these are themselves
    assert digits.fields_.argmax() == 0


def test_columns_keep_their_own_levels():
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["S", "L", "S", "S"], ["S", "M", "L"]),
            "age": pd.cut([5, 15, 15, 5], [0, 10, 20]),
            "town": ["York", " Ely", "Ely ", "York"],
            "year": [1990, 2020, 1990, 2005],
            "member": [True, False, True, True],
            "constant": 7,
        }
    )
    model = Potts(random_state=0).fit(frame)
    assert [each.tolist() for each in model.categories_] == [
        ["S", "M", "L"],
        list(frame["age"].cat.categories),
        ["Ely", "York"],
        [1990, 2005, 2020],
        [False, True],
        [7],
    ]
    assert model.alphabet_ is None
    draws = model.sample(50)
    assert all(set(a) <= set(b) for a, b in zip(draws.T, model.categories_, strict=True))
    assert np.isfinite(model.log_likelihood(draws)).all()
    incomplete = frame.mask(np.eye(4, 6, dtype=bool))
    filled = model.impute(incomplete)
    assert filled.notna().all(axis=None)
    assert filled.dtypes.equals(incomplete.dtypes)
    with pytest.raises(ValueError, match=r"'town' of X holds 'Bath' in row 0.*\['Ely', 'York'\]"):
        model.score(frame.assign(town="Bath"))


def test_suspicious_columns_are_named(rng):
    with pytest.warns(UserWarning, match="'answer' of X .* differ only in case"):
        Potts().fit(pd.DataFrame({"answer": ["yes", "Yes", "no"]}))
    with pytest.warns(UserWarning, match="Column 0 of X has the 30 states .* bins"):
        Potts().fit(rng.random((30, 2)).repeat(2, axis=0))
    with pytest.warns(UserWarning, match="'sequence' of X .* pass the column alone"):
        Potts().fit(pd.DataFrame({"sequence": spelled(rng.integers(21, size=(30, 5))) * 2}))
    assert Potts(categories=[["AA", "aa"]]).fit([["AA"], ["aa"]]).fields_.shape == (1, 2)


def test_scores_and_mutation_effects(truth, model, codes):
    np.testing.assert_allclose(model.energy(codes), -truth.log_p(codes), atol=1e-12)
    np.testing.assert_allclose(model.score_samples(codes), -truth.losses(codes), atol=1e-12)
    np.testing.assert_allclose(model.contact_scores(), reference.contact_scores(truth), atol=1e-12)
    effects = model.mutation_effects(codes[0])
    np.testing.assert_array_equal(np.isfinite(effects), truth.present())
    for site, state in np.argwhere(truth.present()):
        pair = np.array([codes[0], np.where(np.arange(5) == site, state, codes[0])])
        assert effects[site, state] == pytest.approx(np.diff(truth.log_p(pair))[0], abs=1e-12)


def test_a_model_of_sequences_speaks_in_strings(rng):
    truth = reference.random_potts(rng, [5] * 4, 0.5)
    model = Potts.from_parameters(truth.couplings, truth.fields, alphabet="ACGU-", random_state=0)
    np.testing.assert_allclose(model.contact_scores(), reference.contact_scores(truth, gap=4))
    for texts in model.sample(9), model.gibbs(["AC-U"] * 9), model.impute(["AN-?"] * 9, "sample"):
        assert all(re.fullmatch("[ACGU-]{4}", each) for each in texts)
        assert len(set(texts)) > 1
    assert re.fullmatch("A.-.", model.impute(["AN-?"])[0])
    assert model.energy(["ac.t*"]) == pytest.approx(-truth.log_p(np.array([[0, 1, 4, 3]])))
    assert model.mutation_effects("AC-U")[[0, 1, 2, 3], [0, 1, 4, 3]].tolist() == [0] * 4
    with pytest.warns(UserWarning, match=r"3 ambiguous letter\(s\) in 2 .* gaps: 2 N, 1 R"):
        assert len(set(model.energy(["ANRU", "A-NU", "A--U"]))) == 1


def test_log_partition(truth, model, codes, method):
    value, stderr, how = model.log_partition()
    assert how == ("exact" if method == "exact" else "ais")
    assert abs(value - truth.log_partition()) <= 4 * stderr + 1e-12 < 0.09
    np.testing.assert_allclose(model.log_likelihood(codes), truth.log_p(codes) - value)
    model.fields_ = model.fields_ + 1
    value, stderr, _ = model.log_partition(codes, n_chains=128, n_temperatures=100)
    assert abs(value - 5 - truth.log_partition()) <= 4 * stderr + 1e-12 < 0.3


def test_draws_follow_the_model(truth, model, method):
    states = truth.states()
    for draws in model.sample(2000), model.gibbs(np.zeros((2000, 5)), n_steps=40):
        assert_drawn_from(draws, states, truth.log_p(states))
    np.testing.assert_array_equal(model.sample(5, random_state=1), model.sample(5, random_state=1))


def test_impute(truth, model, method):
    states = truth.states()
    states = states[(states[:, [0, 3]] == [2, 1]).all(axis=1)]
    X = np.tile([2, np.nan, np.nan, 1, np.nan], (200, 1))
    np.testing.assert_array_equal(model.impute(X[:1])[0], states[truth.log_p(states).argmax()])
    assert_drawn_from(model.impute(X, "sample"), states, truth.log_p(states))
    np.testing.assert_array_equal(model.impute(states), states)
    with pytest.raises(ValueError, match="how must be"):
        model.impute(X, "mean")


def test_progress_convergence_and_search(capsys, table):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert Potts(method="pseudolikelihood", max_iter=2, verbose=1).fit(table).n_iter_ == 2
    assert "2/2" in capsys.readouterr().err
    assert GridSearchCV(Potts(), {"l2": [1, 1e5]}, cv=2).fit(table).best_params_ == {"l2": 1}


@pytest.mark.parametrize(
    ("arguments", "X", "message"),
    [
        ({}, ["ACD", "AC", "ACE"], "Sequence 1 has 2 columns, but sequence 0 has 3"),
        ({}, ["ACD", None], "Sequence 1 is None"),
        ({}, ["ACD", "A1D"], "Sequence 1 has '1' at position 2"),
        ({}, ["", ""], "sequences are empty"),
        ({}, [], "no rows"),
        ({}, {"cat": "ACD", "rat": "ACE"}, r"list\(X.values\(\)\)"),
        ({}, iter(["ACD"]), r"iterator.*list\(X\)"),
        ({"alphabet": "HP"}, [[0, 2]], r"holds 2 .* states are \[0, 1\]"),
        ({"reweight": True}, ["ACD"], "reweight must be a fraction"),
        ({}, "family.fasta", "read_alignment"),
        ({}, [["a", None], ["a", " "]], r"only missing values.*: 1\."),
        ({"alphabet": "HP"}, ["HPX"], "'X' at position 3"),
        ({"alphabet": "HPH"}, ["HP"], "alphabet must be"),
        ({"categories": [[0, 1]]}, [[0, 1]], "each of the 2 columns"),
        ({"categories": [[0, 0]]}, [[0]], "no two alike"),
        ({"categories": [[0]], "alphabet": "A"}, [[0]], "only one"),
        ({"reweight": 80}, ["ACD"], "reweight must be a fraction"),
        ({"l2_fields": -1}, ["ACD"], "l2_fields must be"),
    ],
)
def test_bad_input_is_named(arguments, X, message):
    with pytest.raises(ValueError, match=message):
        Potts(**arguments).fit(X)


def test_replaced_attributes_are_checked(model, codes):
    model.couplings_, model.fields_ = model.couplings_[..., :3, :3], model.fields_[:, :3]
    with pytest.raises(ValueError, match="5 columns with up to 4 states"):
        model.score(codes)


def test_a_fit_too_large_is_refused_and_the_earlier_one_kept(table):
    model = Potts().fit(table)
    with pytest.raises(MemoryError, match=r"50000 columns with up to 21 states needs about 19,"):
        model.fit([("ACDEF" * 10_000)] * 2)
    assert model.energy(table).shape == (len(table),)


@pytest.mark.parametrize("tol", [1e-2, 1e-6])
def test_the_stated_memory_is_what_a_fit_takes(rng, monkeypatch, tol):
    X, model = spelled(rng.integers(21, size=(20, 100))), Potts(tol=tol, n_threads=2)
    model.fit(X[:2])  # compile first
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    monkeypatch.setattr(memory, "available_bytes", lambda: 0.97 * peak)
    with pytest.raises(MemoryError):
        model.fit(X)
    monkeypatch.setattr(memory, "available_bytes", lambda: 1.25 * peak)
    model.fit(X[:2])


def test_contact_map(rng):
    X, contacts = families.planted(rng, 400, 30)
    model = Potts().fit(X)
    model.positions_ = model.positions_ + 100
    count = contacts.sum() // 2
    ax = plot.contact_map(model, n_pairs=count, contacts=contacts, ax=Figure().subplots())
    assert ax.get_title().endswith(f"{count} in contact")
    drawn = ax.collections[1].get_offsets().tolist()
    assert sorted(drawn) == (np.argwhere(contacts) + 101).tolist()
    with pytest.raises(ValueError, match="boolean matrix"):
        plot.contact_map(model, contacts=contacts * 7.5)
    with pytest.raises(ValueError, match="Lower min_separation"):
        plot.contact_map(model, min_separation=30)


def test_a_protein_family_gives_plmcs_weights_and_objective():
    model = Potts(l2=29.6, l2_fields=0.02).fit(read_alignment(families.path("1atzA.fas")))
    weights = np.loadtxt(families.path("1atzA.plmc.weights", "expected"))
    np.testing.assert_allclose(model.sequence_weights_, weights)
    assert 89_158.1 < model.loss_curve_[-1] * weights.sum() <= families.PLMC_OBJECTIVE
    close = np.loadtxt(families.path("1atzA.cb_dist.txt")) < 8
    assert close[*families.top_pairs(model.contact_scores(), 75).T].sum() >= 39


def test_a_focus_gives_plmcs_columns():
    with pytest.warns(UserWarning, match="18 ambiguous letter.* in 13 sequence"):
        alignment = read_alignment(families.path("DHFR.a2m"), focus="DYR_ECOLI")
    pairs = np.loadtxt(families.path("DHFR.plmc_upstream.couplings", "expected"), str)
    assert alignment[alignment.focus] == "".join([pairs[0, 1], *pairs[pairs[:, 0] == "1", 3]])
    assert alignment.positions.tolist() == list(range(1, 160))


def test_states_that_look_like_one_number_are_never_merged_silently():
    ids = 10**17 + np.arange(8).reshape(4, 2)
    for X in ids, ids.astype(str):
        model = Potts().fit(X)
        np.testing.assert_array_equal(model.categories_, X.T)
        assert (model.gibbs(X, n_steps=0) == X).all()
    versions = pd.DataFrame({"version": ["1.1", "1.10", "1.2"], "other": list("abb")})
    with pytest.raises(ValueError, match=r"both '1\.1' and '1\.10'"):
        Potts().fit(versions)
    with pytest.raises(ValueError, match=r"'version' must have.*no two alike"):
        Potts().fit(versions.astype("category"))


@pytest.mark.parametrize("gaps", ["state", "ignore"])
def test_a_sequence_of_weight_zero_is_nobodys_neighbour(rng, gaps):
    kept = ["".join(row) for row in rng.choice(list("-ACGU"), (40, 8))]
    every, weights = kept[:10] * 5 + kept, np.repeat([0, 1], [50, 40])
    alone, among = Potts(gaps=gaps).fit(kept), Potts(gaps=gaps).fit(every, sample_weight=weights)
    np.testing.assert_array_equal(among.sequence_weights_, [0] * 50 + [*alone.sequence_weights_])
    np.testing.assert_allclose(among.couplings_, alone.couplings_, atol=1e-3)
    found = alone.connected_frequencies(every, sample_weight=weights)
    np.testing.assert_allclose(found, alone.connected_frequencies(kept), atol=1e-6)
