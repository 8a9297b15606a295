"""The visible biases of greatest likelihood, which give a model the data's marginals.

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

_MOST_ANNEALINGS = 16
_MOST_REWEIGHTINGS = 8  # One annealed sample serves up to this many steps.
_MOST_ITERATIONS = 50  # One step takes up to this many iterations of L-BFGS.
# After a greater gain in log-likelihood, in nats, a sample may no longer cover the model.
_TRUSTED_GAIN = 0.1
_TRUSTED_EXACT_GAIN = 1.0
# Annealing is repeated past the usual count only after a gain that shows a mode was missing.
_USUAL_ANNEALINGS = 3
_LOST_MODE_GAIN = 3.0
_CONVERGED_GAIN = 0.01
# If the effective sample size is under 200, anneal again with four times the work.
_LEAST_ESS = 200
_WORK_GROWTH = 4
_MOST_SPREADS = 10  # This caps a step, which is huge if no reweighting can match the marginals.
_TOL = 2e-3  # L-BFGS stops when each marginal is within this many standard deviations of a bit.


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
    for tried in range(_MOST_ANNEALINGS):
        sample = WeightedSample(model.tilted(shift), centres, work, engine, rng)
        gained = 0.0
        for _ in range(_MOST_REWEIGHTINGS):
            step, gain = _best_step(sample, marginals, spread)
            step /= max(1, abs(step).max() / (_MOST_SPREADS * spread))
            shift, gained = shift + step, gained + gain
            if gain < _CONVERGED_GAIN + _spurious_gain(marginals, spread, sample.size):
                break
            sample.tilt(step)
        trusted = _TRUSTED_EXACT_GAIN if sample.is_exact else _TRUSTED_GAIN
        if tried + 1 >= _USUAL_ANNEALINGS:
            trusted = _LOST_MODE_GAIN
        if 0 < tried < _USUAL_ANNEALINGS - 1 and sample.size < _LEAST_ESS:
            work *= _WORK_GROWTH
        elif gained < trusted + _spurious_gain(marginals, spread, sample.size):
            break
    return shift


def _spurious_gain(marginals: Array, spread: float, size: float) -> float:
    """Return twice the gain that Monte Carlo error alone would show, were the bits independent."""
    variances = marginals * (1 - marginals)
    return float((variances / (size * variances + spread**-2)).sum())


def _best_step(sample: WeightedSample, marginals: Array, spread: float) -> tuple[Array, float]:
    """Return the shift of greatest posterior probability, and the log-likelihood that it gains.

    Conditional means stand in for the chains' bits, and are far less noisy. The variance that this
    leaves out is put back as that of independent bits.
    """
    latest, average = sample.rao_blackwellised_means()
    shares = sample.shares
    own, estimates = (np.einsum("n,ni->i", shares, each) for each in (latest, average))
    low, high = np.minimum(marginals, 1e-6), 1 - np.minimum(1 - marginals, 1e-6)
    logits = logit(np.clip(estimates, low, high))
    means = expit(logits)
    ridge = 1 / (spread**2 * sample.size)
    left_out = np.einsum("n,ni->i", shares, latest * (1 - latest)) / (own * (1 - own) + 1e-12)
    scales = (marginals * (1 - marginals) + ridge) ** -0.5
    points = latest - own.astype(np.float32)
    logs = np.log(shares + np.finfo(float).tiny)

    def loss_and_slope(point: Array) -> tuple[float, Array]:
        step = scales * point
        tilted = logs + np.einsum("ni,i->n", points, step.astype(np.float32))
        weights = np.exp(tilted - tilted.max())
        rises = np.logaddexp(0, logits + step) - np.logaddexp(0, logits) - means * step
        loss = tilted.max() + np.log(weights.sum()) + dot(left_out, rises)
        loss += dot(estimates - marginals + ridge / 2 * step, step)
        slope = np.einsum("n,ni->i", (weights / weights.sum()).astype(np.float32), points)
        slope = slope + left_out * (expit(logits + step) - means) + estimates - marginals
        return loss, scales * (slope + ridge * step)

    kernels = Vectors(len(marginals), Threads(1))
    start = np.zeros(len(marginals))
    iterates = lbfgs(loss_and_slope, start, l1=np.empty(0), noise=1e-6, kernels=kernels)
    for here in islice(iterates, _MOST_ITERATIONS):
        if here.residual < _TOL:
            break
    return scales * here.point, -here.loss
