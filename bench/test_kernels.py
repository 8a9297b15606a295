"""Each family of kernels on one block and one thread, with the work that its method needs.

The report sets that against one thread's share of the machine's limit.
"""

from functools import partial

import numpy as np
import pytest

from tests.cases import parameters, random_ising, random_rbm
from tests.potts.checks import fast
from tests.reference.potts import random_potts
from zfree_fast.ising.model import from_matrix
from zfree_fast.kernels.bits import links
from zfree_fast.kernels.device import CPU
from zfree_fast.kernels.maths import products
from zfree_fast.kernels.solvers.quasi_newton import combine_three
from zfree_fast.rbm.model import RBM

ROWS, VISIBLE, HIDDEN = 128, 784, 256
SWEEPS = 20


def padded(rng, shape, density=1.0):
    return CPU.pad(rng.random(shape) < density, np.float32)


def product(density, rng):
    left, right = padded(rng, (ROWS, VISIBLE), density), padded(rng, (VISIBLE, HIDDEN))
    call = partial(products.affine, left, 0, right, right[0], padded(rng, (ROWS, HIDDEN)))
    return call, {"operations": left.sum() * HIDDEN}


def outer_products(rng):
    left, right = padded(rng, (ROWS, VISIBLE), 0.13), padded(rng, (ROWS, HIDDEN))
    call = partial(products.add_transposed_product, left, 0, right, padded(rng, (VISIBLE, HIDDEN)))
    return call, {"operations": left.sum() * HIDDEN}


def transposed_product(rng):
    bits, right = padded(rng, (ROWS, HIDDEN), 0.5), padded(rng, (VISIBLE, HIDDEN))
    out = padded(rng, (ROWS, VISIBLE))
    call = partial(products.bits_affine, bits, HIDDEN, right, out[0].copy(), out, 0)
    return call, {"operations": bits.sum() * VISIBLE}


def ising_flips(rng):
    """One addition from a table stands for four multiply-adds, in each of two products."""
    model = from_matrix(*parameters(random_ising(rng, 1000, 0.03), np.float32))
    X = rng.random((2048, 1000)) < 0.5
    call = partial(model.flip_sums, links.PSEUDOLIKELIHOOD, X, np.ones(len(X)))
    return call, {"operations": X.size * 1000 / 2}


def ising_sweeps(rng):
    model = from_matrix(*parameters(random_ising(rng, 100, 0.1), np.float32))
    call = partial(model.gibbs, rng.random((ROWS, 100)) < 0.5, 1, SWEEPS, 0)
    return call, {"operations": SWEEPS * ROWS * 100**2}


def rbm_flips(rng):
    """Seven operations for each row and weight: two for the odds, and five for the gradients."""
    model = RBM.from_components(*parameters(random_rbm(rng, VISIBLE, HIDDEN, 0.1), np.float32))
    X = rng.random((ROWS, VISIBLE)) < 0.13
    call = partial(model.flip_sums, links.PSEUDOLIKELIHOOD, X, np.ones(ROWS))
    return call, {"operations": 7 * X.size * HIDDEN}


def rbm_sweeps(rng):
    """Count a row of weights for each unit that flips, or that is on if those are fewer."""
    model = RBM.from_components(*parameters(random_rbm(rng, VISIBLE, HIDDEN, 0.1), np.float32))
    start = model.gibbs(rng.random((ROWS, VISIBLE)) < 0.5, 1, 50, 0)
    visible = start, model.gibbs(start, 2, 1, 0)
    hidden = [rng.random((ROWS, HIDDEN)) < model.hidden_means(each) for each in visible]
    up, down = (np.minimum((a != b).sum(1), b.sum(1)).sum() for a, b in (visible, hidden))
    call = partial(model.gibbs, start, 3, SWEEPS, 0)
    return call, {"operations": SWEEPS * (up * HIDDEN + down * VISIBLE)}


def potts(sweeps, rng):
    model = fast(random_potts(rng, [21] * 75, 0.05, np.float32), np.float32)
    X = rng.integers(21, size=(1024, 75), dtype=np.uint8)
    if sweeps:
        return partial(model.gibbs, X, 1, sweeps, 0), {"operations": sweeps * X.size * 75 * 21}
    return partial(model.site_losses, X), {"operations": X.size * 75 * 21}


def solver_vectors(_rng):
    a, b, c = np.ones((3, 1 << 25), np.float32)
    return partial(combine_three, 0.5, a, 0.25, b, 0.25, c), {"traffic": 3 * a.nbytes}


CASES = {
    "a dense product, 128 x 784 x 256": partial(product, 1.0),
    "the same with 13% of the bits on": partial(product, 0.13),
    "its gradient by the weights": outer_products,
    "its transpose, with half of the bits on": transposed_product,
    "Ising bit flips and their gradient, 1,000 sites": ising_flips,
    "Ising sweeps, 100 sites": ising_sweeps,
    "RBM bit flips and their gradient, 784 x 256": rbm_flips,
    "RBM sweeps, 784 x 256": rbm_sweeps,
    "Potts conditionals, 75 x 21": partial(potts, 0),
    "Potts sweeps, 75 x 21": partial(potts, 5),
    "a step of L-BFGS on long vectors": solver_vectors,
}


@pytest.mark.row("{name}")
@pytest.mark.parametrize("name", CASES)
def test_kernel(benchmark, info, name):
    call, work = CASES[name](np.random.default_rng(0))
    benchmark.pedantic(call, rounds=20, warmup_rounds=1)
    info.update({key: float(value) for key, value in work.items()}, alone=True)
