"""The check of generalised pseudolikelihood against the slow reference, for either device."""

import numpy as np

from zfree_fast.objectives.bit_flips import SubsetConditionals

from ..cases import assert_close, assert_gradients, model_of, random_model, ready
from ..reference import models as reference


def check_blocks(device, kind, rng, shape, lengths, scale, dtype):
    rows, width, n_hidden = shape
    slow = random_model(rng, kind, width, scale, dtype, n_hidden)
    X, weights = rng.random((rows, width)) < 0.4, rng.random(rows)
    blocks = [rng.permutation(width)[:length] for length in lengths]
    model, objective = (
        model_of(ready(slow, kind), device, dtype),
        SubsetConditionals(blocks, device),
    )
    losses, expected = reference.block_sums(slow, blocks, X, weights)
    reach = max(1, np.abs(slow.log_p(1.0 * X)).max() / 2, scale) * len(blocks)
    assert_close(device.get(objective.block_losses(model, device.put(X))), losses, dtype, reach)
    loss, gradients = objective.block_sums(model, device.put(X), device.put(weights))
    assert_close(loss, weights @ losses, dtype, reach * rows)
    assert_gradients(model, gradients, expected, dtype, reach * rows**0.5)
