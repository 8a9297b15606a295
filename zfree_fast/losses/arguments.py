"""Checks on the arguments of the NCE losses. None reads more of a table than the batch names."""

import math
from typing import Any

import numpy as np

from ..inputs.parameters import numbers, precision
from ..kernels.device import Device
from ..kernels.layout import Array
from ..kernels.maths.halves import Halves
from ..kernels.nce.sampled import Items
from ..kernels.placement import holding


def _expect(array: Array, name: str, shapes: list[tuple[int, ...]], reason: str) -> None:
    if array.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise ValueError(f"{name} has shape {array.shape}, but {reason}. It must be {wanted}.")


def _expect_negatives(array: Array, name: str, n_rows: int, ndims: tuple[int, ...]) -> None:
    if not n_rows:
        raise ValueError("There are no rows. Pass at least one.")
    if array.ndim not in ndims or array.shape[:-1] not in ((), (n_rows,)):
        shared = ", or (K,) if the rows share them" if 1 in ndims else ""
        raise ValueError(
            f"{name} has shape {array.shape}, but there are {n_rows} rows. "
            f"It must be ({n_rows}, K){shared}."
        )
    if not array.shape[-1]:
        raise ValueError(f"{name} has shape {array.shape}, so K = 0. Pass at least one negative.")


def _place(name: str, wrong: Array) -> tuple[str, tuple[int, ...]]:
    """Return the first marked element's name and index."""
    index = tuple(np.argwhere(wrong)[0].tolist())
    return f"{name}{list(index) if index else ''}", index


def _ids(ids: Array, name: str, device: Device) -> Array:
    if ids.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integer ids, not values of dtype {ids.dtype}.")
    return device.read_only(ids, np.int64)


def check_ids(log_q: Array, **named: Array) -> None:
    """Raise for an id that is out of range, or that the noise could not have drawn."""
    for name, ids in named.items():
        if ids.view(np.uint64).max() >= len(log_q):  # a negative id is huge when unsigned
            place, index = _place(name, ids.view(np.uint64) >= len(log_q))
            raise ValueError(
                f"{place} is {int(ids[index])}, which is out of range: there are {len(log_q)} "
                f"items, so ids run from 0 to {len(log_q) - 1}."
            )
        all_drawable = len(log_q) <= 8 * ids.size and np.isfinite(log_q).all()  # the cheaper look
        if not all_drawable and not (drawable := np.isfinite(log_q[ids])).all():
            place, index = _place(name, ~drawable)
            item = int(ids[index])
            raise ValueError(f"{place} is id {item}, whose log_q {_bad_noise(float(log_q[item]))}")


def _bad_noise(value: float) -> str:
    if value == -np.inf:
        return "is -inf, so q = 0. Use noise that can draw every positive and negative."
    return f"is {value}. It must be the log of a probability or a density."


def _bits(values: Any) -> Any:
    return values.bits if isinstance(values, Halves) else values


def read_candidates(
    arrays: tuple[Any, ...], device: Device
) -> tuple[Items, tuple[Array, Array, Array]]:
    """Return the items, then the queries, positives and negatives, copied only if they must be.

    A GPU's kernels check the ids as they go, so there `check_ids` is left until a loss is NaN.
    """
    queries, items, bias, positives, negatives, log_q = arrays
    queries, table = numbers(queries, "queries", 2), numbers(_bits(items), "items", 2)
    given, bias = (items, bias), numbers(_bits(bias), "bias", 1)
    log_q = numbers(log_q, "log_q", 1)
    positives, negatives = (holding(ids).put(ids) for ids in (positives, negatives))
    (n_rows, width), n_items = queries.shape, len(table)
    _expect(table, "items", [(n_items, width)], f"queries has shape {queries.shape}")
    if not table.size:
        raise ValueError(f"items has shape {table.shape}. It needs at least one row and column.")
    _expect(bias, "bias", [(n_items,)], f"there are {n_items} items")
    _expect(log_q, "log_q", [(n_items,)], f"there are {n_items} items")
    _expect(positives, "positives", [(n_rows,)], f"queries has {n_rows} rows")
    _expect_negatives(negatives, "negatives", n_rows, ndims=(1, 2))
    dtype = precision(
        queries, *(x for x, y in zip((table, bias), given, strict=True) if _bits(y) is y)
    )
    table, bias = (
        device.read_only(array, array.dtype if isinstance(each, Halves) else dtype)
        for array, each in zip((table, bias), given, strict=True)
    )
    log_q = device.read_only(log_q, precision(log_q))
    ids = _ids(positives, "positives", device), _ids(negatives, "negatives", device)
    if not device.is_gpu:
        check_ids(log_q, positives=ids[0], negatives=ids[1])
    return Items(table, bias, log_q, width), (device.read_only(queries, dtype), *ids)


def _log_q(values: Any, name: str, shapes: list[tuple[int, ...]], scores: Array) -> Array:
    log_q = numbers(values, name, holding(values).put(values).ndim)
    _expect(log_q, name, [*shapes, ()], f"its scores have shape {scores.shape}")
    if not (finite := np.isfinite(log_q)).all():
        place, index = _place(name, ~finite)
        raise ValueError(f"{place} {_bad_noise(float(log_q[index]))}")
    return log_q


def read_scores(
    arrays: tuple[Any, ...], ranking: bool, device: Device
) -> tuple[Array, tuple[Array, Array]]:
    """Return the corrected positives, and the negatives with their log q in one row or in all.

    A square matrix with no diagonal is a batch against itself, so binary NCE's K is one less than
    the kernels take it for. A change in q makes up for that.
    """
    positive, negative, log_q_positive, log_q_negative = arrays
    positive, negative = numbers(positive, "positive", 1), numbers(negative, "negative", 2)
    _expect_negatives(negative, "negative", len(positive), ndims=(2,))
    dtype, count = precision(positive, negative), negative.shape[1]
    first = _log_q(log_q_positive, "log_q_positive", [positive.shape], positive)
    rest = _log_q(
        log_q_negative, "log_q_negative", [negative.shape, (count,), (1, count)], negative
    )
    if not ranking and 1 < count == len(negative) and (negative.diagonal() == -np.inf).all():
        first, rest = (each + math.log1p(-1 / count) for each in (first, rest))
    rest = rest if rest.ndim == 2 else np.broadcast_to(rest, (1, count))
    return device.read_only(device.put(positive) - device.put(first), dtype), (
        device.read_only(negative, dtype),
        device.read_only(rest, dtype),
    )


def non_finite(arrays: dict[str, Array], ids: dict[str, Array], device: Device) -> ValueError:
    """Return the error for a loss that came out NaN or infinite, naming the value behind it.

    Of each array that ``ids`` names, only those rows are looked at. A score may be minus infinity.
    """
    for name, array in zip(arrays, map(device.get, arrays.values()), strict=True):
        wrong = ~np.isfinite(array) & ~((array == -np.inf) & (name == "negative"))
        if name in ids:
            wrong[np.setdiff1d(np.arange(len(array)), ids[name])] = False
        if wrong.any():
            place, index = _place(name, wrong)
            return ValueError(f"{place} is {array[index]}, and it must be finite.")
    return ValueError("The scores overflow. Scale the parameters down, or pass them as float64.")
