"""Fit scikit-learn's digits by each method, beside scikit-learn, and show draws and filters.

With --mnist, it only draws the two pictures, from MNIST. That takes some minutes, nearly all of
them scikit-learn's.
"""

import argparse
import math
import time

import numpy as np
from matplotlib.figure import Figure
from scipy.io import loadmat
from sklearn import neural_network
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from zfree_fast import BernoulliRBM, Ising, plot

METHODS = "sml", "cd", "pseudolikelihood", "ratio_matching"
UNITS, EPOCHS, SHOWN = 64, 30, 16


def timed_fit(model, X):
    """Fit a model and return the seconds that it took, after a fit that compiles the kernels."""
    clone(model).fit(X)
    start = time.perf_counter()
    model.fit(X)
    return time.perf_counter() - start


def as_ours(rbm):
    """Return a model with an RBM's parameters, which can be scored exactly and drawn from."""
    parameters = rbm.components_, rbm.intercept_visible_, rbm.intercept_hidden_
    return BernoulliRBM.from_parameters(*parameters, random_state=0)


def draw_filters(rbms):
    """Save a row of each model's strongest filters."""
    figure = Figure(figsize=(11, 0.75 * len(rbms) + 0.5), layout="constrained")
    figure.suptitle(f"The {SHOWN} strongest of {UNITS} filters (blue: positive weight)")
    for axes, (name, rbm) in zip(figure.subplots(len(rbms), SHOWN), rbms.items(), strict=True):
        strongest = np.argsort(-np.linalg.norm(rbm.components_, axis=1))[:SHOWN]
        for ax, weights in zip(axes, rbm.components_[strongest], strict=True):
            limit = np.abs(weights).max()
            ax.imshow(weights.reshape(8, 8), cmap="RdBu", vmin=-limit, vmax=limit)
            ax.set(xticks=[], yticks=[])
        axes[0].set_ylabel(name, rotation=0, ha="right", va="center")
    figure.savefig("filters.png", dpi=120)


def draw_samples(train):
    """Save draws from our default RBM and from scikit-learn's, beside the data. Return our RBM."""
    peer = as_ours(neural_network.BernoulliRBM(random_state=0).fit(train))
    models = {"zfree_fast": BernoulliRBM(random_state=0).fit(train), "scikit-learn": peer}
    tables = {"the data": train} | {name: model.sample(2000) for name, model in models.items()}
    side = math.isqrt(train.shape[1])
    figure = Figure(figsize=(11, 3.25), layout="constrained")
    for ax, (name, rows) in zip(figure.subplots(1, 3), tables.items(), strict=True):
        tiles = np.pad(rows[:48].reshape(6, 8, side, side), [(0, 0), (0, 0), (1, 1), (1, 1)])
        ax.imshow(np.block(list(map(list, tiles))), cmap="gray_r", interpolation="nearest")
        ax.set(title="The data", xticks=[], yticks=[])
        if name in models:
            miss = abs(rows.mean(axis=0) - train.mean(axis=0)).max()
            ax.set_title(f"Draws from {name}'s default RBM")
            ax.set_xlabel(f"the worst pixel's marginal is out by {miss:.2f}")
    figure.savefig("draws.png", dpi=135)
    return models["zfree_fast"]


def draw_mnist(path):
    """Save the draws for MNIST, whose file has each image's pixels by column, and our filters."""
    rows = loadmat(path)["x_trn"].T
    images = rows.reshape(len(rows), -1, math.isqrt(rows.shape[1])).swapaxes(1, 2)
    rbm = draw_samples(images.reshape(rows.shape).astype(np.float32))
    figure = Figure(figsize=(6.4, 5.4), layout="constrained")
    plot.filters(rbm, n_filters=36, ax=figure.subplots())
    figure.savefig("filters.png", dpi=100)


def compare_on_digits():
    """Print the table and save the pictures."""
    images, labels = load_digits(return_X_y=True)
    X = (images > 8).astype(float)
    train, test, train_labels, test_labels = train_test_split(X, labels, random_state=0)
    settings = {"n_components": UNITS, "n_iter": EPOCHS, "random_state": 0}
    rbms = {"scikit-learn": neural_network.BernoulliRBM(**settings)}
    rbms |= {method: BernoulliRBM(method=method, **settings) for method in METHODS}

    print(
        "Binarised digits. The score is the exact held-out log-pseudolikelihood; higher is better."
    )
    print("The first run also compiles the kernels, which is not timed.\n")
    print(f"{'model':6} {'fitted by':18} {'score':>7} {'seconds':>8} {'digit accuracy':>15}")
    for name, rbm in rbms.items():
        seconds = timed_fit(rbm, train)
        score = as_ours(rbm).score(test)
        classifier = LogisticRegression(max_iter=1000).fit(rbm.transform(train), train_labels)
        accuracy = classifier.score(rbm.transform(test), test_labels)
        print(f"{'RBM':6} {name:18} {score:7.2f} {seconds:8.3f} {accuracy:15.1%}")

    varying = train.std(axis=0) > 0  # some border pixels are never on
    for method in "auto", *METHODS:
        ising = Ising(method=method, random_state=0)
        seconds = timed_fit(ising, train[:, varying])
        print(f"{'Ising':6} {method:18} {ising.score(test[:, varying]):7.2f} {seconds:8.3f}")

    draw_filters(rbms)
    draw_samples(train)


def main():
    """Run on the data that were asked for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", help="the file randomly_binarized_mnist.mat; see docs/data.md")
    options = parser.parse_args()
    if options.mnist:
        draw_mnist(options.mnist)
    else:
        compare_on_digits()
    print("\nSaved draws.png and filters.png.")


if __name__ == "__main__":
    main()
