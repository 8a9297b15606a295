"""The methods of fitting a density of real rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..data.real import Frame, Moments, read_noise_std, real_rows
from ..data.rows import Rows
from ..data.tables import Table
from ..engines.threads import Threads
from ..kernels.layout import Array
from ..models.protocols import Energy, Family
from ..objectives.nce import NoiseContrast, count_draws
from ..objectives.row_loss import RowLoss
from ..objectives.score_matching import Denoising, ScoreMatching
from ..solvers.adaptive import AdaptiveSteps
from ..solvers.full_batch import Penalty, Solution
from ..solvers.minibatch import BatchObjective, Schedule, new_key
from . import feedback, methods
from .arguments import NON_NEGATIVE, POSITIVE, one_of, whole
from .continuous import ContinuousModel
from .continuous_noise import GivenNoise, MatchedGaussian, Source, in_frame

DENOISING = "denoising_score_matching"
METHODS = "score_matching", DENOISING, "nce"
_NOISE_SHARE = 0.05  # of each column's standard deviation: the default noise_std

_SHARED = "device", "max_iter", "n_negatives", "n_threads", "noise", "tol", "verbose"
RULES = {name: methods.RULES[name] for name in _SHARED} | {
    "l2": NON_NEGATIVE,
    "method": one_of(*METHODS),
}
RIDGE_RULES = RULES | {
    "batch_size": whole(1),
    "learning_rate": POSITIVE.or_else("auto"),
    "n_iter": whole(0).or_else("auto"),
    "solver": methods.RULES["solver"],
}

_LBFGS_WORK = 1 << 30  # the most rows x features x components for which "auto" is L-BFGS
_AUTO_STEPS = 3000
_AUTO_RATE = 0.05
_COLLAPSED = -1e4  # a fitted model's Hyvarinen loss is about -1/2 over each direction's variance


class Training(NamedTuple):
    """Checked data, in their own units."""

    table: Table
    rows: Rows
    moments: Moments


def measure(table: Table, rows: Rows, noise_std: Any) -> tuple[Moments, Array]:
    """Return the moments of rows that can have a density, and each column's level of noise."""
    moments = Moments(rows)
    # The warning comes first, since it explains the errors.
    if len(rows) > 2 and not moments.constant.all() and moments.looks_binary():
        feedback.warn(
            "Every column of X has only two values, and a continuous density does not suit such "
            "data. Use Ising or BernoulliRBM with method='ratio_matching', which is score "
            "matching's counterpart for bits."
        )
    moments.check(table)
    noise_std = _NOISE_SHARE * moments.scales if noise_std is None else noise_std
    return moments, read_noise_std(noise_std, rows.width, table.names)


class ContinuousEstimator(ContinuousModel, methods.ManyMethods):
    """A `ContinuousModel` that is fitted in a frame, where its data are of order 1."""

    l2: Any
    _steadiest = "score_matching"
    _parameter_bytes = 56  # at the peak of a linear solve

    def _training(self, X: Any, sample_weight: ArrayLike | None) -> Training:
        table = self._table(X, width=None)
        width = self.n_features_in_
        count = int(getattr(self, "n_components", None) or width)
        size = f"{count:,} x {width:,} parameters"
        correlations = 24 * width**2 * (table.values.shape[0] > width)
        n_bytes = max(self._parameter_bytes * count * width, correlations)
        self._require_memory(n_bytes, size, "Use a smaller model.")
        rows = real_rows(table, sample_weight)
        moments, self.noise_std_ = measure(table, rows, self.noise_std)
        return Training(table, rows, moments)

    def _penalty(self, data: Training) -> Penalty:
        return Penalty(self.l2 / data.rows.total_weight)

    def _noise_contrast(self, data: Training, frame: Frame, engine: Threads) -> NoiseContrast:
        rows, rng, device = data.rows, self._generator(), engine.device
        source: Source
        if self.noise is None:
            source = MatchedGaussian(data.moments.whitened())
        else:
            source = GivenNoise(self.noise, rows.width).checked(rows, data.table.names, rng)
        noise, centre = in_frame(source, frame, device, rng), device.xp.zeros(rows.width)
        return NoiseContrast(noise, int(self.n_negatives), rows, centre)

    def _finish(self, inner: Energy, data: Training, frame: Frame, engine: Threads) -> None:
        """Check the public attributes, and put NCE's constant on their energy's scale."""
        placed = self._placed(engine.device)
        if self.method == "nce":
            some = data.rows.take(slice(1000))
            own = engine.energies(inner, Rows(frame.inward(some)))
            public = engine.energies(placed.model, Rows(some - placed.centre)) + placed.constant
            self.nce_log_partition_ += frame.log_volume + float(np.mean(own - public))


class RidgeEstimator(ContinuousEstimator, methods.TwoSolvers):
    """An estimator of a `RidgeModel`, by either solver."""

    n_iter: int | str
    batch_size: int
    learning_rate: float | str
    _parameter_bytes = 150

    def _objective(self, data: Training, frame: Frame, engine: Threads) -> BatchObjective:
        if self.method == "nce":
            return self._noise_contrast(data, frame, engine)
        if self.method == DENOISING:
            noise_std = self.noise_std_
            return Denoising(lambda normal: frame.steps(normal * noise_std))
        return ScoreMatching()

    def _allows_lbfgs(self, rows: Rows, n_ridges: int) -> bool:
        if (solver := self._required_solver(rows)) != "auto":
            return solver == "lbfgs"
        n_rows = len(rows) * (2 if self.method == DENOISING else 1)
        n_rows += count_draws(rows, int(self.n_negatives)) if self.method == "nce" else 0
        return n_rows * rows.width * n_ridges <= _LBFGS_WORK

    def _solve(
        self,
        family: Family[Energy],
        start: Array,
        n_ridges: int,
        data: Training,
        frame: Frame,
        engine: Threads,
    ) -> Array:
        objective, penalty = self._objective(data, frame, engine), self._penalty(data)
        rows = frame.view(data.rows)
        if self._allows_lbfgs(rows, n_ridges) and isinstance(objective, RowLoss | NoiseContrast):
            if isinstance(objective, Denoising):
                rows = objective.noisy(rows, new_key(self._generator()))
            with np.errstate(over="ignore", invalid="ignore"):  # the line search backs away
                return self._run_lbfgs(objective, family, start, rows, penalty, engine)
        size = min(int(self.batch_size), len(rows))
        steps = AdaptiveSteps(family, objective, start, penalty, size, engine)
        epochs = max(5, -(-_AUTO_STEPS * size // len(rows)))
        rate = _AUTO_RATE / rows.width**0.5
        schedule = Schedule(
            rate=rate if isinstance(self.learning_rate, str) else self.learning_rate,
            n_epochs=epochs if isinstance(self.n_iter, str) else self.n_iter,
            falling=True,
        )
        self._record("minibatch", self._run_epochs(objective, steps, rows, schedule, engine))
        return steps.point

    def _check_solution(self, solution: Solution) -> None:
        if solution.residual > max(self.tol, 1) and min(solution.losses, default=0) < _COLLAPSED:
            raise ValueError(
                "The fit diverged: the model is collapsing onto repeated values, or onto a few "
                f"rows. Use method={DENOISING!r} with a larger noise_std, or raise l2."
            )
        super()._check_solution(solution)

    def _monitor(self, objective: Any, values: Array, rng: np.random.Generator) -> methods.Monitor:
        if isinstance(objective, Denoising):
            values = values + objective.spread(rng.standard_normal(values.shape))
        return ScoreMatching(), Rows(values)
