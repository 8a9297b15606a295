"""The kernels of mini-batch steps for any model."""

import numpy as np
from hypothesis import given

from zfree_fast.kernels.solvers.adaptive import adaptive_step, blend

from ..cases import assert_close, dtypes, normal, rngs, sizes


@given(rngs, sizes(140), dtypes)
def test_blending_keeps_a_running_mean(rng, size, dtype):
    rows, mean = normal(rng, 1, (5, size), dtype), np.zeros(size, dtype)
    for count, row in enumerate(rows, 1):
        blend(mean, row, 1 / count)
    assert_close(mean, rows.mean(axis=0, dtype=float), dtype)


@given(rngs, sizes(40))
def test_adaptive_steps_find_the_elastic_net_optimum_with_its_zeros(rng, size):
    centres, point = rng.choice([-2, -0.2, 0, 0.2, 2], size), np.zeros(size)
    history, penalties = np.zeros((3, size)), np.array([[0.5], [1.0]]) * np.ones(size)
    for step in range(1000):
        sums = 10 * (point - centres + rng.normal(0, 0.3, size))
        adaptive_step(point, sums, history, penalties, (0.05 * (1 - step / 1000), 0.02, 10.0, 10.0))
    expected = np.sign(centres) * np.maximum(np.abs(centres) - 1, 0) / 1.5
    np.testing.assert_array_equal(point == 0, expected == 0)
    np.testing.assert_allclose(point, expected, atol=0.05)
