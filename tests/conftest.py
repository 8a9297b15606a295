import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_digits

from .cases import draw_exact, random_ising

PATIENT = settings(deadline=None, suppress_health_check=list(HealthCheck))
settings.register_profile("seeded", PATIENT, derandomize=True, max_examples=40)
settings.register_profile("random", PATIENT, max_examples=200, print_blob=True)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def bits(rng):
    """Return 500 rows of 6 dependent bits."""
    return draw_exact(random_ising(rng, 6, 1.0), 6, 500, rng)


@pytest.fixture(scope="session")
def digits():
    X, y = load_digits(return_X_y=True)
    return X / 16, y
