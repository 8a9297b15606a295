"""Fitting one estimator on both devices, and comparing the results."""

import numpy as np
from scipy import sparse
from sklearn.base import clone

from zfree_fast.kernels.cuda import arrays

ROWS = 12 if arrays.SIMULATED else 1500
STEPS = {"n_iter": 1, "batch_size": ROWS * 3 // 4, "random_state": 0}


def both(model, *data, **options):
    return [clone(model).set_params(device=name).fit(*data, **options) for name in ("cuda", "cpu")]


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    dense = (each.toarray() if sparse.issparse(each) else each for each in (actual, expected))
    np.testing.assert_allclose(*dense, atol=2e-4, rtol=1e-4)
