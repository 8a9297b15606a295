"""What `Ising` fits."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import logit, rel_entr

from zfree_fast import Ising

from ..cases import METHODS, draw_exact, fitted, random_ising
from ..reference import models as reference
from .cases import lattice


def as_reference(model):
    couplings = model.couplings_
    return reference.Ising(sparse.csr_array(couplings).toarray(), model.fields_)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [0.2, 0.5])
def test_every_method_recovers_ten_spins(rng, method, scale):
    spins = random_ising(rng, 10, scale)
    truth = reference.Ising(4 * spins.couplings, 2 * (spins.fields - spins.couplings.sum(axis=1)))
    model = Ising(method=method, random_state=0).fit(draw_exact(truth, 10, 50_000, rng))
    p, q = reference.probabilities(truth, 10), reference.probabilities(as_reference(model), 10)
    assert rel_entr(p, q).sum() <= 0.003


@pytest.mark.parametrize("method", reference.LINKS)
@pytest.mark.parametrize(("l2", "l1"), [(0, 0), (3, 0), (1, 8)])
@pytest.mark.parametrize("restricted", [False, True])
def test_the_stated_objective_is_at_its_optimum(rng, bits, method, l2, l1, restricted):
    weights, free = rng.uniform(0, 2, len(bits)), ~np.eye(6, dtype=bool)
    free[:2, 3:] = free[3:, :2] = not restricted
    model = Ising(method=method, l2=l2, l1=l1, graph=free if restricted else None, tol=1e-10)
    J = model.fit(bits, sample_weight=weights).couplings_
    loss, (by_coupling, by_field) = reference.flip_mean(as_reference(model), method, bits, weights)
    smooth = weights.sum() * by_coupling + l2 * J
    np.testing.assert_allclose(by_field, 0, atol=1e-9)
    np.testing.assert_allclose((smooth + l1 * np.sign(J))[J != 0], 0, atol=1e-6)
    assert (np.abs(smooth[free & (J == 0)]) <= l1).all()
    assert not J[~free].any()
    assert (J[free] == 0).any() == (l1 > 0)
    penalty = l2 / 4 * (J**2).sum() + l1 / 2 * np.abs(J).sum()
    assert model.loss_curve_[-1] == pytest.approx(loss + penalty / weights.sum(), rel=1e-12)
    assert len(model.loss_curve_) == model.n_iter_


def test_minibatches_reach_the_penalised_optimum(bits):
    exact = Ising(l2=5, l1=8).fit(bits)
    noisy = Ising(l2=5, l1=8, solver="minibatch", random_state=0).fit(bits)
    assert (exact.solver_, noisy.solver_) == ("lbfgs", "minibatch")
    np.testing.assert_allclose(fitted(noisy), fitted(exact), atol=0.03)


@pytest.mark.parametrize("method", METHODS)
def test_l1_gives_exact_zeros_off_a_chain(rng, method):
    chain = np.diag(np.full(7, 2.0), 1)
    X = draw_exact(reference.Ising(chain + chain.T, np.full(8, -2.0)), 8, 5000, rng)
    couplings = np.triu(Ising(method=method, l1=60, random_state=0).fit(X).couplings_)
    assert (couplings[chain > 0] > 0.5).all()
    assert np.count_nonzero(couplings[chain == 0]) <= 7


@pytest.mark.parametrize("method", METHODS)
def test_counts_stand_for_repeated_rows(bits, method):
    patterns, counts = np.unique(bits, axis=0, return_counts=True)
    patterns, counts = np.vstack([patterns, 1 - patterns[:3]]), np.append(counts, [0, 0, 0])
    model = Ising(method=method, random_state=0)
    repeated, weighted = fitted(model.fit(bits)), fitted(model.fit(patterns, sample_weight=counts))
    np.testing.assert_allclose(weighted, repeated, atol=0 if method in reference.LINKS else 0.25)


@pytest.mark.parametrize("method", METHODS)
def test_a_lattice_is_recovered_and_stays_sparse(method):
    graph = lattice(8)
    truth = Ising.from_parameters(0.25 * graph, np.zeros(64), coding="spin", random_state=0)
    X = truth.gibbs(np.ones((3000, 64)), n_steps=50)
    model = Ising(method=method, graph=graph, random_state=0).fit(X)
    assert sparse.issparse(model.couplings_)
    assert (model.couplings_.astype(bool) != graph.astype(bool)).nnz == 0
    np.testing.assert_allclose(model.couplings_.data, 0.25, atol=0.09)
    assert model.couplings_.data.mean() == pytest.approx(0.25, abs=0.01)


def test_every_form_of_a_graph_gives_one_fit(bits):
    graph, frame = np.eye(6, k=1) + np.eye(6, k=-1), pd.DataFrame(bits, columns=list("abcdef"))
    labelled = pd.DataFrame(graph, frame.columns, frame.columns).loc[list("cabfed"), list("bdcafe")]
    expected = Ising(graph=graph).fit(frame).couplings_
    for form in (
        np.triu(graph),
        graph + np.eye(6),
        graph.tolist(),
        sparse.coo_matrix(graph),
        labelled,
    ):
        actual = as_reference(Ising(graph=form).fit(frame)).couplings
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("graph", [np.zeros((6, 6)), sparse.csr_array((6, 6))])
def test_an_empty_graph_gives_independent_bits(bits, method, graph):
    model = Ising(method=method, graph=graph, random_state=0).fit(bits)
    np.testing.assert_allclose(model.fields_, logit(bits.mean(axis=0)), atol=0.1)
    assert model.gibbs(bits).shape == bits.shape


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (np.ones((5, 5)), r"shape \(5, 5\), but X has 6"),
        (np.eye(6, k=1) + np.eye(6, k=-2), "links 0 and 1 in one direction"),
        (np.full((6, 6), np.nan), "NaN"),
    ],
)
def test_bad_graphs(bits, graph, message):
    with pytest.raises(ValueError, match=message):
        Ising(graph=graph).fit(bits)


def test_spin_coding_is_the_same_distribution(bits):
    binary, spin, spins = Ising(l1=3).fit(bits), Ising(l1=3).fit(2 * bits - 1), 2 * bits - 1
    assert (binary.coding_, spin.coding_, spin.levels_) == ("binary", "spin", (-1, 1))
    np.testing.assert_allclose(spin.couplings_, binary.couplings_ / 4)
    np.testing.assert_allclose(spin.score_samples(spins), binary.score_samples(bits))
    np.testing.assert_allclose(spin.energy(spins), -as_reference(spin).log_p(spins), atol=1e-12)
    np.testing.assert_allclose(binary.energy(bits), -as_reference(binary).log_p(bits), atol=1e-12)
    assert set(np.unique(spin.gibbs(spins))) == {-1, 1}
    for arguments in {"coding": "spin"}, {"levels": (-1, 1)}:
        copy = Ising.from_parameters(spin.couplings_, spin.fields_, **arguments)
        assert copy.score(spins) == spin.score(spins)
    with pytest.raises(ValueError, match="does not suit"):
        Ising.from_parameters(spin.couplings_, spin.fields_, coding="spin", levels=(0, 1))


def test_score_samples_is_exact(bits):
    model = Ising().fit(bits)
    expected = -reference.flip_losses(as_reference(model), "pseudolikelihood", bits)
    np.testing.assert_allclose(model.score_samples(bits), expected, rtol=1e-13)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("graph", [None, sparse.csr_array(np.ones((8, 8)))])
def test_constant_columns_are_left_out(bits, method, graph):
    frame = pd.DataFrame(bits).rename(columns=str)
    frame.insert(0, "never", 0)
    frame.insert(7, "always", 1)
    with pytest.warns(UserWarning, match="constant: 'never', 'always'"):
        model = Ising(method=method, graph=graph, random_state=0).fit(frame)
    couplings, expected = (
        as_reference(model).couplings,
        Ising(method=method, random_state=0).fit(bits),
    )
    np.testing.assert_allclose(couplings[1:7, 1:7], expected.couplings_, atol=0.02)
    np.testing.assert_allclose(model.fields_[[0, 7]], logit(np.array([0.5, 500.5]) / 501))
    assert not couplings[[0, 7]].any()


@pytest.mark.parametrize(("value", "levels"), [(0, (0, 1)), (1, (0, 1)), (-1, (-1, 1))])
def test_a_table_of_one_value(value, levels):
    with pytest.warns(UserWarning, match="constant"):
        model = Ising().fit(np.full((4, 2), value))
    assert model.levels_ == levels
    assert model.score([[value, value]]) == pytest.approx(2 * np.log(0.9))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("l2", [0, 1])
def test_copied_columns_warn_and_stay_finite(bits, method, l2):
    X = np.column_stack([bits, bits[:, 1], 1 - bits[:, 2]])
    with pytest.warns(UserWarning, match="duplicates or exact opposites: 1 and 6, 2 and 7"):
        model = Ising(method=method, l2=l2, random_state=0).fit(X)
    assert np.isfinite(fitted(model)).all()
    assert model.couplings_[1, 6] > 2
    assert model.couplings_[2, 7] < -2
