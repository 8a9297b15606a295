"""Processes that lack a console or a compiler."""

import os
import subprocess
import sys

import numpy as np

from zfree_fast import Ising
from zfree_fast.command import main


def test_nothing_needs_a_console(monkeypatch, tmp_path):
    (family := tmp_path / "family.fasta").write_text(">a\nACGU\n>b\nACGA\n")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", None)
        patch.setattr(sys, "stdout", None)
        assert Ising(method="pseudolikelihood", verbose=1).fit(np.eye(4)).n_iter_
        assert main(["potts", "-c", str(tmp_path / "pairs"), str(family)]) == 0


def test_disabling_the_compiler_is_refused_by_name():
    line, variables = [sys.executable, "-c", "import zfree_fast"], {"NUMBA_DISABLE_JIT": "1"}
    ended = subprocess.run(line, env=os.environ | variables, capture_output=True, text=True)
    assert ended.stderr.endswith("Unset NUMBA_DISABLE_JIT.\n")
