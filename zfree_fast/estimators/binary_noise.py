"""NCE's ``noise`` argument for binary data: the default, a fitted model, or a user's object."""

import inspect
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.utils.validation import check_is_fitted

from ..data.levels import Levels, in_levels, two_valued
from ..data.rows import Rows, slices
from ..data.tables import Table, meaning, read_table
from ..engines.threads import Threads
from ..kernels.devices import Device
from ..kernels.layout import Array
from ..models.graphs import Graph
from ..models.ising import GraphIsing
from ..objectives.nce import POOL_CELLS, Noise
from ..solvers.minibatch import new_key
from .binary import BinaryModel


def independent_bits(rates: Array, device: Device, rng: np.random.Generator) -> Noise:
    """Return noise with these rates, which are strictly between 0 and 1."""
    graph, none = Graph(len(rates), np.empty((0, 2)), device), device.xp.zeros(0, np.float32)
    model, log_all_off = GraphIsing(graph, none, logit(rates)), float(np.log1p(-rates).sum())

    def draw(count: int) -> tuple[Array, Array]:
        start = device.xp.zeros((len(rates), count), bool).T
        return model.gibbs(start, new_key(rng), 1, 0) > 0.5, device.xp.ones(count)

    def log_q(block: Array) -> Array:
        sums = device.xp.full(len(block), log_all_off)
        device.products.add_row_dots(device.pad(block, model.dtype), model.fields, sums)
        return sums

    return Noise(draw, log_q)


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
        names = list(getattr(noise, "feature_names_in_", ()))
        if names and table.names and names != table.names:
            raise ValueError("noise was fitted on other columns than X's, or in another order.")
        self._swapped = list(map(meaning, noise._levels())) == list(map(meaning, levels[::-1]))
        self._draw, self._energies = noise._sampler(engine, rng), partial(engine.energies, model)
        self._log_z = noise._log_partition(model, engine).value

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
        seeded = "random_state" in inspect.signature(self.noise.sample).parameters
        seed = {"random_state": int(self.rng.integers(1 << 31))} if seeded else {}
        draws = self.noise.sample(count, **seed)
        wanted = f"noise.sample({count}) must return {count} rows of {self.width} values"
        try:
            bits = two_valued(read_table(draws), self.levels, [])[0].take(slice(None))
        except ValueError as error:
            raise ValueError(f"{wanted}, each {self.levels[0]!r} or {self.levels[1]!r}.") from error
        if bits.shape != (count, self.width):
            raise ValueError(f"{wanted}, but its result has shape {bits.shape}.")
        return bits

    def log_q(self, bits: Array) -> Array:
        values = np.asarray(self.noise.log_likelihood(in_levels(bits, self.levels)), np.float64)
        if values.shape != (len(bits),):
            raise ValueError(
                f"noise.log_likelihood must return one value a row, but for {len(bits)} rows its "
                f"result has shape {values.shape}."
            )
        if not (values < 0.5).all():  # with room for an estimated normaliser
            raise ValueError(
                f"noise.log_likelihood returned {values[~(values < 0.5)][0]}, which is not the log "
                "of a probability."
            )
        return values

    def check(self, rows: Rows) -> None:
        """Raise unless the noise could have drawn every row that counts, and its own draws."""
        for index in slices(len(rows), max(1, POOL_CELLS // self.width)):
            impossible = np.isinf(self.log_q(rows.take(index) > 0.5)) & (rows.shares(index, 1) > 0)
            if impossible.any():
                raise ValueError(
                    f"noise gives zero probability to row {index.start + impossible.argmax()} of "
                    "X, and NCE needs noise wherever there are data. Smooth the noise, or use the "
                    "default."
                )
        if np.isinf(self.log_q(self.draw(64))).any():
            raise ValueError("noise.log_likelihood gives zero probability to one of its own draws.")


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
        source.check(rows)
    device, usual = engine.device, rows.means() > 0.5

    def draw(count: int) -> tuple[Array, Array]:
        bits = source.draw(count)
        allowed = (bits == usual)[:, ~keep].all(axis=1)
        return device.put(bits[:, keep]), device.put(allowed.astype(np.float64))

    def log_q(block: Array) -> Array:
        bits = np.tile(usual, (len(block), 1))
        bits[:, keep] = device.get(block)
        return device.put(source.log_q(bits))

    return Noise(draw, log_q)
