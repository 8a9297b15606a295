"""Checks of the continuous kernels against the slow reference, for either device."""

import numpy as np
from hypothesis import strategies as st

from zfree_fast.continuous.experts.model import EXPERTS
from zfree_fast.continuous.projections import HIDDEN_UNIT, Potential, ProjectionModel
from zfree_fast.kernels.device import CPU

from ..cases import assert_close, normal
from ..reference import projections as reference

potentials = st.sampled_from(
    [HIDDEN_UNIT, *(expert[:2] for expert in EXPERTS.values()), None]
)  # or mixed


def projection_problem(rng, potential, shape, dtype, device, scale=1.0):
    """Return a fast model, its slow twin and some rows."""
    n_rows, width, count = shape
    if potential is None:
        kinds, gains = rng.choice([each[:2] for each in EXPERTS.values()], count).T
        potential = kinds.astype(int), gains
    arrays = (
        normal(rng, scale / width**0.5, (count, width), dtype),
        normal(rng, scale, count, dtype),
        normal(rng, 1, width, dtype),
        rng.integers(1, 9, width) / 4,
    )
    model = ProjectionModel(Potential(*potential), tuple(map(device.put, arrays)), dtype, device)
    return model, reference.Projections(*potential, arrays), normal(rng, 1, (n_rows, width), dtype)


def check_losses(rng, potential, shape, dtype, scale, device=CPU):
    model, slow, X = projection_problem(rng, potential, shape, dtype, device, scale)
    weights, get = rng.random(len(X)), device.get
    rows, shares, size = device.put(X), device.put(weights), (1 + scale) ** 2 * sum(shape[1:])
    assert_close(get(model.energy(rows)), slow.energy(X), dtype, size)
    for ours, theirs in zip(model.derivatives(rows), slow.derivatives(X), strict=True):
        assert_close(get(ours), theirs, dtype, size)
    loss, by_score = model.score_matching_sums(rows, shares)
    assert_close(loss, weights @ slow.hyvarinen(X), dtype, size * len(X))
    by_energy = model.energy_gradient(rows, shares)
    for function, gradients in ("hyvarinen", by_score), ("energy", by_energy):
        for which, gradient in enumerate(map(get, gradients)):
            way = rng.standard_normal(slow.parameters[which].shape)
            slopes = slow.slope(getattr(reference.Projections, function), X, which, way)
            bound = size + abs(gradient * way).sum()
            assert_close((gradient * way).sum(), weights @ slopes, dtype, bound)


def check_chains(rng, shape, key, hops, device=CPU):
    model, slow, X = projection_problem(rng, HIDDEN_UNIT, shape, np.float64, device)
    ours = device.get(model.gibbs(device.put(X), key, 2, 128, hops))
    np.testing.assert_allclose(ours, reference.gibbs(slow, X, key, 2, 128, hops), atol=1e-5)
