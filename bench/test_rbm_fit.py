"""`BernoulliRBM().fit`, 10 epochs on 5,000 MNIST images, against scikit-learn's."""

from functools import partial

import numpy as np
import pytest
from sklearn import neural_network
from threadpoolctl import threadpool_limits

from zfree_fast import BernoulliRBM


def peer_fit(X, batch_size, threads):
    with threadpool_limits(threads):
        return neural_network.BernoulliRBM(batch_size=batch_size, random_state=0).fit(X)


@pytest.mark.row("`BernoulliRBM` fit, {values} {dtype}, batches of {batch_size}")
@pytest.mark.parametrize(
    ("values", "dtype", "batch_size", "target"),
    [
        ("binary", "float64", 10, 20),
        ("binary", "float32", 10, 12),
        ("binary", "float64", 100, 6),
        ("binary", "float32", 100, 4),
        ("grey", "float64", 10, 8),
        ("grey", "float64", 100, None),
    ],
)
def test_rbm_fit(race, request, values, dtype, batch_size, target):
    X = request.getfixturevalue(f"{values}_mnist").astype(dtype)
    sample = np.random.default_rng(0).random((1000, 784)) < X[:1000]

    def agree(ours, theirs):  # two stochastic fits: ours must score no worse
        parameters = theirs.components_, theirs.intercept_visible_, theirs.intercept_hidden_
        assert ours.score(sample) > BernoulliRBM.from_parameters(*parameters).score(sample) - 1

    ours = partial(BernoulliRBM(batch_size=batch_size, random_state=0).fit, X)
    peers = {
        f"scikit-learn, {name}": partial(peer_fit, X, batch_size, threads)
        for name, threads in (("one BLAS thread", 1), ("all BLAS threads", None))
    }
    race(ours, peers, agree, target=target, rounds=2 if batch_size == 10 else 5, trials=1)
