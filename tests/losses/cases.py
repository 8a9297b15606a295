"""Random arguments for the NCE losses."""

import numpy as np
import pytest

from zfree_fast import losses

from ..cases import normal

ON_TABLE = {True: losses.ranking_nce, False: losses.binary_nce}
ON_SCORES = {True: losses.ranking_nce_from_scores, False: losses.binary_nce_from_scores}
either_loss = pytest.mark.parametrize("ranking", [True, False], ids=["ranking", "binary"])
either_noise = pytest.mark.parametrize("shared", [False, True], ids=["own", "shared"])


def problem(rng, n_rows=9, width=5, n_items=7, count=4, *, shared=False, dtype=np.float64, scale=1):
    return {
        "queries": normal(rng, scale / width**0.5, (n_rows, width), dtype),
        "items": normal(rng, 1, (n_items, width), dtype),
        "bias": normal(rng, 1, n_items, dtype),
        "positives": rng.integers(n_items, size=n_rows),
        "negatives": rng.integers(n_items, size=count if shared else (n_rows, count)),
        "log_q": np.log(rng.dirichlet(np.ones(n_items))).astype(dtype).astype(np.float64),
    }


def cast(arrays, dtype):
    return {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in arrays.items()}


def put(array, index, value):
    array = array.copy()
    array[index] = value
    return array
