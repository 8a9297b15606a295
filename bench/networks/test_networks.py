"""`MixedLasso` and the graphical lasso against R's mgm and qgraph, and standard errors."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from tests import datasets
from zfree_fast import GaussianMRF, Ising, MixedLasso

from ..r import r_network


def table(name):
    return pd.read_csv(datasets._path(f"{name}.csv", "tables"))


def agree(attribute, tolerance, ours, theirs):
    np.testing.assert_array_equal(getattr(ours, attribute) != 0, theirs != 0)
    np.testing.assert_allclose(getattr(ours, attribute), theirs, atol=tolerance)


@pytest.mark.row("`MixedLasso` fit, {name}")
@pytest.mark.parametrize("name", ["autism", "autism_large"])
def test_against_mgm(race, tmp_path, name):
    X, kinds = table(name), table(f"{name}.kinds")["kind"].tolist()
    types = ", ".join(repr({"real": "g", "count": "p"}.get(kind, "c")) for kind in kinds)
    call = f"mgm::mgm(x, c({types}), lambdaSel = 'EBIC', pbar = FALSE)$pairwise$wadj"
    with r_network(call, X, tmp_path) as mgm:
        ours, check = partial(MixedLasso(kinds=kinds).fit, X), partial(agree, "weights_", 0.02)
        race(ours, {"mgm": mgm}, check, target=20, rounds=3, trials=2)


@pytest.mark.row('`GaussianMRF(l1="ebic")` fit, bfi')
def test_against_qgraph(race, tmp_path):
    X = table("bfi").iloc[:, :25].dropna()
    with r_network("qgraph::EBICglasso(cor(x), nrow(x), verbose = FALSE)", X, tmp_path) as qgraph:
        ours = partial(GaussianMRF(l1="ebic").fit, X)
        race(ours, {"qgraph": qgraph}, partial(agree, "partial_correlations_", 1e-3))


@pytest.mark.row("`Ising` on epi")
def test_standard_errors(benchmark, report):
    X = datasets.load("epi")
    errors = benchmark.pedantic(Ising().fit(X).standard_errors, [X], rounds=5)
    assert (errors.fields > 0).all()
    report(f"standard errors take {benchmark.stats['median']:.2f} s")
