"""The default product of experts beside two ICAs, and a Gaussian's likelihood on a graph."""

from functools import partial

import numpy as np
import pytest
from scipy import linalg, sparse
from sklearn.decomposition import FastICA
from threadpoolctl import ThreadpoolController

from tests.continuous.cases import SOURCES, amari
from zfree_fast import GaussianMRF, ProductOfExperts


def picard(X):
    kind = pytest.importorskip("picard").Picard
    return {
        f"Picard, ortho={ortho}": partial(kind(ortho=ortho, extended=True, random_state=0).fit, X)
        for ortho in (True, False)
    }


ICA_PEERS = {
    "FastICA": lambda X: {"scikit-learn's FastICA": partial(FastICA(random_state=0).fit, X)},
    "Picard": picard,
}


@pytest.mark.row("`ProductOfExperts` fit, {n_rows:,} x {width} mixed sources")
@pytest.mark.parametrize("peer", ICA_PEERS)
@pytest.mark.parametrize(("n_rows", "width"), [(5000, 6), (100_000, 30)])
def test_ica(race, n_rows, width, peer):
    rng, draws = np.random.default_rng(0), list(SOURCES.values()) * (width // 3)
    sources = np.column_stack([draw(rng, n_rows) for draw in draws])
    mixing = rng.normal(size=(width, width))
    X = sources / sources.std(axis=0) @ mixing.T

    def agree(ours, theirs):
        assert amari(ours.components_ @ mixing) < 2 * amari(theirs.components_ @ mixing)

    calls, one_thread = ICA_PEERS[peer](X), ThreadpoolController().wrap(limits=1)
    calls |= {f"{name}, one thread": one_thread(call) for name, call in calls.items()}
    race(partial(ProductOfExperts(random_state=0).fit, X), calls, agree, trials=2)


@pytest.mark.row("`GaussianMRF` on a {side} x {side} lattice, 3,000 rows")
@pytest.mark.parametrize("side", [20, 45])
def test_lattice(benchmark, report, side):
    path, same = sparse.eye_array(side, k=1), sparse.eye_array(side)
    graph = (sparse.kron(path, same) + sparse.kron(same, path)).tocsr()
    factor = linalg.cholesky(sparse.csgraph.laplacian(graph + graph.T) + 0.01 * np.eye(side**2))
    normal = np.random.default_rng(0).normal(size=(side**2, 3000))
    X = linalg.solve_triangular(factor, normal).T
    model = benchmark.pedantic(
        partial(GaussianMRF(graph=graph).fit, X), rounds=3 if side < 30 else 1
    )
    assert np.diag(np.linalg.inv(model.precision_)) == pytest.approx(X.var(axis=0))
    report(f"a fit takes {benchmark.stats['median']:.2g} s, in {model.n_iter_} of Newton's steps")
