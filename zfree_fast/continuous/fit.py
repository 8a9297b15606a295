"""Real training data, as the methods see them, and the fit of a model of their projections."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from ..energy.protocols import Energy, Family
from ..inputs.real import real_rows
from ..inputs.tables import Table
from ..kernels.layout import Array
from ..messages import warn
from ..methods.job import Fit, Job
from ..methods.optimisers import by_lbfgs, by_rmsprop
from ..methods.solve import Problem
from ..methods.table import DENOISING, extra_rows, objective_for
from ..objectives.likelihood import ExactLikelihood
from ..objectives.nce import Nce
from ..objectives.score_matching import Denoising, ScoreMatching
from ..optim.full_batch import Descent, Penalty
from ..runtime.rows import Rows
from ..runtime.threads import Threads
from .distribution import RealDistribution
from .moments import Frame, Moments, read_noise_std
from .noise import in_frame, real_source

AUTO_STEPS = 3000
# At a fit's peak, each parameter of a `ProjectionModel` takes this many bytes.
PROJECTION_BYTES = 150
_AUTO_RATE = 0.05
# The default noise_std is this share of each column's standard deviation.
_NOISE_SHARE = 0.05
# The solver "auto" is L-BFGS while rows x features x components is at most this.
_LBFGS_WORK = 1 << 30
# A good fit's Hyvarinen loss is only about -1 / (2 * variance) for each direction.
_COLLAPSED_LOSS = -1e4


def noise_levels(noise_std: Any, moments: Moments, names: list[Any] | None) -> Array:
    """Return each column's ``noise_std``, or its default."""
    if noise_std is None:
        return _NOISE_SHARE * moments.scales
    return read_noise_std(noise_std, len(moments.mean), names)


@dataclass(frozen=True)
class RealData:
    """Checked rows in their own units, and the ``frame`` in which they are of order 1."""

    table: Table
    rows: Rows
    moments: Moments
    noise_std: Array
    frame: Frame
    may_be_singular: bool
    dtype: ClassVar[type] = np.float32  # of chains

    @classmethod
    def read(cls, table: Table, sample_weight: Any, noise_std: Any, *, singular: bool) -> Self:
        """Return the data in a table, standardised. It may be ``singular`` if a penalty copes."""
        rows = real_rows(table, sample_weight)
        return cls.of(table, rows, Moments(rows), noise_std, singular=singular)

    @classmethod
    def of(
        cls, table: Table, rows: Rows, moments: Moments, noise_std: Any, *, singular: bool
    ) -> Self:
        """Return a table's data, standardised, given its rows of positive weight and moments."""
        # The warning comes first, since it explains the errors.
        if len(rows) > 2 and not moments.constant.all() and moments.looks_binary():
            warn(
                "Every column of X has only two values, and a continuous density does not suit "
                "such data. Use Ising or BernoulliRBM with method='ratio_matching', which is score "
                "matching's counterpart for bits."
            )
        moments.check(table, singular=singular)
        noise_std = noise_levels(noise_std, moments, table.names)
        return cls(table, rows, moments, noise_std, moments.standardised(), singular)

    def whitened(self, *, with_noise: bool = False) -> Self:
        """Return the data in a frame where they are uncorrelated."""
        if not with_noise:
            self.require_rank()
        return replace(self, frame=self.moments.whitened(self.noise_std if with_noise else None))

    def require_rank(self) -> None:
        """Raise if the rows are too few to span the columns, and no penalty makes up for it."""
        if not self.may_be_singular:
            self.moments.require_rank(", or set l2: about the number of columns is a good start")

    @cached_property
    def inner(self) -> Rows:
        """The rows in the frame."""
        return self.frame.view(self.rows)

    @property
    def noise_spread(self) -> Callable[[Array], Array]:
        """A function from standard normal rows to denoising's noise, in the frame."""
        frame, noise_std = self.frame, self.noise_std  # Dask is not to be sent the rows too
        return lambda normal: frame.steps(normal * noise_std)

    def penalty(self, l2: float) -> Penalty:
        """Return the penalty that one unit of weight bears."""
        return Penalty(l2 / self.rows.total_weight)

    def nce(self, job: Job) -> Nce:
        """Return NCE against the job's noise, in the frame."""
        rng = job.stream()
        gaussian = self.moments.whitened() if job.noise is None else None
        source = real_source(job.noise, gaussian, self.rows, self.table.names, rng)
        noise = in_frame(source, self.frame, job.device, rng)
        return Nce(noise, job.n_negatives, self.rows, job.device.xp.zeros(self.rows.width))

    def monitor(self, objective: Any, values: Array, rng: np.random.Generator) -> tuple[Any, Rows]:
        """Return the loss to show after each epoch, and its rows, given a sample of the data."""
        if isinstance(objective, Denoising):
            values = values + objective.spread(rng.standard_normal(values.shape))
        shown = objective if isinstance(objective, ExactLikelihood) else ScoreMatching()
        return shown, Rows(values)

    def in_own_units(
        self, fit: Fit[Array], family: Family[Energy], public: RealDistribution, engine: Threads
    ) -> Fit[Array]:
        """Put NCE's log Z on the scale of the public energy."""
        if fit.log_partition is None:
            return fit
        some = self.rows.take(slice(1000))
        inner = family.model(fit.parameters, np.float64)
        own = engine.energies(inner, Rows(self.frame.inward(some)))
        gaps = own - public.energy(Table(some, None), engine)
        shift = self.frame.log_volume + float(np.mean(gaps))
        return fit._replace(log_partition=fit.log_partition + shift)


def require_parameters(table: Table, count: int | None, each_bytes: int, job: Job) -> None:
    """Refuse ``count`` parameters for each column, by default a square, if they would not fit."""
    n_rows, width = table.values.shape
    count = int(count or width)
    correlation_bytes = 24 * width**2 if n_rows > width else 0
    n_bytes = max(each_bytes * count * width, correlation_bytes)
    job.require_memory(n_bytes, f"{count:,} x {width:,} parameters", "Use a smaller model.")


def usual_steps(width: int, n_steps: int = AUTO_STEPS, pace: float = 1.0) -> tuple[float, int]:
    """Return the learning rate and the steps that ``"auto"`` means."""
    return pace * _AUTO_RATE / width**0.5, n_steps


def projections_problem(data: RealData, descent: Descent, n_projections: int) -> Problem[Array]:
    """Return the problem of a `ProjectionModel`, whose fit is a point."""

    def lbfgs(job: Job) -> Fit[Array]:
        objective = objective_for(data, job)
        with np.errstate(over="ignore", invalid="ignore"):  # the line search backs away
            fit = by_lbfgs(objective, data.inner, descent, job)
        if fit.residual > max(job.tol, 1) and min(fit.losses) < _COLLAPSED_LOSS:
            raise ValueError(
                "The fit diverged: the model is collapsing onto repeated values, or onto a few "
                f"rows. Use method={DENOISING!r} with a larger noise_std, or raise l2."
            )
        return fit

    def minibatch(job: Job) -> Fit[Array]:
        usual = usual_steps(data.rows.width)
        return by_rmsprop(objective_for(data, job), data, data.inner, descent, usual, job)

    def affords_lbfgs(job: Job) -> bool:
        n_rows = len(data.rows) + extra_rows(data.rows, job)
        return n_rows * data.rows.width * n_projections <= _LBFGS_WORK

    return Problem(data.rows, {"lbfgs": lbfgs, "minibatch": minibatch}, affords_lbfgs)
