"""What ``device`` does on a machine with no CUDA extra. The kernels' tests are in ``cuda/``."""

import importlib.util
import subprocess
import sys

import pytest

from zfree_fast import BernoulliRBM, Ising, LogBilinear

every_kind = pytest.mark.parametrize("kind", [Ising, BernoulliRBM, LogBilinear])


@every_kind
@pytest.mark.skipif(bool(importlib.util.find_spec("cupy")), reason="CuPy is installed")
def test_a_missing_extra_is_named_before_the_data_are_read(kind):
    with pytest.raises(ImportError, match=r"device='cuda' needs CuPy and numba-cuda.*cuda12"):
        kind(device="cuda").fit("never read", None)


@every_kind
def test_an_unknown_device_is_refused(kind):
    with pytest.raises(ValueError, match=r"device must be one of \('cpu', 'cuda'\), not 'gpu'"):
        kind(device="gpu").fit([[0], [1]], [0, 1])


def test_a_cpu_user_never_imports_cuda():
    script = """
import sys, zfree_fast
zfree_fast.Ising().fit([[0, 1], [1, 1], [0, 0]])
cuda = "cupy", "numba.cuda", "zfree_fast.kernels.cuda"
print([name for name in sys.modules if name.startswith(cuda)])
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"[]"
