"""Checks on the arguments of the NCE losses. They read only the items that the batch names."""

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


def _first_wrong(name: str, wrong: Array) -> tuple[str, tuple[int, ...]]:
    """Return the first wrong element's name, such as ``items[3, 0]``, and its index."""
    index = tuple(np.argwhere(wrong)[0].tolist())
    return f"{name}{list(index) if index else ''}", index


def _ids(ids: Array, name: str, device: Device) -> Array:
    if ids.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integer ids, not values of dtype {ids.dtype}.")
    return device.read_only(ids, np.int64)


def check_ids(log_q: Array, **named: Array) -> None:
    """Raise for an id that is out of range, or that the noise could not have drawn."""
    for name, ids in named.items():
        unsigned = ids.view(np.uint64)  # A negative id becomes huge, so one bound catches it too.
        if unsigned.max() >= len(log_q):
            place, index = _first_wrong(name, unsigned >= len(log_q))
            raise ValueError(
                f"{place} is {int(ids[index])}, which is out of range: there are {len(log_q)} "
                f"items, so ids run from 0 to {len(log_q) - 1}."
            )
        # For a short log_q, scanning all of it is cheaper than gathering the batch's entries.
        all_drawable = len(log_q) <= 8 * ids.size and np.isfinite(log_q).all()
        if not all_drawable and not (drawable := np.isfinite(log_q[ids])).all():
            place, index = _first_wrong(name, ~drawable)
            item = int(ids[index])
            raise ValueError(f"{place} is id {item}, whose log_q {_bad_noise(float(log_q[item]))}")


def _bad_noise(value: float) -> str:
    if value == -np.inf:
        return "is -inf, so q = 0. Use noise that can draw every positive and negative."
    return f"is {value}. It must be the log of a probability or a density."


def _stored(values: Any) -> Any:
    """Return the array that holds some values: for 16-bit floats, that of their bits."""
    return values.bits if isinstance(values, Halves) else values


def read_candidates(
    arrays: tuple[Any, ...], device: Device
) -> tuple[Items, tuple[Array, Array, Array]]:
    """Return the items, then the queries, positives and negatives, copied only if they must be.

    A GPU's kernels check the ids as they go, so there `check_ids` is left until a loss is NaN.
    """
    queries, items, bias, positives, negatives, log_q = arrays
    table_is_16_bit, bias_is_16_bit = isinstance(items, Halves), isinstance(bias, Halves)
    queries = numbers(queries, "queries", 2)
    table = numbers(_stored(items), "items", 2)
    bias = numbers(_stored(bias), "bias", 1)
    log_q = numbers(log_q, "log_q", 1)
    positives, negatives = (holding(ids).put(ids) for ids in (positives, negatives))
    n_rows, width = queries.shape
    n_items = len(table)
    _expect(table, "items", [(n_items, width)], f"queries has shape {queries.shape}")
    if not table.size:
        raise ValueError(f"items has shape {table.shape}. It needs at least one row and column.")
    _expect(bias, "bias", [(n_items,)], f"there are {n_items} items")
    _expect(log_q, "log_q", [(n_items,)], f"there are {n_items} items")
    _expect(positives, "positives", [(n_rows,)], f"queries has {n_rows} rows")
    _expect_negatives(negatives, "negatives", n_rows, ndims=(1, 2))
    # The kernels read 16-bit parameters as they are, so those have no say in the working dtype.
    dtype = precision(
        queries, queries if table_is_16_bit else table, queries if bias_is_16_bit else bias
    )
    table = device.read_only(table, table.dtype if table_is_16_bit else dtype)
    bias = device.read_only(bias, bias.dtype if bias_is_16_bit else dtype)
    log_q = device.read_only(log_q, precision(log_q))
    positives = _ids(positives, "positives", device)
    negatives = _ids(negatives, "negatives", device)
    if not device.is_gpu:
        check_ids(log_q, positives=positives, negatives=negatives)
    return Items(table, bias, log_q, width), (
        device.read_only(queries, dtype),
        positives,
        negatives,
    )


def _log_q(values: Any, name: str, shapes: list[tuple[int, ...]], scores: Array) -> Array:
    log_q = numbers(values, name, holding(values).put(values).ndim)
    _expect(log_q, name, [*shapes, ()], f"its scores have shape {scores.shape}")
    if not (finite := np.isfinite(log_q)).all():
        place, index = _first_wrong(name, ~finite)
        raise ValueError(f"{place} {_bad_noise(float(log_q[index]))}")
    return log_q


def read_scores(
    arrays: tuple[Any, ...], ranking: bool, device: Device
) -> tuple[Array, tuple[Array, Array]]:
    """Return the positive scores less their log q, and the negative scores beside their log q.

    The negatives' log q is one shared row, or has a row for each positive. A square matrix with
    -inf along its diagonal scores a batch against itself, so binary NCE's K is one less than its
    width. The kernels use only the product of K and q, so q is scaled to make up for that.
    """
    positive, negative, log_q_positive, log_q_negative = arrays
    positive = numbers(positive, "positive", 1)
    negative = numbers(negative, "negative", 2)
    _expect_negatives(negative, "negative", len(positive), ndims=(2,))
    dtype = precision(positive, negative)
    count = negative.shape[1]
    log_q_positive = _log_q(log_q_positive, "log_q_positive", [positive.shape], positive)
    shapes = [negative.shape, (count,), (1, count)]
    log_q_negative = _log_q(log_q_negative, "log_q_negative", shapes, negative)
    if not ranking and 1 < count == len(negative) and (negative.diagonal() == -np.inf).all():
        shift = math.log1p(-1 / count)
        log_q_positive, log_q_negative = log_q_positive + shift, log_q_negative + shift
    if log_q_negative.ndim != 2:
        log_q_negative = np.broadcast_to(log_q_negative, (1, count))
    corrected = device.read_only(device.put(positive) - device.put(log_q_positive), dtype)
    return corrected, (device.read_only(negative, dtype), device.read_only(log_q_negative, dtype))


def non_finite(arrays: dict[str, Array], ids: dict[str, Array], device: Device) -> ValueError:
    """Return the error for a loss that came out NaN or infinite, naming the value behind it.

    ``ids`` maps the name of an array to the rows that the batch used, and its other rows are not
    blamed. Nor is a score of -inf for a negative, which only drops that negative.
    """
    for name, array in zip(arrays, map(device.get, arrays.values()), strict=True):
        wrong = ~np.isfinite(array) & ~((array == -np.inf) & (name == "negative"))
        if name in ids:
            wrong[np.setdiff1d(np.arange(len(array)), ids[name])] = False
        if wrong.any():
            place, index = _first_wrong(name, wrong)
            return ValueError(f"{place} is {array[index]}, and it must be finite.")
    return ValueError("The scores overflow. Scale the parameters down, or pass them as float64.")
