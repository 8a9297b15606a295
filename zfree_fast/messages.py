"""Wording and raising what users are told."""

import inspect
import warnings


class ArgumentError(ValueError, TypeError):
    """A bad argument. It is both kinds of error, as scikit-learn's is."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("zfree_fast."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(items: list[str], count: int) -> str:
    """Join the first few of ``count`` items for a message."""
    return ", ".join(items) + (f" and {count - len(items)} more" if count > len(items) else "")
