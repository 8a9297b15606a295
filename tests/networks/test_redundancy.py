"""Totals beside their items, correlation matrices, and networks that are not sparse."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from zfree_fast import GaussianMRF, MixedLasso, networks

SPARSE = [GaussianMRF(l1="ebic"), GaussianMRF(l1=30), MixedLasso()]
NAMED = r"collinear.*: 'total'(, 'q[012]'){3}\."


@pytest.fixture
def items(rng):
    return pd.DataFrame(1.0 * rng.integers(1, 6, (400, 16))).add_prefix("q")


@pytest.mark.parametrize("model", [*SPARSE, GaussianMRF()], ids=repr)
@pytest.mark.parametrize("share", [0.02, 0.3], ids=["many complete rows", "few"])
def test_a_total_is_refused_with_missing_values(rng, items, model, share):
    X = items.assign(total=(items.q0 + items.q1 - items.q2) / 3).astype(np.float32)
    with pytest.raises(ValueError, match=NAMED):
        clone(model).fit(X.mask(rng.random(X.shape) < share))


@pytest.mark.parametrize("model", SPARSE, ids=repr)
def test_a_total_of_bits_is_refused_and_a_rounded_mean_is_named(items, model):
    bits = items.assign(**{name: 1.0 * (items[name] > 3) for name in ("q0", "q1", "q2")})
    with pytest.raises(ValueError, match=NAMED):
        clone(model).fit(bits.assign(total=bits.iloc[:, :3].sum(axis=1)))
    with pytest.warns(UserWarning, match="collinear|densest") as caught:
        clone(model).fit(items.assign(total=items.iloc[:, :3].mean(axis=1).round(2)))
    assert re.search(NAMED, str(caught[0].message))


@pytest.mark.parametrize("model", SPARSE, ids=repr)
def test_few_rows_are_not_collinear_by_chance(items, model):
    for n_rows in 12, 17, 26:
        clone(model).fit(items[:n_rows])


@pytest.mark.parametrize("model", [*SPARSE, GaussianMRF(), GaussianMRF(l2=1)], ids=repr)
def test_a_matrix_of_moments_is_not_rows(items, model):
    for matrix in items.corr().round(2), items.cov(), items.corr().where(np.tri(16, dtype=bool)):
        with pytest.raises(ValueError, match="correlation or covariance matrix"):
            clone(model).fit(matrix)
    with pytest.raises(ValueError, match="correlation or covariance matrix"):
        networks.compare(model, items[:200].corr(), items[200:].corr())


def test_ebic_says_once_when_it_ends_at_its_densest_network(rng):
    X = rng.normal(size=(4000, 8)).cumsum(axis=1)
    with pytest.warns(UserWarning, match="densest") as caught:
        GaussianMRF(l1="ebic").bootstrap(X, 3, 0)
    assert len(caught) == 1
