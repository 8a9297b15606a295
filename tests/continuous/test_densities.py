"""What the densities of real rows share."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from zfree_fast import GaussianMRF, GaussianRBM, ProductOfExperts

from .cases import DENOISING, METHODS, plane

MODELS = {
    "gaussian": GaussianMRF(),
    "rbm": GaussianRBM(3),
    "logistic": ProductOfExperts(),
    "student": ProductOfExperts(expert="student"),
    "laplace": ProductOfExperts(expert="laplace", method="nce"),
    "overcomplete": ProductOfExperts(4),
}
SMOOTH = [name for name in MODELS if name != "laplace"]
KINDS = "gaussian", "rbm", "logistic"


def new(name, **arguments):
    return clone(MODELS[name]).set_params(**{"random_state": 0} | arguments)


def expected_failures(estimator):
    reason = "random starts and noise make weights equal to repeats only in distribution"
    names = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    failures = {} if isinstance(estimator, GaussianMRF) else dict.fromkeys(names, reason)
    if isinstance(estimator, ProductOfExperts):
        checks = "dont_overwrite_parameters", "fit2d_predict1d", "methods_subset_invariance"
        for name in *checks, "methods_sample_order_invariance":
            failures[f"check_{name}"] = "it sets n_components=1, which cannot be normalised"
    return failures


@pytest.fixture
def X(rng):
    """Return heavy-tailed, correlated rows in awkward units."""
    return rng.laplace(size=(1500, 2)) @ [[1, 0.4], [-0.3, 1]] * [300, 0.01] + [1e4, -2]


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [
        GaussianMRF(),
        GaussianMRF(method=DENOISING),
        GaussianRBM(2, max_iter=5, n_iter=1),
        ProductOfExperts(method=DENOISING, max_iter=2),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", MODELS)
def test_the_density_integrates_to_one_and_draws_follow_it(X, name):
    model, (grid, area) = new(name).fit(X), plane(X)
    result, masses = model.log_partition(), np.exp(model.score_samples(grid)) * area
    assert result.method == ("ais" if name == "overcomplete" else "exact")
    assert np.log(masses.sum()) == pytest.approx(0, abs=2e-3 + 4 * result.stderr)
    assert result.stderr <= 0.02
    draws = model.sample(8000, random_state=1)
    for turn in (1, 0), (0, 1), (1, -1.3):
        along = turn / X.std(axis=0)
        cuts = np.quantile(draws @ along, [0.05, 0.3, 0.6, 0.95])
        shares = masses @ ((grid @ along)[:, None] < cuts) / masses.sum()
        np.testing.assert_allclose(shares, [0.05, 0.3, 0.6, 0.95], atol=0.03)


@pytest.mark.parametrize("name", SMOOTH)
def test_derivatives_are_in_the_datas_units(X, name):
    model, rows, steps = new(name).fit(X), X[:20], 1e-3 * np.diag(X.std(axis=0))
    middle, sizes = model.log_likelihood(rows), steps.diagonal()
    up, down = (np.transpose([model.log_likelihood(rows + s) for s in t]) for t in (steps, -steps))
    scores = (up - down) / (2 * sizes)
    laplacians = (up + down - 2 * middle[:, None]) @ sizes**-2
    np.testing.assert_allclose(model.grad_log_density(rows) * sizes, scores * sizes, atol=1e-8)
    expected = (scores**2).sum(axis=1) / 2 + laplacians
    np.testing.assert_allclose(model.hyvarinen_score(rows), expected, atol=1e-8 * sizes[1] ** -2)
    moves = (model.denoise(rows, [30, 0.002]) - rows) / np.square([30, 0.002])
    np.testing.assert_allclose(moves, model.grad_log_density(rows), rtol=1e-6)
    np.testing.assert_allclose(model.noise_std_, 0.05 * X.std(axis=0))


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("method", METHODS)
def test_units_do_not_matter(X, name, method):
    units = 2.0 ** np.array([-40, 60])
    plain, scaled = (new(name, method=method).fit(each) for each in (X, X * units))
    expected = plain.score_samples(X) - np.log(units).sum()
    np.testing.assert_allclose(scaled.score_samples(X * units), expected, atol=1e-6)


@pytest.mark.parametrize("name", KINDS)
def test_nce_learns_log_z(X, name):
    model = new(name, method="nce").fit(X)
    assert model.nce_log_partition_ == pytest.approx(model.log_partition().value, abs=0.05)
    own_noise = new(name, method="nce", noise=new("student").fit(X)).fit(X)
    assert own_noise.nce_log_partition_ == pytest.approx(own_noise.log_partition().value, abs=0.05)
    assert not hasattr(model.set_params(method=DENOISING).fit(X), "nce_log_partition_")


@pytest.mark.parametrize("name", ["rbm", "logistic"])
@pytest.mark.parametrize("method", METHODS)
def test_mini_batches_match_the_full_batch(X, name, method):
    full = new(name, method=method).fit(X)
    steps = new(name, method=method, solver="minibatch", n_iter=60).fit(X)
    assert (full.solver_, steps.solver_, steps.n_iter_) == ("lbfgs", "minibatch", 60)
    assert steps.score(X) == pytest.approx(full.score(X), abs=0.05)


@pytest.mark.parametrize("name", ["gaussian", "logistic"])
@pytest.mark.parametrize("method", METHODS)
def test_columns_may_be_correlated_to_within_1e_8(rng, name, method):
    sources, mixing = rng.logistic(size=(4000, 3)), [[1, 1, 0], [0, 1e-4, 0], [0, 0, 1]]
    X = sources @ mixing + 100
    assert 1 - np.corrcoef(X.T)[0, 1] < 1e-8
    model = new(name, method=method, noise_std=1e-6).fit(X)
    truth = stats.logistic.logpdf(sources).sum(axis=1).mean() - np.log(1e-4)
    assert model.score(X) == pytest.approx(truth, abs=0.07)


@pytest.mark.parametrize("name", KINDS)
def test_weights_count_rows_and_containers_agree(rng, X, name):
    counts, X = rng.integers(4, size=len(X)), np.float32(X)
    model = new(name, method="score_matching", l2=3, tol=1e-7)
    expected = model.fit(X.repeat(counts, axis=0)).score(X)
    for container in np.asfortranarray, sparse.csr_array, np.ndarray.tolist, pd.DataFrame:
        weighted = model.fit(container(X), sample_weight=counts).score(container(X))
        assert weighted == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", KINDS)
def test_bad_tables_name_the_cause(X, name):
    frame, model = pd.DataFrame(X, columns=["a", "b"]), new(name)
    for table, message in [
        (frame.assign(c=0.1), r"constant to float64 precision.*'c'\. Drop"),
        (
            frame.assign(c=X[::-1, 0], d=0.1 * frame.a - frame.b),
            r"collinear.*'a', 'b', 'd'\. Drop 1",
        ),
        (frame.assign(c="red"), "'c' of X holds 'red'"),
        (frame.assign(a=np.nan), "missing value.*'a'|'a' of X has a missing value"),
        (frame * 1e200, "Rescale"),
        (frame[:1], "1 sample"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(table)
    for noise_std in 0, -1.0, [1, 0], np.nan:
        with pytest.raises(ValueError, match="noise_std must be finite and above 0"):
            new(name, method=DENOISING, noise_std=noise_std).fit(X)
    with pytest.raises(ValueError, match="one for each of the 2 features"):
        model.fit(X).denoise(X, [1, 2, 3])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", KINDS)
def test_binary_data_are_sent_to_ratio_matching(bits, name):
    with pytest.warns(UserWarning, match="only two values.*ratio_matching"):
        new(name, method=DENOISING, noise_std=0.5, max_iter=2).fit(bits)


def test_noise_std_is_matched_by_name(X):
    noise_std = pd.Series({"b": 0.001, "a": 20})
    model = GaussianMRF(noise_std=noise_std).fit(pd.DataFrame(X, columns=["a", "b"]))
    assert model.noise_std_.tolist() == [20, 0.001]
    numbered, model = pd.DataFrame(X, columns=[7, 3]), GaussianMRF().fit(X)
    by_name = model.denoise(numbered, pd.Series({3: 0.001, 7: 20}))
    np.testing.assert_array_equal(by_name, model.denoise(X, [20, 0.001]))
    with pytest.raises(ValueError, match="differ: 4, 3"):
        model.denoise(numbered, pd.Series({4: 0.001, 7: 20}))


@pytest.mark.parametrize("name", ["rbm", "logistic"])
@pytest.mark.parametrize("method", METHODS)
def test_divergence_raises(X, name, method):
    with pytest.raises(ValueError, match=r"diverged.*Lower learning_rate"):
        new(name, method=method, solver="minibatch", learning_rate=1e30, n_iter=2).fit(X)


def test_collapse_onto_repeated_values_raises(rng):
    X = np.column_stack([rng.integers(2, size=500), rng.standard_normal(500)])
    with pytest.raises(ValueError, match=r"diverged.*repeated values.*denoising"):
        GaussianRBM(2, l2=0, random_state=0).fit(X)
