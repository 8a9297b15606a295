"""A weighted sample of a model, which keeps even its rare modes and can follow a tilt."""

from typing import NamedTuple, cast

import numpy as np
from scipy.special import softmax

from ..energy.enumeration import BitEnumeration
from ..energy.protocols import BinaryModel, ChainModel
from ..kernels.layout import Array
from ..runtime.rows import Rows, slices
from ..runtime.threads import Threads
from .bases import BaseDistributions, picks
from .population import Population

_STATE_WORK = 8  # Enumeration costs this many multiplications for each state and unit.
_EXACT_ESS = 1e7  # In float32, a list of every state is as precise as this many draws.
_LEAST_WORK = 1 << 29
_USUAL_SWEEPS = 1 << 15  # A sample's chains take about this many sweeps in all.
_CAREFUL_FACTOR = 6  # A careful sample takes this many times the work.
_EVENNESS = 0.05  # Exact draws make each bit uniform with this chance, to reach rare modes.
_MOST_SNAPSHOTS = 6  # A chain that keeps no sums is averaged over up to this many states.
_LEAST_CHAINS = 256
_MOST_CHAINS = 8192
_LEAST_STEPS = 24
_USUAL_STEPS = 96
_MOST_STEPS = 1024


def usual_work(model: ChainModel, *, careful: bool) -> int:
    """Return the multiplications that a check or a correction may take."""
    return max(_LEAST_WORK, _USUAL_SWEEPS * model.row_work) * (_CAREFUL_FACTOR if careful else 1)


def _enumerating_work(model: ChainModel) -> float:
    if not (model.states.are_few and model.states.has_mean):
        return np.inf
    narrow, wide = sorted((model.width, model.n_hidden or model.width))
    return _STATE_WORK * (wide if model.n_hidden else 1) * 2**narrow


class FeatureMeans(NamedTuple):
    """Each feature's probability of being on in each chain, on the host."""

    latest: Array  # in the last sweep, until the chains next run
    average: Array  # over some sweeps


class WeightedSample:
    """Chains from about ``work`` multiplications, or every state of a tiny model.

    They start at exact draws if that is affordable, and are otherwise annealed. If it is to be
    ``confirmed``, that is slower, and the modes that it finds are weighed again.
    """

    def __init__(
        self,
        model: ChainModel,
        centres: Array,
        work: float,
        engine: Threads,
        rng: np.random.Generator,
        *,
        confirmed: bool = False,
    ) -> None:
        self._model = model
        self._device = engine.device
        self._rng = rng
        self._chains: Population | None = None
        self._log_z_variance = 0.0
        states = model.states.listed()
        self.is_exact = bool(states is not None or _enumerating_work(model) <= work)
        if states is not None:
            self._states = states
            self._logs = -engine.energies(model, Rows(states))
            self.shares = softmax(self._logs)
            return
        usual_steps = _USUAL_STEPS * (4 if confirmed else 1)
        n_chains = int(
            np.clip(work / model.row_work / usual_steps // 128 * 128, _LEAST_CHAINS, _MOST_CHAINS)
        )
        self._n_steps = int(np.clip(work / model.row_work / n_chains, _LEAST_STEPS, _MOST_STEPS))
        paths = BaseDistributions(model, centres, n_chains, engine)
        self._chains = chains = paths.populate(rng)
        if self.is_exact:
            exact = BitEnumeration(cast(BinaryModel, model), engine)
            states, logs = exact.weighted_draws(n_chains, _EVENNESS, rng)
            chains.place(states)
            self._groups = paths.log_chances(states).argmax(axis=1)
        else:
            chains.anneal(self._n_steps)
            if confirmed:
                paths.confirm(chains, self._n_steps, rng)
            pool = paths.pool(chains)
            self._groups = chains.groups
            self._log_z_variance = pool.stderr**2
            logs = np.log(pool.shares + np.finfo(float).tiny)
        self._resample(chains, logs)

    @property
    def count(self) -> float:
        """The effective sample size, if the modes have the right shares."""
        return 1 / float((self.shares**2).sum()) if self._chains else _EXACT_ESS

    @property
    def size(self) -> float:
        """The effective sample size, including the variance of log Z."""
        return 1 / (1 / self.count + self._log_z_variance)

    @property
    def states(self) -> Array:
        """The states, on the device."""
        return self._chains.states if self._chains else self._device.put(self._states)

    def rao_blackwellised_means(self) -> FeatureMeans:
        """Return each chain's conditional means, from an eighth as many sweeps as annealed it."""
        if not (chains := self._chains):
            indicators = self._indicators()
            return FeatureMeans(latest=indicators, average=indicators)
        n_sweeps = self._n_steps // 8
        if not self._model.states.has_mean:  # The chains keep no sums.
            average = np.zeros((len(self.shares), self._model.states.n_features), np.float32)
            for sweeps in (snapshots := slices(n_sweeps, -(-n_sweeps // _MOST_SNAPSHOTS))):
                chains.run(np.ones(sweeps.stop - sweeps.start))
                average += (latest := self._indicators())
            return FeatureMeans(latest, average / len(snapshots))
        chains.sums.fill(0)
        chains.run(np.ones(n_sweeps - 1))
        average = self._device.get(chains.sums).copy()
        chains.sums.fill(0)
        chains.run(np.ones(1))
        latest = self._device.get(chains.sums)
        average += latest
        average /= n_sweeps
        return FeatureMeans(latest, average)

    def tilt(self, shift: Array) -> None:
        """Become a sample of the model with a vector added to its visible biases."""
        logs = self._logs + np.einsum("ni,i->n", self._indicators(), shift)
        if self._chains:
            self._chains.model = self._model = self._model.tilted(shift)
            self._resample(self._chains, logs)
        else:
            self._logs, self.shares = logs, softmax(logs)

    def _indicators(self) -> Array:
        return self._model.states.indicators(self._device.get(self.states))

    def _resample(self, chains: Population, logs: Array) -> None:
        """Resample: half of the chains follow the weights, and half stay with their bases."""
        shares = softmax(logs) + np.finfo(float).tiny
        within = shares / np.bincount(self._groups, shares)[self._groups]
        chances = (shares + within / within.sum()) / 2
        parents = picks(chances, len(chances), self._rng)
        chains.states = chains.states[self._device.put(parents)]
        self._groups = self._groups[parents]
        self._logs = np.log(shares / chances)[parents]
        self.shares = softmax(self._logs)
