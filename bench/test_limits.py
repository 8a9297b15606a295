"""The machine's own limits on all its threads: float32 multiply-adds, and reads from memory."""

from functools import partial

import numpy as np
import pytest

from zfree_fast.kernels.jit import kernel
from zfree_fast.kernels.layout import zeros
from zfree_fast.kernels.maths.dense import add_dense_product
from zfree_fast.kernels.maths.simd import PANEL, full, load, total
from zfree_fast.runtime.threads import Threads

from .conftest import seconds


@kernel
def products(left, right, out, repeats):
    for _ in range(repeats):
        add_dense_product(left, right, out, out.shape[1])


@kernel
def add_up(values):
    sums = full(values, 0, PANEL)
    for start in range(0, len(values), PANEL):
        sums += load(values, start, PANEL)
    return total(sums)


def test_arithmetic(benchmark, info):
    """Repeat a matrix product that stays in the first-level cache.

    A neighbour on the machine can hold one core for seconds. So the rounds are short and many, and
    each thread times its own.
    """
    shapes, repeats = ((12, 128), (128, 32), (12, 32)), 5000
    with Threads() as engine:
        sets = [[zeros(*each, np.float32, 32) for each in shapes] for _ in range(engine.n_threads)]
        for left, right, _ in sets:
            left[0, 0] = right[0, 0] = 1
        times = [[] for _ in sets]

        def task(own, arrays):
            own.append(seconds(partial(products, *arrays, repeats)))

        tasks = [partial(task, *each) for each in zip(times, sets, strict=True)]
        benchmark.pedantic(engine.run, [tasks], rounds=800, warmup_rounds=1)
    assert sets[0][2][0, 0] == 801 * repeats
    info["operations_limit"] = sum(repeats * 12 * 128 * 32 / np.quantile(x, 0.05) for x in times)


def test_memory(benchmark, info):
    values = np.ones(1 << 28, np.float32)
    with Threads() as engine:
        tasks = [partial(add_up, each) for each in np.split(values, 16)]
        benchmark.pedantic(engine.run, [tasks], rounds=20, warmup_rounds=1)
    assert tasks[0]() == pytest.approx(len(values) / 16)
    info["traffic_limit"] = values.nbytes / benchmark.stats["min"]
