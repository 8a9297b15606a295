"""Lowering the modes of a Potts model that hold far more weight than the data give them.

Chains take thousands of sweeps to enter or leave some modes, such as those of long gaps, so SML
cannot weigh them. Annealing can. Such a mode shows as an axis along which the annealed draws vary
much more than the data. A row's place on that axis, and its square, are features of a Potts model,
and the draws give the likelihood as a function of their weights (Geyer and Thompson, 1992).
"""

from itertools import pairwise

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from ..energy.clusters import cluster
from ..kernels.layout import Array
from ..kernels.maths.philox import new_key
from ..mcmc.population import starting_fields
from ..mcmc.weighted_sample import WeightedSample
from ..runtime.rows import Rows
from ..runtime.threads import Threads
from .model import PottsModel
from .pair_marginals import main_axes, pair_sums, times

_SEARCH_CHAINS, _SCOUTING, _KEPT = (
    256,
    100,
    80,
)  # chains, their sweeps, and those that are clustered
_AXES = 8
_NOTABLE = 0.2  # an axis's excess variance, beside the norm of the data's covariances
_SURE = 1.3  # times the greatest excess that the draws' own noise would show


def outlying_centres(
    model: PottsModel, rows: Array, centres: Array, engine: Threads, rng: np.random.Generator
) -> Array:
    """Return the rates of the modes that hold chains from the rows that no cluster is near.

    Annealing reaches those only by luck, unless it also starts from them.
    """
    sites, bases, key = model.sites, starting_fields(model, centres), new_key(rng)
    rows = np.unique(rows, axis=0)
    rows = rows[sites.log_chances(bases, rows).max(axis=1).argsort(kind="stable")[:_SEARCH_CHAINS]]
    ends = engine.device.get(model.gibbs(engine.device.put(rows), key, _SCOUTING, 0))
    surprises = engine.energies(model, Rows(ends)) + sites.log_chances(bases, ends).max(axis=1)
    found = cluster(sites.indicators(ends[surprises.argsort(kind="stable")[:_KEPT]]))
    return np.vstack([found, found])  # their paths are the noisiest, so each gets double the chains


def excessive_axes(
    model: PottsModel, sample: WeightedSample, joint: Array, norm: float, engine: Threads
) -> Array:
    """Return the unit vectors along which a sample varies far more than rows with some rates."""
    sites, device = model.sites, engine.device
    shares, out = device.put(sample.shares), sites.new_matrix(np.float32)
    gaps = pair_sums(sites, sample.states, shares, engine, out, less=joint)
    means, shifts = (device.get(each.diagonal()).astype(np.float64) for each in (joint, gaps))

    def excess(axes: Array) -> Array:
        on_means, on_shifts = (np.einsum("ki,i->k", axes, x)[:, None] for x in (means, shifts))
        return times(axes, gaps, device) - on_means * shifts - on_shifts * means

    values, axes = main_axes(excess, len(means), _AXES)
    variances = np.maximum(means * (1 - means), 0)
    edge = 2 * np.sqrt((variances**2).sum() / sample.count) + variances.sum() / sample.count
    return axes[values > max(_NOTABLE * norm, _SURE * edge)]  # the edge is Marchenko and Pastur's


def lowered(model: PottsModel, sample: WeightedSample, joint: Array, axes: Array) -> PottsModel:
    """Return the likeliest model that differs along some axes alone. It spoils the old one."""
    sites, device = model.sites, model.device
    centres = np.einsum("ki,i->k", axes, device.get(joint.diagonal()))
    places = axes.T[device.get(sites.features(sample.states))].sum(axis=1) - centres
    variances = np.einsum("ki,ki->k", times(axes, joint, device), axes) - centres**2
    features, logs = np.hstack([places, places**2 - variances]), np.log(sample.shares)

    def loss(weights: Array) -> tuple[float, Array]:
        tilted, pull = logs + np.einsum("nk,k->n", features, weights), weights / sample.count
        slopes = np.einsum("n,nk->k", softmax(tilted), features)
        return logsumexp(tilted) + (pull * weights).sum() / 2, slopes + pull

    bounds = [(None, None)] * len(axes) + [(None, 0)] * len(axes)  # so that no new mode can rise
    linear, square = np.split(minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x, 2)
    roots = device.pad(axes * np.sqrt(-2 * square[:, None]), np.float32)
    device.products.add_transposed_product(-roots, 0, roots, model.couplings)
    for low, high in pairwise(sites.starts.tolist()):
        model.couplings[low:high, low:high] = 0
    shift = (axes * ((linear - 2 * square * centres)[:, None] + square[:, None] * axes)).sum(axis=0)
    return model.tilted(sites.zero_sum(shift[: sites.n_features]))
