"""Pairs of items that nobody answered together, or only after one answer."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from zfree_fast import GaussianMRF, Ising, IsingLasso, MixedLasso, Potts
from zfree_fast.inputs.pairs import pair_sums

NAMED = "never observed together.*: 'left' and 'right', 'gate' and 'then'\\."


@pytest.fixture
def complete(rng):
    X = rng.normal(size=(1200, 1)) + rng.normal(size=(1200, 6))
    X[:, 2] = rng.random(1200) < 0.5
    return pd.DataFrame(X, columns=["left", "right", "gate", "then", "e", "f"])


def asked(X):
    odd = X.index % 2 == 1
    return X.assign(left=X.left.where(odd), right=X.right.mask(odd), then=X.then.where(X.gate > 0))


def links(model):
    if isinstance(model, Potts):
        return abs(model.couplings_).sum(axis=(2, 3))
    names = "couplings_", "partial_correlations_", "weights_"
    return next(getattr(model, name) for name in names if hasattr(model, name))


@pytest.mark.parametrize(
    "model",
    [
        Ising(),
        IsingLasso(),
        Potts(method="pseudolikelihood"),
        GaussianMRF(),
        GaussianMRF(l1=20),
        GaussianMRF(l2=1),
        GaussianMRF(method="score_matching"),
        MixedLasso(),
    ],
    ids=repr,
)
def test_such_pairs_are_zero_and_named(complete, model):
    X = complete if isinstance(model, GaussianMRF | MixedLasso) else 1.0 * (complete > 0)
    with pytest.warns(UserWarning, match=NAMED):
        found = links(clone(model).fit(asked(X)))
    assert not found[[0, 1, 2, 3], [1, 0, 3, 2]].any()
    assert found[0, 4] > 0
    assert abs(found[2]).max() < 0.6 * found[4, 5]


def test_a_graph_that_leaves_them_out_is_the_same_fit(complete):
    graph, X = np.triu(np.ones((6, 6))), asked(complete)
    graph[0, 1] = graph[2, 3] = 0
    with pytest.warns(UserWarning, match=NAMED):
        result = GaussianMRF().bootstrap(X, 3, 0)
    np.testing.assert_array_equal(
        result.networks, GaussianMRF(graph=graph).bootstrap(X, 3, 0).networks
    )


@pytest.mark.parametrize("skipped", [0, 2])
def test_a_question_skipped_after_one_of_three_answers_is_not_joined_to_it(rng, skipped):
    for _ in range(4):
        X = rng.normal(size=(1000, 1)) + rng.normal(size=(1000, 4))
        X[:, 0] = rng.integers(3, size=1000)
        X[X[:, 0] == skipped, 1] = np.nan
        assert not MixedLasso(kinds={0: "categorical"}).fit(X).weights_[0].any()


def test_sums_over_a_few_pairs_are_those_of_the_product(rng):
    first, second = rng.normal(size=(2, 9, 40))
    product = first.T @ second
    sums = pair_sums(first, second, np.array([[0, 5], [3, 39]]))
    np.testing.assert_allclose(sums, product[[[0, 3], [5, 39]], [[5, 39], [0, 3]]])
