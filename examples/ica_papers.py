"""Reproduce two published experiments in independent component analysis, from random starts.

Four sources of variance 1 are mixed by a random matrix whose condition number is under 10. The
error is the summed square of the unmixing matrix's error, after matching its rows' order and signs.
"""

import argparse
import math

import numpy as np
from scipy.optimize import linear_sum_assignment

from zfree_fast import ProductOfExperts

NCE = {"expert": "laplace", "method": "nce", "n_negatives": 1}
SCORE_MATCHING = {"expert": "logistic", "method": "score_matching"}
# The median log10 errors in the papers' figures: of the unmixing matrix, then of NCE's constant.
EXPERIMENTS = [
    ("Gutmann and Hyvarinen 2010", NCE, 1000, (-1.35, -2.15)),
    ("Gutmann and Hyvarinen 2010", NCE, 16_000, (-2.6, -3.3)),
    ("Hyvarinen 2005", SCORE_MATCHING, 500, (-0.66,)),
    ("Hyvarinen 2005", SCORE_MATCHING, 16_000, (-2.3,)),
]


def trial(settings, n_rows, rng):
    """Return the squared errors of one fit."""
    while np.linalg.cond(mixing := rng.standard_normal((4, 4))) >= 10:
        pass
    if settings["expert"] == "laplace":
        sources = rng.laplace(scale=math.sqrt(0.5), size=(n_rows, 4))
    else:
        sources = rng.logistic(scale=math.sqrt(3) / math.pi, size=(n_rows, 4))
    model = ProductOfExperts(**settings, random_state=rng).fit(sources @ mixing.T)
    unmixing, signs = np.linalg.inv(mixing), np.array([1, -1])[:, None, None, None]
    costs = ((signs * model.components_[:, None] - unmixing) ** 2).sum(axis=-1).min(axis=0)
    errors = [costs[linear_sum_assignment(costs)].sum()]
    if settings["method"] == "nce":  # each source's exp(-sqrt(2) |s|) integrates to sqrt(2)
        log_z = 2 * math.log(2) + np.linalg.slogdet(mixing)[1]
        errors.append((model.nce_log_partition_ - log_z) ** 2)
    return errors


def median_log_errors(settings, n_rows, n_trials):
    """Return the median over some trials of each error's log10."""
    rng = np.random.RandomState(0)
    return np.median(np.log10([trial(settings, n_rows, rng) for _ in range(n_trials)]), axis=0)


def main():
    """Print each figure beside the published one."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    n_trials = parser.parse_args().trials
    print(f"{'paper':28}{'rows':>7}  {'error of':10}{'published':>10}{'here':>7}")
    for paper, settings, n_rows, published in EXPERIMENTS:
        found = median_log_errors(settings, n_rows, n_trials)
        for what, theirs, ours in zip(("unmixing", "log Z"), published, found, strict=False):
            print(f"{paper:28}{n_rows:7}  {what:10}{theirs:10.2f}{ours:7.2f}")


if __name__ == "__main__":
    main()
