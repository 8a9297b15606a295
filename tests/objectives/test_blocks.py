"""Generalised pseudolikelihood."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from zfree_fast import BernoulliRBM, Ising, image_windows
from zfree_fast.kernels.device import CPU

from ..cases import KINDS, dtypes, fitted, rngs, sizes, slow_twin
from ..reference import models as reference
from .checks import check_blocks

both = pytest.mark.parametrize("kind", [Ising, BernoulliRBM])
scales = st.sampled_from([0.3, 2, 8, 40, 1e3])


@pytest.mark.parametrize("kind", KINDS)
@given(
    rng=rngs,
    shape=st.tuples(sizes(70), sizes(70), sizes(70)),
    lengths=st.lists(st.integers(1, 7), min_size=1, max_size=4),
    scale=scales,
    dtype=dtypes,
)
@example(
    rng=np.random.default_rng(0), shape=(17, 14, 5), lengths=[9, 13], scale=1, dtype=np.float32
)
@example(rng=np.random.default_rng(0), shape=(3, 16, 2), lengths=[16], scale=2, dtype=np.float64)
@example(rng=np.random.default_rng(0), shape=(5, 9, 3000), lengths=[4], scale=1, dtype=np.float32)
def test_kernels_match_the_reference(kind, rng, shape, lengths, scale, dtype):
    check_blocks(CPU, kind, rng, shape, lengths, scale, dtype)


@pytest.mark.parametrize("kind", [Ising, lambda **x: BernoulliRBM(2, l2=10, **x)])
@pytest.mark.parametrize("blocks", [[], [[2], [0]], np.arange(6)[:, None]])
def test_singletons_are_pseudolikelihood(bits, kind, blocks):
    settings = {"method": "pseudolikelihood", "tol": 1e-7, "random_state": 0}
    ours, plain = kind(blocks=blocks, **settings).fit(bits), kind(**settings).fit(bits)
    assert ours.loss_curve_[-1] == pytest.approx(plain.loss_curve_[-1], rel=1e-10)
    np.testing.assert_allclose(fitted(ours), fitted(plain), atol=1e-3)


@pytest.mark.parametrize("model", [Ising(l2=0), BernoulliRBM(2, l2=1e-2, random_state=0)], ids=str)
def test_one_block_is_maximum_likelihood(bits, model):
    model.set_params(method="pseudolikelihood", blocks=[range(6)], tol=1e-6, max_iter=5000)
    slow, states = slow_twin(model.fit(bits)), reference.all_states(6)
    data = slow.log_p_gradient(bits, np.full(len(bits), 1 / len(bits)))
    own = slow.log_p_gradient(states, reference.probabilities(slow, 6))
    weights, penalty = next(iter(vars(slow).values())), model.l2 / len(bits)
    np.testing.assert_allclose(data[0] - penalty * weights, own[0], atol=2e-6)
    np.testing.assert_allclose(data[1], own[1], atol=2e-6)
    objective = -model.log_likelihood(bits).mean() + penalty / 2 * (weights**2).sum()
    assert model.loss_curve_[-1] == pytest.approx(objective)


def test_blocks_by_any_spelling_give_one_fit(bits):
    frame = pd.DataFrame(bits, columns=list("abcdef"))
    expected = fitted(Ising(blocks=[[0, 1, 2], [2, 3], [4], [5]]).fit(bits))
    for blocks in ([["c", "a", "b"], frame.columns[2:4]], ({0, 1, 2}, np.array([3.0, 2.0]))):
        np.testing.assert_array_equal(fitted(Ising(blocks=blocks).fit(frame)), expected)


def test_constant_columns_leave_their_blocks(bits):
    with pytest.warns(UserWarning, match="constant"):
        model = Ising(blocks=[[0, 1, 2], [0], [3, 4]]).fit(np.c_[np.ones(len(bits)), bits])
    expected = Ising(blocks=[[0, 1], [2, 3]]).fit(bits)
    np.testing.assert_allclose(model.couplings_[1:, 1:], expected.couplings_, atol=1e-4)


@both
def test_mini_batches_take_blocks_too(bits, kind):
    settings = {"method": "pseudolikelihood", "blocks": image_windows((2, 3)), "random_state": 0}
    steps = kind(solver="minibatch", n_iter=100, **settings).fit(bits)
    assert steps.score(bits) > kind(**settings).fit(bits).score(bits) - 0.03


@both
@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([[0], []], r"blocks\[1\] is empty"),
        ([[0, 25]], "index 25, which is out of range: X has 25 columns"),
        ([[-1]], "index -1, which is out of range"),
        ([[1, 2, 1]], r"Column 1 is repeated in blocks\[0\]"),
        ([range(21)], "21 bits, and the limit is 20"),
        ([range(10**12)], "the limit is 20"),
        ([0, 1], "list of lists"),
        (iter([[0, 1]]), "list of lists"),
        (3, "list of lists"),
        ([["a"]], "no column of that name"),
        ([[0.5]], "neither"),
        ([[np.nan]], "neither"),
        ([[True, False]], "neither"),
        (np.ones((1, 2), bool), "neither"),
    ],
)
def test_bad_blocks_are_named(kind, blocks, message):
    with pytest.raises(ValueError, match=message):
        kind(method="pseudolikelihood", blocks=blocks).fit(np.eye(25))


def test_other_methods_say_that_they_ignore_blocks(bits):
    with pytest.warns(UserWarning, match="blocks is ignored, since only method='pseudolikelihood'"):
        BernoulliRBM(2, blocks=[[0, 1]]).fit(bits)


def test_image_windows():
    assert image_windows((3, 4), (1, 2), stride=2) == [[0, 1], [2, 3], [8, 9], [10, 11]]
    assert len(image_windows(28, 3)) == 26**2
    for arguments, message in [((8, 5), "25 bits"), ((2, 3), "not fit"), ((8, 2, 0), "stride")]:
        with pytest.raises(ValueError, match=message):
            image_windows(*arguments)
