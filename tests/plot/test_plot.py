"""The pictures, by what is drawn in them."""

import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

from zfree_fast import BernoulliRBM, CategoricalRBM, GaussianMRF, Ising, Potts, plot

from ..inputs.cases import AWKWARD

matplotlib.use("Agg")


def test_filters_are_tiled_strongest_first(ax):
    weights = np.outer([1, -3, 2], np.arange(6.0))
    model = BernoulliRBM.from_parameters(weights, np.zeros(6), np.zeros(3))
    assert plot.filters(model, (2, 3), ax=ax) is ax
    grid = ax.images[0].get_array()
    np.testing.assert_array_equal(grid[1:3, 1:4], weights[1].reshape(2, 3))
    assert (grid.count(), ax.images[0].get_clim()) == (18, (-15, 15))
    assert plot.filters(model, (1, 6), n_filters=1).images[0].get_array().count() == 6
    with pytest.raises(ValueError, match=r"6 weights.*Pass shape"):
        plot.filters(model)


def test_a_categorical_unit_is_drawn_as_states_by_columns(ax):
    weights = np.arange(6.0).reshape(1, 3, 2)
    model = CategoricalRBM.from_parameters(weights, np.zeros((3, 2)), [0])
    grid = plot.filters(model, ax=ax).images[0].get_array()
    np.testing.assert_array_equal(grid[1:3, 1:4], weights[0].T)


def test_couplings_show_names_as_text(ax, bits):
    model = Ising().fit(pd.DataFrame(bits, columns=AWKWARD))
    assert plot.couplings(model, ax=ax) is ax
    ax.figure.canvas.draw()
    np.testing.assert_array_equal(ax.images[0].get_array(), model.couplings_)
    assert [label.get_text() for label in ax.get_xticklabels()] == AWKWARD
    assert not any(label.get_parse_math() for label in ax.get_yticklabels())
    with pytest.raises(ValueError, match="2 labels"):
        plot.couplings(model, labels="ab")


def test_a_potts_models_states_are_not_drawn_as_its_columns(bits):
    with pytest.raises(ValueError, match="contact_map"):
        plot.couplings(Potts(method="pseudolikelihood", l2=1).fit(bits))


def test_a_score_field_points_uphill(ax, rng):
    X = pd.DataFrame(rng.standard_normal((4000, 2)) * [100, 0.1], columns=AWKWARD[:2])
    model = GaussianMRF().fit(X)
    assert plot.score_field(model, X, n_arrows=4, ax=ax) is ax
    ax.figure.canvas.draw()
    arrows = ax.collections[1]
    np.testing.assert_array_equal(np.sign([arrows.U, arrows.V]), -np.sign([arrows.X, arrows.Y]))
    assert [ax.get_xlabel(), ax.get_ylabel()] == AWKWARD[:2]
    assert len(plot.score_field(model).collections[0].get_offsets()) == 1000
    with pytest.raises(ValueError, match="needs 2 features"):
        plot.score_field(GaussianMRF().fit(rng.random((9, 3))))


def test_a_huge_sparse_matrix_is_shrunk(ax):
    line = sparse.diags_array([np.linspace(-2, 1, 99_999)], offsets=[1])
    image = plot.couplings(Ising.from_parameters(line + line.T, np.zeros(100_000)), ax=ax).images[0]
    assert (image.get_array().shape, image.get_array()[0, 0]) == ((2000, 2000), -2)


def test_loss_curves_add_up_on_one_axes(ax, bits):
    model = Ising().fit(bits)
    assert plot.loss_curves(dict.fromkeys(AWKWARD, model), ax=ax) is ax
    plot.loss_curves(model, ax=ax).figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().texts] == [*AWKWARD, "pseudolikelihood"]
    assert list(ax.lines[0].get_ydata()) == model.loss_curve_


def test_the_wrong_model_is_named(bits):
    with pytest.raises(NotFittedError):
        plot.loss_curves(Ising())
    with pytest.raises(ValueError, match="components_, which this Ising does not have"):
        plot.filters(Ising().fit(bits))


def test_matplotlib_is_imported_on_first_use():
    code = "import sys, zfree_fast as z; assert 'matplotlib' not in sys.modules; z.plot.filters"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
