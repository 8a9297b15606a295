"""Every kernel compiles and assembles for real cards. This needs numba-cuda, and no GPU."""

import importlib
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from zfree_fast.kernels.cuda import runtime
from zfree_fast.kernels.cuda.arrays import SIMULATED
from zfree_fast.kernels.layout import padded

pytestmark = pytest.mark.skipif(SIMULATED, reason="the simulator compiles nothing")
ROOT = Path(__file__).parents[2]
BLOCK_REGISTERS = 65_536
# These keep a solver's or a sum's float64. The others may only read, convert and write one.
IN_FLOAT64 = {"_step_all", "_dot_shares", "_advance", "_combine", "_remember", "_measure", "_mix"}
IN_FLOAT64 |= {"_overlaps", "_recursion", "_edge_products", "_uncentre", "_centre_gradient"}
importlib.import_module("zfree_fast.kernels.cuda.device")
KERNELS = {each.py_func.__name__: each for each in runtime.KERNELS}
assert len(KERNELS) == len(runtime.KERNELS)


@pytest.fixture(scope="module")
def signatures():
    """Return the argument types with which simulated fits launch each kernel."""
    command = [sys.executable, "-m", "tests.cuda.launches"]
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    return pickle.loads(subprocess.check_output(command, env=environment, cwd=ROOT))


def compile_ptx(name, signature, capability, patch):
    card = SimpleNamespace(compute_capability=capability)
    patch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)
    arguments = tuple(
        importlib.import_module("zfree_fast.kernels.cuda.launching").describe(signature)[0]
    )
    return runtime.cuda.compile_ptx(KERNELS[name].py_func, arguments, cc=capability)[0]


def assemble(ptx, capability, folder):
    ptxas = next(path for root in sys.path for path in Path(root).glob("nvidia/*/bin/ptxas"))
    (folder / "kernel.ptx").write_text(ptx)
    command = [ptxas, "-v", "-arch=sm_{}{}".format(*capability), "kernel.ptx"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize("capability", [(8, 0), (9, 0)], ids=["8.0", "9.0"])
@pytest.mark.parametrize("name", KERNELS)
def test_kernel_assembles_cleanly(name, capability, signatures, monkeypatch, tmp_path):
    is_single = False
    for signature in signatures[name]:
        ptx = compile_ptx(name, signature, capability, monkeypatch)
        report = assemble(ptx, capability, tmp_path)
        registers = int(re.search(r"Used (\d+) registers", report).group(1))
        print(signature, registers, "registers")
        # A card refuses a block that needs more. It gives them to each thread in eights.
        assert padded(registers, 8) * max(runtime.THREADS, runtime.MOST_THREADS) <= BLOCK_REGISTERS
        # With no stack frame, every local array is in registers.
        assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report
        assert not re.search(r"\b[1-9]\d* bytes (stack|spill)", report)
        assert not re.search(r"\b(atom|red)\.", ptx)  # whose order would change a sum's bits
        arithmetic = re.findall(r"\b(?:add|sub|mul|fma|div|max|min|setp)\.\S*f64", ptx)
        assert name in IN_FLOAT64 or "float64" in str(signature) or not arithmetic
        is_single |= not arithmetic
    assert is_single or name in IN_FLOAT64 | {"_direct_gradients"}


def test_compilation_works_without_row_stack():
    script = """
import numpy, pytest, zfree_fast
if hasattr(numpy, "row_stack"):
    del numpy.row_stack
from tests.cuda.test_compilation import compile_ptx
print(compile_ptx("_activate", (tuple, (numpy.dtype("f4"), 1, True)), (9, 0), pytest.MonkeyPatch()))
"""
    assert b".entry" in subprocess.check_output([sys.executable, "-c", script], cwd=ROOT)


@pytest.mark.parametrize("kind", ["Ising", "BernoulliRBM", "LogBilinear"])
def test_no_card_raises_at_once(kind):
    script = f"import zfree_fast; zfree_fast.{kind}(device='cuda').fit('never read', None)"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b"RuntimeError: device='cuda' found no usable NVIDIA GPU" in result.stderr


def test_the_disk_cache_is_keyed_on_every_kernel_file(tmp_path):
    """An edit to a device function must reach the kernels in other files that call it."""
    shutil.copytree(ROOT / "zfree_fast", tmp_path / "zfree_fast", ignore=lambda *_: ["__pycache__"])
    script = """
from zfree_fast.kernels.cuda.rbm.layers import _activate
print(_activate._cache._cache_file._of("a version")._index_name)
"""
    names = []
    for edited in None, None, "cuda/maths/functions.py", "maths/philox.py":
        if edited:
            with (tmp_path / "zfree_fast" / "kernels" / edited).open("a") as file:
                file.write("# an edit\n")
        names.append(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    assert names[0] == names[1]
    assert len(set(names)) == 3
