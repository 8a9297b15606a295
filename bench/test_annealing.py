"""Annealed importance sampling on a published RBM of 784 x 500."""

import pytest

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
