"""The random stream, Gibbs chains and contrastive steps, one draw at a time."""

import itertools

import numpy as np
from scipy.special import expit

from .models import RBM, Ising

WORD = 0xFFFFFFFF


def philox(key, a, b, c, d):
    key_0, key_1 = key & WORD, key >> 32
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = second >> 32 ^ b ^ key_0, second & WORD, first >> 32 ^ d ^ key_1, first & WORD
        key_0, key_1 = key_0 + 0x9E3779B9 & WORD, key_1 + 0xBB67AE85 & WORD
    return a, b, c, d


def uniforms(key, step, rows, positions):
    """Return a matrix of draws, rows by positions."""
    rows, positions = np.meshgrid(np.uint64(rows), np.uint64(positions), indexing="ij")
    counters = positions // 64 * 16 + positions % 16
    words = philox(key, counters, rows, 0 * rows + (step & WORD), 0 * rows + (step >> 32))
    return ((np.choose((positions // 16 % 4).astype(int), words) >> 9) + 0.5) / 2**23


def draw(means, key, step, first=0):
    rows, columns = first + np.arange(len(means)), np.arange(means.shape[1])
    return (uniforms(key, step, rows, columns) < means).astype(float)


def ising_gibbs(model, X, key, n_steps, first):
    X = np.array(X, float)
    for step in range(n_steps):
        draws = uniforms(key, step, np.arange(X.shape[1]), first + np.arange(len(X)))
        for site in range(X.shape[1]):
            X[:, site] = draws[site] < expit(X @ model.couplings[site] + model.fields[site])
    return X


def rbm_gibbs(model, X, key, n_steps, first):
    for step in range(n_steps):
        hidden = draw(model.hidden_means(X), key, 2 * step, first)
        X = draw(expit(hidden @ model.components + model.visible), key, 2 * step + 1, first)
    return X


def tempered(model, base, beta):
    if isinstance(model, Ising):
        return Ising(beta * model.couplings, base + beta * (model.fields - base))
    return RBM(beta * model.components, base + beta * (model.visible - base), beta * model.hidden)


def temper(model, X, free, path):
    """Return the states, the sums of their probabilities, and the log-weights after a path."""
    X, sums, log_weights = np.array(X, float), np.zeros(X.shape), np.zeros(len(X))
    for step, pair in enumerate(itertools.pairwise(path.betas)):
        old, new = (tempered(model, path.base, beta) for beta in pair)
        log_weights += new.log_p(X) - old.log_p(X)
        if isinstance(model, Ising):
            draws = uniforms(path.key, step, np.arange(X.shape[1]), path.first + np.arange(len(X)))
            for site in range(X.shape[1]):
                chance = expit(X @ new.couplings[site] + new.fields[site])
                X[:, site] = np.where(free[:, site], draws[site] < chance, X[:, site])
                sums[:, site] += chance
        else:
            hidden = draw(new.hidden_means(X), path.key, 2 * step, path.first)
            chances = expit(hidden @ new.components + new.visible)
            X = np.where(free, draw(chances, path.key, 2 * step + 1, path.first), X)
            sums += chances
    return X, sums, log_weights


def centred_step(model, ascent, mu, lam, rate, l2):
    """Take a plain step in the centred parameters (W, b + W' lambda, c + W mu), and map it back."""
    by_weight, by_visible, by_hidden = ascent
    by_weight = by_weight - l2 * model.components
    by_weight = by_weight - np.outer(by_hidden, mu) - np.outer(lam, by_visible)
    weights = model.components + rate * by_weight
    visible = model.visible + lam @ model.components + rate * by_visible
    hidden = model.hidden + model.components @ mu + rate * by_hidden
    return RBM(weights, visible - lam @ weights, hidden - weights @ mu)


def contrastive_epoch(model, batches, chains, offsets, rates, *, objective, l2, tracking, key):
    """Return the model, the chains and lambda after one CD or SML step a batch."""
    (mu, lam), chains, sweeps = offsets, chains.copy(), objective.n_gibbs_steps
    for step, (batch, rate) in enumerate(zip(batches, rates, strict=True)):
        size, clock = len(batch), step * (sweeps + 1)
        means = model.hidden_means(batch)
        if not objective.persistent:
            chains[:size] = draw(means, key, 2 * clock + 1)
        for sweep in range(clock + 1, clock + sweeps + 1):
            visible = draw(expit(chains[:size] @ model.components + model.visible), key, 2 * sweep)
            chains[:size] = draw(model.hidden_means(visible), key, 2 * sweep + 1)
        signs = np.repeat([1.0, -1.0], size)
        ascent = model.log_p_gradient(np.concatenate([batch, visible]), signs)
        # The step is centred on the old lambda, and mapped back with the new one.
        moved = lam + tracking * (means - lam).sum(axis=0)
        stepped = centred_step(model, ascent, mu, lam, rate, size * l2)
        shift = (lam - moved) @ (stepped.components - model.components)
        model, lam = RBM(stepped.components, stepped.visible + shift, stepped.hidden), moved
    return model, chains, lam
