"""Public data sets from the folder that ``ZFREE_DATA`` names. Their users skip without it."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import loadmat

# The least objective per row of Ising pseudolikelihood with l2=1, by SciPy's L-BFGS.
ISING_OPTIMA = {"epi": 27.003926, "news": 12.339545}


def available():
    return bool(os.environ.get("ZFREE_DATA"))


def _path(name):
    if not available():
        pytest.skip("ZFREE_DATA is not set")
    return Path(os.environ["ZFREE_DATA"], "binary", name)


def load(name):
    """Return all the complete rows of a set that has no published split."""
    if name == "news":
        return sparse.csr_array(loadmat(_path("20news_w100.mat"))["documents"].T).toarray()
    return pd.read_csv(_path(f"{name}.csv")).dropna().to_numpy(np.uint8)


def train_test(name):
    if name == "mnist":
        arrays = loadmat(_path("randomly_binarized_mnist.mat"))
        return np.ascontiguousarray(arrays["x_trn"].T), np.ascontiguousarray(arrays["x_tst"].T)
    if name in ("mushrooms", "nltcs"):
        with np.load(_path(f"{name}.npz")) as arrays:
            return arrays["train"], arrays["test"]
    rows = np.random.default_rng(0).permutation(load(name))
    return np.split(rows, [len(rows) * 4 // 5])
