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

_STATE_WORK = 8  # for each state and unit that enumeration sums
_EXACT = 1e7  # draws that a list of every state stands for, in float32
_LEAST_WORK, _SWEEPS, _CARE = 1 << 29, 1 << 15, 6  # the second is of one chain
_EVENNESS = 0.05
_LOOKS = 6
_CHAINS = 256, 8192  # the fewest and the most
_STEPS, _USUAL_STEPS = (24, 1024), 96  # of annealing: the fewest and the most, and the usual


def usual_work(model: ChainModel, *, careful: bool) -> int:
    """Return the multiplications that a check or a correction may take."""
    return max(_LEAST_WORK, _SWEEPS * model.row_work) * (_CARE if careful else 1)


def _enumerating_work(model: ChainModel) -> float:
    narrow, wide = sorted((model.width, model.n_hidden or model.width))
    return (
        _STATE_WORK * (wide if model.n_hidden else 1) * 2**narrow
        if model.states.are_few and model.states.has_mean
        else np.inf
    )


class FeatureMeans(NamedTuple):
    """Each feature's probability of being on in each chain, on the host."""

    latest: Array  # when it was last drawn; the next survey may overwrite it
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
        self._model, self._device, self._rng = model, engine.device, rng
        self._chains: Population | None = None
        states = model.states.listed()
        self.is_exact = bool(states is not None or _enumerating_work(model) <= work)
        if states is not None:
            self._states, self._logs = states, -engine.energies(model, Rows(states))
            self.shares, self._variance = softmax(self._logs), 0.0
            return
        usual_steps = _USUAL_STEPS * (4 if confirmed else 1)
        n_chains = int(np.clip(work / model.row_work / usual_steps // 128 * 128, *_CHAINS))
        self._n_steps = int(np.clip(work / model.row_work / n_chains, *_STEPS))
        paths = BaseDistributions(model, centres, n_chains, engine)
        self._chains = chains = paths.populate(rng)
        if self.is_exact:
            exact = BitEnumeration(cast(BinaryModel, model), engine)
            states, logs = exact.weighted_draws(n_chains, _EVENNESS, rng)
            chains.place(states)
            self._groups, self._variance = paths.log_chances(states).argmax(axis=1), 0.0
        else:
            chains.anneal(self._n_steps)
            if confirmed:
                paths.confirm(chains, self._n_steps, rng)
            pool = paths.pool(chains)
            self._groups, self._variance = chains.groups, pool.stderr**2
            logs = np.log(pool.shares + np.finfo(float).tiny)
        self._reweigh(chains, logs)

    @property
    def count(self) -> float:
        """How many independent draws the chains are worth, if the modes have the right shares."""
        return 1 / float((self.shares**2).sum()) if self._chains else _EXACT

    @property
    def size(self) -> float:
        """The same, allowing for the error in those shares."""
        return 1 / (1 / self.count + self._variance)

    @property
    def states(self) -> Array:
        """The states, on the device."""
        return self._chains.states if self._chains else self._device.put(self._states)

    def rao_blackwellised_means(self) -> FeatureMeans:
        """Sweep the chains for an eighth as long as they were annealed."""
        if not (chains := self._chains):
            return FeatureMeans(*[self._indicators()] * 2)
        n_sweeps = self._n_steps // 8
        if not self._model.states.has_mean:  # the chains keep no sums
            average = np.zeros((len(self.shares), self._model.states.n_features), np.float32)
            for sweeps in (looks := slices(n_sweeps, -(-n_sweeps // _LOOKS))):
                chains.run(np.ones(sweeps.stop - sweeps.start))
                average += (latest := self._indicators())
            return FeatureMeans(latest, average / len(looks))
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
            self._reweigh(self._chains, logs)
        else:
            self._logs, self.shares = logs, softmax(logs)

    def _indicators(self) -> Array:
        return self._model.states.indicators(self._device.get(self.states))

    def _reweigh(self, chains: Population, logs: Array) -> None:
        """Resample: half of the chains follow the weights, and half stay in their strata."""
        shares = softmax(logs) + np.finfo(float).tiny
        within = shares / np.bincount(self._groups, shares)[self._groups]
        chances = (shares + within / within.sum()) / 2
        parents = picks(chances, len(chances), self._rng)
        chains.states = chains.states[self._device.put(parents)]
        self._groups, self._logs = self._groups[parents], np.log(shares / chances)[parents]
        self.shares = softmax(self._logs)
