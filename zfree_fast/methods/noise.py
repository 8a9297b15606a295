"""NCE's noise: the default for bits or for real rows, a fitted model, or a user's object."""

import inspect
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self, cast

import numpy as np
from scipy.special import logit
from sklearn.utils.validation import check_is_fitted

from ..inputs.cells import folded
from ..inputs.codings import BitCoding
from ..inputs.labels import fitted_labels, require_same_columns
from ..inputs.levels import Levels, by_column, in_levels, two_valued
from ..inputs.tables import Table, read_table
from ..kernels.device import Device
from ..kernels.layout import Array, padded
from ..kernels.maths.philox import new_key
from ..kernels.maths.simd import PANEL
from ..mcmc.distribution import Distribution
from ..mcmc.partition import Annealing
from ..objectives.nce import POOL_CELLS, NoiseDistribution, log_q_of
from ..runtime.memory import require_memory
from ..runtime.rows import Generated, Rows, slices, to_bits
from ..runtime.threads import Threads
from .job import Job

_MOST_STATES = 1 << 22  # A list of up to this many states can take the place of a sample.


@dataclass
class GivenNoise:
    """Any object with ``sample`` and ``log_likelihood``. Bits reach it as the data's ``levels``."""

    noise: Any
    width: int
    levels: Levels | None = None

    def draws(self, count: int, rng: np.random.Generator) -> Rows:
        """Return some draws, seeded if the noise takes a seed."""
        seeded = "random_state" in inspect.signature(self.noise.sample).parameters
        seed = {"random_state": int(rng.integers(1 << 31))} if seeded else {}
        draws = self.noise.sample(count, **seed)
        levels = self.levels
        values = f"values, each one of its levels in {levels}" if levels else "finite values"
        wanted = f"noise.sample({count}) must return {count} rows of {self.width} {values}"
        try:
            if (table := read_table(draws)).is_numeric:
                table.finite_range()
            rows = two_valued(table, levels)[0] if levels else Rows(table.values)
        except ValueError as error:
            raise ValueError(f"{wanted}.") from error
        if table.values.shape != (count, self.width):
            raise ValueError(f"{wanted}, but its result has shape {table.values.shape}.")
        return rows

    def log_q(self, block: Array) -> Array:
        """Return each row's log-probability or log-density."""
        values = in_levels(block > 0.5, self.levels) if self.levels else block
        log_q = np.asarray(self.noise.log_likelihood(values), np.float64)
        if log_q.shape != (len(block),):
            raise ValueError(
                f"noise.log_likelihood must return one value a row, but for {len(block)} rows its "
                f"result has shape {log_q.shape}."
            )
        ceiling = 0.5 if self.levels else np.inf  # This leaves room for an estimated log Z.
        if len(wrong := log_q[~(log_q < ceiling)]):
            raise ValueError(
                f"noise.log_likelihood returned {wrong[0]}, which is not the log of a probability."
            )
        return log_q

    def checked(self, rows: Rows, names: list[Any] | None, rng: np.random.Generator) -> Self:
        """Return this noise, if it could have drawn every row that counts, and its own draws."""
        require_same_columns(names, fitted_labels(self.noise), "noise")
        draws = self.draws(64, rng).take(slice(None))

        def impossible(own: Rows) -> list[int]:
            for index in own.chunks():
                wrong = np.isinf(self.log_q(own.take(index))) & (own.shares(index, 1) > 0)
                if wrong.any():
                    return [own.first + index.start + int(wrong.argmax())]
            return []

        if found := rows.reduce(impossible):
            among = "'s rows of positive weight" * (rows.weights is not None and all(rows.weights))
            raise ValueError(
                f"noise gives zero probability to row {found[0]} of X{among}, and NCE needs noise "
                "wherever there are data. Smooth the noise, or use the default."
            )
        if np.isinf(self.log_q(draws)).any():
            raise ValueError("noise.log_likelihood gives zero probability to one of its own draws.")
        return self


class Source(Protocol):
    """Noise in the data's own units."""

    def draws(self, count: int, rng: np.random.Generator, /) -> Rows:
        """Return some draws."""

    def log_q(self, block: Array, /) -> Array:
        """Return each row's log-probability or log-density."""


def _over_bits(noise: NoiseDistribution, width: int, device: Device) -> NoiseDistribution:
    """Return noise whose fixed sample is every state, if that is no dearer, since it is exact."""

    def fixed(n_draws: int, data: Rows) -> tuple[Rows, float]:
        if 1 << width > min(n_draws, _MOST_STATES):
            return noise.fixed(n_draws, data)
        bits = to_bits(np.arange(1 << width), width)
        weights = np.exp(device.get(log_q_of(noise.log_q, Rows(bits), device)))
        return Rows(bits, weights), float(weights.sum())

    return noise._replace(fixed=fixed)


def independent_bits(
    marginals: Array, device: Device, rng: np.random.Generator
) -> NoiseDistribution:
    """Return noise with these marginals, which are strictly between 0 and 1."""
    width, log_all_off = len(marginals), float(np.log1p(-marginals).sum())
    fields = device.pad(logit(marginals), np.float32)
    # A Gibbs sweep over a graph with no edges draws every bit independently.
    pattern = device.ising.pattern(np.zeros(width + 1, np.intp), np.empty(0, np.int32))
    no_edges = *pattern, device.xp.zeros(0, np.float32)
    n_at_once = padded(max(1, device.scratch_cells // width))

    def bits(key: int, index: slice) -> Array:
        first = index.start // PANEL * PANEL
        out = device.xp.empty((index.stop - first, width), bool)
        for part in slices(len(out), n_at_once):
            spins = device.zeros(width, part.stop - part.start, np.float32)
            device.ising.graph_sweeps(
                no_edges, fields[:width], spins, key, (0, 1), first + part.start
            )
            out[part] = device.products.transposed(spins)[: part.stop - part.start, :width] > 0.5
        return out[index.start - first :]

    def draw(count: int) -> tuple[Array, Array]:
        return bits(new_key(rng), slice(0, count)), device.xp.ones(count)

    def fixed(count: int, data: Rows) -> tuple[Rows, float]:
        key = new_key(rng)
        table = Generated((count, len(marginals)), lambda index: device.get(bits(key, index)))
        return Rows(data.colocated(table)).held().merged(), 1.0

    def log_q(block: Array) -> Array:
        sums = device.xp.full(len(block), log_all_off)
        device.products.add_row_dots(device.pad(block, np.float32), fields, sums)
        return sums

    return _over_bits(NoiseDistribution(draw, log_q, fixed), len(marginals), device)


class _Fitted:
    """One of this package's models, which is asked for bits and keeps its chains between calls."""

    def __init__(
        self, noise: Any, table: Table, levels: Levels, rng: np.random.Generator, engine: Threads
    ) -> None:
        fitted, own = noise._current(engine.device)
        if own.width != (width := table.values.shape[1]):
            raise ValueError(f"noise is a model of {own.width} columns, but X has {width}.")
        require_same_columns(table.names, fitted.labels, "noise")
        pairs = by_column(cast(BitCoding, own.coding).levels, width), by_column(levels, width)
        self._swapped = np.array(
            [[*map(folded, a)] == [*map(folded, b[::-1])] for a, b in zip(*pairs, strict=True)]
        )
        self._draw = own.sampler(rng, engine)
        self._energies = partial(engine.energies, own.exact)
        self._log_z = noise._log_partition(fitted, own, Annealing(), engine).value

    def draws(self, count: int, _rng: np.random.Generator) -> Rows:
        return Rows(self._draw(count) ^ self._swapped)

    def log_q(self, bits: Array) -> Array:
        return -self._energies(Rows(bits ^ self._swapped)) - self._log_z


def given_bits(
    table: Table, rows: Rows, levels: Levels, keep: Array, job: Job
) -> NoiseDistribution:
    """Return a user's noise on the columns in ``keep``. The others are constant in ``rows``."""
    noise, rng, own = job.noise, job.stream(), None
    if hasattr(noise, "_current"):
        check_is_fitted(noise, msg="noise is an unfitted %(name)s. Fit it first.")
        own = noise._current(job.device)[1]
    source: Source
    if isinstance(own, Distribution) and isinstance(own.coding, BitCoding):
        source = _Fitted(noise, table, levels, rng, job.engine)
    else:
        source = GivenNoise(noise, rows.width, levels).checked(rows, table.names, rng)
    device = job.device
    usual = rows.means() > 0.5
    width = int(keep.sum())

    def draw(count: int) -> tuple[Array, Array]:
        bits = source.draws(count, rng).take(slice(None))
        allowed = (bits == usual)[:, ~keep].all(axis=1)
        return device.put(bits[:, keep]), device.put(allowed.astype(np.float64))

    def log_q(block: Array) -> Array:
        bits = np.tile(usual, (len(block), 1))
        bits[:, keep] = device.get(block)
        return device.put(source.log_q(bits))

    def fixed(count: int, _data: Rows) -> tuple[Rows, float]:
        advice = "Lower n_negatives, or use the default noise, which is not stored."
        require_memory(count * (width + 24), f"A sample of {count:,} draws of noise", advice)
        bits, weights = np.empty((count, width), bool), np.empty(count)
        for index in slices(count, max(1, POOL_CELLS // width)):
            bits[index], weights[index] = map(device.get, draw(index.stop - index.start))
        if not weights.any():
            raise ValueError(
                "No draw of the noise agrees with the constant columns of X. Drop those columns, "
                "or use the default noise."
            )
        return Rows(bits, weights).merged(), float(weights.mean())

    return _over_bits(NoiseDistribution(draw, log_q, fixed), width, device)
