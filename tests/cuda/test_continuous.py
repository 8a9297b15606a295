"""The continuous kernels against the slow reference, and the estimators against the CPU."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zfree_fast import ExponentialFamily, GaussianMRF, GaussianRBM, ProductOfExperts
from zfree_fast.kernels.cuda.arrays import SIMULATED

from ..cases import keys, rngs
from ..continuous.cases import DENOISING, METHODS
from ..continuous.checks import check_chains, check_losses, potentials
from .checks import ROWS, STEPS, assert_same, both

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
sizes = st.integers(1, 7 if SIMULATED else 150)
shapes = st.tuples(sizes, sizes, sizes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(rng=rngs, potential=potentials, shape=shapes, scale=st.sampled_from([0.1, 30]))
def test_losses_and_gradients(gpu, rng, potential, shape, dtype, scale):
    check_losses(rng, potential, shape, dtype, scale, gpu)


@given(rng=rngs, shape=shapes, key=keys, hops=st.booleans())
def test_chains(gpu, rng, shape, key, hops):
    check_chains(rng, shape, key, hops, gpu)


@pytest.mark.parametrize(
    "model",
    [
        GaussianMRF(),
        GaussianMRF(method="nce"),
        GaussianMRF(method="nce", graph=np.eye(3, k=1)),
        *(GaussianRBM(2, method=method) for method in METHODS),
        *(GaussianRBM(2, method=method, **STEPS) for method in ("cd", "sml")),
        ProductOfExperts(expert="student"),
        ProductOfExperts(method=DENOISING, solver="minibatch", **STEPS),
        ProductOfExperts(expert="laplace", method="nce", solver="minibatch", **STEPS),
        ExponentialFamily(np.square),
    ],
    ids=lambda model: f"{type(model).__name__}-{model.method}",
)
def test_the_estimators_agree_with_the_cpu(gpu, rng, model, monkeypatch):
    for name in (
        "methods.optimisers.FEWEST_DRAWS",
        "continuous.exponential_family.fit.FEWEST_DRAWS",
        "objectives.score_matching._FEWEST_NOISY_ROWS",
    ):
        monkeypatch.setattr(f"zfree_fast.{name}", ROWS)  # for the simulator's sake
    # A small table on the CPU would take other steps to the same optimum.
    monkeypatch.setattr("zfree_fast.continuous.experts.picard._MOST_CELLS", 0)
    X = rng.laplace(size=(ROWS, 3))
    model = model.set_params(max_iter=2, n_negatives=1, random_state=0)
    ours, cpu = both(model, X, sample_weight=rng.random(ROWS))
    calls = ["energy"] if hasattr(model, "statistics") else ["score_samples", "denoise"]
    for name in calls + [name for name in ("transform", "gibbs") if hasattr(model, name)]:
        assert_same(getattr(ours, name)(X[:9]), getattr(cpu, name)(X[:9]))
