"""An RBM's conditionals, free energy and Gibbs chains."""

from ..jit import ZERO, kernel, subroutine
from ..layout import Array
from ..maths.functions import sigmoid, softplus
from ..maths.philox import bernoulli, uniforms
from ..maths.products import affine, bits_affine
from ..maths.simd import LANES, PANEL, full, lane_numbers, load, store, to_float, total, where

Layers = tuple[Array, Array, Array]  # weights (visible by hidden), visible and hidden biases


@kernel
def activate(fields: Array) -> None:
    """Replace each field by its sigmoid."""
    for row in range(len(fields)):
        for column in range(0, fields.shape[1], LANES):
            store(fields, (row, column), sigmoid(load(fields, (row, column), LANES)))


@kernel
def softplus_sums(fields: Array, width: int, out: Array) -> None:
    """Write each row's sum of softplus over its first ``width`` fields."""
    lane = to_float(lane_numbers(LANES), fields)
    for row in range(len(fields)):
        sums = full(fields, 0, LANES)
        for column in range(0, width, LANES):
            sums += where(lane < width - column, softplus(load(fields, (row, column), LANES)), 0)
        out[row] = total(sums)


@subroutine
def draw(fields: Array, columns: tuple[int, int], key: int, step: int, first: int) -> None:
    """Replace some columns' log-odds by bits, for the chains numbered from ``first``."""
    for row in range(len(fields)):
        for column in range(columns[0], columns[1], PANEL):
            uniform = uniforms(key, step, first + row, column, fields)
            store(fields, (row, column), bernoulli(load(fields, (row, column), PANEL), uniform))


@kernel
def gibbs_steps(
    layers: Layers,
    n_hidden: int,
    states: tuple[Array, Array],
    key: int,
    steps: tuple[int, int],
    first: int,
) -> None:
    """Draw the hidden states, then the visible ones, once for each step in ``range(*steps)``."""
    weights, visible_bias, hidden_bias = layers
    visible, hidden = states
    for step in range(steps[0], steps[1]):
        affine(visible, ZERO, weights, hidden_bias, hidden)
        draw(hidden, (ZERO, n_hidden), key, 2 * step, first)
        bits_affine(hidden, n_hidden, weights, visible_bias, visible, ZERO)
        draw(visible, (ZERO, len(weights)), key, 2 * step + 1, first)
