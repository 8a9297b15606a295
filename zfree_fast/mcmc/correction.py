"""The end of every default fit: compare draws with the data, and correct the model if they differ.

One weighted sample shows the likelihood's shape well beyond the present parameters (Geyer and
Thompson, 1992). Distant modes differ in very many features, so a short step changes their odds by
tens of nats and leaves their insides alone. A chain's own gradient is too slow to find those odds.
"""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ..kernels.layout import Array
from ..messages import warn
from ..optim.lbfgs import lbfgs
from ..optim.vectors import Vectors
from ..runtime.rows import DeviceRows
from ..runtime.threads import Threads
from .gaps import Summary, marginal_gaps, shape_gaps
from .likelihood import BiasLikelihood, Likelihood, Tiltable
from .settings import Settings
from .weighted_sample import WeightedSample, effective_size, usual_sweeps, weighted_sample

_LEAN_SIZE = 1 << 20  # With more parameters, L-BFGS keeps no history.


class Look(NamedTuple):
    """A sample of a model, and how it compares with the data beyond Monte Carlo error."""

    sample: WeightedSample
    data: Summary
    more_sweeps: int  # A better sample would take so many. It is 0 if none is needed or affordable.
    misses_moments: bool  # A marginal or a pair is clearly wrong.
    misses_shape: bool  # So is a cluster's share, or the variance along a main axis.
    is_telling: bool  # The sample is precise, or the marginals are further off than its own error.
    fault: str  # This describes any gross difference.


class Check:
    """Looks at a likelihood's models, and steps that correct them.

    The first look takes about ``n_sweeps``, and none takes more than about ``work`` multiplications
    unless it is the second.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        rng: np.random.Generator,
        n_sweeps: int | None = None,
        work: int | None = None,
    ) -> None:
        self._likelihood, self._rng = likelihood, rng
        self._first, self._work = n_sweeps, Settings.most_look_work if work is None else work
        self._found: list[Array] = []

    @property
    def found(self) -> Array:
        """The marginals of the modes that the looks came across, for annealing to start from."""
        return np.vstack(self._found)

    def misfit(self, point: Array) -> WeightedSample | None:
        """Return a sample of a quick fit's model, if SML would bring it nearer to the data."""
        look = self._look(point)
        while not (look.misses_moments or (look.misses_shape and self._gains(point, look))):
            if not look.more_sweeps:
                return None
            look = self._look(point, look.more_sweeps)
        return look.sample

    def corrected(self, point: Array, *, always: bool = False) -> Array:
        """Return the `settled` point, and warn if even its draws are grossly unlike the data."""
        point, last = self.settled(point, always=always)
        if last.fault and (fault := self._look(point, last.sample.n_sweeps).fault):
            warn(
                f"This fit's draws are unlike the data, even after correction: {fault}. Fit with "
                "more n_iter, or a model that has more freedom, and compare them with diagnose."
            )
        return point

    def settled(self, point: Array, *, always: bool = False) -> tuple[Array, Look]:
        """Look and step until the draws are like the data. Return the last look too.

        Chains that mix at the first look have served SML well, and a rough sample would do harm. So
        either takes a clear miss to cause a step, unless one is ``always`` wanted.
        """
        n_sweeps = None
        for number in range(Settings.rounds):
            look, gain = self._look(point, n_sweeps), 0.0
            is_wanted = always or (look.is_telling and (number or not look.sample.mixes))
            misses = look.misses_moments or look.misses_shape
            if misses:
                point, gain = self._step(point, look)
            elif is_wanted and not look.more_sweeps:
                point, gain = self._cautious_step(point, look)
            is_long = gain > Settings.trusted_gain * (1 if misses else 2)
            if not (is_long or look.more_sweeps):
                break
            # While the steps are long, a precise sample would be wasted.
            n_sweeps = (not (is_long and number) and look.more_sweeps) or look.sample.n_sweeps
        return point, look

    def _gains(self, point: Array, look: Look) -> bool:
        """Return whether a model could do better, as one with a graph or a penalty may not."""
        return self._step(point, look)[1] > Settings.trusted_gain / 8

    def _look(self, point: Array, n_sweeps: int | None = None) -> Look:
        likelihood = self._likelihood
        model, data = likelihood.chain_model(point), likelihood.summary(point)
        first, kind = self._first or usual_sweeps(model), model.states
        centres, n_sweeps = np.vstack([*self._found, data.centres]), n_sweeps or first
        sample = weighted_sample(model, centres, data.rows, n_sweeps, likelihood.engine, self._rng)
        self._found.append(sample.found)
        size, more = sample.size, 0
        most = max(Settings.growth * first, self._work // model.row_work)
        if not sample.mixes and size < Settings.precise_size and 2 * n_sweeps <= most:
            more = min(Settings.growth * max(n_sweeps, usual_sweeps(model)), most)
        gaps = marginal_gaps(kind, data.marginals, sample)
        slack = gaps.slack(data.weight) + likelihood.pull(point)
        misses = bool(gaps.beyond(size, slack).any()) or likelihood.misses_pairs(point, sample)
        is_off = ((gaps.model - gaps.data) ** 2).sum() > 2 * gaps.variances.sum() / size
        is_telling = bool(is_off or 2 * size > Settings.precise_size)
        look = Look(sample, data, more, misses, False, is_telling, "")
        if data.rows is None:
            return look
        known = data._replace(centres=np.vstack([sample.found, centres]))
        shares, spreads = shape_gaps(kind, known, sample)
        if gaps.beyond(size, slack + 2 * Settings.notable_gap).any():
            look = look._replace(fault=f"a marginal is out by {gaps.largest:.2f}")
        elif shares.beyond(size, 4 * Settings.share_slack).any():
            look = look._replace(fault=f"a cluster's share is out by {shares.largest:.2f}")
        missed = (
            shares.beyond(size, Settings.share_slack),
            spreads.beyond(size, Settings.spread_slack),
        )
        return look._replace(misses_shape=any(map(np.any, missed)))

    def _cautious_step(self, point: Array, look: Look) -> tuple[Array, float]:
        """Do `_step`, by the biases alone if the weights would only fit the sample's noise.

        Plain chains seldom visit a small cluster of the data. The weights can then raise it without
        limit, since nothing in the sample rises with it. An annealed sample has every cluster.
        """
        moved, gain = self._step(point, look)
        if gain < 0 and look.sample.mixes and look.sample.n_draws < np.inf:
            return self._step(point, look, moves_weights=False)
        return moved, gain

    def _step(self, point: Array, look: Look, *, moves_weights: bool = True) -> tuple[Array, float]:
        """Return the likeliest point near this one, and its gain beyond Monte Carlo error."""
        likelihood, engine = self._likelihood, self._likelihood.engine
        sample = likelihood.draws(point, look.sample, self._rng)
        family, size = likelihood.family, min(sample.size, Settings.look_sweeps)
        rows = DeviceRows(engine.device.put(sample.rows.table), device=engine.device)
        logs = np.tile(sample.logs, len(sample.path)) - np.log(len(sample.path))
        logs += engine.energies(family.model(point, np.float32), rows)
        errors = Settings.weight_error, likelihood.bias_error
        ridges = np.minimum(1 / (size * np.square(errors)), Settings.most_ridge) + likelihood.ridges
        units = likelihood.units(point, moves_weights * ridges[0] ** -0.5, ridges[1] ** -0.5)
        slope = likelihood.slope(point) * units

        def tilted(step: Array) -> Array:
            return logs - engine.energies(family.model(point + units * step, np.float32), rows)

        def loss_and_gradient(step: Array) -> tuple[float, Array]:
            model = family.model(point + units * step, np.float32)
            log_z = logsumexp(weights := logs - engine.energies(model, rows))
            draws = replace(rows, weights=np.exp(weights - log_z))
            loss, gradient = likelihood.contrast(model, draws)
            loss += log_z + float(((slope + step / 2) * step).sum())
            return loss, (gradient * units + slope + step).astype(step.dtype, copy=False)

        start, kernels = np.zeros_like(point), Vectors(len(point), engine)
        is_lean = len(point) > _LEAN_SIZE
        iterates = lbfgs(loss_and_gradient, start, start[:0], 1e-6, kernels, lean=is_lean)
        first = here = next(iterates)
        for here in islice(iterates, Settings.iterations):
            if (here.gradient**2).sum() < Settings.trusted_gain**2:
                break
        step, least = here.point, min(Settings.least_size, sample.n_draws / 2)
        while sample.n_draws < np.inf and effective_size(tilted(step)) < least:
            step = step / 2
        # Monte Carlo error alone would show about half of this gain, were the features independent.
        variances = look.data.marginals * (1 - look.data.marginals)
        spurious = (
            variances / (len(rows) * variances + likelihood.bias_error**-2)
        ).sum() + 8 / size
        gain = first.loss - here.loss - float(spurious)
        is_noise = gain < 0 and size < Settings.least_size
        return (point if is_noise else point + units * step), gain


def matching_shift(
    model: Tiltable,
    data: Summary,
    error: float,
    n_sweeps: int,
    engine: Threads,
    rng: np.random.Generator,
) -> Array:
    """Return what to add to visible biases that are out by about ``error``."""
    check = Check(BiasLikelihood(model, data, error, engine), rng, n_sweeps, work=0)
    start = engine.device.xp.zeros(len(data.marginals))
    return engine.device.get(check.settled(start, always=True)[0])
