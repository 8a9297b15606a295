"""Fitting a Gaussian RBM: the method asked for, and then SML if the moments must match."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from ...energy.clusters import some_rows
from ...kernels.layout import Array
from ...mcmc.correction import Check
from ...mcmc.settings import Settings
from ...mcmc.tempering import Replicas
from ...mcmc.trainer import Trainer
from ...methods.job import Fit, Job
from ...methods.optimisers import batch_schedule, by_epochs
from ...methods.solve import Problem
from ...methods.table import DENOISING, objective_for
from ...optim.full_batch import Descent, Penalty
from ...runtime.rows import Rows
from ..fit import AUTO_STEPS, RealData, projections_problem, usual_steps
from .model import GaussianRBMFamily, hidden_means
from .sml import GaussianRBMLearner, GaussianRBMLikelihood

_DEFAULT_L2 = {"score_matching": 20.0, DENOISING: 20.0}
_POLISHED_CELLS = 1 << 24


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
        width, ridge = data.rows.width, _penalty(data, l2, job).l2
        # As clusters narrow, the weights grow with the precision. Score matching's gain keeps pace
        # with their penalty, but NCE's is only logarithmic.
        family = GaussianRBMFamily(n_hidden, width, ridge, job.device, by_scale=job.method == "nce")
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

    def _moment_matched(self, solver: Callable[[Job], Fit[Array]], job: Job) -> Fit[Array]:
        """Run a solver. For ``"auto"``, SML mends a poor fit, or failing that starts again."""
        fit = solver(job)
        if not job.matches_moments or (job.auto and not self._check(job).misfit(fit.parameters)):
            return fit
        if job.auto:
            job = replace(job, method="sml")
            point, _ = self._check(job).settled(fit.parameters)
            fit = self._polish(point, AUTO_STEPS // 3, Settings.polishing_pace, job)
            point, _ = self._check(job).settled(fit.parameters)
            if not self._check(job).misfit(point):
                return fit.with_parameters(point)
            fit = self._polish(self.start, AUTO_STEPS, pace=1.0, job=job)
        return fit.with_parameters(self._check(job).corrected(fit.parameters))

    def _check(self, job: Job) -> Check:
        rows, l2 = self.data.inner, _penalty(self.data, self.l2, job).l2
        likelihood = GaussianRBMLikelihood(self.family, None, job.engine, rows=rows, ridges=(l2, 0))
        return Check(likelihood, job.stream())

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
        descent = Descent(self.family, point, _penalty(self.data, self.l2, job))
        size, schedule = batch_schedule(rows, usual_steps(rows.width, n_steps, pace), job)
        wanted = job.chains(Settings.gaussian_rbm_chains, self.family.n_hidden + rows.width)
        rng, model = job.stream(), self.family.model(point, np.float32)
        means = rng.permutation(hidden_means(model, some_rows(rows, self.family.n_hidden)))
        replicas = Replicas((rng.random(means.shape) < means)[:, None], wanted, job.engine)
        learner = GaussianRBMLearner(descent, replicas, job.n_gibbs_steps, size)
        trainer = Trainer(learner, schedule.count_steps(rows, size))
        fit = by_epochs(objective_for(self.data, job), self.data, rows, trainer, schedule, job)
        return fit.with_parameters(learner.mean)


def l2_for(l2: float | None, job: Job, width: int) -> float:
    """Return the ``l2`` argument, or its default for a job's method."""
    if l2 is not None:
        return l2
    # With more columns, there are more places for a false mode that NCE's noise never visits.
    return width + 1.0 if job.method == "nce" else _DEFAULT_L2.get(job.method, 0.0)


def _penalty(data: RealData, l2: float | None, job: Job) -> Penalty:
    return data.penalty(l2_for(l2, job, data.rows.width))
