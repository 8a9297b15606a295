"""The NCE losses against their formulas, their known optima, and bad input."""

import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from scipy.special import softmax

from zfree_fast import losses

from ..cases import assert_close, dtypes, normal, rngs, sizes
from ..reference import nce as reference
from .cases import ON_SCORES, ON_TABLE, cast, either_loss, either_noise, problem, put


@either_loss
@either_noise
@given(
    rng=rngs,
    shape=st.tuples(sizes(150), sizes(140), st.sampled_from([1, 2, 50, 3000]), sizes(140)),
    dtype=dtypes,
    scale=st.sampled_from([0, 1, 30, 1e4]),
    mask_hits=st.booleans(),
)
def test_table_losses_match_the_reference(ranking, shared, rng, shape, dtype, scale, mask_hits):
    arrays = problem(rng, *shape, shared=shared, dtype=dtype, scale=scale)
    weights = rng.integers(0, 3, shape[0]) + np.eye(shape[0])[0]
    options = {"sample_weight": weights, "mask_hits": mask_hits}
    loss, gradients = ON_TABLE[ranking](**cast(arrays, dtype), **options)
    expected = reference.on_table(ranking, **arrays, weights=weights, mask_hits=mask_hits)
    assert_close(loss, expected[0], dtype, max(1, scale))
    for actual, wanted, size in zip(gradients, expected[1], (1, scale, 1), strict=True):
        assert actual.dtype == dtype
        assert_close(actual, wanted, dtype, max(1, scale) * size)  # a score's error moves its slope

    _, (by_query, *pairs) = ON_TABLE[ranking](**cast(arrays, dtype), **options, sparse=True)
    np.testing.assert_array_equal(by_query, gradients[0])
    for (rows, values), dense in zip(pairs, gradients[1:], strict=True):
        np.testing.assert_array_equal(rows, np.union1d(arrays["positives"], arrays["negatives"]))
        np.testing.assert_array_equal(values, dense[rows])


@either_loss
@given(rngs, sizes(70), sizes(140), dtypes, st.sampled_from([1, 1e4]), st.integers(0, 2))
def test_score_losses_match_the_reference(ranking, rng, n_rows, count, dtype, scale, noise_ndim):
    scores = normal(rng, scale, (n_rows, count + 1), dtype)
    scores[:, 1:][rng.random((n_rows, count)) < 0.2] = -np.inf
    first = normal(rng, 1, (n_rows,)[: noise_ndim > 0], dtype)
    rest = normal(rng, 1, (n_rows, count)[2 - noise_ndim :], dtype)
    weights, given_scores = rng.random(n_rows), scores.astype(dtype)
    loss, gradients = ON_SCORES[ranking](
        given_scores[:, 0], given_scores[:, 1:], first, rest, sample_weight=weights
    )
    corrected = np.column_stack([scores[:, 0] - first, scores[:, 1:] - rest])
    expected = reference.from_scores(ranking, corrected, weights)
    assert_close(loss, expected[0], dtype, scale)
    assert_close(np.column_stack(gradients), expected[1], dtype, scale)
    assert gradients[0].dtype == gradients[1].dtype == dtype


@either_loss
@either_noise
@pytest.mark.parametrize("name", ["queries", "items", "bias"])
def test_gradients_match_finite_differences(ranking, shared, name, rng):
    arrays = problem(rng, shared=shared)

    def loss(values):
        return ON_TABLE[ranking](**arrays | {name: values.reshape(arrays[name].shape)})[0]

    gradient = ON_TABLE[ranking](**arrays)[1][list(arrays).index(name)]
    numeric = optimize.approx_fprime(arrays[name].ravel(), loss)
    np.testing.assert_allclose(gradient.ravel(), numeric, atol=1e-6)


@either_noise
def test_many_blocks_give_the_same_bits_on_any_number_of_threads(shared, rng, monkeypatch):
    arrays = problem(rng, 3000, 40, 5_000_000 // 40, 100, shared=shared, dtype=np.float32)
    arrays["negatives"][..., :30] = 3  # one item with more terms than a task
    loss, gradients = losses.ranking_nce(**cast(arrays, np.float32))
    expected = reference.on_table(True, **arrays, weights=np.ones(3000))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    alone = losses.ranking_nce(**cast(arrays, np.float32))
    assert loss == alone[0] == pytest.approx(expected[0])
    for actual, serial, wanted in zip(gradients, alone[1], expected[1], strict=True):
        np.testing.assert_array_equal(actual, serial)
        assert np.linalg.norm(actual - wanted) < 2e-4 * np.linalg.norm(wanted)


@either_noise
def test_a_sparse_step_takes_no_memory_for_untouched_items(shared, rng):
    arrays = cast(problem(rng, 8, 1, 5_000_000, shared=shared), np.float32)
    arrays["negatives"][..., 0] = 4_999_999  # three digits of the sort
    losses.ranking_nce(**arrays, sparse=True)
    tracemalloc.start()
    _, (_, (rows, _), _) = losses.ranking_nce(**arrays, sparse=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000
    np.testing.assert_array_equal(rows, np.union1d(arrays["positives"], arrays["negatives"]))


def every_draw(p, q, count):
    """Return each possible positive with its negatives, and the probability of that row."""
    ids = np.array(list(itertools.product(range(len(p)), repeat=count + 1)))
    return ids[:, 0], ids[:, 1:], p[ids[:, 0]] * q[ids[:, 1:]].prod(axis=1)


@pytest.mark.parametrize(
    ("count", "mask_hits", "corrected", "expected"),
    [
        (1, False, True, [0.7, 0.2, 0.1]),
        (5, False, True, [0.7, 0.2, 0.1]),
        (5, True, True, [0.842, 0.108, 0.050]),
        (5, False, False, [1 / 3] * 3),
    ],
)
def test_only_corrected_scores_with_hits_kept_are_consistent(count, mask_hits, corrected, expected):
    p = np.array([0.7, 0.2, 0.1])
    positives, negatives, weights = every_draw(p, p, count)

    def function(bias):
        zeros, log_q = np.zeros((len(weights), 1)), np.log(p) * corrected
        arrays = zeros, zeros[:3], bias, positives, negatives, log_q
        loss, gradients = losses.ranking_nce(*arrays, sample_weight=weights, mask_hits=mask_hits)
        return loss, gradients[2]

    fitted = optimize.minimize(function, np.zeros(3), jac=True, tol=1e-9).x
    np.testing.assert_allclose(softmax(fitted), expected, atol=6e-4)


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize(("ranking", "ratio"), [(True, 1 / 3), (False, 3 / 7)])
def test_binary_nce_is_inconsistent_when_the_normaliser_varies(ranking, ratio, count):
    cells, q = np.array([[0, 1], [1, 1]]), np.full(2, 0.5)  # each context's and item's parameter
    draws = [every_draw(softmax(np.log([1, 3])[row]), q, count) for row in cells]
    owners = np.concatenate(
        [row[np.column_stack(draw[:2])] for row, draw in zip(cells, draws, strict=True)]
    )
    weights = np.concatenate([draw[2] for draw in draws])

    def function(log_theta):
        scores = log_theta[owners]
        loss, gradients = ON_SCORES[ranking](
            scores[:, 0], scores[:, 1:], np.log(0.5), np.log(0.5), sample_weight=weights
        )
        return loss, np.bincount(owners.ravel(), np.column_stack(gradients).ravel())

    theta = np.exp(optimize.minimize(function, np.zeros(2), jac=True, tol=1e-10).x)
    assert theta[0] / theta[1] == pytest.approx(ratio, abs=1e-5)


@either_noise
def test_any_container_gives_the_same_result(shared, rng):
    arrays = problem(rng, shared=shared)
    expected = losses.ranking_nce(**arrays)
    for change in (
        np.ndarray.tolist,
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
        lambda x: x.astype(np.uint8) if x.dtype.kind == "i" else x.astype(">f8"),
    ):
        np.testing.assert_equal(
            losses.ranking_nce(**{name: change(x) for name, x in arrays.items()}), expected
        )


@either_loss
@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("positives", lambda x: put(x, 2, 7), r"positives\[2\] is 7, which is out of range"),
        ("negatives", lambda x: put(x, (1, 3), -1), r"negatives\[1, 3\] is -1, which is out"),
        ("negatives", lambda x: x[:, :0], "K = 0"),
        ("negatives", lambda _: [], "K = 0"),
        ("negatives", lambda x: x[1:], r"negatives has shape \(8, 4\)"),
        ("negatives", lambda x: x / 2, "integer ids"),
        ("positives", lambda x: x[:, None], r"positives has shape \(9, 1\)"),
        ("items", lambda x: x.T, r"items has shape \(5, 7\)"),
        ("bias", lambda x: x[1:], r"bias has shape \(6,\)"),
        ("log_q", lambda x: x[1:], r"log_q has shape \(6,\)"),
        ("log_q", lambda x: put(x, 3, -np.inf), "is id 3, whose log_q is -inf, so q = 0"),
        ("log_q", lambda x: put(x, 3, np.nan), "is id 3, whose log_q is nan"),
        ("queries", lambda x: put(x, (4, 1), np.nan), r"queries\[4, 1\] is nan"),
        ("items", lambda x: put(x, (3, 0), np.inf), r"items\[3, 0\] is inf"),
        ("bias", lambda x: put(x, 3, np.nan), r"bias\[3\] is nan"),
        ("sample_weight", lambda _: -np.ones(9), "sample_weight is -1"),
    ],
)
def test_bad_tables_are_refused(ranking, name, change, message, rng):
    arrays = problem(rng)
    with pytest.raises(ValueError, match=message):
        ON_TABLE[ranking](**arrays | {name: change(arrays.get(name))})


def test_an_item_outside_the_batch_may_have_no_noise():
    arrays = [[1.0]], np.zeros((3, 1)), np.zeros(3), [0], [1], [-1, -1, -np.inf]
    assert losses.ranking_nce(*arrays)[0] == pytest.approx(np.log(2))


@either_loss
@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (([0], [[]], 0, 0), "K = 0"),
        (([], np.zeros((0, 2)), 0, 0), "no rows"),
        (([0, 0], [[0]], 0, 0), r"negative has shape \(1, 1\)"),
        (([0], [[0]], [0, 0], 0), r"log_q_positive has shape \(2,\)"),
        (([0], [[0, 0]], 0, [0, -np.inf]), r"log_q_negative\[1\] is -inf, so q = 0"),
        (([0], [[0]], -np.inf, 0), "log_q_positive is -inf, so q = 0"),
        (([np.inf], [[0]], 0, 0), r"positive\[0\] is inf"),
        (([0], [[-np.inf, np.nan]], 0, 0), r"negative\[0, 1\] is nan"),
        (([0], [[0, np.inf]], 0, 0), r"negative\[0, 1\] is inf"),
    ],
)
def test_bad_scores_are_refused(ranking, arrays, message):
    with pytest.raises(ValueError, match=message):
        ON_SCORES[ranking](*arrays)
