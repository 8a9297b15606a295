"""What a fit tells the user: a progress bar, and warnings that say what to change."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from ..solvers.early_stopping import History
from ..solvers.full_batch import Solution


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("zfree_fast."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def progress(verbose: int, name: str, total: int, unit: str) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with the loss after each iteration."""
    if not verbose:  # even a disabled bar would start a thread
        yield lambda _loss: None
        return
    with tqdm(desc=name, total=total, unit=unit) as bar:

        def report(loss: float) -> None:
            bar.set_postfix_str(f"loss={loss:.6g}", refresh=False)
            bar.update()

        yield report
        bar.total = bar.n  # converged early


def check_full_batch(solution: Solution, max_iter: int, tol: float) -> None:
    """Warn if L-BFGS stopped short of ``tol``."""
    if solution.residual <= tol:
        return
    gap = f"the largest scaled gradient is {solution.residual:.2g}, above tol={tol:g}"
    if len(solution.losses) >= max_iter:
        advice = f"stopped at max_iter={max_iter}: {gap}. Raise max_iter, tol or l2."
    else:
        advice = f"can make no more progress in float64: {gap}. Raise tol."
    warn(f"L-BFGS {advice}", ConvergenceWarning)


def check_minibatch(before: float, after: float, learning_rate: float) -> None:
    """Warn if the epochs made the loss worse by more than the steps' own noise would."""
    if after > 1.1 * before + 0.1:
        warn(
            f"The fit ended worse than independent bits: its loss rose from {before:.4g} to "
            f"{after:.4g}. Lower learning_rate (now {learning_rate:g}), or raise batch_size or "
            "n_gibbs_steps.",
            ConvergenceWarning,
        )


def check_history(history: History, learning_rate: float) -> None:
    """Warn if sparse Adagrad made the loss worse, or ran out of epochs while it was helping."""
    if history.end > 1.05 * history.start + 0.3:
        warn(
            f"The fit ended worse than the items' own rates: its loss rose from "
            f"{history.start:.4g} to {history.end:.4g}. "
            f"Lower learning_rate (now {learning_rate:g}).",
            ConvergenceWarning,
        )
    elif history.cut_short:
        warn(
            f"The held-out loss was still falling after {len(history.training)} epoch(s). "
            "Raise n_iter.",
            ConvergenceWarning,
        )
