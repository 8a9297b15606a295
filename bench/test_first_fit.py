"""A new process's import and first fit: with an empty kernel cache, then with a full one."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import numpy as np
from zfree_fast import BernoulliRBM, Ising
{kind}(method={method!r}, random_state=0).fit(np.random.default_rng(0).random((200, 12)) < 0.3)
"""


@pytest.mark.parametrize("cache", ["cold", "cached"])
@pytest.mark.parametrize("method", ["pseudolikelihood", "sml"])
@pytest.mark.parametrize("kind", ["Ising", "BernoulliRBM"])
def test_first_fit(benchmark, tmp_path, kind, method, cache):
    command = [sys.executable, "-c", SCRIPT.format(kind=kind, method=method)]

    def run():
        subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, check=True)

    if cache == "cached":
        run()
    benchmark.pedantic(run, rounds=1 if cache == "cold" else 3)
    assert any(tmp_path.rglob("*.nbi"))
