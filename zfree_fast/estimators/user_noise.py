"""Calling a user's ``noise``: any object with ``sample`` and ``log_likelihood``."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ..data.rows import Rows
from ..kernels.layout import Array
from .arguments import Rule

RULE = Rule(
    lambda value: all(callable(getattr(value, name, 0)) for name in ("sample", "log_likelihood")),
    "an object with the methods sample and log_likelihood,",
)


def sample(noise: Any, count: int, rng: np.random.Generator) -> Any:
    """Return some draws, seeded if the noise takes a seed."""
    seeded = "random_state" in inspect.signature(noise.sample).parameters
    return noise.sample(count, **({"random_state": int(rng.integers(1 << 31))} if seeded else {}))


def log_likelihood(noise: Any, values: Array, ceiling: float = np.inf) -> Array:
    """Return each row's log q, which must be below ``ceiling``."""
    log_q = np.asarray(noise.log_likelihood(values), np.float64)
    if log_q.shape != (len(values),):
        raise ValueError(
            f"noise.log_likelihood must return one value a row, but for {len(values)} rows its "
            f"result has shape {log_q.shape}."
        )
    if not (log_q < ceiling).all():
        raise ValueError(
            f"noise.log_likelihood returned {log_q[~(log_q < ceiling)][0]}, which is not the log "
            "of a probability."
        )
    return log_q


def check_names(noise: Any, names: list[Any] | None) -> None:
    """Raise if the noise is a model of other columns."""
    own = list(getattr(noise, "feature_names_in_", ()))
    if own and names and own != names:
        raise ValueError("noise was fitted on other columns than X's, or in another order.")


def check_cover(log_q: Callable[[Array], Array], rows: Rows, draws: Array) -> None:
    """Raise unless the noise could have drawn every row that counts, and its own draws."""

    def impossible(own: Rows) -> list[int]:
        for index in own.chunks():
            if (wrong := np.isinf(log_q(own.take(index))) & (own.shares(index, 1) > 0)).any():
                return [own.first + index.start + int(wrong.argmax())]
        return []

    if found := rows.reduce(impossible):
        among = (
            "" if rows.weights is None or not rows.weights.all() else "'s rows of positive weight"
        )
        raise ValueError(
            f"noise gives zero probability to row {found[0]} of X{among}, and NCE needs noise "
            "wherever there are data. Smooth the noise, or use the default."
        )
    if np.isinf(log_q(draws)).any():
        raise ValueError("noise.log_likelihood gives zero probability to one of its own draws.")
