"""The visible biases that give a model the data's rates, which are those of greatest likelihood.

The log-likelihood is concave in them, and a sample of the model shows its shape well beyond the
present point (Geyer and Thompson, 1992). That sets the shares of distant modes, which a chain's
own gradient is too slow to find.
"""

from itertools import islice

import numpy as np
from scipy.special import expit, logit

from ..energy.protocols import ChainModel
from ..kernels.layout import Array
from ..optim.lbfgs import dot, lbfgs
from ..optim.vectors import Vectors
from ..runtime.threads import Threads
from .weighted_sample import WeightedSample

_ANNEALINGS, _ROUNDS, _ITERATIONS = 16, 8, 50  # the most of each, one within another
_USUAL, _LOST = 3, 3.0  # annealings, unless the last gained so many nats that a mode was missing
_FAR = 0.1, 1.0  # nats of gain past which annealed, and exact, draws may not cover the model
_FEW, _MORE = 200, 4  # draws that a sample is worth, and the work of the next beside its own
_CONVERGED = 0.01
_REACH = 10  # spreads in one step: rates that no mix of the sample has would call for thousands
_TOL = 2e-3  # in standard deviations of a bit


def matching_shift(
    model: ChainModel,
    marginals: Array,
    centres: Array,
    spread: float,
    work: float,
    engine: Threads,
    rng: np.random.Generator,
) -> Array:
    """Return what to add to the visible biases, which are thought to be out by about ``spread``.

    ``marginals`` are strictly between 0 and 1. An annealing takes about ``work`` multiplications.
    """
    shift = np.zeros(len(marginals))
    for tried in range(_ANNEALINGS):
        sample, gained = WeightedSample(model.tilted(shift), centres, work, engine, rng), 0.0
        for _ in range(_ROUNDS):
            step, gain = _best_step(sample, marginals, spread)
            step /= max(1, abs(step).max() / (_REACH * spread))
            shift, gained = shift + step, gained + gain
            if gain < _CONVERGED + _gain_from_noise(marginals, spread, sample.size):
                break
            sample.tilt(step)
        far = _FAR[sample.is_exact] if tried + 1 < _USUAL else _LOST
        if 0 < tried < _USUAL - 1 and sample.size < _FEW:  # the shares matter, and are unsure
            work *= _MORE
        elif gained < far + _gain_from_noise(marginals, spread, sample.size):
            break
    return shift


def _gain_from_noise(marginals: Array, spread: float, size: float) -> float:
    """Return twice the gain that a sample's own noise would show, were the bits independent."""
    variances = marginals * (1 - marginals)
    return float((variances / (size * variances + spread**-2)).sum())


def _best_step(sample: WeightedSample, marginals: Array, spread: float) -> tuple[Array, float]:
    """Return the shift of greatest posterior probability, and the log-likelihood that it gains.

    The chains' probabilities stand for their bits, which is far less noisy. The variance that this
    leaves out is put back as that of independent bits.
    """
    (latest, average), shares = sample.rao_blackwellised_means(), sample.shares
    own, better = (np.einsum("n,ni->i", shares, each) for each in (latest, average))
    logits = logit(
        np.clip(better, np.minimum(marginals, 1e-6), 1 - np.minimum(1 - marginals, 1e-6))
    )
    means, ridge = expit(logits), 1 / (spread**2 * sample.size)
    hidden = np.einsum("n,ni->i", shares, latest * (1 - latest)) / (own * (1 - own) + 1e-12)
    scales, points = (marginals * (1 - marginals) + ridge) ** -0.5, latest - own.astype(np.float32)
    logs = np.log(shares + np.finfo(float).tiny)

    def function(point: Array) -> tuple[float, Array]:
        step = scales * point
        tilted = logs + np.einsum("ni,i->n", points, step.astype(np.float32))
        weights = np.exp(tilted - tilted.max())
        rises = np.logaddexp(0, logits + step) - np.logaddexp(0, logits) - means * step
        loss = tilted.max() + np.log(weights.sum()) + dot(hidden, rises)
        loss += dot(better - marginals + ridge / 2 * step, step)
        slope = np.einsum("n,ni->i", (weights / weights.sum()).astype(np.float32), points)
        slope = slope + hidden * (expit(logits + step) - means) + better - marginals + ridge * step
        return loss, scales * slope

    kernels = Vectors(len(marginals), Threads(1))
    iterates = lbfgs(function, np.zeros(len(marginals)), np.empty(0), 1e-6, kernels)
    for here in islice(iterates, _ITERATIONS):
        if here.residual < _TOL:
            break
    return scales * here.point, -here.loss
