"""Fits from Dask arrays, on the local scheduler and on a cluster of two processes."""

import os
import signal
from unittest import mock

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scipy import sparse
from sklearn.base import clone

import zfree_fast as zf
from zfree_fast.continuous.experts import picard
from zfree_fast.runtime import shards
from zfree_fast.runtime.rows import Rows

from ..continuous.cases import DENOISING, quadratic

CHUNKS = (700, 0, 131, 669)
rng = np.random.default_rng(0)
BITS = ((rng.random((1500, 16)) < 0.2) ^ (rng.random((1500, 1)) < 0.4)).astype(np.uint8)
CODES = BITS[:, :8] + BITS[:, 8:]
REALS = rng.laplace(size=(1500, 2)) @ [[1, 0.4], [-0.3, 1]] + 3
WEIGHTS = rng.integers(3, size=1500) * (np.arange(1500) // 100 != 7)  # of one block, nearly all 0
WEIGHTS[700:831] = 0

CASES = {
    "pseudolikelihood": (zf.Ising(), BITS),
    "spins on a graph": (zf.Ising(graph=np.eye(16, k=1), l1=9), 2 * BITS.astype(np.int8) - 1),
    "blocks": (zf.Ising(method="pseudolikelihood", blocks=[[0, 1, 2], [2, 5]]), BITS),
    "ratio matching": (zf.Ising(method="ratio_matching"), BITS),
    "nce": (zf.Ising(method="nce"), BITS),
    "nce over every state": (zf.Ising(method="nce"), BITS[:, :5]),
    "nce against a model": (zf.Ising(method="nce", noise=zf.Ising(l2=500).fit(BITS)), BITS),
    "rbm": (zf.BernoulliRBM(2, method="pseudolikelihood"), BITS),
    "rbm by nce": (zf.BernoulliRBM(2, method="nce"), BITS),
    "potts": (zf.Potts(method="pseudolikelihood"), CODES),
    "potts on other numbers": (zf.Potts(method="pseudolikelihood"), CODES / 2 - np.arange(8)),
    "gaussian": (zf.GaussianMRF(), REALS),
    "gaussian by nce": (zf.GaussianMRF(method="nce"), REALS),
    "gaussian rbm": (zf.GaussianRBM(2), REALS),
    "experts by denoising": (zf.ProductOfExperts(method=DENOISING), REALS),
    "experts by nce": (zf.ProductOfExperts(method="nce", noise=zf.GaussianMRF().fit(REALS)), REALS),
    "experts": (zf.ProductOfExperts(), REALS),
    "gaussian with a ridge": (zf.GaussianMRF(l2=50), REALS),
    "family with edges": (quadratic(), np.sort(abs(rng.normal(size=REALS.shape)))),
    "family of counts": (quadratic(method="nce"), abs(REALS).round()),
    "family": (quadratic(), REALS),
    "family by denoising": (quadratic(method=DENOISING, laplacian=None), REALS),
}
few_steps = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def chunked(X):
    return da.from_array(X, chunks=(CHUNKS, (1, X.shape[1] - 1)))


def compare(name, weights):
    """Take the same few steps in float64 from both containers."""
    model, X = CASES[name]
    model = clone(model).set_params(max_iter=4, tol=1e-9, random_state=0)
    with mock.patch.object(picard, "_MOST_CELLS", 0):  # Its steps to the optimum are not Dask's.
        ours, theirs = (clone(model).fit(each, sample_weight=weights) for each in (chunked(X), X))
    np.testing.assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-6)
    np.testing.assert_allclose(ours.energy(chunked(X)), theirs.energy(X), atol=1e-4)
    assert ours.score(chunked(X)) == pytest.approx(theirs.score(X), rel=1e-6)


def test_a_potts_models_sml_needs_only_the_marginals():
    """Rounding sends the chains apart, so the fits agree only as distributions."""
    model = zf.Potts(method="sml", random_state=0)
    ours, theirs = (clone(model).fit(x, sample_weight=WEIGHTS) for x in (chunked(CODES), CODES))
    assert ours.l2_ == theirs.l2_
    assert (ours.log_likelihood(CODES) - theirs.log_likelihood(CODES)).std() < 0.1
    with pytest.raises(ValueError, match="method='cd'"):
        zf.Potts(method="cd").fit(chunked(CODES))


@pytest.fixture(scope="module")
def cluster():
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as workers:
        yield workers


@pytest.fixture
def client(cluster):
    with Client(cluster) as connection:
        connection.wait_for_workers(2)
        yield connection


@few_steps
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("name", CASES)
def test_the_local_scheduler_matches_memory(name, weights, monkeypatch):
    fetched, fetch = [0], shards.Shards.__getitem__
    monkeypatch.setattr(
        shards.Shards, "__getitem__", lambda *x: fetched.append(len(r := fetch(*x))) or r
    )
    compare(name, weights)
    clustered = isinstance(CASES[name][0], zf.Ising | zf.BernoulliRBM | zf.GaussianRBM)
    most = 1024 if clustered or name.endswith("by nce") else 8
    chooses = name.startswith(("experts", "potts", "family"))  # from more rows than these
    assert max(fetched) <= (len(REALS) if chooses else most)


@few_steps
@pytest.mark.parametrize("name", CASES)
def test_a_cluster_matches_memory(client, name):
    compare(name, WEIGHTS)


@pytest.mark.parametrize("method", ["pseudolikelihood", "nce"])
def test_a_fit_survives_losing_a_worker(client, method, monkeypatch):
    model, calls, reduce = zf.Ising(method=method, tol=1e-7, random_state=0), [], Rows.reduce
    expected = clone(model).fit(BITS, sample_weight=WEIGHTS).couplings_
    before = client.run(os.getpid)

    def and_kill(rows, *arguments, **options):
        calls.append(None)
        if len(calls) == 14:  # among L-BFGS's steps
            held = client.has_what()
            os.kill(before[max(held, key=lambda worker: len(held[worker]))], signal.SIGKILL)
        return reduce(rows, *arguments, **options)

    monkeypatch.setattr(Rows, "reduce", and_kill)
    model.fit(chunked(BITS), sample_weight=WEIGHTS)
    np.testing.assert_allclose(model.couplings_, expected, atol=1e-5)
    assert client.run(os.getpid) != before


def test_other_kinds_of_array():
    expected, whole = zf.Ising(tol=1e-8).fit(BITS).couplings_, da.from_array(BITS, chunks=(400, -1))
    for X in (
        whole[whole[:, 0] < 2],  # of unknown length
        whole.map_blocks(sparse.csr_array, meta=BITS[:0]),
        whole.rechunk((2, -1)),
    ):
        np.testing.assert_allclose(zf.Ising(tol=1e-8).fit(X).couplings_, expected, atol=1e-6)


def test_an_array_too_large_to_keep_is_read_on_each_pass(monkeypatch):
    reads = []
    X = chunked(BITS).rechunk(-1).map_blocks(lambda x: reads.append(1) or x, meta=BITS[:0])
    kept = zf.Ising().fit(X)
    assert len(reads) == 1
    monkeypatch.setattr(shards, "available_bytes", lambda: 0)
    np.testing.assert_array_equal(zf.Ising().fit(X).couplings_, kept.couplings_)
    assert len(reads) > kept.n_iter_


@pytest.mark.parametrize(
    "model",
    [zf.GaussianMRF(), zf.ProductOfExperts(method=DENOISING, tol=9), quadratic(method=DENOISING)],
    ids=["weights", "noisy copies", "statistics"],
)
def test_nothing_else_keeps_such_an_array(model, monkeypatch):
    sizes, collect = [], shards._collect

    def record(tasks, keep=True):
        result = collect(tasks, keep)
        sizes.append(len(result.shape) * keep)
        return result

    monkeypatch.setattr(shards, "_collect", record)
    monkeypatch.setattr(shards, "available_bytes", lambda: 0)
    monkeypatch.setattr("zfree_fast.runtime.rows.HELD_BYTES", 0)
    model.fit(chunked(REALS), sample_weight=WEIGHTS)
    assert max(sizes) == 1  # the weights


def test_a_dataframe_keeps_its_names_and_is_read_once():
    frame, reads = pd.DataFrame(BITS[:, :3], columns=list("abc")), []
    frame = frame.astype({"a": bool, "b": "Float64", "c": "category"})
    X = dd.from_pandas(frame, 3).map_partitions(lambda x: reads.append(1) or x, meta=frame[:0])
    model = zf.Ising().fit(X)
    assert (list(model.feature_names_in_), len(reads)) == (list("abc"), 4)  # one to judge the size
    np.testing.assert_allclose(model.couplings_, zf.Ising().fit(frame).couplings_, atol=1e-4)
    with pytest.raises(ValueError, match="same order"):
        model.score(X[list("cba")])


def test_chains_in_different_blocks_differ():
    X = da.zeros((6, 16), chunks=(1, -1))
    assert len(np.unique(zf.Ising(l2=1e6, random_state=0).fit(BITS).gibbs(X), axis=0)) == 6


@pytest.mark.parametrize(
    ("model", "value", "message"),
    [
        (zf.Ising(), 2, "Column 3 of X holds 2.0 in row 1400.*levels are 0.0 and 1.0"),
        (zf.Ising(), np.nan, "row 1400; 1499 of the 1500 rows are complete.*X.compute"),
        (zf.BernoulliRBM(method="nce"), 0.5, "holds 0.5 in row 1400"),
        (zf.Potts(categories=[[0, 1]] * 16), 2, "holds 2.0 in row 1400, but that column's states"),
        (zf.GaussianMRF(), np.inf, "holds inf in row 1400"),
    ],
)
def test_bad_values_are_found_in_any_block(model, value, message):
    X = BITS.astype(float)
    X[1400, 3] = value
    with pytest.raises(ValueError, match=message):
        model.fit(chunked(X))


def test_checks_see_all_the_blocks():
    steps = np.repeat([0, 1, 2], [700, 131, 669])
    assert zf.GaussianMRF().fit(chunked(np.column_stack([steps, BITS[:, 0]]))).n_iter_ == 1
    with pytest.warns(UserWarning, match="only two values"):
        zf.GaussianMRF().fit(chunked(np.column_stack([steps > 0, BITS[:, 0]])))
    with pytest.raises(ValueError, match="no rows"):
        zf.Ising().fit(da.zeros((0, 3)))
    for X in da.zeros(5), da.from_array(np.full((5, 2), "yes")):
        with pytest.raises(ValueError, match="must be a table of numbers"):
            zf.Ising().fit(X)


@pytest.mark.parametrize(
    ("call", "what"),
    [
        (zf.Ising(method="cd").fit, "method='cd'"),
        (zf.Ising(method="sml", n_chains=8, n_temperatures=1).fit, "SML by mini-batches"),
        (zf.Ising(solver="minibatch").fit, "solver='minibatch'"),
        (zf.BernoulliRBM(method="nce", solver="minibatch").fit, "solver='minibatch'"),
        (zf.BernoulliRBM().partial_fit, "partial_fit"),
        (zf.IsingLasso().fit, "IsingLasso"),
        (zf.Potts(reweight=0.8).fit, "turns off,"),
        (zf.Ising().fit(BITS).impute, "impute"),
        (zf.Ising().fit(BITS).diagnose, "diagnose"),
        (lambda X: zf.GaussianRBM(method="cd").fit(chunked(REALS)), "method='cd'"),
        (lambda X: zf.LogBilinear().fit(X, BITS[:, 0]), "LogBilinear"),
    ],
)
def test_what_is_no_sum_over_rows_says_so(call, what):
    with dask.config.set(scheduler="sync"), pytest.raises(ValueError, match=f"{what} cannot work"):
        call(chunked(BITS))
