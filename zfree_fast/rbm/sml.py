"""An RBM's SML: fused steps, exchanges between temperatures, and an average of the late steps."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..energy.clusters import typical_rows
from ..kernels.layout import Array
from ..kernels.maths.philox import new_key
from ..kernels.rbm.layers import Layers
from ..mcmc.tempering import PROBES, Replicas, Sizes, Wanted, are_stuck
from ..methods.job import Job
from ..objectives.contrastive import Contrastive
from ..optim.minibatch import AVERAGED, late_share
from ..runtime.rows import Rows
from .damping import Damper
from .model import RBM, cut_layers
from .spurious_modes import SEARCH_CHAINS, ModeSearch
from .steps import FusedSteps

_DAMPING, _SCOUTING, _AVERAGING = 4, 8, 32  # the most steps between each
_UNLEARNING_ROWS, _UNLEARNING_PACE = 32, 2  # of a step against all of the scouts
_GAPS = (0.11, 4), (0.03, 64), (0.0, 256)  # steps between exchanges, from each rate of swaps up
_TRAPPED = 0.08  # the rate of swaps below which a fit has to be fine-tuned
_FORGETTING = 0.2  # of that rate, at each exchange
_CHAINS = 16, 24  # the fewest that "auto" runs while they mix, and once they do not
_STARTS = 256
_PATIENCE = 2000  # steps of a stream before its rate starts to fall as one over their square root
_RECENCY = 6  # a stream's average gives step t a weight of about t ** (this - 1)
_TUNING = Sizes(128, 1)  # each step of fine-tuning takes as many rows as it has chains
_TUNING_SWEEPS, _TUNING_PACE, _TUNING_AVERAGED = 8, 0.1, 0.7


class Progress(NamedTuple):
    """Where SML stopped, on the host."""

    steps: int
    stuck: bool  # whether the chains have ever failed to mix
    swaps: float  # lately accepted into the model, for each chain and offer
    hidden: Array  # bits: ladders by levels by units
    lead: Layers | None = None  # of a stream's latest parameters over their average
    scouts: Array | None = None  # the visible bits of those that a stream keeps

    @classmethod
    def start(cls, model: RBM, rows: Rows, rng: np.random.Generator) -> "Progress":
        """Return the start of a fit, with chains at some of its rows."""
        block = model.device.put(rows.take(rows.shuffled(rng, _STARTS)))
        means = model.device.get(model.hidden_means(block))
        return cls(0, False, _GAPS[0][0], (rng.random(means.shape) < means)[:, None])

    @property
    def is_tempering(self) -> bool:
        """Whether the chains depend on exchanges, as they do for a few distant modes."""
        return self.stuck and self.swaps >= _GAPS[1][0]

    @property
    def is_trapped(self) -> bool:
        """Whether they are stuck, and exchanges help little, as among very many modes."""
        return self.stuck and self.swaps < _TRAPPED

    def shifted(self, shift: Array) -> "Progress":
        """Return the same latest parameters, for an average with other visible biases."""
        if self.lead is None:
            return self
        weights, visible, hidden = self.lead
        return self._replace(lead=(weights, (visible - shift).astype(np.float32), hidden))


def wanted_chains(job: Job) -> Wanted:
    """Resolve an RBM's arguments."""
    mixing, stuck = (max(job.batch_size, fewest) for fewest in _CHAINS)
    return Wanted.read(job.n_chains, job.n_temperatures, (mixing, stuck))


class TemperedSteps:
    """`Steps` that move the layers of ``fused``, and keep their running ``mean``.

    ``marginals`` and ``centres`` are the data's, in all and by cluster. ``total`` is the steps in the
    whole fit, or None for a stream, which has no known end.
    """

    def __init__(
        self,
        fused: FusedSteps,
        start: Progress,
        marginals: Array,
        centres: Array,
        wanted: Wanted,
        total: int | None,
        scouts: ModeSearch | None,
    ) -> None:
        self._fused, self._wanted, self._total, self._search = fused, wanted, total, scouts
        self._steps, self._stuck, self._swaps = start[:3]
        self._centres, self._late = centres, AVERAGED
        self.batch_size, self._device = fused.batch_size, fused.engine.device
        self.mean = [layer.copy() for layer in fused.layers]
        for layer, lead in zip(fused.layers, start.lead or (), strict=False):
            layer[..., : lead.shape[-1]] += self._device.put(lead)
        self._damper = Damper(centres, marginals, fused.layers, fused.n_hidden, self._device)
        self._replicas = Replicas(start.hidden, marginals, fused.engine)
        self._resize()

    def epoch(self, rows: Rows, order: Array, rates: Array, key: int) -> None:
        """Take a step for each batch of the rows in ``order``."""
        rng, size = np.random.default_rng(key), self.batch_size
        if self._total is None:
            rates = rates / np.sqrt(1 + (self._steps + np.arange(len(rates))) / _PATIENCE)
        longest = _SCOUTING if self._search else _AVERAGING
        longest = _DAMPING if self._damper.is_needed else longest
        while len(rates):
            gap, start = min(self._gap(), longest), self._steps
            if start % gap == 0:
                self._tend_chains(rows, order[:PROBES], rng)
            if self._search and start % _SCOUTING == 0:
                found = self._search.search(self._fused.model(), self._fused.chains, rng)
                self._unlearn(found, rows, order, rates[0], new_key(rng))
            count = min(len(rates), gap - start % gap)
            self._fused.epoch(rows, order[: count * size], rates[:count], key + start)
            if self._damper.is_needed:
                self._fused.raise_hidden(self._damper.damp())
            self._replicas.states[:, 0] = self._fused.chains
            order, rates, self._steps = order[count * size :], rates[count:], start + count
            if share := self._share(start):
                for mean, layer in zip(self.mean, self._fused.layers, strict=True):
                    self._device.adaptive.blend(mean.ravel(), layer.ravel(), share)

    def fine_tuned(self, rows: Rows, rate: float, rng: np.random.Generator) -> RBM:
        """Return the average after a spell of short steps, with many chains and sweeps.

        Chains that exchanges cannot help are kept moving by the steps themselves, which wear down
        any mode that they crowd. They then match the data without being draws from the model.
        """
        size, sweeps = _TUNING.chains, _TUNING_SWEEPS
        n_steps = self._steps * self.batch_size // (size * sweeps)
        layers, gibbs = self.model().layers, Contrastive(sweeps, persistent=True)
        fused = replace(self._fused, layers=layers, batch_size=size, objective=gibbs)
        typical = Rows(typical_rows(rows, self._centres, size, rng))
        start = Progress.start(fused.model(), typical, rng)._replace(stuck=True)
        plan = Wanted(_TUNING, _TUNING), n_steps, self._search
        steps = TemperedSteps(fused, start, self._replicas.marginals, self._centres, *plan)
        steps._late, order = _TUNING_AVERAGED, np.resize(rows.shuffled(rng), n_steps * size)
        steps.epoch(rows, order, np.full(n_steps, _TUNING_PACE * rate), new_key(rng))
        return steps.model()

    def largest(self) -> float:
        """Return the greatest magnitude among the latest parameters."""
        return self._fused.largest()

    def model(self) -> RBM:
        """Return the average model."""
        weights, visible, hidden = self.mean
        return RBM((weights, visible, hidden), self._fused.n_hidden, self._device)

    def progress(self) -> Progress:
        """Return what a later run continues from. A whole fit has come to rest, with no lead."""
        units, lead, scouts = self._fused.n_hidden, None, None
        hidden = self._device.get(self._replicas.states[..., :units] > 0.5)
        if self._total is None:
            gaps = [
                latest - mean for latest, mean in zip(self._fused.layers, self.mean, strict=True)
            ]
            lead = cut_layers(gaps, units, self._device)
            scouts = self._search.kept if self._search else None
        return Progress(self._steps, self._stuck, self._swaps, hidden, lead, scouts)

    def _gap(self) -> int:
        """Return the steps between exchanges. ``"auto"`` spares those that are seldom accepted."""
        swaps = 1 if self._wanted.mixing.n_temperatures > 1 else self._swaps
        tempered = self._replicas.sizes.n_temperatures > 1
        return next(gap for least, gap in _GAPS if swaps * tempered >= least)

    def _share(self, start: int) -> float:
        """Return the share in the average of the steps since ``start``."""
        if self._total is None:
            return 1 - (start / self._steps) ** _RECENCY
        return late_share(start, self._steps, self._total, self._late)

    def _tend_chains(self, rows: Rows, coming: Array, rng: np.random.Generator) -> None:
        """See whether the chains are stuck, at ever longer intervals, and offer exchanges."""
        replicas, steps = self._replicas, self._steps
        interval = min(max(_AVERAGING, 1 << steps.bit_length() >> 3), 32 * _AVERAGING)
        if not self._stuck and steps % interval == 0:
            states = self._device.put(rows.take(coming))
            self._stuck = are_stuck(self._fused.model(), states, replicas.marginals, rng)
            self._resize()
        if replicas.sizes.n_temperatures > 1 and steps % self._gap() == 0:
            swaps = replicas.step(self._fused.model(), 2, rng, 0)
            self._swaps += _FORGETTING * (swaps - self._swaps)
            self._fused.chains[:] = replicas.states[:, 0]

    def _unlearn(self, found: Array, rows: Rows, coming: Array, rate: float, key: int) -> None:
        """Take a step against any hidden states that the scouts found, with them as its chains."""
        if len(found):
            chains, batch = self._device.pad(found, np.float32), np.resize(coming, _UNLEARNING_ROWS)
            against = replace(self._fused, chains=chains, batch_size=len(batch))
            pace = _UNLEARNING_PACE * len(found) / SEARCH_CHAINS
            against.epoch(rows, batch, np.array([pace * rate]), key)
            self._fused = replace(self._fused)  # which takes up the new hidden biases

    def _resize(self) -> None:
        self._replicas.resize(self._wanted.stuck if self._stuck else self._wanted.mixing)
        self._fused = self._fused.with_chains(self._replicas.states[:, 0].copy())
