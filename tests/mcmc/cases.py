"""Models with known distributions, and a test of draws against them."""

import numpy as np
from scipy import stats
from scipy.special import gammaln, softmax

from zfree_fast import CategoricalRBM, Ising, Potts
from zfree_fast.kernels.device import CPU
from zfree_fast.runtime.threads import Threads

from ..cases import model_of, random_model, ready
from ..reference import models as reference

ENGINE = Threads(2)


def magnet(width, coupling, field):
    """Return spins that all pull on each other, and each count of up spins' total log-weight."""
    model = Ising.from_parameters(
        coupling * (1 - np.eye(width)), np.full(width, field), coding="spin", random_state=0
    )
    up = np.arange(width + 1)
    ways, total = gammaln(width + 1) - gammaln(up + 1) - gammaln(width - up + 1), 2 * up - width
    return model, ways + coupling * (total**2 - width) / 2 + field * total


def assert_drawn_from(draws, chances):
    counts, common = len(draws) * reference.frequencies(draws), len(draws) * chances >= 5
    pooled = [np.r_[x[common], x[~common].sum() + 1e-9] for x in (counts, len(draws) * chances)]
    assert stats.chisquare(*pooled).pvalue > 0.001


def leaning_magnet(coupling=1.5, lean=0.05):
    """Return 16 bits that are nearly always all on or all off."""
    return reference.Ising(coupling * (1 - np.eye(16)), np.full(16, lean - 7.5 * coupling))


def inner(model, kind=None):
    return model_of(ready(model, kind), CPU, np.float32)


def marginals_of(model, width, shift=0.0):
    states = reference.all_states(width)
    return softmax(model.log_p(states) + (states * shift).sum(axis=1)) @ states


def model_and_values(kind, rng):
    """Return a model of five columns, and the values of each."""
    if kind in ("potts", "categorical"):
        states = [[0, 1, 2], [0, 1], [0, 1, 2], [0, 1], [0, 1, 2]]
        if kind == "categorical":
            arrays = (rng.normal(0, 0.6, shape) for shape in [(4, 5, 3), (5, 3), 4])
            return CategoricalRBM.from_parameters(*arrays, categories=states), states
        upper = rng.normal(0, 0.6, (5, 5, 3, 3)) * np.tri(5, k=-1)[:, :, None, None]
        couplings, fields = upper + upper.transpose(1, 0, 3, 2), rng.normal(0, 0.5, (5, 3))
        return Potts.from_parameters(couplings, fields, categories=states), states
    if kind == "spins":
        return ready(random_model(rng, "dense", 5, 0.3), levels=(-1, 1)), [[-1, 1]] * 5
    return ready(random_model(rng, kind, 5, 0.8), kind), [[0, 1]] * 5
