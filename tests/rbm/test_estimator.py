"""What `BernoulliRBM` fits, and how it stands in for scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import neural_network
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from zfree_fast import BernoulliRBM

from ..cases import METHODS, fitted
from ..reference import models as reference

ATTRIBUTES = "components_", "intercept_visible_", "intercept_hidden_", "h_samples_"


def as_reference(model):
    return reference.RBM(*(getattr(model, name) for name in ATTRIBUTES[:3]))


@pytest.fixture
def images(digits):
    return digits[0] > 0.5


def test_arguments_and_defaults_are_scikit_learns():
    assert neural_network.BernoulliRBM().get_params().items() <= BernoulliRBM().get_params().items()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int64, bool])
@pytest.mark.parametrize("call", ["fit", "partial_fit"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, sparse.csc_array])
def test_shapes_and_dtypes_are_scikit_learns(bits, dtype, call, container):
    X = container(bits[:7].astype(dtype))
    ours, theirs = BernoulliRBM(3), neural_network.BernoulliRBM(3)
    assert getattr(ours, call)(X) is ours
    getattr(theirs, call)(X)
    pairs = [(getattr(ours, name), getattr(theirs, name)) for name in ATTRIBUTES]
    pairs += [(ours.transform(X), theirs.transform(X)), (ours.gibbs(v=X), theirs.gibbs(v=X))]
    pairs += [(ours.gibbs(bits[0]), theirs.gibbs(bits[0]))]
    for mine, other in pairs:
        assert (type(mine), mine.shape, mine.dtype) == (type(other), other.shape, other.dtype)
    np.testing.assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


def test_scikit_learns_parameters_give_its_features(digits):
    X = digits[0][:200]
    theirs = neural_network.BernoulliRBM(20, n_iter=2, random_state=0).fit(X)
    assigned, built = (
        BernoulliRBM(20),
        BernoulliRBM.from_parameters(*vars(as_reference(theirs)).values()),
    )
    for name in ATTRIBUTES:
        setattr(assigned, name, getattr(theirs, name))
    for ours in assigned, built:
        np.testing.assert_allclose(ours.transform(X), theirs.transform(X), rtol=1e-12)
        np.testing.assert_allclose(ours.energy(X), -as_reference(theirs).log_p(X), rtol=1e-12)
        before = ours.score(X)
        assert ours.partial_fit(X).score(X) > before


def test_edited_attributes_are_checked_before_any_kernel(bits):
    model = BernoulliRBM(3).fit(bits)
    model.intercept_hidden_ = np.zeros(200)
    with pytest.raises(ValueError, match="intercepts are for 200 hidden"):
        model.transform(bits)


def test_pipelines_and_named_output(digits):
    frame = pd.DataFrame(16 * digits[0][:300]).rename(columns=str)
    pipeline = make_pipeline(MinMaxScaler(clip=True), BernoulliRBM(4, random_state=0))
    features = pipeline.set_output(transform="pandas").fit_transform(frame)
    assert list(features.columns) == [f"bernoullirbm{k}" for k in range(4)]
    search = GridSearchCV(pipeline, {"bernoullirbm__n_iter": [0, 20]}, cv=2).fit(frame)
    assert search.best_params_ == {"bernoullirbm__n_iter": 20}


def test_features_classify_digits_as_well_as_scikit_learns(digits):
    def accuracy(rbm):
        features = rbm(random_state=0).fit_transform(digits[0])
        return cross_val_score(LogisticRegression(max_iter=1000), features, digits[1], cv=3).mean()

    assert accuracy(BernoulliRBM) >= accuracy(neural_network.BernoulliRBM) - 0.015


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("center", [True, False])
def test_minibatches_learn_and_the_curve_shows_it(images, method, center):
    model = BernoulliRBM(32, method=method, center=center, solver="minibatch", random_state=0)
    assert model.fit(images).score(images) > -20.5  # independent bits score -24.6
    assert len(model.loss_curve_) == model.n_iter_ == 10
    assert model.loss_curve_[-1] < model.loss_curve_[0]


@pytest.mark.parametrize("method", reference.LINKS)
def test_lbfgs_reaches_a_stationary_point_of_the_stated_objective(rng, bits, method):
    weights = rng.uniform(0, 2, len(bits))
    model = BernoulliRBM(3, method=method, tol=1e-8, random_state=0).fit(
        bits, sample_weight=weights
    )
    loss, gradients = reference.flip_mean(as_reference(model), method, bits, weights)
    gradients[0] += model.components_ / weights.sum()
    assert max(np.abs(gradient).max() for gradient in gradients) < 1e-7
    penalty = (model.components_**2).sum() / 2 / weights.sum()
    assert model.loss_curve_[-1] == pytest.approx(loss + penalty, rel=1e-12)


def test_auto_picks_the_solver_by_size(rng):
    X, model = rng.random((3000, 400)) < 0.1, BernoulliRBM(500, method="pseudolikelihood", n_iter=0)
    assert model.fit(X).solver_ == "minibatch"
    assert model.set_params(n_components=2, tol=1).fit(X).solver_ == "lbfgs"
    with pytest.raises(ValueError, match="'sml' has no loss for solver='lbfgs'"):
        BernoulliRBM(solver="lbfgs").fit(X)


@pytest.mark.parametrize("method", METHODS)
def test_l2_shrinks_the_weights_however_large(images, method):
    def size(l2):
        model = BernoulliRBM(8, method=method, l2=l2, solver="minibatch", n_iter=3, random_state=0)
        return np.abs(model.fit(images).components_).mean()

    assert size(0) > 2 * size(200) > 20 * size(1e9)


def test_a_short_last_batch_does_no_harm(images):
    scores = [
        BernoulliRBM(64, batch_size=100, random_state=0).fit(images[:n]).score(images)
        for n in (1700, 1701)
    ]
    assert scores[1] == pytest.approx(scores[0], abs=0.3)


def test_row_order_does_not_matter(images, digits):
    model, by_label = BernoulliRBM(64, random_state=0), images[np.argsort(digits[1])]
    assert model.fit(by_label).score(images) == pytest.approx(
        model.fit(images).score(images), abs=0.3
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_chunks", [1, 180])
def test_partial_fit_takes_chunks_of_any_size(images, method, n_chunks):
    model = BernoulliRBM(32, method=method, random_state=0)
    for chunk in np.array_split(images, n_chunks) * 4:
        model.partial_fit(chunk)
    assert model.score(images) > -21
    assert model.n_iter_ == len(model.loss_curve_) == 4 * n_chunks


def test_partial_fit_survives_changed_settings(bits):
    model = BernoulliRBM(3, method="pseudolikelihood", random_state=0).fit(bits)
    for batch_size in 4, 700:
        model.set_params(method="sml", batch_size=batch_size).partial_fit(bits)
        assert model.h_samples_.shape == (batch_size, 3)
    with pytest.raises(ValueError, match="n_components is 5"):
        model.set_params(n_components=5).partial_fit(bits)


@pytest.mark.parametrize("method", ["sml", "pseudolikelihood"])
def test_rows_of_zero_weight_are_as_if_dropped(bits, method):
    model, weights = BernoulliRBM(3, method=method, l2=1, random_state=0), np.arange(500) < 300
    dropped = fitted(model.fit(bits[:300]))
    np.testing.assert_array_equal(fitted(model.fit(bits, sample_weight=weights)), dropped)


def test_heavy_rows_are_drawn_more_often():
    model = BernoulliRBM(2, random_state=0).fit(
        [[1, 1], [0, 0]] * 500, sample_weight=[9e6, 1e6] * 500
    )
    assert model.gibbs(np.ones((5000, 2)), n_steps=200).mean() == pytest.approx(0.9, abs=0.03)


def test_values_outside_the_range(digits):
    X = digits[0][:50]
    with pytest.raises(
        ValueError, match=r"Column 2 of X holds 5.0 in row 0.*\[0, 1\].*MinMaxScaler"
    ):
        BernoulliRBM(2).fit(16 * X)
    with pytest.raises(ValueError, match=r"Column 2 .* only 0 and 1.*binarize"):
        BernoulliRBM(2, method="ratio_matching").fit(X)
    model = BernoulliRBM(2).fit(X)
    with pytest.warns(UserWarning, match="outside the range"):
        scores = model.score_samples(1000 * X)
    np.testing.assert_allclose(
        scores, -reference.flip_losses(as_reference(model), "pseudolikelihood", 1000 * X)
    )


@pytest.mark.parametrize("method", ["sml", "pseudolikelihood"])
def test_rounding_overshoot_is_clipped(bits, method):
    model = BernoulliRBM(2, method=method, random_state=0)
    np.testing.assert_array_equal(
        fitted(model.fit(bits * (1 + 2e-7) - 1e-7)), fitted(model.fit(bits))
    )


@pytest.mark.parametrize("method", METHODS)
def test_constant_and_copied_columns_stay_finite(bits, method):
    X = np.column_stack([bits, bits[:, 0], 0 * bits[:, 0], 0 * bits[:, 0] + 1])
    for rows in X, X[:1]:
        assert np.isfinite(fitted(BernoulliRBM(4, method=method, random_state=0).fit(rows))).all()
