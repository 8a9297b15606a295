"""The methods of fitting binary data, and the two solvers that run them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import numpy as np

from ..data.blocks import read_blocks, within
from ..data.rows import Rows
from ..data.tables import Table
from ..engines.threads import Threads
from ..kernels.layout import Array
from ..models.protocols import Family, Model
from ..objectives.bit_flips import PSEUDOLIKELIHOOD, RATIO_MATCHING
from ..objectives.blocks import Blocks
from ..objectives.contrastive import Contrastive
from ..objectives.nce import NoiseContrast, Side, WithOffset, count_draws
from ..objectives.row_loss import RowLoss
from ..objectives.self_contrastive import SelfContrast
from ..solvers.full_batch import Penalty
from ..solvers.minibatch import Schedule, Steps, run_epochs
from . import feedback
from .arguments import COMMON, ArgumentError, Rule, one_of, whole
from .binary import BinaryModel
from .binary_noise import given_noise, independent_bits
from .iterative import Iterative

_FLIPS = {"pseudolikelihood": PSEUDOLIKELIHOOD, "ratio_matching": RATIO_MATCHING}
_WITH_A_LOSS = *_FLIPS, "nce"
_NOISE_BYTES = 1 << 28  # the largest fixed sample of noise for which "auto" is L-BFGS
_FEWEST_DRAWS = 1 << 12  # in a fixed sample, which a model could otherwise learn by heart
_JUDGING_CELLS = 1 << 26  # of the noise that settles NCE's constant after mini-batches

_NOISE = Rule(
    lambda value: all(callable(getattr(value, name, 0)) for name in ("sample", "log_likelihood")),
    "an object with the methods sample and log_likelihood,",
)
RULES = COMMON | {
    "method": one_of(*_FLIPS, "cd", "sml", "nce", "self_contrastive"),
    "n_negatives": whole(1),
    "noise": _NOISE.or_else(None),
}

Objective = RowLoss | NoiseContrast | Contrastive | SelfContrast


class BinaryEstimator(BinaryModel, Iterative):
    """A `BinaryModel` that any of the methods can fit."""

    method: str
    solver: str
    n_gibbs_steps: int
    n_negatives: int
    noise: Any
    blocks: Any

    def __sklearn_clone__(self) -> Self:
        """Keep ``noise`` as it is, since a clone of a fitted model would be unfitted."""
        return super().__sklearn_clone__().set_params(noise=self.noise)

    @contextmanager
    def _fitting(self, *, afresh: bool) -> Iterator[Threads]:
        with super()._fitting(afresh=afresh) as engine:
            if self.solver == "lbfgs" and self.method not in _WITH_A_LOSS:
                raise ArgumentError(
                    f"method={self.method!r} has no loss for solver='lbfgs' to minimise. "
                    "Use solver='auto', or method='pseudolikelihood'."
                )
            if self.noise is self:
                raise ArgumentError("noise is the model being fitted. Pass a copy.deepcopy of it.")
            for name, method in ("blocks", "pseudolikelihood"), ("noise", "nce"):
                if getattr(self, name) is not None and self.method != method:
                    feedback.warn(f"{name} is ignored, since only method={method!r} uses it.")
            for name in "nce_log_partition_", "_known":
                self.__dict__.pop(name, None)
            yield engine

    def _subsets(self, table: Table) -> list[Array] | None:
        if self.blocks is None:
            return None
        return read_blocks(self.blocks, table.values.shape[1], table.names)

    def _objective(
        self, table: Table, rows: Rows, rates: Array, subsets: list[Array] | None, engine: Threads
    ) -> Objective:
        """Return the method's objective for the columns whose rate is neither 0 nor 1."""
        keep, device = (rates > 0) & (rates < 1), engine.device
        if self.method == "pseudolikelihood" and subsets is not None:
            return Blocks(within(subsets, keep), device)
        if self.method in _FLIPS:
            return _FLIPS[self.method]
        if self.method == "self_contrastive":
            return SelfContrast(int(self.n_negatives), int(self.n_gibbs_steps))
        if self.method != "nce":
            return Contrastive(int(self.n_gibbs_steps), persistent=self.method == "sml")
        rng = self._generator()
        if self.noise is None:
            noise = independent_bits(rates[keep], device, rng)
        else:
            noise = given_noise(self.noise, table, rows, self._levels(), keep, engine, rng)
        centre = device.put(rates[keep].astype(np.float32))
        return NoiseContrast(noise, int(self.n_negatives), rows, centre)

    def _allows_lbfgs(self, rows: Rows) -> bool:
        """Return whether the method and ``solver`` do, and NCE's noise would fit in memory."""
        if self.solver != "auto":
            return self.solver == "lbfgs"
        if self.method == "nce":
            return count_draws(rows, int(self.n_negatives)) * (rows.width + 16) <= _NOISE_BYTES
        return self.method in _WITH_A_LOSS

    def _run_lbfgs(
        self,
        objective: RowLoss | NoiseContrast,
        family: Family[Model],
        start: Array,
        rows: Rows,
        penalty: Penalty,
        engine: Threads,
    ) -> Array:
        if isinstance(objective, RowLoss):
            mean = partial(objective.mean, rows=rows.kept_on(engine.device), engine=engine)
            return self._minimise(family, mean, start, penalty, engine)
        sides = objective.sides(rows, max(objective.n_draws, _FEWEST_DRAWS), engine.device)
        objective.settle(family.model(start, np.float32), sides, engine)
        start = np.concatenate([start, engine.device.xp.full(1, objective.offset)])
        contrast = partial(objective.mean, sides=sides, engine=engine)
        point = self._minimise(WithOffset(family), contrast, start, penalty, engine)[:-1]
        self._judge(objective, family.model(point, np.float64), sides, engine)
        return point

    def _run_epochs(
        self, objective: Objective, steps: Steps, rows: Rows, schedule: Schedule, engine: Threads
    ) -> list[float]:
        """Return the loss after each epoch, on a fixed sample that is cheap beside an epoch."""
        rng, losses = self._generator(), []
        values = rows.take(rows.shuffled(rng, int(np.clip(len(rows) // 100, 100, 1000))))
        sample = Rows(rng.random(values.shape, np.float32) < values.astype(np.float32))
        shown = objective if isinstance(objective, RowLoss) else PSEUDOLIKELIHOOD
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

    def _judge(
        self, objective: NoiseContrast, model: Model, sides: tuple[Side, Side], engine: Threads
    ) -> None:
        self.nce_log_partition_, overlap = objective.settle(model, sides, engine)
        feedback.check_overlap(overlap)


def _some_sides(
    objective: NoiseContrast, rows: Rows, rng: np.random.Generator, engine: Threads
) -> tuple[Side, Side]:
    """Return as much of the data, with its noise, as is cheap to hold."""
    n_draws = min(objective.n_draws, max(1000, _JUDGING_CELLS // (rows.width + 16)))
    if n_draws < objective.n_draws:
        rows = Rows(rows.take(rows.shuffled(rng, max(100, n_draws // objective.n_negatives))))
    return objective.sides(rows, n_draws, engine.device)
