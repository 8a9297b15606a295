"""Ranking NCE's loss and gradients, 4,096 rows of width 128 on 50,000 items, against PyTorch."""

import tracemalloc
from functools import partial
from itertools import accumulate

import numpy as np
import pytest
import torch
from torch.nn.functional import embedding

from zfree_fast import losses

from ..conftest import seconds
from .nce_peers import N_ROWS, OWN, agree, problem, torch_peers


def shared_loss(queries, items, bias, positives, negatives, log_q):
    ids = torch.cat([positives, negatives])  # one gather, so that there is one dense gradient
    rows, offsets = embedding(ids, items), (bias - log_q)[ids]
    positive = (queries * rows[:N_ROWS]).sum(dim=1) + offsets[:N_ROWS]
    negative = torch.addmm(offsets[N_ROWS:], queries, rows[N_ROWS:].T)
    return (torch.logaddexp(positive, negative.logsumexp(dim=1)) - positive).mean()


def work(arrays):
    """Count three products, a read of each item that is named, and a write of every gradient."""
    queries, items, _, positives, negatives, _ = arrays
    named = len(np.union1d(positives, negatives))
    return {
        "operations": 3 * queries.size * (negatives.shape[-1] + 1),
        "traffic": items[0].nbytes * (named + len(items)),
    }


@pytest.mark.row("ranking NCE, {count} own negatives")
@pytest.mark.parametrize("count", [64, 256])
def test_own_negatives(race, count):
    arrays = problem(50_000, (N_ROWS, count))
    ours, peers = partial(losses.ranking_nce, *arrays), torch_peers(OWN, arrays)
    race(ours, peers, agree, target=10, rounds=11, **work(arrays))


@pytest.mark.row("ranking NCE, 1,024 shared negatives")
def test_shared_negatives(race):
    arrays = problem(50_000, 1024)
    peers = torch_peers({"matrix product": shared_loss}, arrays)
    race(partial(losses.ranking_nce, *arrays), peers, agree, target=2.2, rounds=11, **work(arrays))


@pytest.mark.row("ranking NCE, 256 own negatives: memory beyond the gradients")
def test_extra_memory(benchmark, report):
    """The peak of live allocations, less the gradients that every version returns."""
    arrays = problem(50_000, (N_ROWS, 256))
    outputs = sum(each.nbytes for each in benchmark(losses.ranking_nce, *arrays)[1])
    tracemalloc.start()
    losses.ranking_nce(*arrays)
    peaks = {"ours": tracemalloc.get_traced_memory()[1]}
    tracemalloc.stop()
    for name, peer in torch_peers(OWN, arrays).items():
        peer()
        with torch.profiler.profile(profile_memory=True) as profile:
            peer()
        events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
        peaks[name] = max(
            accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns()))
        )
    assert min(peaks.values()) >= outputs
    ours, least = peaks.pop("ours") - outputs, min(peaks.values()) - outputs
    report(f"{ours / 1e6:.0f} MB, against PyTorch's least of {least / 1e6:.0f} MB")


@pytest.mark.row("ranking NCE with sparse gradients, {sharing} negatives")
@pytest.mark.parametrize(("sharing", "shape"), [("64 own", (N_ROWS, 64)), ("1,024 shared", 1024)])
def test_sparse_loss_by_vocabulary(benchmark, report, sharing, shape):
    def measure(n_items):
        arrays = problem(n_items, shape)
        loss = partial(losses.ranking_nce, *arrays, sparse=True)
        assert np.isin(arrays[3], loss()[1][1][0]).all()
        return (
            f"{np.median([seconds(loss) for _ in range(15)]) * 1e3:.1f} ms with {n_items:,} items"
        )

    report(benchmark.pedantic(lambda: ", ".join(measure(10**power) for power in (4, 5, 6))))
