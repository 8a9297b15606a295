"""`plot.network`, by what is drawn."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from sklearn.exceptions import NotFittedError

from zfree_fast import BernoulliRBM, Ising, IsingLasso, plot

from ..inputs.cases import AWKWARD

pytestmark = pytest.mark.usefixtures("ax")  # it closes the figures


def drawn(upper, **options):
    model = Ising.from_parameters(upper + upper.T, np.zeros(upper.shape[0]))
    return plot.network(model, **options).collections


def test_sign_is_colour_and_strength_is_width():
    positions = np.arange(8).reshape(4, 2) ** 2
    lines, nodes = drawn(np.diag([2, 0, -3], k=1), positions=positions)
    np.testing.assert_array_equal(lines.get_segments(), [positions[:2], positions[2:]])
    np.testing.assert_array_equal(nodes.get_offsets(), positions)
    assert lines.get_colors()[:, :3].argmax(axis=1).tolist() == [0, 2]  # red, then blue
    assert lines.get_linewidths()[0] < lines.get_linewidths()[1]


def test_names_stay_text(bits):
    axes = plot.network(IsingLasso().fit(pd.DataFrame(bits, columns=AWKWARD)))
    assert plot.network(Ising().fit(bits), labels="abcdef", ax=axes) is axes
    axes.figure.canvas.draw()
    assert [text.get_text() for text in axes.texts] == [*AWKWARD, *"abcdef"]
    assert not any(text.get_parse_math() for text in axes.texts)


def test_groups_gather_and_nodes_stay_apart():
    together = np.arange(24)[:, None] % 3 == np.arange(24) % 3
    distances = pdist(drawn(np.triu(together, 1) * 1e-6)[1].get_offsets())
    within = squareform(together, checks=False)
    assert distances[within].mean() < distances[~within].mean() / 2
    assert distances.min() > distances.max() / 20


@pytest.mark.parametrize("size", [1, 2, 9])
def test_a_network_with_no_edges(size):
    lines, nodes = drawn(np.zeros((size, size)))
    nodes.figure.canvas.draw()
    assert (lines.get_segments(), len(np.unique(nodes.get_offsets().data, axis=0))) == ([], size)


def test_refusals(bits):
    chain = sparse.eye_array(1001, k=1)
    assert len(drawn(chain, positions=np.ones((1001, 2)))[0].get_segments()) == 1000
    for options, message in [
        ({}, "at most 1000.*positions="),
        ({"labels": "ab"}, "2 labels"),
        ({"positions": np.full((1001, 2), np.nan)}, "finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            drawn(chain, **options)
    with pytest.raises(NotFittedError):
        plot.network(IsingLasso())
    with pytest.raises(ValueError, match="edge_list, which this BernoulliRBM does not have"):
        plot.network(BernoulliRBM.from_parameters([[1]], [0], [0]))
