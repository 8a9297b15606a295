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

_SEARCH_CHAINS = 256
_SEARCH_SWEEPS = 100
_CLUSTERED_CHAINS = 80
_N_AXES = 8
# An axis counts if its excess variance is over this share of the norm of the data's covariances,
# and over this multiple of the greatest excess that Monte Carlo error would show.
_MIN_EXCESS = 0.2
_NOISE_MARGIN = 1.3


def outlying_centres(
    model: PottsModel, rows: Array, centres: Array, engine: Threads, rng: np.random.Generator
) -> Array:
    """Return the marginals of the modes that trap chains started at rows far from every cluster.

    Annealing seldom reaches those modes, unless it also starts from them.
    """
    sites, key = model.sites, new_key(rng)
    bases = starting_fields(model, centres)
    rows = np.unique(rows, axis=0)
    rows = rows[sites.log_chances(bases, rows).max(axis=1).argsort(kind="stable")[:_SEARCH_CHAINS]]
    ends = engine.device.get(model.gibbs(engine.device.put(rows), key, _SEARCH_SWEEPS, 0))
    surprises = engine.energies(model, Rows(ends)) + sites.log_chances(bases, ends).max(axis=1)
    found = cluster(sites.indicators(ends[surprises.argsort(kind="stable")[:_CLUSTERED_CHAINS]]))
    # Their annealing paths are the noisiest, so each is listed twice to double its chains.
    return np.vstack([found, found])


def excessive_axes(
    model: PottsModel, sample: WeightedSample, joint: Array, norm: float, engine: Threads
) -> Array:
    """Return the unit vectors along which a sample varies far more than the data's ``joint``."""
    sites, device = model.sites, engine.device
    shares, out = device.put(sample.shares), sites.new_matrix(np.float32)
    gaps = pair_sums(sites, sample.states, shares, engine, out, less=joint)
    means, shifts = (device.get(each.diagonal()).astype(np.float64) for each in (joint, gaps))

    def excess(axes: Array) -> Array:
        on_means, on_shifts = (np.einsum("ki,i->k", axes, x)[:, None] for x in (means, shifts))
        return times(axes, gaps, device) - on_means * shifts - on_shifts * means

    values, axes = main_axes(excess, len(means), _N_AXES)
    variances = np.maximum(means * (1 - means), 0)
    # This is the upper edge of the Marchenko-Pastur law, less the true variance.
    edge = 2 * np.sqrt((variances**2).sum() / sample.count) + variances.sum() / sample.count
    return axes[values > max(_MIN_EXCESS * norm, _NOISE_MARGIN * edge)]


def lowered(model: PottsModel, sample: WeightedSample, joint: Array, axes: Array) -> PottsModel:
    """Return the likeliest model that differs only along some axes, overwriting the old one."""
    sites, device = model.sites, model.device
    centres = np.einsum("ki,i->k", axes, device.get(joint.diagonal()))
    places = axes.T[device.get(sites.features(sample.states))].sum(axis=1) - centres
    variances = np.einsum("ki,ki->k", times(axes, joint, device), axes) - centres**2
    features = np.hstack([places, places**2 - variances])
    log_shares = np.log(sample.shares)

    def loss(weights: Array) -> tuple[float, Array]:
        tilted = log_shares + np.einsum("nk,k->n", features, weights)
        pull = weights / sample.count
        slopes = np.einsum("n,nk->k", softmax(tilted), features)
        return logsumexp(tilted) + (pull * weights).sum() / 2, slopes + pull

    # No square has a positive weight, so that no new mode can rise.
    bounds = [(None, None)] * len(axes) + [(None, 0)] * len(axes)
    linear, square = np.split(minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x, 2)
    roots = device.pad(axes * np.sqrt(-2 * square[:, None]), np.float32)
    device.products.add_transposed_product(-roots, 0, roots, model.couplings)
    for low, high in pairwise(sites.starts.tolist()):
        model.couplings[low:high, low:high] = 0
    shift = (axes * ((linear - 2 * square * centres)[:, None] + square[:, None] * axes)).sum(axis=0)
    return model.tilted(sites.zero_sum(shift[: sites.n_features]))
