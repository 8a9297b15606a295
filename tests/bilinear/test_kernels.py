"""The log-bilinear model's steps and predictions, against dense float64 ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zfree_fast import AliasSampler
from zfree_fast.bilinear.adagrad import AdagradSteps, Negatives
from zfree_fast.bilinear.model import for_kernels, stack, unstack
from zfree_fast.bilinear.predictions import Scorer
from zfree_fast.kernels.device import CPU
from zfree_fast.kernels.nce.adagrad import DECAY
from zfree_fast.kernels.nce.bilinear import ALL, OWN, SHARED, Pairs, blend
from zfree_fast.kernels.nce.links import NceOptions
from zfree_fast.runtime.rows import slices
from zfree_fast.runtime.threads import Threads

from ..cases import assert_close, keys, rngs, sizes
from ..reference import bilinear as reference
from .checks import check_cosines, check_ranking, random_embeddings


@pytest.mark.parametrize("sharing", [OWN, SHARED, ALL])
@given(
    rng=rngs,
    shape=st.tuples(sizes(70), sizes(200), st.integers(1, 3)),
    count=sizes(40),
    batch_size=sizes(300),
    ranking=st.booleans(),
    key=keys,
)
def test_steps_match_the_reference(sharing, rng, shape, count, batch_size, ranking, key):
    model, (n_items, _, n_columns) = random_embeddings(rng, *shape), shape
    n_rows, sampler = rng.integers(1, 3 * batch_size + 1), AliasSampler(rng.random(n_items) + 0.1)
    ids, targets = rng.integers(-1, 5, (n_rows, n_columns)), rng.integers(n_items, size=n_rows)
    weights, order = rng.uniform(0.1, 2, n_rows).astype(np.float32), rng.permutation(n_rows)
    noise = Negatives(NceOptions(ranking, False, count), sharing, sampler._table, sampler.log_q)
    if sharing == ALL:
        noise = Negatives(NceOptions(True, True, n_items), ALL, sampler._table, np.zeros(n_items))
    pairs = Pairs(np.int32(np.where(ids < 0, -1, ids + n_items)), np.int32(targets))
    with Threads(3) as engine:
        steps = AdagradSteps(model, pairs, noise, batch_size, engine)
        steps.penalise(2.0, steps.count_ids(order), n_rows)
        loss = steps.epoch(order, weights, 0.3, key)

    decays = np.split(steps.table[:-n_columns, DECAY], [n_items])
    squares, expected = [np.ones(len(each)) for each in model], 0.0
    for step, batch in enumerate(slices(n_rows, batch_size)):
        parts = []
        for group, index in enumerate(slices(len(order[batch]), steps.shape.height)):
            rows = order[batch][index]
            draws = (len(rows), count) if sharing == OWN else (count,)
            negatives = reference.alias_draws(sampler._table, key, step, group, np.prod(draws))
            negatives = np.arange(n_items) if sharing == ALL else negatives.reshape(draws)
            data = ids[rows], targets[rows], np.float64(weights[rows]), negatives, noise.log_q
            parts.append(reference.sums(model, noise.options, *data))
        part_loss, *gradients, of_items, of_contexts = map(sum, zip(*parts, strict=True))
        gradients[0] += (of_items * decays[0])[:, None] * model.items
        gradients[2] += (of_contexts * decays[1])[:, None] * model.contexts
        for arrays in zip(model, squares, gradients, strict=True):
            reference.adagrad(*arrays, 0.3)
        expected += part_loss / weights.sum()
    assert_close(loss, expected, np.float32)
    for actual, wanted in zip(
        unstack(steps.table, shape[1], n_items, n_columns), model, strict=True
    ):
        assert_close(actual, wanted, np.float32, 5)


@given(rngs, sizes(40), sizes(100), st.floats(0, 1))
def test_blend(rng, n_rows, width, share):
    table, average = (stack([rng.normal(size=(n_rows, width))]) for _ in range(2))
    expected = share * table + (1 - share) * average
    blend(table, share, average)
    assert_close(average, expected, np.float32)


@given(rngs, sizes(700), sizes(100), sizes(70), st.sampled_from([0, 1, 1e4]), st.floats(0, 1))
def test_predictions_match_the_reference(rng, n_items, width, n_rows, scale, share):
    parameters = random_embeddings(rng, n_items, width, 2, scale)
    ids = rng.integers(-1, 5, (n_rows, 2), np.int32)
    scorer = Scorer.of_contexts(for_kernels(parameters), ids, Threads(1))
    log_p, p = scorer.distributions(as_logs=True), scorer.distributions(as_logs=False)
    assert_close(log_p, reference.log_p(*parameters, ids), np.float32, max(1, scale))
    assert_close(p, np.exp(log_p), np.float64)
    np.testing.assert_allclose(p.sum(axis=1), 1, rtol=1e-10)

    alone = Scorer.of_contexts(for_kernels(parameters), ids[:1], Threads(1)).distributions(
        as_logs=True
    )
    np.testing.assert_array_equal(alone, log_p[:1])

    items = rng.integers(n_items, size=n_rows, dtype=np.int32)
    assert_close(scorer.log_p(items), log_p[np.arange(n_rows), items], np.float32)
    check_ranking(CPU, rng, parameters, ids, share)
    check_cosines(CPU, rng, parameters)
