"""What the estimators for binary data share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..data.rows import Rows
from ..data.tables import Table, read_table, read_weights
from ..engines.threads import Threads
from ..kernels.layout import Array
from ..models.protocols import Family, Model
from ..objectives.bit_flips import PSEUDOLIKELIHOOD, RATIO_MATCHING, BitFlips
from ..objectives.contrastive import Contrastive
from ..solvers.full_batch import Penalty, minimise
from ..solvers.minibatch import Schedule, Steps, new_key, run_epochs
from . import feedback
from .arguments import COMMON, ArgumentError, one_of, whole
from .base import Estimator

_FLIPS = {"pseudolikelihood": PSEUDOLIKELIHOOD, "ratio_matching": RATIO_MATCHING}
_PERSISTENT = {"cd": False, "sml": True}
RULES = COMMON | {"method": one_of(*_FLIPS, *_PERSISTENT)}


class BinaryEstimator(Estimator, ABC):
    """Scoring, sampling and the two solvers, for any model of bits."""

    method: str
    solver: str
    max_iter: int
    tol: float
    n_gibbs_steps: int

    @abstractmethod
    def _model(self) -> Model:
        """Return the model that the public attributes describe, after checking them."""

    @abstractmethod
    def _decode(self, table: Table) -> Rows:
        """Read rows to be scored by a fitted model."""

    def _result_dtype(self, _rows: Rows) -> np.dtype[Any]:
        return np.dtype(np.float64)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def score_samples(self, X: Any) -> Array:
        """Return each row's exact log-pseudolikelihood, the sum of log p(x_i | the rest).

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows coded as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Higher is better.
        """
        model, rows = self._fitted(X)
        with self._engine() as engine:
            return (-PSEUDOLIKELIHOOD.losses(model, rows, engine)).astype(self._result_dtype(rows))

    def score(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean of `score_samples`, weighted by ``sample_weight``. ``y`` is ignored."""
        scores = self.score_samples(X).astype(np.float64)
        return float(np.average(scores, weights=read_weights(sample_weight, len(scores))))

    def energy(self, X: Any) -> Array:
        """Return each row's -log of the unnormalised probability: for an RBM, its free energy.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows coded as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Lower is likelier.
        """
        model, rows = self._fitted(X)
        out = np.empty(len(rows), self._result_dtype(rows))
        with self._engine() as engine:
            return engine.apply(lambda block, _: model.energy(block), rows, model.blocking, out)

    def _gibbs(self, X: Any, n_steps: int) -> tuple[Array, Rows]:
        """Return the chains as booleans, and the rows that they started from."""
        whole(0).check("n_steps", n_steps)
        # Chains come back as arrays, so passing them in again needs no column names.
        model, rows = self._fitted(X, check_names=hasattr(X, "columns"))
        key, out = new_key(self._generator()), np.empty((len(rows), rows.width), bool)

        def part(block: Array, first: int) -> Array:
            return model.gibbs(block, key, int(n_steps), first) > 0.5

        with self._engine() as engine:
            return engine.apply(part, rows, model.blocking, out), rows

    def _table(self, X: Any, width: int | None, check_names: bool = True) -> Table:
        """Read ``X``. Record its width and names, or compare them if ``width`` is given."""
        table = read_table(X)
        self._check_columns(X, table.values.shape[1], width, check_names)
        return table

    def _fitted(self, X: Any, check_names: bool = True) -> tuple[Any, Rows]:
        check_is_fitted(self)
        self._check_arguments()
        model = self._model()
        return model, self._decode(self._table(X, model.width, check_names))

    def _objective(self) -> BitFlips | Contrastive:
        if self.method in _FLIPS:
            return _FLIPS[self.method]
        if self.solver == "lbfgs":
            raise ArgumentError(
                f"method={self.method!r} has no loss for solver='lbfgs' to minimise. "
                "Use solver='auto', or method='pseudolikelihood'."
            )
        return Contrastive(int(self.n_gibbs_steps), _PERSISTENT[self.method])

    def _run_lbfgs(
        self, family: Family, start: Array, rows: Rows, penalty: Penalty, engine: Threads
    ) -> Array:
        objective, rows = _FLIPS[self.method], rows.kept_on(engine.device)
        with feedback.progress(self.verbose, type(self).__name__, self.max_iter, "it") as report:
            solution = minimise(
                family,
                lambda model: objective.mean(model, rows, engine),
                start,
                penalty,
                device=engine.device,
                max_iter=self.max_iter,
                tol=self.tol,
                report=report,
            )
        feedback.check_full_batch(solution, self.max_iter, self.tol)
        self._record("lbfgs", solution.losses)
        return solution.point

    def _run_epochs(
        self, steps: Steps, rows: Rows, schedule: Schedule, engine: Threads
    ) -> list[float]:
        """Return the loss after each epoch, on a fixed sample that is cheap beside an epoch."""
        rng, losses = self._generator(), []
        values = rows.take(rows.shuffled(rng, int(np.clip(len(rows) // 100, 100, 1000))))
        sample = Rows(rng.random(values.shape, np.float32) < values.astype(np.float32))
        objective = _FLIPS.get(self.method, PSEUDOLIKELIHOOD)

        def loss() -> float:
            return float(objective.losses(steps.model(), sample, engine).mean())

        def after_epoch() -> None:
            losses.append(loss())
            report(losses[-1])

        whole_fit = schedule.falling  # one `partial_fit` is too little to judge, or to show
        before = loss() if whole_fit else np.inf
        verbose = whole_fit and self.verbose
        with feedback.progress(verbose, type(self).__name__, schedule.n_epochs, "epoch") as report:
            run_epochs(steps, rows.kept_on(engine.device), schedule, rng, after_epoch)
        feedback.check_minibatch(before, losses[-1] if losses else before, schedule.rate)
        return losses

    def _record(self, solver: str, losses: list[float]) -> None:
        self.solver_, self.loss_curve_, self.n_iter_ = solver, losses, len(losses)
