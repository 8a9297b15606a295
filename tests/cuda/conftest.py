"""These tests run on a GPU, or in the simulator when ``NUMBA_ENABLE_CUDASIM=1``."""

import os

import pytest
from hypothesis import settings

from zfree_fast.kernels.cuda.arrays import SIMULATED
from zfree_fast.kernels.placement import named
from zfree_fast.mcmc.settings import Settings

from . import strict
from .paths import as_if_large

EXAMPLES = 1 if os.environ.get("ZFREE_FULL_BLOCKS") else 6 if SIMULATED else 20
FEW_CHAINS = {  # for the simulator's sake
    **dict.fromkeys(["gaussian_rbm_chains", "ising_chains", "potts_chains", "rbm_chains"], (4, 4)),
    "probes": 4,
    "lag": 1,
    "iterations": 1,
    "rounds": 1,
}
settings.register_profile("cuda", settings.get_profile("seeded"), max_examples=EXAMPLES)
settings.load_profile("cuda")


@pytest.fixture(params=["one block", "by phase", "cuBLAS"])
def rbm_path(request, monkeypatch):
    most = 1 << 40 if request.param == "one block" else 0
    monkeypatch.setattr("zfree_fast.kernels.cuda.rbm.small_batches._BLOCK_WORK", most)
    monkeypatch.setattr("zfree_fast.kernels.cuda.rbm.small_batches._BLOCK_STEPS", 2)
    if request.param == "cuBLAS":
        as_if_large(monkeypatch)


@pytest.fixture
def gpu():
    """Return the device. A simulated one gets arrays that are as choosy as CuPy's."""
    with pytest.MonkeyPatch.context() as patch:
        if SIMULATED:
            strict.install(patch)
            for name, value in FEW_CHAINS.items():
                patch.setattr(Settings, name, value)
        yield named("cuda")
