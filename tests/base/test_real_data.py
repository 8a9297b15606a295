"""Published and independently computed results on public data."""

import runpy

import numpy as np
import pytest

from zfree_fast import BernoulliRBM, Ising, LogBilinear

from .. import datasets
from ..cases import ROOT
from ..reference import models as reference


def log_likelihood(model, X):
    exact = reference.RBM(model.components_, model.intercept_visible_, model.intercept_hidden_)
    return exact.log_p(X).mean() - exact.log_partition()


@pytest.mark.parametrize("name", datasets.ISING_OPTIMA)
def test_ising_reaches_the_known_optimum(name):
    X = datasets.load(name)
    model = Ising(method="pseudolikelihood").fit(X)
    objective = (model.couplings_**2).sum() / 4 / len(X) - model.score(X)
    assert objective == pytest.approx(datasets.ISING_OPTIMA[name], rel=1e-6)


@pytest.mark.parametrize(
    ("method", "least"),
    [
        ("sml", -6.10),
        ("cd", -6.10),
        ("pseudolikelihood", -6.03),
        ("ratio_matching", -6.03),
        ("nce", -6.20),
        ("self_contrastive", -6.10),
    ],
)
def test_nltcs_likelihood(method, least):
    train, test = datasets.train_test("nltcs")
    assert log_likelihood(BernoulliRBM(16, method=method, random_state=0).fit(train), test) >= least


def test_the_comparison_of_methods_measures_what_it_says():
    train, test = datasets.train_test("nltcs")
    script = runpy.run_path(ROOT / "examples" / "compare_methods.py")
    models = script["independent_bits"](train), BernoulliRBM(16, random_state=0).fit(train)
    plain, fitted = (np.array(script["measure"](model, test), float) for model in models)
    # For independent bits, both scores are one, and both posteriors have closed forms.
    p, flip = test.mean(axis=0), script["FLIPPED"]
    seen_on = p * (1 - flip) + (1 - p) * flip
    left = p * (1 - p) * flip * (1 - flip) / (seen_on * (1 - seen_on))
    np.testing.assert_allclose(plain, [-9.23, -9.23, np.mean(p * (1 - p)), left.mean()], atol=0.01)
    assert (fitted[:2] > plain[:2] + 3).all()
    assert (fitted[2:] < 0.7 * plain[2:]).all()


def test_log_partition_of_a_published_rbm():
    parameters, train, test = datasets.published_rbm()
    model = BernoulliRBM.from_parameters(*parameters, random_state=0)
    assert model.log_partition(train).value == pytest.approx(datasets.PUBLISHED_LOG_Z, abs=1)
    assert model.log_likelihood(test).mean() == pytest.approx(-86.34, abs=1)


def test_mushrooms_recipe_matches_the_published_likelihood():
    train, test = datasets.train_test("mushrooms")
    model = BernoulliRBM(23, n_gibbs_steps=5, batch_size=20, n_iter=300, random_state=0)
    assert log_likelihood(model.fit(train), test) >= -15.15 - 0.2


@pytest.mark.parametrize("name", ["adhd", "epi", "mnist", "mushrooms", "news", "nltcs"])
def test_default_rbm_beats_independent_bits(name):
    train, test = datasets.train_test(name)
    train, test = train[:20_000], test[:2000]
    marginals = (train.sum(axis=0) + 0.5) / (len(train) + 1)
    independent = np.log(np.where(test, marginals, 1 - marginals)).sum(axis=1).mean()
    assert BernoulliRBM(random_state=0).fit(train).score(test) > independent + 2


def test_wikitext_perplexity():
    X, y, *held_out = datasets.wikitext()
    model = LogBilinear(random_state=0).fit(X, y)
    assert len(model.classes_) == 7266
    assert model.perplexity(*held_out) <= 130
