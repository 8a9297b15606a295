"""`BernoulliRBM().fit`, 10 epochs on 5,000 MNIST images, against scikit-learn's."""

from functools import partial

import numpy as np
import pytest
from sklearn import neural_network
from threadpoolctl import threadpool_limits

from tests import datasets
from zfree_fast import BernoulliRBM


def peer_fit(X, batch_size, threads):
    with threadpool_limits(threads):
        return neural_network.BernoulliRBM(batch_size=batch_size, random_state=0).fit(X)


def peers(X, batch_size):
    return {
        f"scikit-learn, {name}": partial(peer_fit, X, batch_size, threads)
        for name, threads in (("one BLAS thread", 1), ("all BLAS threads", None))
    }


def as_ours(peer):
    parameters = peer.components_, peer.intercept_visible_, peer.intercept_hidden_
    return BernoulliRBM.from_parameters(*parameters, random_state=0)


@pytest.mark.row("`BernoulliRBM` fit, {form}, {values} {dtype}, batches of {batch_size}")
@pytest.mark.parametrize(
    ("form", "values", "dtype", "batch_size", "target"),
    [
        ("default", "binary", "float64", 10, 12),
        ("default", "binary", "float32", 10, 5),
        ("default", "grey", "float64", 10, 8),
        ("default", "binary", "float64", 100, None),
        ("classic", "binary", "float64", 10, 20),
        ("classic", "binary", "float32", 10, 12),
        ("classic", "binary", "float64", 100, 14),
        ("classic", "binary", "float32", 100, 9),
    ],
)
def test_rbm_fit(race, request, form, values, dtype, batch_size, target):
    X = request.getfixturevalue(f"{values}_mnist").astype(dtype)
    sample = np.random.default_rng(0).random((1000, 784)) < X[:1000]

    def agree(ours, theirs):  # two stochastic fits: ours must score no worse
        assert ours.score(sample) > as_ours(theirs).score(sample) - 1

    chains = {"n_chains": batch_size, "n_temperatures": 1} if form == "classic" else {}
    ours = partial(BernoulliRBM(batch_size=batch_size, random_state=0, **chains).fit, X)
    race(ours, peers(X, batch_size), agree, target=target, rounds=3, trials=1)


@pytest.mark.row("`BernoulliRBM`, time to the peer's last likelihood")
def test_time_to_the_same_likelihood(race, report, binary_mnist):
    X, test = binary_mnist.astype(np.float64), datasets.train_test("mnist")[1]

    def likelihood(model):
        model.log_partition(X)
        return model.log_likelihood(test).mean()

    goal = likelihood(as_ours(peer_fit(X, 10, None)))
    for n_iter in range(1, 11):
        model = BernoulliRBM(n_iter=n_iter, random_state=0)
        if (reached := likelihood(model.fit(X))) >= goal:
            break

    def agree(_ours, _theirs):
        assert reached >= goal

    race(partial(model.fit, X), peers(X, 10), agree, target=50, rounds=3, trials=1)
    report(f"test log-likelihood {reached:.1f} with n_iter={n_iter}; the peer ends at {goal:.1f}")
