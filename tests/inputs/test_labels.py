"""Labels on columns and rows are followed or refused, and never ignored."""

import io
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest

import zfree_fast as zf
from zfree_fast import plot

from ..saved import statistics
from .cases import BITS, REALS, every_model

NAMES = list("abcd")
LABELS = [1, 2, 3, 4], [0, 1, 2, 3], [0.5, 1, 2, 4], [("a", 1), ("a", 2), ("b", 1), ("b", 2)]


@every_model
@pytest.mark.parametrize("labels", LABELS, ids=str)
def test_columns_in_another_order_are_refused(kind, values, labels, tmp_path):
    X, y = pd.DataFrame(values, columns=labels), BITS[:, 0]
    model = kind(random_state=0).fit(X, y)
    model.save(tmp_path / "model")
    code = {"statistics": statistics} if hasattr(model, "statistics") else {}
    for each in model, zf.load(tmp_path / "model", **code):
        assert each.score(X, y) == each.score(values, y)
        with pytest.raises(ValueError, match="in the same order"):
            each.score(X.iloc[:, ::-1], y)


def test_only_default_labels_stand_for_none():
    model = zf.Ising().fit(pd.DataFrame(BITS, columns=[10, 20, 30, 40]))
    assert model.score(pd.DataFrame(BITS)) == model.score(BITS)
    assert model.fit(BITS).score(pd.DataFrame(BITS, columns=[4, 3, 2, 1])) == model.score(BITS)
    with pytest.raises(ValueError, match="column 0 where the model has 1"):
        model.fit(pd.DataFrame(BITS, columns=[1, 2, 3, 4])).score(pd.DataFrame(BITS))


def one_edge(labels):
    """Return a graph that links the first two columns, with its axes in reverse."""
    graph = pd.DataFrame(0, labels[::-1], labels[::-1])
    graph.iloc[2, 3] = graph.iloc[3, 2] = 1
    return graph


GRAPHS = {
    "labelled": lambda graph: graph,
    "rows in another order": lambda graph: graph.iloc[[1, 3, 0, 2]],
    "a header only": lambda graph: graph.reset_index(drop=True),
    "an index only": lambda graph: graph.set_axis(range(4), axis=1),
    "through a file": lambda graph: pd.read_csv(io.StringIO(graph.to_csv()), index_col=0),
    "polars": lambda graph: pl.read_csv(graph.to_csv(index=False).encode()),
}


@pytest.mark.parametrize("form", GRAPHS.values(), ids=GRAPHS)
@pytest.mark.parametrize("labels", [NAMES, [1, 2, 3, 4]], ids=str)
def test_a_graph_goes_by_its_labels(form, labels):
    graph = form(one_edge(labels))
    ising = zf.Ising(graph=graph).fit(pd.DataFrame(BITS, columns=labels))
    gaussian = zf.GaussianMRF(graph=graph).fit(pd.DataFrame(REALS, columns=labels))
    for matrix in ising.couplings_, gaussian.precision_:
        assert np.argwhere(np.triu(matrix, 1)).tolist() == [[0, 1]]


@pytest.mark.parametrize("axes", [["index"], ["columns"], ["index", "columns"]], ids=str)
def test_a_misspelt_label_is_named(axes):
    graph = one_edge(NAMES).rename(**{axis: {"d": "D"} for axis in axes})
    with pytest.raises(ValueError, match=r"graph.* differ: .*'D'"):
        zf.Ising(graph=graph).fit(pd.DataFrame(BITS, columns=NAMES))


def test_one_row_goes_by_its_labels():
    X = pd.DataFrame(BITS, columns=NAMES)
    potts, row = zf.Potts().fit(X), pd.Series([1, 1, 0, 0], NAMES)
    for same in row[::-1], dict(row[::-1]):
        assert (potts.mutation_effects(same) == potts.mutation_effects([1, 1, 0, 0])).all()
    assert potts.energy([row, row[::-1]]).std() == 0
    rbm = zf.BernoulliRBM(2, n_iter=1).fit(X)
    assert rbm.gibbs(row[::-1], n_steps=0).tolist() == [True, True, False, False]
    with pytest.raises(ValueError, match="differ: 'e', 'd'"):
        potts.mutation_effects(row.rename({"d": "e"}))


def test_parameters_go_by_their_labels():
    fields = pd.Series([1.0, 2, 3, 4], NAMES)
    ising = zf.Ising.from_parameters(one_edge(NAMES).loc[NAMES], fields)
    assert ising.fields_.tolist() == [4, 3, 2, 1]
    assert ising.edge_list().tolist() == [("b", "a", 1)]
    weights, hidden = pd.DataFrame(np.eye(2, 4), list("hk"), NAMES), pd.Series({"k": 6, "h": 5})
    for kind in zf.BernoulliRBM, zf.GaussianRBM:
        rbm = kind.from_parameters(weights, fields[::-1], hidden)
        assert (*rbm.intercept_visible_, *rbm.intercept_hidden_) == (1, 2, 3, 4, 5, 6)
        assert rbm.feature_names_in_.tolist() == NAMES


def test_the_losses_refuse_labels_in_another_order():
    X, fields = pd.DataFrame(BITS, columns=NAMES), pd.Series([1.0, 2, 3, 4], NAMES)
    for loss in (
        partial(zf.losses.ising_pseudolikelihood, X, np.zeros((4, 4))),
        lambda visible: zf.losses.rbm_ratio_matching(X, np.ones((1, 4)), visible, [0]),
    ):
        assert loss(fields)[0] == loss(fields.to_numpy())[0]
        with pytest.raises(ValueError, match="different orders"):
            loss(fields[::-1])


def test_other_arguments_go_by_their_labels():
    X = pd.DataFrame(BITS, columns=NAMES)
    model = zf.Ising(graph=one_edge(NAMES)).fit(X)
    assert model.edge_list({name: name.upper() for name in "dcba"}).tolist()[0][:2] == ("A", "B")
    ax = plot.network(model, positions={name: (k, 0) for k, name in enumerate("dcba")})
    assert ax.collections[1].get_offsets()[:, 0].tolist() == [3, 2, 1, 0]
    states = pd.Series([[0, 1, 2], [0, 1], [0, 1], [0, 1]], list("dcba"))
    assert list(map(len, zf.Potts(categories=states).fit(X).categories_)) == [2, 2, 2, 3]


def test_counts_go_by_their_labels():
    y = pd.Series([2] * 30 + [0] * 20 + [1] * 10)
    assert np.exp(zf.AliasSampler(y.value_counts()).log_q) * 6 == pytest.approx([2, 1, 3])
    y = y.map("abc".__getitem__)
    fits = (zf.LogBilinear(2, noise=q, random_state=0) for q in (y.value_counts(), [20, 10, 30]))
    np.testing.assert_array_equal(*(each.fit(y, y).item_embeddings_ for each in fits))


def test_integers_in_blocks_are_labels_only_if_they_cannot_be_positions():
    X, fit = pd.DataFrame(BITS, columns=[1, 2, 3, 4]), partial(zf.Ising, method="pseudolikelihood")
    expected = fit(blocks=[[0, 1], [2, 3]]).fit(BITS).couplings_
    for blocks in [[0, 1], [2, 3]], [[1, 2], [3, 4]]:
        np.testing.assert_array_equal(fit(blocks=blocks).fit(X).couplings_, expected)
    with pytest.raises(ValueError, match="labels of X's columns or their positions"):
        fit(blocks=[[1, 2]]).fit(X)


@every_model
def test_weights_in_another_order_are_refused(kind, values):
    X, y = pd.DataFrame(values), BITS[:, 0]
    weights = pd.Series(1 + BITS[:, 1])
    model = kind(random_state=0).fit(X, y, sample_weight=weights)
    for call in model.fit, model.score:
        with pytest.raises(ValueError, match=r"sample_weight\.loc\[X\.index\]"):
            call(X[::-1], y, sample_weight=weights)


def test_items_in_another_order_are_refused():
    with pytest.raises(ValueError, match=r"y\.loc\[X\.index\]"):
        zf.LogBilinear(2).fit(pd.DataFrame(BITS), pd.Series(BITS[:, 0]).sort_values())
