"""The bit-flip kernels, through `zfree_fast.losses`."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import sparse

from zfree_fast import losses

from ..cases import (
    assert_close,
    densities,
    dtypes,
    parameters,
    random_ising,
    random_rbm,
    rngs,
    sizes,
)
from ..reference import models as reference

pytestmark = pytest.mark.parametrize("method", reference.LINKS)
scales = st.sampled_from([0.01, 0.3, 2.0, 4.5, 30.0, 1e3, 1e6])


def check(kind, method, model, X, weights, dtype, container=np.asarray):
    first, *rest = parameters(model, dtype)
    function = getattr(losses, f"{kind}_{method}")
    loss, gradients = function(X, container(first), *rest, sample_weight=weights)
    expected, expected_gradients = reference.flip_mean(model, method, X, weights)
    if sparse.issparse(gradients[0]):
        gradients, expected_gradients[0] = list(gradients), expected_gradients[0] * (first != 0)
        gradients[0] = gradients[0].toarray()
    # Each delta is a difference of sums as large as the energy, in the reference too.
    energy = np.abs(model.log_p(X)).max() + np.abs(first).sum(axis=0).max()
    scale = max(1, energy / (30 if dtype == np.float32 else 10))
    scale = 1 if dtype == np.float32 and np.abs(first).max() > 20 else scale
    assert_close(loss, expected, dtype, scale)
    for gradient, wanted in zip(gradients, expected_gradients, strict=True):
        assert gradient.dtype == dtype
        assert_close(gradient, wanted, dtype, scale)


@given(rngs, sizes(140), sizes(70), densities, scales, dtypes, st.sampled_from([1.0, 0.1, 0.0]))
def test_ising_matches_reference(method, rng, rows, width, density, scale, dtype, edges):
    model, X = random_ising(rng, width, scale, dtype, edges), rng.random((rows, width)) < density
    for container in np.asarray, sparse.csr_array:
        check("ising", method, model, X, rng.random(rows), dtype, container)


@given(rngs, st.tuples(sizes(70), sizes(70), sizes(140)), densities, scales, dtypes)
@example(np.random.default_rng(0), (5, 9, 4099), 0.5, 2.0, np.float32)
@example(np.random.default_rng(0), (5, 9, 4099), 0.5, 30.0, np.float64)
@example(np.random.default_rng(0), (2500, 5, 3), 0.5, 1.0, np.float32)
def test_rbm_matches_reference(method, rng, shape, density, scale, dtype):
    rows, width, n_hidden = shape
    model, X = random_rbm(rng, width, n_hidden, scale, dtype), rng.random((rows, width)) < density
    check("rbm", method, model, X, rng.random(rows), dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("weight", [-175, -20, -0.3, 0.3, 20, 21, 175, 176])
@pytest.mark.parametrize("bias", [-400, -30, 0, 400])
def test_rbm_products_survive_weights_of_one_sign(method, dtype, weight, bias):
    components = np.full((700, 3), dtype(weight), float)
    model = reference.RBM(components, np.zeros(3), np.full(700, float(bias)))
    check("rbm", method, model, reference.all_states(3), None, dtype)


@pytest.mark.parametrize(("dtype", "scale"), [(np.float32, 5e37), (np.float64, 1e300)])
def test_the_largest_weights_give_the_right_loss(method, rng, dtype, scale):
    X = rng.random((9, 7)) < 0.5
    for kind, model in (
        ("ising", random_ising(rng, 7, scale, dtype)),
        ("rbm", random_rbm(rng, 7, 5, scale, dtype)),
    ):
        loss, gradients = getattr(losses, f"{kind}_{method}")(X, *parameters(model, dtype))
        assert loss == pytest.approx(reference.flip_losses(model, method, X).mean())
        assert all(np.isfinite(gradient).all() for gradient in gradients)


@pytest.mark.parametrize("kind", ["ising", "rbm"])
@given(rng=rngs)
def test_gradients_match_finite_differences(method, kind, rng):
    def make():
        return parameters(random_ising(rng, 7, 1) if kind == "ising" else random_rbm(rng, 7, 5, 1))

    function, X = getattr(losses, f"{kind}_{method}"), rng.random((20, 7)) < 0.4
    point, direction = make(), make()
    ahead, behind = (
        function(X, *(p + step * d for p, d in zip(point, direction, strict=True)))[0]
        for step in (1e-5, -1e-5)
    )
    if kind == "ising":  # each tied pair counts once
        direction[0] = np.triu(direction[0])
    slope = sum((g * d).sum() for g, d in zip(function(X, *point)[1], direction, strict=True))
    assert slope == pytest.approx((ahead - behind) / 2e-5, abs=1e-7)


def test_containers_and_scaled_weights_change_nothing(method, rng, bits):
    function, values = getattr(losses, f"rbm_{method}"), parameters(random_rbm(rng, 6, 4, 1), "f4")
    expected = function(bits, *values)
    for X, weights in (sparse.coo_array(bits), None), (bits.tolist(), 2.0**200), (bits > 0, 0.5):
        loss, gradients = function(X, *values, sample_weight=weights)
        assert loss == expected[0]
        np.testing.assert_array_equal(gradients[0], expected[1][0])


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("ising", ([[0, 1, 1]], np.zeros((2, 2)), [0, 0]), "3 columns"),
        ("ising", ([[0, 0.5]], np.zeros((2, 2)), [0, 0]), "Column 1 .* 0.5"),
        ("ising", ([[0, -1]], np.zeros((2, 2)), [0, 0]), "Column 1 .* -1"),
        ("ising", ([[0, 1]], [[0, 1], [0, 0]], [0, 0]), "symmetric"),
        ("ising", ([[0, 1]], np.eye(2), [0, 0]), "diagonal"),
        ("ising", ([[0, 1]], np.zeros((2, 3)), [0, 0]), r"shape \(2, 3\)"),
        ("ising", ([[0, 1]], np.zeros((2, 2)), [0, np.inf]), "fields holds NaN or infinity"),
        ("rbm", ([[0, 1]], np.zeros((2, 3)), [0, 0], [0, 0, 0]), "n_components, n_features"),
        ("rbm", ([[0, 1]], [[0, np.nan]], [0, 0], [0]), "components holds NaN"),
        ("rbm", ([[0, 1]], [[0, 0]], [[0, 0]], [0]), "intercept_visible must have 1"),
        ("rbm", (np.zeros((0, 2)), [[0, 0]], [0, 0], [0]), "no rows"),
    ],
)
def test_bad_arguments_are_named(method, kind, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(losses, f"{kind}_{method}")(*arguments)


@pytest.mark.parametrize("kind", ["ising", "rbm"])
def test_many_blocks_match_the_reference_and_check_every_row(method, kind, rng):
    model = random_ising(rng, 7, 1) if kind == "ising" else random_rbm(rng, 7, 5, 1)
    X = 1.0 * (rng.random((9000, 7)) < 0.4)
    check(kind, method, model, X, rng.random(len(X)), np.float64)
    X[-1, 3] = np.nan
    with pytest.raises(ValueError, match="Column 3"):
        getattr(losses, f"{kind}_{method}")(X, *parameters(model))
