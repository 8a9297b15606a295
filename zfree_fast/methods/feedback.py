"""A fit's warnings, each of which says what to change."""

from sklearn.exceptions import ConvergenceWarning

from ..messages import warn

_LEAST_OVERLAP = 0.05


def check_convergence(residual: float, n_iter: int, max_iter: int, tol: float) -> None:
    """Warn if L-BFGS stopped short of ``tol``."""
    if residual <= tol:
        return
    gap = f"the largest scaled gradient is {residual:.2g}, above tol={tol:g}"
    if n_iter >= max_iter:
        advice = f"stopped at max_iter={max_iter}: {gap}. Raise max_iter, tol or l2."
    else:
        advice = f"can make no more progress in float64: {gap}. Raise tol."
    warn(f"L-BFGS {advice}", ConvergenceWarning)


def check_minibatch(before: float, after: float, learning_rate: float) -> None:
    """Warn if the epochs made the loss worse by more than the steps' own noise would."""
    if after > before + 0.1 * (abs(before) + 1):
        warn(
            f"The fit ended worse than it began: its loss rose from {before:.4g} to "
            f"{after:.4g}. Lower learning_rate (now {learning_rate:g}), or raise batch_size or "
            "n_gibbs_steps.",
            ConvergenceWarning,
        )


def check_overlap(overlap: float, method: str) -> None:
    """Warn if NCE's classifier has too easy a task."""
    if overlap < _LEAST_OVERLAP:
        warn(
            f"The data and the noise are easily told apart (they overlap by {overlap:.2%}), so NCE "
            "learns little, and nce_log_partition_ is unreliable. Use another method, such as "
            f"{method!r}, or pass a closer model as noise=."
        )
