"""Races for what is learned about a network. A peer that resamples refits in a plain loop."""

import numpy as np

import zfree_fast as z

from . import by_hand
from .estimators import usual_model
from .families import FAMILIES, bits
from .setting import Race

N_RESAMPLES = 20
_WEIGHTS = {"GaussianMRF": "partial_correlations_", "MixedLasso": "weights_"}


def _rows(name, setting):
    return FAMILIES[name].data(
        setting.rng(), setting.count(200, 1000, 5000), setting.count(5, 10, 20)
    )


def _refits(name, X, subsets):
    return [FAMILIES[name].peer_fit(np.asarray(X)[each]) for each in subsets]


def edge_list(name, setting):
    model = usual_model(name, setting)
    weights = getattr(model, _WEIGHTS.get(name, "couplings_"))
    return Race(
        lambda: abs(model.edge_list().weight), lambda: abs(by_hand.edge_list(weights).weight)
    )


def centrality(setting):
    model = usual_model("Ising", setting)
    weights = model.couplings_

    def theirs():
        return np.rec.fromarrays([abs(weights).sum(axis=0), weights.sum(axis=0)]).f0

    return Race(lambda: z.networks.centrality(model).strength, theirs)


def bootstrap(name, setting):
    X = setting.given(_rows(name, setting))
    model = FAMILIES[name].make(random_state=0).fit(X)
    subsets = setting.rng().integers(len(X), size=(N_RESAMPLES, len(X)))
    return Race(lambda: model.bootstrap(X, N_RESAMPLES), lambda: _refits(name, X, subsets), False)


def stability(setting):
    X, rng = setting.given(_rows("IsingLasso", setting)), setting.rng()
    kept = np.linspace(0.25, 0.95, N_RESAMPLES) * len(X)
    subsets = [rng.permutation(len(X))[:count] for count in kept.astype(int)]
    return Race(
        lambda: z.networks.stability(z.IsingLasso(), X, N_RESAMPLES, random_state=0),
        lambda: _refits("IsingLasso", X, subsets),
        must_agree=False,
    )


def compare(setting):
    X, rng = _rows("IsingLasso", setting), setting.rng()
    first, second = map(setting.given, np.array_split(X, 2))
    splits = (np.array_split(rng.permutation(len(X)), 2) for _ in range(N_RESAMPLES))
    subsets = [half for split in splits for half in split]
    return Race(
        lambda: z.networks.compare(z.IsingLasso(), first, second, N_RESAMPLES, random_state=0),
        lambda: _refits("IsingLasso", X, subsets),
        must_agree=False,
    )


def standard_errors(setting):
    """Race the sandwich estimate for pseudolikelihood."""
    X = setting.given(
        bits(setting.rng(), setting.count(200, 2000, 10_000), setting.count(6, 15, 30))
    )
    model = z.Ising(method="pseudolikelihood", l2=1).fit(X)

    def theirs():
        rows, (first, second) = np.asarray(X), np.triu_indices(X.shape[1])
        means = 1 / (1 + np.exp(-by_hand.Ising(model).log_odds(rows)))
        place = np.zeros((rows.shape[1],) * 2, int)
        place[first, second] = place[second, first] = np.arange(len(first))
        scores, hessian = np.zeros((len(rows), len(first))), np.zeros((len(first),) * 2)
        for k, own in enumerate(place):
            design = np.where(np.arange(len(own)) == k, 1, rows)
            scores[:, own] += design * (rows - means)[:, [k]]
            hessian[np.ix_(own, own)] += design.T * (means[:, k] * (1 - means[:, k])) @ design
        inverse = np.linalg.inv(hessian)
        return np.sqrt((inverse @ (scores.T @ scores) * inverse).sum(axis=1))

    return Race(lambda: model.standard_errors(X), theirs, must_agree=False)
