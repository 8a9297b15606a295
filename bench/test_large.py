"""Ising pseudolikelihood on 10 million x 100 bytes in a file: mapped, and through Dask."""

import subprocess
import sys
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

from zfree_fast import Ising

from .conftest import seconds
from .tables import bits

SHAPE, BLOCK = (10**7, 100), 10**7 // 16

# The peak of the whole process's own memory, which leaves out the pages of any file.
MEASURE = """
import sys, threading, numpy, psutil, zfree_fast
fit = threading.Thread(target=zfree_fast.Ising().fit, args=[numpy.load(sys.argv[1], mmap_mode="r")])
fit.start()
peak = 0
while fit.join(0.002) or fit.is_alive():
    usage = psutil.Process().memory_info()
    peak = max(peak, usage.rss - usage.shared)
print(peak)
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path, rng = tmp_path_factory.mktemp("large") / "bits.npy", np.random.default_rng(0)
    X = np.lib.format.open_memmap(path, "w+", np.uint8, SHAPE)
    for start in range(0, len(X), BLOCK):
        X[start : start + BLOCK] = bits(rng, BLOCK)[0]
    X.flush()
    yield path
    path.unlink()


def read(path, start):
    return np.array(np.load(path, mmap_mode="r")[start : start + BLOCK])


@pytest.mark.row("`Ising`, 10 million x 100 in a mapped file")
def test_mapped_and_through_dask(benchmark, report, path):
    mapped, model = np.load(path, mmap_mode="r"), Ising()
    model.fit(mapped[: 10**5])
    benchmark.pedantic(partial(model.fit, mapped))
    threaded, peak = (
        benchmark.stats["median"],
        subprocess.check_output([sys.executable, "-c", MEASURE, path]),
    )
    report(f"{threaded:.1f} s for {model.n_iter_} iterations")
    report(f"the process peaks at {int(peak) / 1e6:.0f} MB beyond the file")
    tasks = [dask.delayed(read)(path, start) for start in range(0, SHAPE[0], BLOCK)]
    X = da.concatenate([da.from_delayed(each, (BLOCK, SHAPE[1]), np.uint8) for each in tasks])
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster):
        spread = Ising().fit(da.from_array(mapped[: 10**5], chunks=(10**4, -1)))
        taken = seconds(partial(spread.fit, X))
    gap = abs(spread.couplings_ - model.couplings_).max()
    assert spread.loss_curve_[-1] == pytest.approx(model.loss_curve_[-1], rel=1e-7)
    report(
        f"two one-thread Dask workers take {taken / threaded:.2f} times as long, and "
        f"their couplings are within {gap:.0e}"
    )
