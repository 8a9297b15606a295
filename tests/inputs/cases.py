"""Tables, frames and labels of the kinds that users pass."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import zfree_fast as zf

from ..saved import statistics

AWKWARD = ["$5 or $6_^", r"$\nonsense$", "_hidden", "a < b", "50%", "é"]
FRAMES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
rng = np.random.default_rng(0)
BITS = ((rng.random((600, 4)) < [0.1, 0.2, 0.3, 0.4]) ^ (rng.random((600, 1)) < 0.3)).astype(int)
REALS = rng.logistic(size=(600, 4)) @ np.tri(4)
MODELS = {
    "Ising": (zf.Ising, BITS),
    "IsingLasso": (zf.IsingLasso, BITS),
    "BernoulliRBM": (partial(zf.BernoulliRBM, 2, n_iter=1), BITS),
    "Potts": (zf.Potts, BITS),
    "GaussianMRF": (zf.GaussianMRF, REALS),
    "GaussianRBM": (partial(zf.GaussianRBM, 2), REALS),
    "ProductOfExperts": (zf.ProductOfExperts, REALS),
    "ExponentialFamily": (partial(zf.ExponentialFamily, statistics), REALS),
    "LogBilinear": (partial(zf.LogBilinear, 2), BITS),
}
every_model = pytest.mark.parametrize(("kind", "values"), MODELS.values(), ids=MODELS)
