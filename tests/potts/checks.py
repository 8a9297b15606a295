"""Checks of the Potts kernels against the slow reference, for either device."""

import numpy as np
from hypothesis import strategies as st
from scipy.special import softmax

from zfree_fast import losses
from zfree_fast.kernels.bits.exchange import Temperatures
from zfree_fast.kernels.bits.tempering import Path
from zfree_fast.kernels.device import CPU
from zfree_fast.kernels.potts import conditionals as kernels
from zfree_fast.kernels.potts.pairs import Move
from zfree_fast.mcmc.correction import Check
from zfree_fast.mcmc.gaps import Summary
from zfree_fast.potts.conditionals import SiteConditionals
from zfree_fast.potts.family import PottsFamily
from zfree_fast.potts.model import PottsModel
from zfree_fast.potts.pair_marginals import pair_marginals, pair_sums
from zfree_fast.potts.reweighting import identity_weights
from zfree_fast.potts.sites import Sites
from zfree_fast.potts.sml import PottsLikelihood
from zfree_fast.runtime.rows import Rows
from zfree_fast.runtime.threads import Threads

from ..cases import assert_close
from ..reference import potts as reference

RNG = np.random.default_rng(0)
ragged = st.lists(st.sampled_from([1, 2, 3, 5, 16, 21, 33, 65]), min_size=1, max_size=6)
gap_shares = st.sampled_from([0, 0.2, 0.8])


def fast(model, dtype, device=CPU):
    sites = Sites(model.sizes, device)
    return PottsModel(sites, *sites.pack(model.couplings, model.fields, dtype))


def rows_for(rng, model, n_rows):
    """Return codes of which the low ones are the commonest."""
    return (rng.random((n_rows, len(model.sizes))) ** 2 * model.sizes).astype(int)


def check_loss(rng, dtype, shape, scale, device=CPU):
    model = reference.random_potts(rng, [shape[2]] * shape[1], scale, dtype)
    X, weights = rows_for(rng, model, shape[0]), rng.random(shape[0])
    arrays = map(device.put, (X, model.couplings.astype(dtype), model.fields.astype(dtype)))
    loss, gradients = losses.potts_pseudolikelihood(*arrays, sample_weight=weights)
    expected, wanted = model.mean(X, weights)
    assert_close(loss, expected, dtype, max(1, scale))
    for gradient, exact in zip(gradients, wanted, strict=True):
        assert gradient.dtype == dtype
        assert_close(device.get(gradient), exact, dtype, max(1, scale))


def with_gaps(rng, X, share):
    return np.where(rng.random(X.shape) < share, kernels.ABSENT, X)


def check_family(rng, counts, n_rows, device=CPU, gaps=0):
    """Check a family's model against the reference, and its gradient by the chain rule."""
    sites, X = Sites(np.array(counts), device), rng.integers(counts, size=(n_rows, len(counts)))
    X = with_gaps(rng, X, gaps)
    rows = Rows(X, rng.random(n_rows))
    with Threads(device=device) as engine:
        family = PottsFamily(sites, sites.marginals(rows), 9, (0.5, 0.1), np.float64, engine.run)
        points = rng.normal(0, 0.3, (2, len(family.start())))
        models = [family.model(device.put(point), np.float64) for point in points]
        spoiled = family.model(device.put(points[0]), np.float64)
        loss, gradients = SiteConditionals(sites, rows, engine).mean(spoiled, l2_fields=0.1)
        gradient = device.get(family.pull_back(gradients))
    here, direction = (
        reference.Potts(*map(device.get, sites.unpack((m.couplings, m.fields), float)), sites.sizes)
        for m in models
    )
    expected, (by_pair, by_field) = here.mean(X, rows.weights)
    assert_close(loss, expected + 0.05 * (here.fields**2).sum(), np.float64)
    slope = (by_pair * direction.couplings).sum() / 2
    slope += ((by_field + 0.1 * here.fields) * direction.fields).sum()
    assert_close(gradient @ points[1], slope, np.float64, 100)  # the map from points is linear
    assert_close(device.get(models[0].energy(device.put(X))), -here.log_p(X), np.float64)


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
    temperatures = Temperatures(
        device.pad(base[model.present()], np.float32), device.put(betas), key, (3, 6), first
    )
    counted = device.get(fast(model, np.float32, device).exchange(ours, temperatures))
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
        joint = pair_marginals(model.sites, Rows(X), engine)
        data = Summary(np.full(18, 1 / 3), np.full((1, 18), 1 / 3), 1e4, X)
        likelihood = PottsLikelihood(model, joint, data, (0, 0), engine)
        new = likelihood.chain_model(Check(likelihood, rng).corrected(likelihood.origin()))
    couplings, fields = map(device.get, new.sites.unpack(new.pair, np.float64))
    np.testing.assert_array_equal(couplings, couplings.transpose(1, 0, 3, 2))
    assert softmax(slow.log_p(X))[0] > 0.3
    chances = softmax(reference.Potts(couplings, fields, slow.sizes).log_p(X))
    assert chances[0] < 0.1
    np.testing.assert_allclose(chances @ (X == 0), 1 / 3, atol=0.02)
