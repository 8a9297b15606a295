"""NCE's ``noise`` argument for binary data: the default, a fitted model, or a user's object."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.utils.validation import check_is_fitted

from ..data.levels import Levels, in_levels, two_valued
from ..data.memory import require_memory
from ..data.rows import Generated, Rows, slices, to_bits
from ..data.tables import Table, meaning, read_table
from ..engines.threads import Threads
from ..kernels.devices import Device
from ..kernels.layout import Array
from ..kernels.simd import PANEL
from ..models.graphs import Graph
from ..models.ising import GraphIsing
from ..objectives.nce import POOL_CELLS, Noise, log_q_of
from ..solvers.minibatch import new_key
from . import user_noise
from .binary import BinaryModel
from .density import Annealing

_MOST_STATES = 1 << 22
_FEWER = "Lower n_negatives, or use the default noise, which is not stored."


def _over_bits(noise: Noise, width: int, device: Device) -> Noise:
    """Return noise whose fixed sample is every state, if that is no dearer, since it is exact."""

    def fixed(n_draws: int, data: Rows) -> tuple[Rows, float]:
        if 1 << width > min(n_draws, _MOST_STATES):
            return noise.fixed(n_draws, data)
        bits = to_bits(np.arange(1 << width), width)
        weights = np.exp(device.get(log_q_of(noise.log_q, Rows(bits), device)))
        return Rows(bits, weights), float(weights.sum())

    return noise._replace(fixed=fixed)


def independent_bits(rates: Array, device: Device, rng: np.random.Generator) -> Noise:
    """Return noise with these rates, which are strictly between 0 and 1."""
    graph, none = Graph(len(rates), np.empty((0, 2)), device), device.xp.zeros(0, np.float32)
    model, log_all_off = GraphIsing(graph, none, logit(rates)), float(np.log1p(-rates).sum())

    def bits(key: int, index: slice) -> Array:
        first = index.start // PANEL * PANEL
        start = device.xp.zeros((len(rates), index.stop - first), bool).T
        return model.gibbs(start, key, 1, first)[index.start - first :] > 0.5

    def draw(count: int) -> tuple[Array, Array]:
        return bits(new_key(rng), slice(0, count)), device.xp.ones(count)

    def fixed(count: int, data: Rows) -> tuple[Rows, float]:
        key = new_key(rng)
        table = Generated((count, len(rates)), lambda index: device.get(bits(key, index)))
        return Rows(data.beside(table)).held().merged(), 1.0

    def log_q(block: Array) -> Array:
        sums = device.xp.full(len(block), log_all_off)
        device.products.add_row_dots(device.pad(block, model.dtype), model.fields, sums)
        return sums

    return _over_bits(Noise(draw, log_q, fixed), len(rates), device)


class _Fitted:
    """One of this package's models, which is asked for bits and keeps its chains between calls."""

    def __init__(
        self,
        noise: BinaryModel,
        table: Table,
        levels: Levels,
        engine: Threads,
        rng: np.random.Generator,
    ) -> None:
        check_is_fitted(noise, msg="noise is an unfitted %(name)s. Fit it first.")
        model, width = noise._model(engine.device, np.float64), table.values.shape[1]
        if model.width != width:
            raise ValueError(f"noise is a model of {model.width} columns, but X has {width}.")
        user_noise.check_names(noise, table.names)
        self._swapped = list(map(meaning, noise._levels())) == list(map(meaning, levels[::-1]))
        self._draw, self._energies = noise._sampler(engine, rng), partial(engine.energies, model)
        self._log_z = noise._log_partition(model, Annealing(), engine).value

    def draw(self, count: int) -> Array:
        return self._draw(count) ^ self._swapped

    def log_q(self, bits: Array) -> Array:
        return -self._energies(Rows(bits ^ self._swapped)) - self._log_z


@dataclass
class _Foreign:
    """Any object with ``sample`` and ``log_likelihood``, which work in the data's two values."""

    noise: Any
    width: int
    levels: Levels
    rng: np.random.Generator

    def draw(self, count: int) -> Array:
        draws = user_noise.sample(self.noise, count, self.rng)
        wanted = f"noise.sample({count}) must return {count} rows of {self.width} values"
        try:
            bits = two_valued(read_table(draws), self.levels, [])[0].take(slice(None))
        except ValueError as error:
            raise ValueError(f"{wanted}, each {self.levels[0]!r} or {self.levels[1]!r}.") from error
        if bits.shape != (count, self.width):
            raise ValueError(f"{wanted}, but its result has shape {bits.shape}.")
        return bits

    def log_q(self, bits: Array) -> Array:
        # The ceiling leaves room for an estimated normaliser.
        return user_noise.log_likelihood(self.noise, in_levels(bits, self.levels), ceiling=0.5)


def given_noise(
    noise: Any,
    table: Table,
    rows: Rows,
    levels: Levels,
    keep: Array,
    engine: Threads,
    rng: np.random.Generator,
) -> Noise:
    """Return a user's noise on the columns in ``keep``. The others are constant in ``rows``."""
    source: _Fitted | _Foreign
    if isinstance(noise, BinaryModel):
        source = _Fitted(noise, table, levels, engine, rng)
    else:
        source = _Foreign(noise, rows.width, levels, rng)
        user_noise.check_cover(lambda block: source.log_q(block > 0.5), rows, source.draw(64))
    device, usual, width = engine.device, rows.means() > 0.5, int(keep.sum())

    def draw(count: int) -> tuple[Array, Array]:
        bits = source.draw(count)
        allowed = (bits == usual)[:, ~keep].all(axis=1)
        return device.put(bits[:, keep]), device.put(allowed.astype(np.float64))

    def log_q(block: Array) -> Array:
        bits = np.tile(usual, (len(block), 1))
        bits[:, keep] = device.get(block)
        return device.put(source.log_q(bits))

    def fixed(count: int, _data: Rows) -> tuple[Rows, float]:
        require_memory(count * (width + 24), f"A sample of {count:,} draws of noise", _FEWER)
        bits, weights = np.empty((count, width), bool), np.empty(count)
        for index in slices(count, max(1, POOL_CELLS // width)):
            bits[index], weights[index] = map(device.get, draw(index.stop - index.start))
        if not weights.any():
            raise ValueError(
                "No draw of the noise agrees with the constant columns of X. Drop those columns, "
                "or use the default noise."
            )
        return Rows(bits, weights).merged(), float(weights.mean())

    return _over_bits(Noise(draw, log_q, fixed), width, device)
