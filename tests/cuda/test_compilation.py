"""Every kernel compiles and assembles for real cards. This needs numba-cuda, and no GPU."""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from zfree_fast.kernels.cuda import runtime
from zfree_fast.kernels.cuda.arrays import SIMULATED

pytestmark = pytest.mark.skipif(SIMULATED, reason="the simulator compiles nothing")
ROOT = Path(__file__).parents[2]
FLOAT64_ONLY = {"_step_all", "_edge_products", "_direct_gradients"}
importlib.import_module("zfree_fast.kernels.cuda.device")
KERNELS = {each.py_func.__name__: each for each in runtime.KERNELS}
assert len(KERNELS) == len(runtime.KERNELS)


@pytest.fixture(scope="module")
def signatures():
    """Return the argument types with which simulated fits launch each kernel."""
    command = [sys.executable, "-m", "tests.cuda.launches"]
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    return json.loads(subprocess.check_output(command, env=environment, cwd=ROOT))


def numba_type(description):
    types = importlib.import_module("numba.cuda.types")
    if isinstance(description, list):
        return types.Tuple.from_types([numba_type(each) for each in description])
    dtype, ndim, layout = description.split()
    scalar = getattr(types, dtype)
    return types.Array(scalar, int(ndim), layout) if int(ndim) else scalar


def compile_ptx(name, signature, capability, patch):
    card = SimpleNamespace(compute_capability=capability)
    patch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)
    arguments = tuple(map(numba_type, signature))
    return runtime.cuda.compile_ptx(KERNELS[name].py_func, arguments, cc=capability)[0]


def assemble(ptx, capability, folder):
    ptxas = next(path for root in sys.path for path in Path(root).glob("nvidia/*/bin/ptxas"))
    (folder / "kernel.ptx").write_text(ptx)
    command = [ptxas, "-v", "-arch=sm_{}{}".format(*capability), "kernel.ptx"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize("capability", [(8, 0), (9, 0)], ids=["8.0", "9.0"])
@pytest.mark.parametrize("name", KERNELS)
def test_kernel_assembles_cleanly(name, capability, signatures, monkeypatch, tmp_path):
    singles = [each for each in signatures[name] if "float64" not in str(each)]
    assert singles or name in FLOAT64_ONLY
    for signature in signatures[name]:
        ptx = compile_ptx(name, signature, capability, monkeypatch)
        report = assemble(ptx, capability, tmp_path)
        print(signature, re.search(r"Used \d+ registers", report).group())
        # With no stack frame, every local array is in registers.
        assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report
        assert not re.search(r"\b[1-9]\d* bytes (stack|spill)", report)
        if signature in singles:
            assert not re.findall(r".*\.f64.*", ptx)


def test_compilation_works_without_row_stack(signatures):
    script = f"""
import numpy, pytest, zfree_fast
if hasattr(numpy, "row_stack"):
    del numpy.row_stack
from tests.cuda.test_compilation import compile_ptx
print(compile_ptx("_activate", {signatures["_activate"][0]}, (9, 0), pytest.MonkeyPatch()))
"""
    assert b".entry" in subprocess.check_output([sys.executable, "-c", script], cwd=ROOT)


@pytest.mark.parametrize("kind", ["Ising", "BernoulliRBM", "LogBilinear"])
def test_no_card_raises_at_once(kind):
    script = f"import zfree_fast; zfree_fast.{kind}(device='cuda').fit('never read', None)"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b"RuntimeError: device='cuda' found no usable NVIDIA GPU" in result.stderr
