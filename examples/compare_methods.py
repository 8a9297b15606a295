"""Fit an RBM by every method on NLTCS, 20 Newsgroups and MNIST, and print a table for each.

    python examples/compare_methods.py [nltcs] [news] [mnist]

It reads the files named in `load` from ``$ZFREE_DATA/binary``.
"""

import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.special import expit, logit
from sklearn.base import clone

from zfree_fast import BernoulliRBM, image_windows

METHODS = "sml", "cd", "pseudolikelihood", "ratio_matching", "nce", "self_contrastive"
UNITS = {"nltcs": 16, "news": 20, "mnist": 64}
HIDDEN, FLIPPED = 0.25, 0.1  # the shares of the bits that are to be imputed, and denoised
N_DAMAGED = 1000  # test rows
BURN_IN, SWEEPS = 20, 200  # of denoising's Gibbs chains


def load(name):
    """Return training rows, test rows, and blocks of four columns."""
    folder = Path(os.environ["ZFREE_DATA"], "binary")
    if name == "mnist":
        arrays = loadmat(folder / "randomly_binarized_mnist.mat")
        windows = image_windows((28, 28), size=2, stride=2)
        return arrays["x_trn"].T[:10_000], arrays["x_tst"].T, windows
    if name == "news":
        rows = loadmat(folder / "20news_w100.mat")["documents"].T.toarray()
        train, test = np.split(np.random.default_rng(0).permutation(rows), [len(rows) * 4 // 5])
    else:
        with np.load(folder / "nltcs.npz") as arrays:
            train, test = arrays["train"], arrays["test"]
    return train, test, np.arange(train.shape[1]).reshape(-1, 4)


def independent_bits(train):
    """Return the baseline, as an RBM whose one hidden unit does nothing."""
    marginals = (train.sum(axis=0) + 0.5) / (len(train) + 1)
    return BernoulliRBM.from_parameters(
        np.zeros((1, len(marginals))), logit(marginals), np.zeros(1)
    )


def denoise(rbm, noisy, rng):
    """Return each clean bit's posterior mean. Given a noisy row, the posterior is an RBM too."""
    biases = rbm.intercept_visible_ + (1 - 2 * noisy) * logit(FLIPPED)
    visible, total = noisy, 0
    for sweep in range(BURN_IN + SWEEPS):
        hidden = rng.random((len(noisy), rbm.n_components)) < rbm.transform(visible)
        means = expit(hidden @ rbm.components_ + biases)
        visible = rng.random(means.shape) < means
        total += means * (sweep >= BURN_IN)
    return total / SWEEPS


def measure(rbm, test):
    """Return the cells of a table's row. Every model meets the same damage."""
    rng = np.random.default_rng(0)
    clean = rng.permutation(test)[:N_DAMAGED].astype(float)
    hidden, flipped = (rng.random(clean.shape) < share for share in (HIDDEN, FLIPPED))
    imputed = rbm.impute(np.where(hidden, np.nan, clean), how="mean")
    denoised = denoise(rbm, np.where(flipped, 1 - clean, clean), rng)
    stderr = rbm.log_partition().stderr
    return [
        f"{rbm.log_likelihood(test).mean():.2f}" + (f" ± {stderr:.1g}" if stderr else ""),
        f"{rbm.score(test):.2f}",
        f"{np.mean((imputed - clean)[hidden] ** 2):.4f}",
        f"{np.mean((denoised - clean) ** 2):.4f}",
    ]


def print_row(*cells):
    """Print a row of a Markdown table."""
    print("|", " | ".join(cells), "|", flush=True)


def compare(name):
    """Print one data set's table, and then the warnings that each method gave."""
    train, test, blocks = load(name)
    settings = {method: {"method": method} for method in METHODS}
    settings["blocks of 4"] = {"method": "pseudolikelihood", "blocks": blocks}
    print(f"\n{name}: {len(train):,} rows of {train.shape[1]} bits, {UNITS[name]} hidden units\n")
    print_row("method", "log-likelihood", "pseudolikelihood", "imputation", "denoising", "time")
    print_row(*["---"] * 6)
    print_row("independent bits", *measure(independent_bits(train), test), "")
    remarks = {}
    for label, arguments in settings.items():
        rbm = BernoulliRBM(UNITS[name], random_state=0, **arguments)
        with warnings.catch_warnings(action="ignore"):  # compile the kernels untimed
            for solver in "auto", "minibatch":
                clone(rbm).set_params(solver=solver, max_iter=2, n_iter=1).fit(train[:100])
        with warnings.catch_warnings(record=True, action="always") as caught:
            start = time.perf_counter()
            rbm.fit(train)
            seconds = time.perf_counter() - start
            solver = ", L-BFGS" if rbm.solver_ == "lbfgs" else ""
            print_row(label, *measure(rbm, test), f"{seconds:.1f} s{solver}")
        remarks |= {f"{label}: {warning.message}": None for warning in caught}
    print("", *remarks, sep="\n")


if __name__ == "__main__":
    names = sys.argv[1:] or list(UNITS)
    if "ZFREE_DATA" not in os.environ or not set(names) <= set(UNITS):
        sys.exit(__doc__)
    for each in names:
        compare(each)
