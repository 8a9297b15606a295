"""Strategies and random models that the tests share."""

import tracemalloc
from pathlib import Path

import numpy as np
from hypothesis import strategies as st
from scipy import sparse

from zfree_fast import BernoulliRBM, Ising

from .reference import models as reference

ROOT = Path(__file__).parents[1]
METHODS = "pseudolikelihood", "ratio_matching", "cd", "sml", "nce", "self_contrastive"
KINDS = "dense", "sparse", "rbm"

rngs = st.integers(0, 2**32 - 1).map(np.random.default_rng)
dtypes = st.sampled_from([np.float32, np.float64])
densities = st.sampled_from([0.0, 0.05, 0.2, 0.5, 1.0])
keys = st.integers(0, 2**63 - 1)


def sizes(most):
    """Return any size, often one beside a vector's or a tile's edge."""
    edges = [n for edge in (16, 32, 64, 128, 256) for n in (edge - 1, edge, edge + 1) if n <= most]
    return st.integers(1, most) | st.sampled_from(edges)


def normal(rng, scale, shape, dtype=np.float64):
    """Return float64 values that ``dtype`` holds exactly."""
    return rng.normal(0, scale, shape).astype(dtype).astype(np.float64)


def random_ising(rng, width, scale, dtype=np.float64, density=1.0):
    upper = np.triu(normal(rng, scale, (width, width), dtype), 1)
    upper *= rng.random(upper.shape) < density
    return reference.Ising(upper + upper.T, normal(rng, scale, width, dtype))


def random_rbm(rng, width, n_hidden, scale, dtype=np.float64):
    shapes = (n_hidden, width), width, n_hidden
    return reference.RBM(*(normal(rng, scale, shape, dtype) for shape in shapes))


def two_modes(width):
    """Return 2,000 rows that are nearly all off, or in 30% of them nearly all on."""
    rng = np.random.default_rng(width)
    return (rng.random((2000, 1)) < 0.3) ^ (rng.random((2000, width)) < 0.03)


def parameters(model, dtype=np.float64):
    return [value.astype(dtype) for value in vars(model).values()]


def random_model(rng, kind, width, scale, dtype=np.float64, n_hidden=4):
    if kind == "rbm":
        return random_rbm(rng, width, n_hidden, scale, dtype)
    return random_ising(rng, width, scale, dtype, density=1 if kind == "dense" else 0.6)


def ready(model, kind=None, **arguments):
    """Return the estimator with a reference model's parameters."""
    arguments.setdefault("random_state", 0)
    if isinstance(model, reference.RBM):
        return BernoulliRBM.from_parameters(*parameters(model), **arguments)
    couplings = sparse.csr_array(model.couplings) if kind == "sparse" else model.couplings
    return Ising.from_parameters(couplings, model.fields, **arguments)


def slow_twin(estimator):
    """Return the reference model with an estimator's parameters."""
    if isinstance(estimator, Ising):
        return reference.Ising(sparse.csr_array(estimator.couplings_).toarray(), estimator.fields_)
    biases = estimator.intercept_visible_, estimator.intercept_hidden_
    return reference.RBM(estimator.components_, *biases)


def assert_gradients(model, gradients, expected, dtype, scale=1.0):
    """Compare a fast model's gradients, in its own layout, with a reference's."""
    by_pair, *by_bias = map(model.device.get, gradients)
    if model.n_hidden:
        assert_close(by_pair[:, : model.n_hidden].T, expected[0], dtype, scale)
    elif by_pair.ndim == 2:
        tied = by_pair[:, : model.width] + by_pair[:, : model.width].T
        assert_close(np.triu(tied, 1), np.triu(expected[0], 1), dtype, scale)
    else:
        assert_close(by_pair[:-1], expected[0][tuple(model.graph.edges.T)], dtype, scale)
    for actual, wanted in zip(by_bias, expected[1:], strict=True):
        assert_close(actual[: len(wanted)], wanted, dtype, scale)


def draw_exact(model, width, n_rows, rng):
    states = reference.all_states(width).astype(np.int64)
    return rng.choice(states, n_rows, p=reference.probabilities(model, width))


def fitted(estimator):
    """Return all of an estimator's parameters as one vector."""
    names = "couplings_", "fields_", "components_", "intercept_visible_", "intercept_hidden_"
    return np.concatenate([getattr(estimator, n).ravel() for n in names if hasattr(estimator, n)])


def assert_close(actual, expected, dtype, scale=1.0):
    """Compare to within the rounding of sums of terms as large as the result, or as ``scale``."""
    tolerance = 2e-5 if dtype == np.float32 else 1e-12
    bound = tolerance * max(scale, np.abs(expected).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=bound)


def model_of(estimator, device, dtype=None):
    distribution = estimator._current(device)[1]
    return distribution.build(*distribution.terms, device, dtype)


def as_halves(values, kind):
    """Return the bits of float32 values in a half precision, and what those stand for."""
    if kind == "float16":
        return values.astype(kind).view(np.int16), np.float32(values.astype(kind))
    high = values.view(np.uint32) >> 16
    return high.astype(np.uint16), (high << 16).view(np.float32)


def peak_megabytes(call):
    call()  # compile first
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
