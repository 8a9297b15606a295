"""Tables that several benchmarks fit."""

import numpy as np
from sklearn.datasets import load_digits


def digits():
    X = load_digits().data > 8
    return X[:, X.sum(axis=0) >= 10]


def bits(rng, n_rows):
    mood = rng.random((n_rows, 1), np.float32) < 0.5
    return [((rng.random((n_rows, 100), np.float32) < 0.3) ^ mood).view(np.uint8)]
