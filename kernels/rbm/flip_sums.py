"""The whole of an RBM's bit-flip loss on a block of rows, in one call."""

import numpy as np

from ..bits.links import apply_link
from ..carving import carve, panels
from ..jit import ZERO, kernel
from ..layout import Array, empty, read_only
from ..maths.bit_products import expand
from ..maths.dense import transpose
from ..maths.products import add_transposed_product, affine
from ..maths.simd import LANES, PANEL, add_to, load
from .flips import PAIR, flip_gradients, flip_odds
from .layers import Layers


@kernel
def _flip_sums(
    link: int,
    layers: Layers,
    growth: Array,
    n_hidden: int,
    limit: float,
    bits: Array,
    shares: Array,
    memory: Array,
    losses: Array,
    gradients: Layers,
) -> None:
    weights, visible, hidden = layers
    by_weight, by_visible, by_hidden = gradients
    n_rows, width = bits.shape
    states, memory = carve(memory, n_rows, width)
    slopes, memory = carve(memory, n_rows, width)
    by_site, memory = carve(memory, len(visible), n_rows)
    fields, memory = carve(memory, n_rows, n_hidden)
    by_field, memory = carve(memory, n_rows, n_hidden)
    terms, _ = carve(memory, (n_rows + LANES - 1) // LANES, len(hidden) // 2 * PAIR)

    expand(bits, states)
    affine(states, ZERO, weights, hidden, fields)
    flip_odds(n_hidden, limit, growth, visible, states, fields, terms, slopes)
    apply_link(link, width, states, shares, slopes, losses, by_visible)
    transpose(slopes, n_rows, width, by_site)
    for site in range(width):
        for row in range(n_rows, (n_rows + LANES - 1) & -LANES):
            by_site[site, row] = 0
    cells = by_field.reshape(-1)
    for cell in range(len(cells)):
        cells[cell] = 0
    flip_gradients(n_hidden, limit, growth, fields, by_site, by_weight, by_field)
    add_transposed_product(states, ZERO, by_field, by_weight)
    for row in range(n_rows):
        for column in range(0, len(hidden), PANEL):
            add_to(by_hidden, column, load(by_field, (row, column), PANEL))
    for column in range(np.uint64(n_hidden), np.uint64(len(hidden))):
        by_hidden[column] = 0
    for site in range(width):
        for column in range(np.uint64(n_hidden), np.uint64(len(hidden))):
            by_weight[site, column] = 0


def flip_sums(
    link: int,
    layers: Layers,
    growth: Array,
    n_hidden: int,
    limit: float,
    bits: Array,
    weights: Array,
) -> tuple[Array, Layers]:
    """Return each row's bit-flip loss, and the weighted sum's gradient by the padded layers.

    ``growth`` is from `fill_growth`, and no weight's magnitude is above ``limit``.
    """
    n_rows, width = bits.shape
    dtype, n_visible, n_units = growth.dtype, len(layers[1]), len(layers[2])
    height = 2 * n_rows * (n_visible + n_units) // PANEL + n_visible * panels(n_rows)
    height += -(-n_rows // LANES) * panels(n_units // 2 * PAIR)
    memory, losses = empty(height, PANEL, dtype), np.empty(n_rows)
    gradients = empty(width, n_units, dtype), np.zeros(n_visible, dtype), np.zeros(n_units, dtype)
    bits, shares = read_only(bits, np.uint8), weights.astype(dtype)
    _flip_sums(link, layers, growth, n_hidden, limit, bits, shares, memory, losses, gradients)
    return losses, gradients
