"""Sums over states, against blocked NumPy and PyTorch: an exact log Z, and block conditionals."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from torch.nn.functional import softplus

from tests.cases import parameters, random_ising, random_rbm
from tests.reference.models import all_states
from zfree_fast import BernoulliRBM
from zfree_fast.ising.model import from_matrix
from zfree_fast.kernels.device import CPU
from zfree_fast.objectives.bit_flips import SubsetConditionals
from zfree_fast.runtime.rows import Rows
from zfree_fast.runtime.threads import Threads

from ..autograd import torch_mean


def numpy_part(fields, terms, offset):
    return logsumexp(terms + np.logaddexp(0, fields + offset).sum(axis=1))


def torch_part(fields, terms, offset):
    return torch.logsumexp(terms + softplus(fields + offset, threshold=40).sum(dim=1), dim=0)


def blocked_log_partition(part, convert, weights, visible, hidden, n_low):
    """Sum over the hidden states. The low bits' products are made once, and serve every block."""
    low, high = all_states(n_low), all_states(len(hidden) - n_low)
    table = convert(low @ weights[:n_low]), convert(low @ hidden[:n_low])
    parts = [float(part(*table, offset)) for offset in convert(high @ weights[n_low:] + visible)]
    return logsumexp(parts + high @ hidden[n_low:])


@pytest.mark.row("exact log Z, 112 x 23 RBM")
def test_exact_log_partition(race):
    arrays = parameters(random_rbm(np.random.default_rng(0), 112, 23, 0.5))
    torch.compiler.reset()
    versions = {
        "NumPy": (numpy_part, np.asarray),
        "PyTorch eager": (torch_part, torch.from_numpy),
        "PyTorch compiled": (torch.compile(torch_part, dynamic=False), torch.from_numpy),
    }
    peers = {
        f"{name}, {1 << n_low} states a call": partial(
            blocked_log_partition, *version, *arrays, n_low
        )
        for name, version in versions.items()
        for n_low in ((10,) if name == "NumPy" else (10, 13))
    }

    def agree(ours, theirs):
        assert ours.value == pytest.approx(theirs, rel=1e-12)

    def ours():
        return BernoulliRBM.from_parameters(*arrays).log_partition()

    race(ours, peers, agree, target=10, rounds=3, trials=2, operations=112 << 23)


def torch_blocks(sites, states, rows, couplings, fields):
    """Score every state of every block at once, by batched products."""
    inner, bits = couplings[sites[:, :, None], sites[:, None, :]], rows.T[sites]
    pull = inner @ bits
    outer = torch.addmm(fields, rows, couplings).T[sites] - pull
    pairs = ((states @ inner) * states).sum(dim=2) / 2
    scores = torch.baddbmm(pairs[:, None, :], outer.mT, states.T.expand(len(sites), -1, -1))
    return torch.logsumexp(scores, dim=2).sum() - (bits * (outer + pull / 2)).sum()


@pytest.mark.row("loss for 24 blocks of 8 bits, {dtype}")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_blocks_of_eight(race, dtype):
    """Loss and gradient on 8,192 rows of 100 spins, with 24 blocks that overlap by half."""
    rng, sites = np.random.default_rng(0), np.arange(0, 96, 4)[:, None] + np.arange(8)
    arrays, X = parameters(random_ising(rng, 100, 0.3), dtype), rng.random((8192, 100)) < 0.4
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    constants = torch.from_numpy(sites), torch.from_numpy(all_states(8).astype(dtype))
    torch.compiler.reset()
    modes = {"eager": torch_blocks, "compiled": torch.compile(torch_blocks, dynamic=False)}
    peers = {
        f"PyTorch {mode}, {chunk} rows a call": partial(
            torch_mean, partial(function, *constants), torch.tensor(X.astype(dtype)), tensors, chunk
        )
        for mode, function in modes.items()
        for chunk in (128, 512, 2048)
    }

    def ours():
        with Threads(None, CPU) as engine:
            return SubsetConditionals(sites, CPU).mean(from_matrix(*arrays), Rows(X), engine)

    def agree(ours, theirs):
        assert ours[0] == pytest.approx(theirs[0], rel=1e-5)
        tied = (np.triu(x + x.T, 1) for x in (ours[1][0][:, :100], theirs[1][0].numpy()))
        np.testing.assert_allclose(*tied, atol=1e-4)
        np.testing.assert_allclose(ours[1][1][:100], theirs[1][1], atol=1e-4)

    race(ours, peers, agree, target=10, rounds=15)
