"""Draws with some columns held.

Given those, each model is one of its own kind over the other columns. So the draws are exact
whenever that smaller model can be enumerated, and are annealed from the data's clusters if not.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..energy.protocols import DiscreteModel
from ..inputs.labels import Labels, in_column_order
from ..inputs.tables import Table
from ..kernels.device import Device
from ..kernels.layout import Array
from ..kernels.placement import holding
from ..runtime.rows import dense
from ..runtime.threads import Threads
from .distribution import Distribution


def as_table(row: Any, labels: Labels, width: int) -> Any:
    """Return one row as a table. A mapping need not name the columns that it has no value for."""
    row = holding(row).get(row)
    if isinstance(row, Mapping):
        row = dict.fromkeys(labels or range(width)) | dict(row)
        if len(row) > width:
            raise ValueError(f"given has the column {list(row)[width]!r}, which the model lacks.")
    if np.ndim(row) == 2 or (np.ndim(row) == 1 and len(row) == 1 < width):
        return row
    row = in_column_order(row, labels, "given")
    return row[None] if isinstance(row, np.ndarray) else [row]


def conditional_draws(
    distribution: Distribution, table: Table, n_rows: int, rng: np.random.Generator, engine: Threads
) -> Array:
    """Return some draws that have a table's one row, wherever that has a value."""
    if table.values.shape[0] != 1:
        raise ValueError(
            f"given must be one row, not {table.values.shape[0]}. For more, use impute."
        )
    rows, missing, _ = distribution.coding.incomplete(table, as_means=False)
    row, free, kind = rows.take(slice(1)), dense(missing, slice(1))[0], distribution.states
    states = np.repeat(kind.rounded(row).astype(kind.dtype), n_rows, axis=0)
    if free.any():
        states[:, free] = _given(distribution, row[0], free).sampler(rng, engine)(n_rows)
    draws = distribution.coding.decode(states)
    if (is_grey := ~free & (row[0] != states[0])).any():
        draws[:, is_grey] = row[0, is_grey]
    return draws


def _given(whole: Distribution, row: Array, free: Array) -> Distribution:
    """Return the distribution of a row's free columns, which can only be drawn from."""
    exact, kept = whole.exact.given(row, free), free[whole.states.owners]

    def build(_device: Device, dtype: DTypeLike | None) -> DiscreteModel:
        return whole.quick.given(row, free) if dtype == np.float32 else exact

    marginals, centres = (
        None if each is None or each.shape[-1] != len(kept) else each[..., kept]
        for each in (whole.marginals, whole.centres)
    )
    return Distribution(build, (), exact.states, whole.coding, whole.device, marginals, centres)
