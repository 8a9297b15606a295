"""Chains that cool from independent sites to a model, and the weights that make them exact."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..energy.protocols import DiscreteModel
from ..energy.states import unclamped
from ..kernels.bits.tempering import Path
from ..kernels.layout import Array, padded
from ..kernels.maths.philox import new_key
from ..runtime.blocking import CALL_WORK, Blocking, cut
from ..runtime.interrupts import steps_in_a_call
from ..runtime.memory import require_memory
from ..runtime.rows import Rows, slices
from ..runtime.threads import Threads
from .settings import Settings

_ONE_SIGMA = 0.8413  # This quantile of a normal is one standard deviation above its median.


def starting_fields(model: DiscreteModel, centres: Array) -> Array:
    """Return a base of `Path` for each row of marginals, and then the uniform base."""
    bases = model.mean_field(np.clip(centres, Settings.rarest, 1 - Settings.rarest))
    return np.vstack([bases, np.zeros(bases.shape[1])])


class Part(NamedTuple):
    """Groups of chains on one model. Each group has its own base, or its own clamped row."""

    model: DiscreteModel
    bases: Array
    sizes: Array
    clamps: tuple[Array, Array] | None = None  # These are the rows, and a mask of what is free.


class _Block(NamedTuple):
    """The chains of one call."""

    part: Part
    place: tuple[slice, slice]  # This is their index among the population's states.
    free: Array
    labels: Array
    first: int  # This is the first one's number in the generator.


class Population:
    """The groups of chains of some parts.

    ``states`` and ``sums`` are on the device, a group's chains together, and are as wide as the
    widest model. The mean of a group's weights, which are on the host, is an unbiased estimate of
    Z, or of the total weight of its row's completions. A group is worth about
    ``size / (1 + waste)`` independent chains.
    """

    def __init__(self, parts: Sequence[Part], engine: Threads, rng: np.random.Generator) -> None:
        self.engine, self._rng = engine, rng
        self._beta = 0.0
        self.sizes = sizes = np.concatenate([part.sizes for part in parts])
        device, count = engine.device, int(sizes.sum())
        width = max(part.model.width for part in parts)
        work = f"Running {count:,} chains"
        require_memory(count * (12 * width + 32), work, "Lower n_chains.", device)
        self.groups = np.repeat(np.arange(len(sizes)), sizes)
        self._firsts = np.cumsum(sizes) - sizes
        self.states = device.xp.zeros((count, width), np.float32)
        self.sums = np.zeros_like(self.states)
        self.waste = np.zeros(len(sizes))
        self.log_weights = np.empty(count)
        self._blocks: list[_Block] = []
        top = first = 0
        for part in parts:
            size = self._add(part, top, first)
            top, first = top + size, first + padded(size)
        self._most_steps = min(
            steps_in_a_call(each.part.model.row_work, len(each.labels), device)
            for each in self._blocks
        )
        self.run(np.zeros(1))

    def _add(self, part: Part, top: int, first: int) -> int:
        """Start a part's chains, from row ``top`` and number ``first``. Return their count."""
        model, device = part.model, self.engine.device
        groups, columns = np.repeat(np.arange(len(part.sizes)), part.sizes), slice(model.width)
        rows, free = part.clamps or unclamped(model.states)
        own = slice(top, top + len(groups))
        self.log_weights[own] = model.states.log_totals(part.bases, rows, free)[groups]
        if part.clamps is None:
            free, labels = device.xp.ones((len(groups), model.width), bool), groups
        else:
            self.states[own, columns] = device.put(rows.astype(np.float32)[groups])
            free, labels = device.put(free[groups]), 0 * groups
        least = model.chain_group
        most = min(max(CALL_WORK // model.row_work // Settings.segment_steps, 2 * least - 64), 512)
        blocking = Blocking(least, most, 64).on(device, 8 * model.width, model.row_work)
        for at in cut(len(groups), blocking):
            index = slice(top + at.start, top + at.stop), columns
            self._blocks.append(_Block(part, index, free[at], labels[at], first + at.start))
        return len(groups)

    def run(self, betas: Array) -> None:
        """Sweep once at each inverse temperature."""

        def temper(block: _Block, schedule: Array, key: int) -> None:
            path = Path(block.part.bases, block.labels, schedule, key, block.first)
            chains = block.part.model.temper(self.states[block.place], block.free, path)
            self.states[block.place] = chains.states
            self.sums[block.place] += chains.sums
            self.log_weights[block.place[0]] += self.engine.device.get(chains.log_weights)

        for steps in slices(len(betas), min(self._most_steps, 1024)):
            schedule = np.append(self._beta, betas[steps])
            key = new_key(self._rng)
            self.engine.run([partial(temper, block, schedule, key) for block in self._blocks])
            self._beta = betas[steps][-1]

    def anneal(self, n_steps: int) -> None:
        """Cool to the model itself, resampling the groups whose weights grow uneven."""
        betas = np.linspace(0, 1, n_steps + 1)[1:]
        for steps in slices(n_steps, max(Settings.segment_steps, n_steps // 8)):
            self.run(betas[steps])
            self.resample(most_waste=1)

    def warm(self, rows: Array, betas: Array) -> Array:
        """Take the path backwards from some rows, and return the log Z that each one implies."""
        self.states[:] = self.engine.device.put(rows)
        self._beta = 1.0
        self.log_weights *= -1
        self.run(betas)
        return -self.log_weights

    def log_evidence(self) -> Array:
        """Return the log of each group's mean weight."""
        return np.logaddexp.reduceat(self.log_weights, self._firsts) - np.log(self.sizes)

    def variances(self, values: Array) -> Array:
        """Return each group's variance of a value for each chain."""
        gaps = values - (np.add.reduceat(values, self._firsts) / self.sizes)[self.groups]
        return np.add.reduceat(gaps**2, self._firsts) / np.maximum(self.sizes - 1, 1)

    def robust_variance(self, logs: Array) -> float:
        """Return the variance of some log-weights within the groups, by their upper quantile.

        A few chains that stick in light modes, or stray into heavy ones, would set the plain one.
        """
        ordered, sizes = logs[np.lexsort((logs, self.groups))], self.sizes
        medians = (
            ordered[self._firsts + (sizes - 1) // 2] + ordered[self._firsts + sizes // 2]
        ) / 2
        rises = (ordered - medians[self.groups]) * (1 + 1 / sizes)[self.groups]
        return float(np.quantile(rises, _ONE_SIGMA) ** 2)

    def resample(self, most_waste: float = -1) -> None:
        """Resample each group whose weights' relative variance is above ``most_waste``."""
        evidence = self.log_evidence()[self.groups]
        # The mean of huge log-weights is too coarse to make the ratios add up to the sizes.
        tops = np.maximum.reduceat(self.log_weights, self._firsts)
        ratios = np.exp(self.log_weights - tops[self.groups])
        ratios *= (self.sizes / np.add.reduceat(ratios, self._firsts))[self.groups]
        waste = np.add.reduceat(ratios**2, self._firsts) / self.sizes - 1
        self.waste += waste * (waste > most_waste)
        if (uneven := (waste > most_waste)[self.groups]).any():
            phases = self._rng.uniform(0.001, 0.999, len(self.sizes))  # systematic resampling
            edges = np.floor(np.cumsum(np.where(uneven, ratios, 1)) + phases[self.groups])
            parents = np.repeat(np.arange(len(edges)), np.diff(edges, prepend=0).astype(int))
            self.states = self.states[self.engine.device.put(parents)]
            self.log_weights = np.where(uneven, evidence, self.log_weights)

    def keep_the_likelier(self, other: "Population") -> None:
        """Take another annealed population's chains for the groups where it is clearly better."""
        better = other.log_evidence() - self.log_evidence() > Settings.clear_lead
        taken = self.engine.device.put(better[self.groups])
        self.states = np.where(taken[:, None], other.states, self.states)
        self.log_weights = np.where(better[self.groups], other.log_weights, self.log_weights)
        self.waste = np.where(better, other.waste, self.waste)


def typical_states(model: DiscreteModel, engine: Threads, rng: np.random.Generator) -> Rows:
    """Return rough draws, on the host, to stand in for a model's unknown data."""
    uniform = starting_fields(model, np.full((1, model.states.n_features), 0.5))[1:]
    population = Population([Part(model, uniform, np.array([4 * Settings.probes]))], engine, rng)
    population.run(np.linspace(0, 1, Settings.look_steps))
    return Rows(engine.device.get(population.states))
