"""The kernels of a Potts model's chains, pair rates and weights, against the slow reference."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.special import softmax

from zfree_fast.data.reweighting import identity_weights
from zfree_fast.engines.rows import Rows
from zfree_fast.engines.threads import Threads
from zfree_fast.fitting.census import Census
from zfree_fast.fitting.potts_modes import excessive_axes, lowered
from zfree_fast.kernels.bits.exchange import Rungs
from zfree_fast.kernels.bits.tempering import Path
from zfree_fast.kernels.device import CPU
from zfree_fast.kernels.potts import chains, lookups
from zfree_fast.kernels.potts.pairs import Move
from zfree_fast.models.pair_rates import main_axes, pair_rates, pair_sums
from zfree_fast.models.sites import Sites

from .cases import assert_close, keys, rngs, sizes
from .reference import potts as reference
from .test_potts_kernels import RNG, fast, ragged, rows_for


@pytest.fixture(params=["lookups", "strips"])
def pulls(request):
    by_lookups = request.param == "lookups"
    with patch.multiple(chains, IS_QUICK=by_lookups, _TILES_PER_SITE=1 << 30):
        yield


def even_potts(rng, counts):
    """Return a model whose couplings no rounding changes."""
    model = reference.random_potts(rng, counts, 0.7, np.float32)
    model.couplings[:] = np.round(model.couplings * 64) / 64
    return model


def check_path(rng, counts, n_rows, key, first, device=CPU):
    model = even_potts(rng, counts)
    X, labels = rows_for(rng, model, n_rows), np.sort(rng.integers(3, size=n_rows))
    free, bases = rng.random(X.shape) < 0.7, np.float32(rng.normal(size=(3, *model.fields.shape)))
    for betas in np.array([0.25, 0.5, 1]), np.ones(2):
        states, log_weights = model.temper(X, free, bases[labels], betas, key, first)
        path = Path(bases[:, model.present()], labels, betas, key, first)
        ours = fast(model, np.float32, device).temper(device.put(X), device.put(free), path)
        same = (device.get(ours.states) == states).all(axis=1)
        assert (~same).sum() <= (n_rows > 8)  # a draw can land within rounding of a threshold
        assert_close(device.get(ours.log_weights)[same], log_weights[same], np.float32, 10)


def check_exchange(rng, counts, shape, key, first, device=CPU):
    model, betas = even_potts(rng, counts), np.linspace(1, 0.4, shape[1], dtype=np.float32)
    X = rows_for(rng, model, np.prod(shape)).reshape(*shape, -1)
    base = np.float32(rng.normal(size=model.fields.shape))
    states, swaps = model.exchange(X, base, betas, key, (3, 6), first)
    ours = device.pad(X.reshape(-1, len(counts)), np.float32).reshape(*shape, -1)
    rungs = Rungs(
        device.pad(base[model.present()], np.float32), device.put(betas), key, (3, 6), first
    )
    counted = device.get(fast(model, np.float32, device).exchange(ours, rungs))
    same = (device.get(ours)[..., : len(counts)] == states).all(axis=(1, 2))
    assert (~same).sum() <= (len(X) > 8)
    np.testing.assert_array_equal(counted[same], swaps[same])


def check_pairs(rng, counts, n_rows, device=CPU):
    sites, X = Sites(np.array(counts), device), rng.integers(counts, size=(n_rows, len(counts)))
    side, count, weights = sites.side, sites.n_features, rng.random(n_rows)
    owners = np.pad(sites.owners, (0, side - count), constant_values=-1)
    real, apart = owners >= 0, owners[:, None] != owners
    less, couplings, mean = np.float32(rng.normal(size=(3, side, side)) * np.outer(real, real))
    couplings, mean = couplings * apart, mean * apart
    expected = reference.pair_sums(sites.starts[:-1] + X, weights, side) - less
    with Threads(2, device) as engine:
        rows, out = (device.put(X), device.put(weights)), sites.new_matrix(np.float32)
        sums = pair_sums(sites, *rows, engine, out, device.put(less))
    assert_close(device.get(sums), expected, np.float32)
    vectors, factors = (np.float32(rng.normal(size=(*x, side)) * real) for x in ([3], [2, 2]))
    move = Move(*vectors, *factors, 0.3, 0.1, float(rng.choice([0, 0.25])))
    wanted = reference.move_pairs(expected, couplings, mean, apart, move)
    matrices = sums, device.pad(couplings, np.float32), device.pad(mean, np.float32)
    move, middle = Move(*map(device.put, move[:5]), *move[5:]), len(counts) // 2
    squares = sum(
        device.potts_pairs.move_pairs(matrices, sites.layout[0], ends, move)
        for ends in ((0, middle), (middle, len(counts)))
    )
    for ours, theirs in zip((*map(device.get, matrices[1:]), squares), wanted, strict=True):
        assert_close(ours, theirs, np.float32, 10)


def check_identity(rng, shape, n_states, percent, device=CPU):
    founders = rng.integers(n_states, size=(3, shape[1]))[rng.integers(3, size=shape[0])]
    changed = rng.random(shape) < rng.random((shape[0], 1)) ** 3
    X = np.where(changed, rng.integers(n_states, size=shape), founders).astype(np.uint16)
    with Threads(2, device) as engine:
        weights = identity_weights(X, percent / 100, engine)
    np.testing.assert_array_equal(weights, reference.identity_weights(X, percent / 100))


def check_lowering(rng, device=CPU):
    """Lower a mode at the row of zeros, for data in which every row is as common."""
    slow = reference.random_potts(rng, [3] * 6, 0)
    slow.couplings[:, :, 0, 0] = 1 - np.eye(6)
    slow.fields[:, 0] = -1.7
    model, X = fast(slow, np.float32, device), slow.states()
    with Threads(1, device) as engine:
        joint = pair_rates(model.sites, Rows(X), engine)
        census = Census(model, np.full((1, 18), 1 / 3), 0, engine, rng)
        axes = excessive_axes(model, census, joint, 1.0, engine)
        new = lowered(model, census, joint, axes)
    couplings, fields = map(device.get, new.sites.unpack(new.pair, np.float64))
    np.testing.assert_array_equal(couplings, couplings.transpose(1, 0, 3, 2))
    assert len(axes) == 1
    assert softmax(slow.log_p(X))[0] > 0.3
    chances = softmax(reference.Potts(couplings, fields, slow.sizes).log_p(X))
    np.testing.assert_allclose(chances, 1 / len(X), rtol=0.02)


@given(rngs, ragged, sizes(140), keys, st.sampled_from([0, 128]))
@example(RNG, [21] * 45, 5, 0, 0)  # several runs of octets, and several pieces of a strip
def test_paths(pulls, rng, counts, n_rows, key, first):
    check_path(rng, counts, n_rows, key, first)


@given(rngs, ragged, st.tuples(sizes(140), st.integers(1, 4)), keys, st.sampled_from([0, 64]))
def test_ladders(pulls, rng, counts, shape, key, first):
    check_exchange(rng, counts, shape, key, first)


@given(rngs, st.sampled_from([5, 21]), st.sampled_from([0.01, 0.3, 30]))
def test_rounding_is_fine_or_is_refused(rng, n_states, scale):
    slow = reference.random_potts(rng, [n_states] * 30, scale, np.float32)
    model, X = fast(slow, np.float32), rows_for(rng, slow, 200)
    assert (lookups.rounded(*model.pair, model.sites.starts) is None) == (scale > 1)
    path = model.sites.at_model(np.array([0.0, 1.0]), len(X), 0, 0)
    errors = model.temper(X, np.zeros(X.shape, bool), path).log_weights - slow.log_p(X)
    assert errors.std() < 0.03 > abs(errors.mean())


@given(rngs, ragged, sizes(70))
def test_pairs(rng, counts, n_rows):
    check_pairs(rng, counts, n_rows)


def test_main_axes(rng):
    axes = np.linalg.qr(rng.normal(size=(40, 40)))[0]
    matrix = axes.T * np.r_[9, 4, np.linspace(1, 0, 38)] @ axes
    values, found = main_axes(lambda rows: rows @ matrix, 40, 6)
    np.testing.assert_allclose(values[:2], [9, 4], rtol=1e-4)
    np.testing.assert_allclose(abs(found[:2] @ axes[:2].T), np.eye(2), atol=1e-2)


def test_a_heavy_mode_is_lowered(rng):
    check_lowering(rng)


@given(rngs, st.tuples(sizes(260), sizes(130)), st.sampled_from([2, 21, 300]), st.integers(1, 100))
@example(RNG, (40, 100), 21, 7)
def test_identity_weights(rng, shape, n_states, percent):
    check_identity(rng, shape, n_states, percent)
