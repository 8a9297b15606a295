"""Gibbs sweeps and annealed importance sampling on a published RBM of 784 x 500."""

import itertools

import numpy as np
import pytest
import torch

from tests import datasets
from zfree_fast import BernoulliRBM


@pytest.mark.row("AIS on a published 784 x 500 RBM, from {start}")
@pytest.mark.parametrize("start", ["the data", "the model alone"])
def test_published_rbm(benchmark, report, start):
    arrays, train, test = datasets.published_rbm()
    warm_up, model = (BernoulliRBM.from_parameters(*arrays, random_state=0) for _ in range(2))
    with pytest.warns(UserWarning, match="cannot be trusted"):
        warm_up.log_partition(n_temperatures=2)
    result = benchmark.pedantic(model.log_partition, [train if start == "the data" else None])
    assert result.value == pytest.approx(datasets.PUBLISHED_LOG_Z, abs=1)
    report(
        f"log Z {result.value:.2f} +- {result.stderr:.2f} in {benchmark.stats['median']:.0f} s, "
        f"test log-likelihood {model.log_likelihood(test).mean():.2f}"
    )


@pytest.fixture(scope="module")
def rbms():
    """Return the published model in float32, as ours and as the package rbms's, and some images."""
    classes = pytest.importorskip("rbms.bernoulli_bernoulli.classes")
    arrays, train, _ = datasets.published_rbm()
    weights, visible, hidden = (each.astype(np.float32) for each in arrays)
    theirs = classes.BBRBM(*map(torch.tensor, (weights.T.copy(), visible, hidden)))
    ours = BernoulliRBM.from_parameters(weights, visible, hidden, random_state=0)
    return ours, theirs, train[:1024].astype(np.float32)


@pytest.mark.row("`BernoulliRBM.gibbs`, 1,024 chains x 50 sweeps, 784 x 500")
def test_sweeps_against_rbms(race, rbms):
    ours, theirs, X = rbms
    chains = theirs.init_chains(len(X), start_v=torch.tensor(X))

    def agree(first, second):
        assert abs(first.mean(axis=0) - second.mean(axis=0)).max() < 0.1

    peers = {"rbms": lambda: theirs.sample_state(chains, 50)["visible"].numpy()}
    race(lambda: ours.gibbs(X, 50), peers, agree, target=10, rounds=5, trials=1)


@pytest.mark.row("AIS, 256 chains x 500 temperatures, 784 x 500")
@pytest.mark.filterwarnings("ignore:.*cannot be trusted")
def test_annealing_against_rbms(race, rbms):
    """Ours includes its trial of starts. So few temperatures leave both estimates rough."""
    from rbms.partition_function.ais import compute_partition_function_ais

    (ours, theirs, _), lengths = rbms, itertools.count(500)  # a repeat would be remembered

    def agree(first, _second):
        assert first.value == pytest.approx(datasets.PUBLISHED_LOG_Z, abs=10)

    def anneal():
        return ours.log_partition(n_chains=256, n_temperatures=next(lengths))

    peers = {"rbms": lambda: compute_partition_function_ais(256, 500, theirs)}
    race(anneal, peers, agree, target=10, rounds=2, trials=1)
