"""The mini-batch update kernels."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from zfree_fast.kernels.device import CPU
from zfree_fast.kernels.rbm.centring import Offsets, centred_step
from zfree_fast.objectives.contrastive import Contrastive
from zfree_fast.rbm.model import pad_layers
from zfree_fast.rbm.steps import FusedSteps
from zfree_fast.runtime.rows import Rows
from zfree_fast.runtime.threads import Threads

from ..cases import assert_close, dtypes, keys, normal, random_rbm, rngs, sizes
from ..reference import chains as reference

RNG = np.random.default_rng(0)
objectives = st.builds(Contrastive, st.integers(1, 3), st.booleans())


def layers_of(model, dtype):
    return pad_layers(model.components.T, model.visible, model.hidden, dtype)


def assert_layers(layers, model, dtype):
    for actual, expected in zip(layers, layers_of(model, np.float64), strict=True):
        assert_close(actual, expected, dtype)


@given(rngs, sizes(140), sizes(140), dtypes)
def test_centred_step(rng, width, n_hidden, dtype):
    model, gradient = (random_rbm(rng, width, n_hidden, 1, dtype) for _ in range(2))
    mu, lam = normal(rng, 0.5, width, dtype), normal(rng, 0.5, n_hidden, dtype)
    layers, offsets = (
        layers_of(model, dtype),
        Offsets(CPU.pad(mu, dtype), CPU.pad(lam, dtype)),
    )
    centred_step(layers, layers_of(gradient, dtype), offsets, 0.1, 0.3)
    ascent = [-value for value in vars(gradient).values()]
    assert_layers(layers, reference.centred_step(model, ascent, mu, lam, 0.1, 0.3), dtype)


@given(
    rngs,
    st.tuples(sizes(40), st.integers(1, 20), sizes(140), sizes(70)),
    objectives,
    st.sampled_from([0.0, 0.2]),
    st.sampled_from([bool, np.uint8, np.int64, np.float32, np.float64]),
    dtypes,
    keys,
    st.integers(0, 40),
)
@example(RNG, (50, 20, 600, 130), Contrastive(2, True), 0.2, bool, float, 1, 0)
@example(RNG, (50, 20, 600, 130), Contrastive(1, True), 0.0, bool, float, 1, 33)
@example(RNG, (70, 40, 1100, 20), Contrastive(1, False), 0.0, float, float, 1, 0)
def test_fused_steps(rng, shape, objective, l2, stored, dtype, key, n_chains):
    rows, size, width, n_hidden = shape
    paired = not (n_chains and objective.persistent)
    model, order = random_rbm(rng, width, n_hidden, 0.1, dtype), rng.permutation(rows)
    X = rng.choice([0, 0, 0, 1, 1, 0.25], (rows, width)).astype(stored)
    mu, lam = X.mean(axis=0, dtype=dtype), rng.random(n_hidden).astype(dtype)
    start = 1.0 * (rng.random((size if paired else n_chains, n_hidden)) < 0.5)
    rates = rng.random(-(-rows // size)) / 20
    layers, offsets = (
        layers_of(model, dtype),
        Offsets(CPU.pad(mu, dtype), CPU.pad(lam, dtype)),
    )
    chains = CPU.pad(start, dtype)
    with Threads(3) as engine:
        steps = FusedSteps(
            layers, n_hidden, offsets, True, l2, size, engine, objective, chains, paired
        )
        steps.epoch(Rows(X), order, rates, key)
    model, ends, lam = reference.contrastive_epoch(
        model,
        np.split(X[order].astype(float), range(size, rows, size)),
        start,
        (mu.astype(float), lam.astype(float)),
        rates / (1 + rates * l2) / size,
        objective=objective,
        paired=paired,
        l2=l2,
        tracking=1e-3,
        key=key,
    )
    np.testing.assert_array_equal(chains[:, :n_hidden], ends)
    assert_layers(layers, model, dtype)
    assert_close(offsets.hidden, CPU.pad(lam, float), dtype)
