"""The Potts kernels against the slow reference, and the estimator against the CPU."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zfree_fast import Potts, losses
from zfree_fast.kernels.cuda.arrays import SIMULATED
from zfree_fast.kernels.cuda.potts import conditionals as potts

from ..cases import rngs
from ..test_potts_kernels import check_family, check_loss

sizes = st.integers(1, 7 if SIMULATED else 40)


@pytest.fixture(params=["whole", "in pieces"])
def pieces(request, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(potts, "_BATCH", 4)
        monkeypatch.setattr(potts, "_CELLS", 32)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(rng=rngs, shape=st.tuples(sizes, sizes, sizes), scale=st.sampled_from([0.3, 1e3]))
def test_loss(gpu, pieces, dtype, rng, shape, scale):
    check_loss(rng, dtype, shape, scale, gpu)


@given(rng=rngs, counts=st.lists(sizes, min_size=4, max_size=6), n_rows=sizes)
def test_family(gpu, pieces, rng, counts, n_rows):
    check_family(rng, counts, n_rows, gpu)


def test_the_estimator_agrees_with_the_cpu(gpu, rng):
    X = ["".join(row) for row in rng.choice(list("ACGU"), (12, 4))]
    ours, theirs = (Potts(device=name, random_state=0).fit(X) for name in ("cuda", "cpu"))
    np.testing.assert_allclose(ours.couplings_, theirs.couplings_, atol=1e-4)
    for call in "score_samples", "energy", "log_likelihood":
        np.testing.assert_allclose(getattr(ours, call)(X), getattr(theirs, call)(X), atol=1e-3)
    np.testing.assert_array_equal(ours.gibbs(X), theirs.gibbs(X))


def test_bad_codes_and_huge_models_are_refused(gpu):
    arrays = np.array([[0, 2]]), np.zeros((2, 2, 2, 2)), np.zeros((2, 2))
    with pytest.raises(ValueError, match="holds 2"):
        losses.potts_pseudolikelihood(*map(gpu.put, arrays))
    with pytest.raises(MemoryError, match="more than the GPU has free"):
        Potts(device="cuda").fit(["ACDEF" * 2000])
