"""Digests of seeded fits of every estimator and method, to show that a change moves no bit.

``python -m tests.fingerprints FILE`` writes them if there is no such file, and otherwise compares
with it. They depend on the processor, so none is kept.
"""

import hashlib
import json
import re
import sys
import warnings
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
from scipy import sparse

import zfree_fast as zf

from .cases import METHODS
from .saved import plain

rng = np.random.default_rng(0)
WIDE = (rng.random((600, 1)) < 0.3) ^ (rng.random((600, 30)) < 0.1)
BITS, WEIGHTS = WIDE[:, :9].astype(int), rng.choice([0, 0.3, 1, 2.5], 600)
WORDS = pd.DataFrame(np.where(BITS, "yes", "No "), columns=list("abcdefghi")).assign(j="yes")
REALS = rng.laplace(size=(600, 3)) @ np.tri(3) + 12 * WIDE[:, :1]
CODES = (rng.integers(2, size=(600, 18)) + rng.integers(2, size=(600, 1))) % 3
CHAIN = sparse.eye_array(30, k=1)
GREY = np.where(WIDE, 0.9, 0.1) * rng.uniform(0.5, 1, WIDE.shape)
CLUSTERS = (rng.random((4, 320)) < 0.5)[rng.integers(4, size=400)] ^ (rng.random((400, 320)) < 0.05)
FAMILIES = np.where(
    rng.random((300, 70)) < 0.3,
    rng.integers(5, size=(300, 70)),
    rng.integers(5, size=(3, 70))[rng.integers(3, size=300)],
)
SEQUENCES = ["".join(row) for row in np.array(list("-ACGU"))[FAMILIES]]
MIXED = pd.DataFrame(REALS).assign(n=CODES[:, :4].sum(1), kind=np.array(list("xyz"))[CODES[:, 0]])
MIXED.columns = MIXED.columns.astype(str)
SCORES = "score_matching", "denoising_score_matching", "nce"
NEEDS_COMPLETE_ROWS = "gibbs", "denoise", "grad_log_density", "hyvarinen_score"


def squares(X):
    return np.hstack([X, X**2])


def slopes(X):
    return np.hstack([np.eye(3) + 0 * X[:, None], 2 * X[:, None] * np.eye(3)])


def curvatures(X):
    return np.hstack([0 * X, 0 * X + 2])


def binary_fits():
    for kind in partial(zf.Ising, n_iter=2), partial(zf.BernoulliRBM, 4, n_iter=2, max_iter=20):
        for method in METHODS:
            yield kind(method=method), BITS
            yield kind(method=method, solver="minibatch"), WIDE[:, :14], None, WEIGHTS
        yield kind(method="sml", batch_size=16, n_chains=16, n_temperatures=1), WIDE
        yield kind(method="sml", n_temperatures=3, binarize=0.5), WIDE * np.float32(0.7)
        yield kind(method="pseudolikelihood", blocks=[[0, 1, 2], [2, 3]]), BITS
        yield kind(method="pseudolikelihood"), da.from_array(BITS, chunks=200)
        for noise in zf.IsingLasso(random_state=0), zf.Potts(random_state=0):
            yield kind(method="nce", noise=noise.fit(BITS), n_negatives=1), BITS[:40]
        yield kind(method="nce", noise=zf.Ising(random_state=0).fit(WIDE)), WIDE
    for X in BITS, WIDE, WORDS, 2 * WIDE - 1, np.ones((5, 3)), sparse.csr_array(BITS):
        yield zf.Ising(), X
        yield zf.IsingLasso(), X
    yield zf.Ising(method="sml"), da.from_array(WIDE, chunks=200)
    yield zf.Ising(method="nce"), 2 * np.c_[BITS, np.ones(600)] - 1
    yield zf.Ising(method="cd"), WIDE
    yield zf.Ising(graph=CHAIN, l1=5.0), WIDE, None, WEIGHTS
    yield zf.BernoulliRBM(28), WIDE.astype(np.float32)
    yield zf.BernoulliRBM(3, center=False), BITS * 0.9


def other_fits():
    family = partial(zf.ExponentialFamily, squares, jacobian=slopes, laplacian=curvatures)
    experts = partial(zf.GaussianRBM, 2), zf.ProductOfExperts, partial(zf.ProductOfExperts, 4)
    for kind in zf.GaussianMRF, family, *experts:
        for method in SCORES:
            yield kind(method=method, max_iter=30), REALS
            yield kind(method=method, max_iter=30, l2=1.0), REALS, None, WEIGHTS
        yield kind(method="nce", max_iter=30, noise=zf.GaussianMRF().fit(REALS)), REALS
        yield kind(max_iter=5), da.from_array(REALS, chunks=200)
    for kind in experts[:2]:
        for method in SCORES:
            yield kind(method=method, solver="minibatch", n_iter=3), REALS, None, WEIGHTS
    for arguments in {"method": "cd"}, {"method": "sml"}, {"n_chains": 256, "n_temperatures": 1}:
        yield zf.GaussianRBM(2, n_iter=20, **{"method": "sml"} | arguments), REALS
    yield zf.GaussianRBM(2), REALS
    yield zf.GaussianRBM(27, n_iter=5, max_iter=20), REALS
    for method in SCORES:
        yield zf.GaussianMRF(method=method, graph=np.eye(3, k=1)), REALS
    yield zf.Potts(), CODES
    yield zf.Potts(tol=1e-6), CODES[:, :5], None, WEIGHTS
    yield zf.Potts(method="sml", n_iter=2), CODES
    yield zf.Potts(method="cd", n_iter=2), CODES
    yield zf.Potts(), WORDS
    yield zf.Potts(), ["".join(row) for row in np.array(list("AC-"))[CODES[:, :6]]]
    for method in "ranking_nce", "nce", "softmax":
        yield zf.LogBilinear(4, method=method, n_iter=2), CODES[:, :3], CODES[:, 3]


def thinned(X, share=0.1):
    """Return a table from which some values are missing."""
    missing = np.random.default_rng(1).random(X.shape) < share
    return X.mask(missing) if isinstance(X, pd.DataFrame) else np.where(missing, np.nan, X)


def incomplete_fits():
    for kind in zf.Ising, zf.IsingLasso, zf.Potts:
        yield kind(), thinned(BITS), None, WEIGHTS
        yield kind(), thinned(WORDS)
        yield kind(missing_values=[-99]), np.nan_to_num(thinned(BITS + 1), nan=-99)
    yield zf.Ising(), thinned(WIDE, 0.4)
    yield zf.IsingLasso(min_sum=1), thinned(WIDE[WIDE[:, :9].sum(1) > 5, :9], 0.02)
    yield zf.BernoulliRBM(4, n_iter=2), thinned(WIDE)
    yield zf.BernoulliRBM(4, n_iter=2), thinned(GREY)
    yield zf.Potts(), thinned(CODES[:, :6])
    for arguments in {}, {"l1": "ebic"}, {"l2": 1.0}, {"method": "nce"}:
        yield zf.GaussianMRF(**arguments), thinned(REALS)
    yield zf.MixedLasso(), MIXED
    yield zf.MixedLasso(), thinned(MIXED), None, WEIGHTS


def clustered_fits():
    yield zf.BernoulliRBM(28, n_iter=3), GREY
    yield zf.BernoulliRBM(30, n_iter=2), CLUSTERS
    yield zf.BernoulliRBM(8, n_iter=2), CLUSTERS * np.float32(0.9)
    yield zf.Ising(), CLUSTERS[:, :60]
    yield zf.IsingLasso(), CLUSTERS[:, :40]
    yield zf.Potts(method="sml", n_iter=2), SEQUENCES
    yield zf.Potts(gaps="ignore"), SEQUENCES
    yield zf.Potts(method="sml", gaps="ignore", n_iter=1), [each[:12] for each in SEQUENCES]
    yield zf.Potts(n_iter=2), FAMILIES[:, :66]
    names = np.array(["ann", "bo", "cy"], object)[CODES]
    yield zf.LogBilinear(4, n_iter=2), names[:, :2], names[:, 2], WEIGHTS


def with_missing(X):
    if isinstance(X, list):
        return ["X" + each[1:] for each in X]
    holes = np.arange(X.shape[1]) < np.array([[0], [1], [2], [15], [3]])
    if isinstance(X, pd.DataFrame):
        return X.mask(holes)
    return np.where(holes, np.nan, X.toarray() if sparse.issparse(X) else X)


def results(model, X, y=None, weights=None):
    """Yield a fit, and then what each of its calls gives."""
    yield "fit", model.set_params(random_state=0).fit(X, y, weights)
    if hasattr(model, "bootstrap") and X is BITS:
        yield "bootstrap", model.bootstrap(X, 2).networks
        if isinstance(model, zf.Ising) and model.noise is None:
            yield "standard_errors", tuple(model.standard_errors(X, n_resamples=2))
    rows = X.compute() if isinstance(X, da.Array) else X
    X = rows[:5]
    is_complete = isinstance(X, list) or sparse.issparse(X) or pd.notna(np.array(X)).all()
    is_complete &= (
        not getattr(model, "missing_values", ()) and getattr(model, "gaps", 0) != "ignore"
    )
    calls = {
        **dict.fromkeys(["energy", "score_samples", "transform", "predict_proba"], (X,)),
        **dict.fromkeys(["gibbs", "denoise", "grad_log_density", "hyvarinen_score"], (X,)),
        "score": (X, y if y is None else y[:5]),
        "sample": (7,),
        **dict.fromkeys(["edge_list", "contact_scores"], ()),
        "top_k": (X, 2),
    }
    if not is_complete:
        calls = {name: calls[name] for name in calls if name not in NEEDS_COMPLETE_ROWS}
    for name, arguments in calls.items():
        if hasattr(model, name):
            yield name, getattr(model, name)(*arguments)
    if hasattr(model, "log_partition"):
        some = X if is_complete or isinstance(model, zf.Ising | zf.BernoulliRBM) else None
        yield "log_partition", tuple(model.log_partition(some, n_chains=32, n_temperatures=40))
        yield "log_likelihood", model.log_likelihood(model.sample(3, random_state=1))
    if hasattr(model, "impute"):
        for how in "mode", "sample":
            yield how, model.impute(with_missing(X), how)
        yield "marginal scores", model.score_samples(with_missing(X))
    if hasattr(model, "partial_fit") and is_complete:
        for size in 5, 5, 200, 200:
            yield "partial_fit", model.partial_fit(rows[:size], y if y is None else y[:size])


def gist(warning):
    """Return a warning's kind and its figures, which a change of wording leaves alone."""
    return " ".join([warning.category.__name__, *re.findall(r"\d+", str(warning.message))])


def fingerprints():
    found = {}
    fits = [*binary_fits(), *other_fits(), *incomplete_fits(), *clustered_fits()]
    for number, (model, *data) in enumerate(fits):
        label = f"{number} {type(model).__name__} {getattr(model, 'method', '')}"
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for step, (name, result) in enumerate(results(model, *data)):
                text = json.dumps(plain(result), sort_keys=True)
                found[f"{label}: {step} {name}"] = hashlib.sha256(text.encode()).hexdigest()[:16]
        found[f"{label}: warnings"] = sorted(set(map(gist, caught)))
    return found


if __name__ == "__main__":
    path, now = Path(sys.argv[1]), fingerprints()
    if not path.exists():
        path.write_text(json.dumps(now, indent=0))
    before = json.loads(path.read_text())
    changed = [name for name in before | now if before.get(name) != now.get(name)]
    print(*changed, f"{len(changed)} of {len(before)} results differ.", sep="\n")
    sys.exit(bool(changed))
