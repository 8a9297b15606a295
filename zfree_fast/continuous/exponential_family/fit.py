"""Fitting a user's exponential family: score matching is a linear solve, and NCE a regression."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from ...inputs.real import ROUNDING
from ...kernels.device import CPU, Device
from ...kernels.layout import Array
from ...messages import warn
from ...methods.job import Fit, Job
from ...methods.noise import Source
from ...methods.optimisers import FEWEST_DRAWS, by_fixed_nce
from ...methods.solve import Problem
from ...methods.table import DENOISING
from ...objectives.nce import HUGE, FixedNce, Side, count_draws, log_q_of
from ...objectives.score_matching import copied
from ...optim.full_batch import Descent, Penalty
from ...runtime.memory import require_memory
from ...runtime.rows import Rows
from ..moments import Frame, Moments
from ..noise import real_source
from .boxed_noise import BoxedNoise
from .domain import Domain
from .model import LinearFamily
from .score_matching import LinearScores
from .statistics import Statistics
from .support import Support


@dataclass(frozen=True)
class LinearFit:
    """Some rows and their statistics. A fit is the coefficients.

    ``key`` seeds all the noise, so that a score is the same at each call.
    """

    functions: Statistics
    rows: Rows
    key: int
    domain: Domain
    noise_std: Any

    def problem(self, l2: float, names: list[Any] | None) -> Problem[Array]:
        """Return the two solvers."""
        moments = Moments(self.functions.of(self.rows))
        l2 = l2 / self.rows.total_weight
        direct = partial(self._direct, moments, l2)
        lbfgs = partial(self._nce, moments, l2, names)
        return Problem(self.rows, {"direct": direct, "lbfgs": lbfgs})

    def nce_loss(self, coef: Array, log_z: float, noise: Any, n_negatives: int) -> float:
        """Return NCE's mean loss. A row or a draw outside the support's faces costs nothing."""
        source, draws = self._noise(noise, n_negatives, None)
        constant = log_z + math.log(n_negatives)
        functions = self.functions  # Dask is not to be sent the rows too.

        def log_odds(own: Rows) -> Array:
            log_p = -linear_energies(functions, coef, own)
            return log_p - log_q_of(source.log_q, own, CPU) - constant

        data = np.where(self._inside(self.rows), self.rows.gather(log_odds), np.inf)
        drawn = np.where(self._inside(draws), draws.gather(log_odds), -np.inf)
        loss = np.average(np.logaddexp(0, -data), weights=self.rows.weights)
        return float(loss + n_negatives * np.logaddexp(0, drawn).mean())

    def score_loss(self, coef: Array, method: str) -> float:
        """Return either kind of score matching's mean loss."""
        objective, rows = self._scores(method)
        return float(np.average(objective.losses(coef, rows), weights=rows.weights))

    def _inside(self, rows: Rows) -> Array:
        holds = partial(_holds, self.domain.support)
        return rows.gather(partial(self.functions.each, holds)) > 0

    def _noise(self, noise: Any, n_negatives: int, names: list[Any] | None) -> tuple[Source, Rows]:
        rows, rng = self.rows, np.random.default_rng([self.key, len(self.rows)])
        source: Source
        if self.domain.gaussian and self.domain.support:
            source = BoxedNoise(self.domain.gaussian, self.domain.support, rows)
        else:
            source = real_source(noise, self.domain.gaussian, rows, names, rng)
        draws = source.draws(max(count_draws(rows, n_negatives), FEWEST_DRAWS), rng)
        return source, Rows(rows.colocated(draws.table), decode=widened)

    def _nce(self, moments: Moments, l2: float, names: list[Any] | None, job: Job) -> Fit[Array]:
        rows = self.rows
        device, count = job.device, job.n_negatives
        source, draws = self._noise(job.noise, count, names)
        frame = _whitened(moments)
        if not rows.is_remote:
            size = 8 * (len(rows) + len(draws)) * (len(moments.mean) + 2)
            advice = "Lower n_negatives, pass fewer rows, or use a Dask cluster."
            require_memory(size, "Keeping the statistics of the rows and the noise", advice)
        regressors = partial(_regressors, self.functions, frame, source, device)
        data = Side(*regressors(rows, None), sign=-1.0, mass=1.0)
        noise = Side(*regressors(draws, self.domain.support), sign=1.0, mass=count)
        if noise.rows.reduce(lambda _, log_q: float(log_q.min()), noise.log_q, combine=min) == HUGE:
            raise ValueError(
                "No draw of the noise is in the rows' range with finite statistics. Pass a closer "
                "noise=."
            )
        family = LinearFamily(frame.spreads, l2, device)
        origin = device.xp.zeros(len(frame.spreads))
        descent = Descent(family, origin, Penalty(l2))
        fit = by_fixed_nce(FixedNce(count, origin), (data, noise), descent, job)
        coef = frame.slopes(device.get(fit.parameters * family.steps))
        log_z = cast(float, fit.log_partition) + float(coef @ frame.location)
        return fit._replace(parameters=coef, log_partition=log_z)

    def _scores(self, method: str) -> tuple[LinearScores, Rows]:
        if method == DENOISING:
            objective = LinearScores(self.functions, self.noise_std, self.key, self.domain.edges)
            return objective, copied(self.rows)
        return LinearScores(self.functions, edges=self.domain.edges), self.rows

    def _direct(self, moments: Moments, l2: float, job: Job) -> Fit[Array]:
        objective, rows = self._scores(job.method)
        gram, linear = objective.quadratic(rows)
        gram += np.diag(l2 * moments.scales**2)
        lengths = np.where(gram.diagonal() > 0, np.sqrt(gram.diagonal()), np.inf)
        spreads, axes = _kept(*np.linalg.eigh(gram / lengths / lengths[:, None]))
        coef = -axes / spreads**2 @ (linear / lengths @ axes) / lengths
        return Fit(coef, job.method, "direct", [float(linear @ coef) / 2])


def widened(block: Array) -> Array:
    """Return numbers in a dtype that a user's arithmetic will not overflow."""
    wide = {"b": np.int64, "i": np.int64, "u": np.int64, "f": np.float64}
    return block.astype(wide.get(block.dtype.kind, block.dtype), copy=False)


def linear_energies(functions: Statistics, coef: Array, rows: Rows) -> Array:
    """Return each row's energy, which is infinite outside the support."""

    def part(block: Array) -> Array:
        values = functions.call("statistics", block)
        with np.errstate(invalid="ignore"):
            energies = -(values @ coef)
        if np.isfinite(values).all():  # This is far quicker than asking of each short row.
            return energies
        return np.where(np.isfinite(values).all(axis=1), energies, np.inf)

    return functions.each(part, rows)


def _holds(support: Support | None, block: Array) -> Array:
    return support.holds(block) if support else np.ones(len(block), bool)


def _regressors(
    functions: Statistics,
    frame: Frame,
    source: Source,
    device: Device,
    rows: Rows,
    support: Support | None,
) -> tuple[Rows, Any]:
    """Return whitened statistics and log q. Outside the support, a row is certainly noise."""

    def part(block: Array) -> Array:
        values = functions.call("statistics", block)
        inside = np.isfinite(values).all(axis=1, keepdims=True) & _holds(support, block)[:, None]
        whitened = frame.inward(np.where(inside, values, frame.location))
        log_q = log_q_of(source.log_q, Rows(block), CPU)
        return np.column_stack([whitened, np.where(inside, log_q[:, None], HUGE)])

    both = Rows(rows.map(partial(functions.each, part)))
    table = Rows(both.map(lambda own: own.table[:, :-1]), rows.weights)
    return table.kept_on(device), both.map(lambda own: device.put(own.table[:, -1]))


def _kept(variances: Array, axes: Array) -> tuple[Array, Array]:
    """Return the spreads and axes of the combinations of statistics that the data determine."""
    kept = variances > ROUNDING * variances[-1] * math.sqrt(len(variances))
    if not kept.any():
        raise ValueError("Every statistic is constant in X, so there is nothing to fit.")
    if not kept.all():
        warn(
            f"The statistics are constant or collinear in X: only {kept.sum()} combinations of the "
            f"{len(kept)} can be fitted, and the others are set to zero. Drop the redundant ones. "
            "For polynomials, centre and scale X first."
        )
    return np.sqrt(variances[kept]), axes[:, kept]


def _whitened(moments: Moments) -> Frame:
    scales = np.where(moments.constant, np.inf, moments.scales)
    variances, axes = moments.spectrum
    spreads, axes = _kept(variances, axes)
    return Frame(moments.mean, scales, spreads, axes)
