"""Estimators with a choice of methods, NCE among them, and the two solvers that run those."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from ..data.rows import Rows
from ..data.shards import refuse_dask
from ..engines.threads import Threads
from ..kernels.layout import Array, padded
from ..models.protocols import Energy, Family
from ..objectives.nce import Contrast, NoiseContrast, Side, WithOffset
from ..objectives.row_loss import RowLoss
from ..solvers.full_batch import Penalty
from ..solvers.minibatch import BatchObjective, Schedule, Steps, run_epochs
from . import feedback, user_noise
from .arguments import COMMON, ArgumentError, whole
from .iterative import Iterative

RULES = COMMON | {"n_negatives": whole(1), "noise": user_noise.RULE.or_else(None)}
WITHOUT_A_LOSS = "cd", "sml", "self_contrastive"
FEWEST_DRAWS = 1 << 12  # in a fixed sample, which a model could otherwise learn by heart
_LBFGS_BYTES = 120  # for each parameter
_JUDGING_CELLS = 1 << 26  # of the noise that settles NCE's constant after mini-batches

Monitor = tuple[RowLoss[Any], Rows]


class ManyMethods(Iterative):
    """An estimator whose ``method`` may be NCE, or a loss of each row."""

    method: str
    n_negatives: int
    noise: Any
    _only_for: ClassVar[dict[str, str]] = {"noise": "nce"}  # arguments that one method uses
    _steadiest: ClassVar[str]  # the method to suggest in place of another

    def __sklearn_clone__(self) -> Self:
        """Keep ``noise`` as it is, since a clone of a fitted model would be unfitted."""
        return super().__sklearn_clone__().set_params(noise=self.noise)

    @contextmanager
    def _fitting(self, *, afresh: bool) -> Iterator[Threads]:
        with super()._fitting(afresh=afresh) as engine:
            if self.noise is self:
                raise ArgumentError("noise is the model being fitted. Pass a copy.deepcopy of it.")
            for name, method in self._only_for.items():
                if getattr(self, name) is not None and self.method != method:
                    feedback.warn(f"{name} is ignored, since only method={method!r} uses it.")
            for name in "nce_log_partition_", "_known":
                self.__dict__.pop(name, None)
            yield engine

    def _run_lbfgs(
        self,
        objective: RowLoss[Any] | NoiseContrast,
        family: Family[Energy],
        start: Array,
        rows: Rows,
        penalty: Penalty,
        engine: Threads,
    ) -> Array:
        size, advice = (
            f"{len(start):,} parameters by L-BFGS",
            "Use a smaller model, or mini-batches.",
        )
        self._require_memory(_LBFGS_BYTES * len(start), size, advice)
        if isinstance(objective, RowLoss):
            mean = partial(objective.mean, rows=rows.kept_on(engine.device), engine=engine)
            return self._minimise(family, mean, start, penalty, engine)
        if not rows.is_remote:  # each draw has a log q, and at times a log-odds
            size = f"{objective.n_draws:,} draws of noise"
            self._require_memory(16 * objective.n_draws, size, "Lower n_negatives.")
        sides = objective.sides(rows, max(objective.n_draws, FEWEST_DRAWS), engine.device)
        return self._contrast(objective, family, start, sides, penalty, engine)

    def _contrast(
        self,
        objective: Contrast,
        family: Family[Energy],
        start: Array,
        sides: tuple[Side, Side],
        penalty: Penalty,
        engine: Threads,
    ) -> Array:
        objective.settle(family.model(start, np.float32), sides, engine)
        start = np.concatenate([start, engine.device.xp.full(1, objective.offset)])
        contrast = partial(objective.mean, sides=sides, engine=engine)
        point = self._minimise(WithOffset(family), contrast, start, penalty, engine)[:-1]
        self._judge(objective, family.model(point, np.float64), sides, engine)
        return point

    def _judge(
        self, objective: Contrast, model: Energy, sides: tuple[Side, Side], engine: Threads
    ) -> None:
        self.nce_log_partition_, overlap = objective.settle(model, sides, engine)
        feedback.check_overlap(overlap, self._steadiest)


class TwoSolvers(ManyMethods, ABC):
    """An estimator that can take mini-batch steps too."""

    solver: str

    @abstractmethod
    def _monitor(self, objective: Any, values: Array, rng: np.random.Generator) -> Monitor:
        """Return the loss to show after each epoch, and its rows, given a sample of the data."""

    @contextmanager
    def _fitting(self, *, afresh: bool) -> Iterator[Threads]:
        with super()._fitting(afresh=afresh) as engine:
            if self.solver == "lbfgs" and self.method in WITHOUT_A_LOSS:
                raise ArgumentError(
                    f"method={self.method!r} has no loss for solver='lbfgs' to minimise. "
                    f"Use solver='auto', or method={self._steadiest!r}."
                )
            yield engine

    def _required_solver(self, rows: Rows) -> str:
        """Return ``solver``, or what it has to be for rows that are with Dask."""
        if self.method in WITHOUT_A_LOSS:
            refuse_dask(rows.table, f"method={self.method!r}")
        if self.solver == "minibatch":
            refuse_dask(rows.table, "solver='minibatch'")
        return "lbfgs" if rows.is_sharded else self.solver

    def _run_epochs(
        self,
        objective: BatchObjective,
        steps: Steps,
        rows: Rows,
        schedule: Schedule,
        engine: Threads,
    ) -> list[float]:
        """Return the loss after each epoch, on a fixed sample that is cheap beside an epoch."""
        if self.method in ("nce", "self_contrastive"):
            count = steps.batch_size * int(self.n_negatives)
            size, advice = f"{count:,} draws of noise a step", "Lower n_negatives or batch_size."
            self._require_memory(16 * count * padded(rows.width), size, advice)
        rng, losses = self._generator(), []
        values = rows.take(rows.shuffled(rng, int(np.clip(len(rows) // 100, 100, 1000))))
        shown, sample = self._monitor(objective, values, rng)
        if isinstance(objective, NoiseContrast):
            sides = _some_sides(objective, rows, rng, engine)
            objective.settle(steps.model(), sides, engine)

        def loss() -> float:
            return float(shown.losses(steps.model(), sample, engine).mean())

        def after_epoch() -> None:
            losses.append(loss())
            report(losses[-1])

        whole_fit = schedule.falling  # one `partial_fit` is too little to judge, or to show
        before = loss() if whole_fit else np.inf
        verbose = whole_fit and self.verbose
        with feedback.progress(verbose, type(self).__name__, schedule.n_epochs, "epoch") as report:
            run_epochs(steps, rows.kept_on(engine.device), schedule, rng, after_epoch)
        feedback.check_minibatch(before, losses[-1] if losses else before, schedule.rate)
        if isinstance(objective, NoiseContrast):
            self._judge(objective, steps.model(), sides, engine)
        return losses


def _some_sides(
    objective: NoiseContrast, rows: Rows, rng: np.random.Generator, engine: Threads
) -> tuple[Side, Side]:
    """Return as much of the data, with its noise, as is cheap to hold."""
    n_draws = min(objective.n_draws, max(1000, _JUDGING_CELLS // (rows.width + 16)))
    if n_draws < objective.n_draws:
        rows = Rows(rows.take(rows.shuffled(rng, max(100, n_draws // objective.n_negatives))))
    return objective.sides(rows, n_draws, engine.device)
