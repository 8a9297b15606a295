import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_digits

from .cases import draw_exact, random_ising

settings.register_profile(
    "seeded", derandomize=True, max_examples=40, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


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
