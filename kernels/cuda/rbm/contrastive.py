"""Many CD or SML steps of an RBM. All of a step's Gibbs draws are one launch."""

from ...layout import Array
from ...rbm.contrastive import Data, Plan, State
from ..arrays import xp
from ..maths.products import affine
from .centring import centred_step
from .layers import activate, alternate


def contrastive_steps(state: State, plan: Plan, data: Data, board: Array, home: int) -> None:
    """Take a step for each batch of ``data``. The state must be in one part."""
    weights, offsets, last = state.weights, state.offsets, plan.n_gibbs_steps
    layers, width = (weights, state.visible_bias, state.hidden_biases[0]), len(weights)
    table = data.table.view({1: "u1", 4: "f4", 8: "f8"}[data.itemsize])
    for step, rate in enumerate(plan.rates):
        order = data.order[step * plan.batch_size : (step + 1) * plan.batch_size]
        size, clock = len(order), 2 * (plan.first_step + step) * (last + 1)
        count = plan.n_chains or size
        visible, means = state.visible[: size + count], state.moves[: size + count]
        visible[:size, :width] = table[order]
        if not plan.persistent:
            visible[size:] = visible[:size]
        clocks = clock + 1 + plan.persistent, clock + 2 * last + 2, 1
        chains = visible[size:], state.chains[:count]
        alternate(layers, plan.n_hidden, chains, plan.key, clocks, 0)
        affine(visible, 0, weights, layers[2], means)
        activate(means)
        means = (means - offsets.hidden) * state.live
        offsets.hidden[:] += plan.tracking * means[:size].sum(axis=0)
        means[:size] *= -1
        means[size:] *= size / count
        by_visible = size / count * visible[size:].sum(axis=0) - visible[:size].sum(axis=0)
        # `centred_step` takes plain gradients, and subtracts the new offsets' share of them.
        by_weight = visible[:, :width].T @ means + xp.outer(by_visible[:width], offsets.hidden)
        centred_step(
            layers, (by_weight, by_visible, means.sum(axis=0)), offsets, rate, size * plan.l2
        )
