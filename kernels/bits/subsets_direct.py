"""Subset conditionals as matrix products over the states, with an exponential for each.

A GPU is good at this form. The CPU needs it only for weights so large that the factors of
the models' own kernels would underflow. The arguments are those kernels', with a device in
place of their tables.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..device import Device
from ..layout import Array
from ..rbm.layers import Layers

_CELLS = 1 << 20  # in one temporary array


def _states(device: Device, size: int, state_cells: int, like: Array) -> Iterator[Array]:
    """Yield every state of ``size`` bits, as the rows of a few matrices."""
    step, bits = max(1, _CELLS * device.speed // state_cells), device.xp.arange(size)
    for start in range(0, 1 << size, step):
        codes = device.xp.arange(start, min(start + step, 1 << size))
        yield (codes[:, None] >> bits & 1).astype(like.dtype)


def _chances(
    states: Callable[[], Iterator[Array]],
    score: Callable[[Array], Array],
    weights: Array,
    losses: Array,
) -> Iterator[tuple[Array, Array]]:
    """Add the scores' log-sum-exp to ``losses``; then yield states and weighted probabilities."""
    top, sums = np.full_like(losses, -np.inf), np.zeros_like(losses)
    for scores in map(score, states()):
        higher = np.maximum(top, scores.max(axis=0))
        top, sums = higher, sums * np.exp(top - higher) + np.exp(scores - higher).sum(axis=0)
    losses += top + np.log(sums)
    for some in states() if len(weights) else ():
        yield some, np.exp(score(some) - top) * (weights / sums)


def _ising_scores(couplings: Array, outer: Array, own: Array, states: Array) -> Array:
    return states @ outer + ((states @ couplings) * states).sum(axis=1)[:, None] / 2 - own


def ising_conditionals(
    subsets: Array,
    inner: Array,
    spins: Array,
    fields: Array,
    weights: Array,
    device: Device,
    losses: Array,
    gradients: tuple[Array, Array],
) -> None:
    """Do `ising_subsets.conditionals`."""
    states = partial(_states, device, subsets.shape[1], len(losses), spins)
    for subset in range(len(subsets)):
        sites, couplings = subsets[subset], inner[subset]
        bits = spins[sites]
        pull = couplings @ bits
        outer = fields[sites] - pull
        score = partial(_ising_scores, couplings, outer, (bits * (outer + pull / 2)).sum(axis=0))
        for some, chances in _chances(states, score, weights, losses):
            means = some.T @ chances
            slopes = means - bits * chances.sum(axis=0)
            gradients[0][sites] += slopes
            moments = (some.T * chances.sum(axis=1)) @ some - bits @ slopes.T - means @ bits.T
            gradients[1][subset] += np.triu(moments, 1)


def _rbm_scores(weights: Array, bias: Array, outer: Array, own: Array, states: Array) -> Array:
    fields = (states @ weights)[:, :, None] + outer
    return np.logaddexp(fields, 0).sum(axis=1) + (states @ bias)[:, None] - own


def _sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def rbm_conditionals(
    subsets: Array,
    layers: Layers,
    data: tuple[Array, Array],
    weights: Array,
    device: Device,
    losses: Array,
    gradients: Layers,
) -> None:
    """Do `rbm_subsets.conditionals`, for as many hidden units as the fields have rows."""
    spins, fields = (each[:, : len(losses)] for each in data)
    (by_weight, by_visible, by_field), n_hidden = gradients, len(fields)
    states = partial(_states, device, subsets.shape[1], fields.size, spins)
    hidden_part, hidden_means = np.logaddexp(fields, 0).sum(axis=0), _sigmoid(fields)
    for subset in range(len(subsets)):
        sites = subsets[subset]
        bits, own_weights, bias = spins[sites], layers[0][sites][:, :n_hidden], layers[1][sites]
        outer = fields - own_weights.T @ bits
        score = partial(_rbm_scores, own_weights, bias, outer, hidden_part + bias @ bits)
        for some, chances in _chances(states, score, weights, losses):
            both = _sigmoid((some @ own_weights)[:, :, None] + outer) * chances[:, None, :]
            mass, unit_on = chances.sum(axis=0), both.sum(axis=0)
            by_field[:n_hidden, : len(losses)] += unit_on - mass * hidden_means
            by_weight[sites, :n_hidden] += some.T @ both.sum(axis=2) - bits @ unit_on.T
            by_visible[sites] += some.T @ chances.sum(axis=1) - bits @ mass
