"""Fitting a Gaussian RBM. SML's chains are of hidden units, with the visible integrated out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from ...energy.clusters import cluster, some_rows
from ...ising.model import DenseIsing
from ...kernels.layout import Array
from ...mcmc.correction import matching_shift
from ...mcmc.diagnostics import misfit, worst_miss
from ...mcmc.tempering import AdaptiveReplicas, Wanted
from ...mcmc.weighted_sample import WeightedSample, usual_work
from ...methods.job import Fit, Job
from ...methods.optimisers import by_rmsprop
from ...methods.solve import Problem
from ...methods.table import DENOISING, objective_for
from ...optim.full_batch import Descent, Penalty
from ...runtime.blocking import Gradients, Sums
from ...runtime.rows import Rows
from ...runtime.threads import Threads
from ..fit import AUTO_STEPS, RealData, projections_problem, usual_steps
from ..projections import ProjectionModel
from .model import GaussianRBMFamily, draw_visible, hidden_marginal, hidden_means, visible_moments

_DEFAULT_L2 = {"score_matching": 20.0, DENOISING: 20.0, "nce": 5.0}
_MIXING_CHAINS = 256
_STUCK_CHAINS = 128
# After score matching, SML takes this many steps, at this share of its usual learning rate.
_POLISHING_STEPS = 1000
_POLISHING_PACE = 0.5
_POLISHED_CELLS = 1 << 24
# The draws' means and spreads may miss the data's by this many standard deviations.
_MOST_STRAY = 0.08
_MIN_MARGINAL = 1e-4
# The hidden biases are likely to be out by about this much.
_BIAS_ERROR = 1.0
_MAX_CORRECTIONS = 4
# Corrections stop once none of the data's hidden marginals moves by this much.
_CORRECTION_TOL = 0.005


@dataclass(frozen=True)
class GaussianRBMFit:
    """The solvers of a Gaussian RBM. A fit is a point of the ``family``."""

    data: RealData
    family: GaussianRBMFamily
    start: Array
    l2: float | None

    @classmethod
    def from_random(cls, data: RealData, n_hidden: int, l2: float | None, job: Job) -> Self:
        """Start from small random weights."""
        width = data.rows.width
        family = GaussianRBMFamily(n_hidden, width, _penalty(data, l2, job).l2, job.device)
        weights = job.stream().standard_normal((n_hidden, width)) * (2 / (n_hidden + width)) ** 0.5
        return cls(data, family, family.point(weights, precision=1.5), l2)

    def problem(self, job: Job) -> Problem[Array]:
        """Return the usual solvers, each followed by the steps that match the data's moments."""
        descent = Descent(self.family, self.start, _penalty(self.data, self.l2, job))
        usual = projections_problem(self.data, descent, self.family.n_hidden)
        solvers = dict(usual.solvers)
        if job.is_tempered:
            solvers["minibatch"] = partial(self._sml, self.data.inner, self.start, AUTO_STEPS, 1.0)
        return usual._replace(
            solvers={k: partial(self._moment_matched, run) for k, run in solvers.items()}
        )

    def hidden_marginals(self, model: ProjectionModel, engine: Threads) -> tuple[Array, Array]:
        """Return how often each hidden unit is on in the data, in all and by cluster.

        That is a half, less the energy's slope by the unit's bias.
        """

        def part(block: Array, weights: Array) -> Sums:
            return 0.0, model.energy_gradient(block, weights)

        rows = self.data.inner
        _, gradients = engine.mean(part, rows, model.blocking)
        by_bias = engine.device.get(gradients[1]).astype(float)
        marginals = np.clip(0.5 - by_bias, _MIN_MARGINAL, 1 - _MIN_MARGINAL)
        return marginals, cluster(hidden_means(model, some_rows(rows, model.n_projections)))

    def _moment_matched(self, solver: Callable[[Job], Fit[Array]], job: Job) -> Fit[Array]:
        """Run a solver. For ``"auto"``, SML mends a poor fit, or failing that starts again."""
        fit = solver(job)
        rng, engine = job.stream(), job.engine
        correct = partial(self._corrected, engine=engine, rng=rng)
        if not (job.auto and self._misfits(fit, engine, rng)):
            return correct(fit) if job.is_tempered and fit.losses else fit
        job = replace(job, method="sml")
        fit = correct(self._polish(correct(fit).parameters, _POLISHING_STEPS, _POLISHING_PACE, job))
        hidden_model, marginals, centres = self._hidden(fit.parameters, engine)
        work = usual_work(hidden_model, careful=True)
        sample = WeightedSample(hidden_model, centres, work, engine, rng)
        if worst_miss(hidden_model, marginals, centres, engine) or self._strays(fit, sample):
            return correct(self._polish(self.start, AUTO_STEPS, pace=1.0, job=job))
        return fit

    def _misfits(self, fit: Fit[Array], engine: Threads, rng: np.random.Generator) -> bool:
        """Return whether a fit's draws miss the data's hidden marginals or visible moments."""
        hidden_model, marginals, centres = self._hidden(fit.parameters, engine)
        n_rows, strays = self.data.rows.total_weight, partial(self._strays, fit)
        return bool(misfit(hidden_model, marginals, centres, n_rows, engine, rng, also=strays))

    def _strays(self, fit: Fit[Array], sample: WeightedSample) -> bool:
        """Return whether draws miss a column's mean or spread, as they do with a rare, far mode."""
        model = self.family.model(fit.parameters, np.float32)
        means, variances = visible_moments(model, sample.states, sample.shares)
        slack = _MOST_STRAY + 3 * sample.count**-0.5
        return bool(max(abs(means).max(), abs(np.log(variances)).max() / 2) > slack)

    def _hidden(self, point: Array, engine: Threads) -> tuple[DenseIsing, Array, Array]:
        """Return the hidden units' own model, and the data's marginals, in all and by cluster."""
        model = self.family.model(point, np.float32)
        return hidden_marginal(model), *self.hidden_marginals(model, engine)

    def _corrected(self, fit: Fit[Array], engine: Threads, rng: np.random.Generator) -> Fit[Array]:
        """Set the hidden biases by EM, so that the units are on as often in draws as in data."""
        point, last = fit.parameters, np.full(1, np.inf)
        for _ in range(_MAX_CORRECTIONS):
            hidden_model, marginals, centres = self._hidden(point, engine)
            if abs(marginals - last).max() < _CORRECTION_TOL:
                break
            work = usual_work(hidden_model, careful=True)
            shift = matching_shift(hidden_model, marginals, centres, _BIAS_ERROR, work, engine, rng)
            point, last = self.family.tilted(point, engine.device.put(shift)), marginals
        return fit.with_parameters(point)

    def _polish(self, point: Array, n_steps: int, pace: float, job: Job) -> Fit[Array]:
        """Run SML on as many of the rows as it has steps for, wherever they are."""
        rows = self.data.inner
        most = min(n_steps * job.batch_size, max(1000, _POLISHED_CELLS // rows.width))
        if len(rows) > most:
            rows = Rows(rows.take(rows.shuffled(job.stream(), most)))
        elif rows.is_sharded:
            rows = Rows(rows.take(slice(None)), rows.weights)
        return self._sml(rows, point, n_steps, pace, job)

    def _sml(self, rows: Rows, point: Array, n_steps: int, pace: float, job: Job) -> Fit[Array]:
        objective = objective_for(self.data, job)
        if job.is_tempered:
            wanted = job.chains((_MIXING_CHAINS, _STUCK_CHAINS), self.family.n_hidden + rows.width)
            objective = HiddenContrast(wanted, job.n_gibbs_steps)
        descent = Descent(self.family, point, _penalty(self.data, self.l2, job))
        usual = usual_steps(rows.width, n_steps, pace)
        return by_rmsprop(objective, self.data, rows, descent, usual, job, averaged=job.is_tempered)


def l2_for(l2: float | None, job: Job) -> float:
    """Return the ``l2`` argument, or its default for a job's method."""
    return _DEFAULT_L2.get(job.method, 0.0) if l2 is None else l2


def _penalty(data: RealData, l2: float | None, job: Job) -> Penalty:
    return data.penalty(l2_for(l2, job))


class HiddenContrast:
    """A `BatchObjective`: the energy's gradient at the data, less that at tempered chains."""

    pace = 1.0

    def __init__(self, wanted: Wanted, n_sweeps: int) -> None:
        self._wanted, self._n_sweeps = wanted, n_sweeps
        self._replicas: AdaptiveReplicas | None = None

    def batch_gradient(
        self, model: ProjectionModel, batch: Array, key: int, engine: Threads
    ) -> Gradients:
        """Advance the chains, and return the gradient summed over a mini-batch."""
        rng, device = np.random.default_rng(key), engine.device
        if self._replicas is None or self._replicas.is_due():
            means = device.get(model.hidden_means(batch))  # they change with the weights
            bits = rng.random(means.shape) < means
            marginals = means.mean(axis=0)
            if self._replicas is None:
                self._replicas = AdaptiveReplicas(bits, marginals, self._wanted, engine)
            self._replicas.aim(marginals)
            self._replicas.watch(hidden_marginal(model), means, rng)
        hidden = self._replicas.advance(hidden_marginal(model), self._n_sweeps, rng)
        rows = np.concatenate([batch.astype(np.float32), draw_visible(model, hidden, rng)])
        signs = device.xp.ones(len(rows))
        signs[len(batch) :] = -len(batch) / len(hidden)
        return model.energy_gradient(rows, signs)
