"""Running L-BFGS for an estimator, with its progress bar, warnings and attributes."""

from collections.abc import Callable
from typing import Any

from ..engines.threads import Threads
from ..kernels.layout import Array
from ..models.protocols import Family, Sums
from ..solvers.full_batch import Penalty, Solution, minimise
from . import feedback
from .base import Estimator


class Iterative(Estimator):
    """An estimator with a full-batch solver."""

    max_iter: int
    tol: float

    def _minimise(
        self,
        family: Family[Any],
        mean: Callable[[Any], Sums],
        start: Array,
        penalty: Penalty,
        engine: Threads,
    ) -> Array:
        limits: dict[str, Any] = {"max_iter": self.max_iter, "tol": self.tol}
        with feedback.progress(self.verbose, type(self).__name__, self.max_iter, "it") as report:
            solution = minimise(
                family, mean, start, penalty, engine=engine, report=report, **limits
            )
        self._check_solution(solution)
        self._record("lbfgs", solution.losses)
        return solution.point

    def _check_solution(self, solution: Solution) -> None:
        feedback.check_full_batch(solution, self.max_iter, self.tol)

    def _record(self, solver: str, losses: list[float]) -> None:
        self.solver_, self.loss_curve_, self.n_iter_ = solver, losses, len(losses)
