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
from .damping import Damper, Spread
from .model import RBM, cut_layers
from .spurious_modes import SEARCH_CHAINS, ModeSearch
from .steps import FusedSteps

# Each of these is the most steps between two runs of its task.
_DAMPING_INTERVAL = 4
_SEARCH_INTERVAL = 8
_AVERAGING_INTERVAL = 32

# "auto" runs at least so many chains while they mix, and once they are stuck.
_MIXING_CHAINS = 16
_STUCK_CHAINS = 24
_STARTS = 256  # The chains start from at most so many rows.

# These are thresholds for the share of swaps that are accepted, which is a moving average.
_FREQUENT_SWAPS = 0.11
_TRAPPED_SWAPS = 0.08  # Below this, a fit has to be fine-tuned.
_RARE_SWAPS = 0.03
_SWAPS_FORGETTING = 0.2  # The latest exchange has this weight in that average.
# Each pair is a least share of accepted swaps, and the steps between exchanges that it earns.
_EXCHANGE_INTERVALS = (_FREQUENT_SWAPS, 4), (_RARE_SWAPS, 64), (0.0, 256)

_UNLEARNING_ROWS = 32  # A step against spurious modes takes a batch of this size.
_UNLEARNING_RATE_FACTOR = 2  # It scales the learning rate if every search chain finds such a mode.

_DECAY_STEPS = 2000  # After about so many steps, a stream's learning rate falls as 1 / sqrt(t).
_RECENCY = 6  # A stream's average gives step t a weight of about t ** (_RECENCY - 1).

_TUNING_SIZES = Sizes(128, 1)  # Each step of fine-tuning takes as many rows as it has chains.
_TUNING_SWEEPS = 8
_TUNING_RATE_FACTOR = 0.1
_TUNING_AVERAGED = 0.7  # This last share of its steps is averaged.


class Progress(NamedTuple):
    """Where SML stopped, on the host."""

    steps: int
    stuck: bool  # This is set for good once the chains fail to mix.
    swaps: float  # This share of the recent swaps into the model was accepted.
    hidden: Array  # The chains' bits have the shape (replicas, temperatures, hidden units).
    lead: Layers | None = None  # These are a stream's latest parameters minus their average.
    search_chains: Array | None = None  # A stream's `ModeSearch` keeps these visible bits.

    @classmethod
    def start(cls, model: RBM, rows: Rows, rng: np.random.Generator) -> "Progress":
        """Return the start of a fit, with chains at some of its rows."""
        block = model.device.put(rows.take(rows.shuffled(rng, _STARTS)))
        means = model.device.get(model.hidden_means(block))
        hidden = rng.random(means.shape) < means
        return cls(steps=0, stuck=False, swaps=_FREQUENT_SWAPS, hidden=hidden[:, None])

    @property
    def is_tempering(self) -> bool:
        """Whether the chains depend on exchanges, as they do for a few distant modes."""
        return self.stuck and self.swaps >= _RARE_SWAPS

    @property
    def is_trapped(self) -> bool:
        """Whether the chains are stuck, and exchanges help little, as among very many modes."""
        return self.stuck and self.swaps < _TRAPPED_SWAPS

    def shifted(self, shift: Array) -> "Progress":
        """Return the progress after a shift of the average's visible biases, but not the latest."""
        if self.lead is None:
            return self
        weights, visible, hidden = self.lead
        return self._replace(lead=(weights, (visible - shift).astype(np.float32), hidden))


def wanted_chains(job: Job) -> Wanted:
    """Return the numbers of chains and temperatures that an RBM's arguments ask for."""
    mixing, stuck = max(job.batch_size, _MIXING_CHAINS), max(job.batch_size, _STUCK_CHAINS)
    return Wanted.read(job.n_chains, job.n_temperatures, (mixing, stuck))


class TemperedSteps:
    """`Steps` that move the layers of ``fused``, and keep their running ``mean``.

    ``total`` is the steps in the whole fit, or None for a stream, which has no known end. A stream
    keeps its steps from call to call. Each run starts with `resume`.
    """

    def __init__(
        self,
        fused: FusedSteps,
        start: Progress,
        marginals: Array,
        wanted: Wanted,
        total: int | None,
    ) -> None:
        self.fused, self._wanted, self._total = fused, wanted, total
        self._steps, self._stuck, self._swaps = start.steps, start.stuck, start.swaps
        self._averaged = AVERAGED
        self.batch_size, self._device = fused.batch_size, fused.engine.device
        weights, visible, hidden = (layer.copy() for layer in fused.layers)
        self.mean = weights, visible, hidden
        self._replicas = Replicas(start.hidden, marginals, fused.engine)
        self._resize()

    def lead_by(self, lead: Layers | None) -> None:
        """Set the latest parameters from their average, just as a stream that is loaded would."""
        for latest, mean, gap in zip(self.fused.layers, self.mean, lead or (), strict=False):
            live = np.s_[..., : gap.shape[-1]]
            np.add(mean[live], self._device.put(gap), out=latest[live])

    def resume(self, marginals: Array, spread: Spread, search: ModeSearch | None) -> None:
        """Take what is now known of the data: their marginals, and their clusters."""
        fused = self.fused
        self._marginals, self._spread, self._search = marginals, spread, search
        self._replicas.engine = fused.engine
        self._damper = Damper(spread, marginals, fused.layers, fused.n_hidden, self._device)

    def epoch(self, rows: Rows, order: Array, rates: Array, key: int) -> None:
        """Take a step for each batch of the rows in ``order``."""
        size, rng = self.batch_size, None
        if self._total is None:
            rates = rates / np.sqrt(1 + (self._steps + np.arange(len(rates))) / _DECAY_STEPS)
        longest = _SEARCH_INTERVAL if self._search else _AVERAGING_INTERVAL
        longest = _DAMPING_INTERVAL if self._damper.is_needed else longest
        while len(rates):
            gap, start = min(self._exchange_interval(), longest), self._steps
            if start % gap == 0:
                rng = rng or np.random.default_rng(key)  # A short call seldom needs one.
                self._tend_chains(rows, order[:PROBES], rng)
                if self._search and start % _SEARCH_INTERVAL == 0:
                    found = self._search.search(self.fused.model(), self.fused.chains, rng)
                    self._unlearn(found, rows, order, rates[0], new_key(rng))
            count = min(len(rates), gap - start % gap)
            self.fused.epoch(rows, order[: count * size], rates[:count], key + start)
            if self._damper.is_needed:
                self.fused.raise_hidden(self._damper.damp())
            self._replicas.states[:, 0] = self.fused.chains
            order, rates = order[count * size :], rates[count:]
            self._steps = start + count
            if share := self._share(start):
                for mean, layer in zip(self.mean, self.fused.layers, strict=True):
                    self._device.adaptive.blend(mean.ravel(), layer.ravel(), share)

    def fine_tuned(self, rows: Rows, rate: float, rng: np.random.Generator) -> RBM:
        """Return the average after a spell of short steps, with many chains and sweeps.

        Chains that exchanges cannot help are kept moving by the steps themselves, which wear down
        any mode that they crowd. They then match the data without being draws from the model.
        """
        size = _TUNING_SIZES.chains
        n_steps = self._steps * self.batch_size // (size * _TUNING_SWEEPS)
        gibbs = Contrastive(_TUNING_SWEEPS, persistent=True)
        fused = replace(self.fused, layers=self.model().layers, batch_size=size, objective=gibbs)
        typical = Rows(typical_rows(rows, self._spread.centres, size, rng))
        start = Progress.start(fused.model(), typical, rng)._replace(stuck=True)
        wanted = Wanted(mixing=_TUNING_SIZES, stuck=_TUNING_SIZES)
        steps = TemperedSteps(fused, start, self._marginals, wanted, n_steps)
        steps.resume(self._marginals, self._spread, self._search)
        steps._averaged = _TUNING_AVERAGED
        order = np.resize(rows.shuffled(rng), n_steps * size)
        steps.epoch(rows, order, np.full(n_steps, _TUNING_RATE_FACTOR * rate), new_key(rng))
        return steps.model()

    def largest(self) -> float:
        """Return the greatest magnitude among the latest parameters."""
        return self.fused.largest()

    def model(self) -> RBM:
        """Return the average model."""
        return RBM(self.mean, self.fused.n_hidden, self._device)

    def progress(self) -> Progress:
        """Return what a later run continues from. A whole fit has come to rest, with no lead."""
        n_hidden = self.fused.n_hidden
        hidden = self._device.get(self._replicas.states[..., :n_hidden] > 0.5)
        if self._total is not None:
            return Progress(self._steps, self._stuck, self._swaps, hidden)
        leads = [latest - mean for latest, mean in zip(self.fused.layers, self.mean, strict=True)]
        lead = cut_layers(leads, n_hidden, self._device)
        kept = self._search.kept if self._search else None
        self._search = None  # It refers to the user's rows.
        return Progress(self._steps, self._stuck, self._swaps, hidden, lead, kept)

    def _exchange_interval(self) -> int:
        """Return the steps between exchanges. ``"auto"`` spares those that are seldom accepted."""
        swaps = 1 if self._wanted.mixing.n_temperatures > 1 else self._swaps
        tempered = self._replicas.sizes.n_temperatures > 1
        return next(gap for least, gap in _EXCHANGE_INTERVALS if swaps * tempered >= least)

    def _share(self, start: int) -> float:
        """Return the share in the average of the steps since ``start``."""
        if self._total is None:
            return 1 - (start / self._steps) ** _RECENCY
        return late_share(start, self._steps, self._total, self._averaged)

    def _tend_chains(self, rows: Rows, coming: Array, rng: np.random.Generator) -> None:
        """See whether the chains are stuck, at ever longer intervals, and offer exchanges."""
        replicas, steps = self._replicas, self._steps
        interval = max(_AVERAGING_INTERVAL, 1 << steps.bit_length() >> 3)
        interval = min(interval, 32 * _AVERAGING_INTERVAL)
        if not self._stuck and steps % interval == 0:
            states = self._device.put(rows.take(coming))
            self._stuck = are_stuck(self.fused.model(), states, self._marginals, rng)
            self._resize()
        if replicas.sizes.n_temperatures > 1 and steps % self._exchange_interval() == 0:
            replicas.aim(self._marginals)
            swaps = replicas.step(self.fused.model(), n_steps=2, rng=rng, first=0)
            self._swaps += _SWAPS_FORGETTING * (swaps - self._swaps)
            self.fused.chains[:] = replicas.states[:, 0]

    def _unlearn(self, found: Array, rows: Rows, coming: Array, rate: float, key: int) -> None:
        """Take a step against any spurious modes, with their hidden states as its chains."""
        if len(found):
            chains = self._device.pad(found, np.float32)
            batch = np.resize(coming, _UNLEARNING_ROWS)
            against = replace(self.fused, chains=chains, batch_size=len(batch))
            factor = _UNLEARNING_RATE_FACTOR * len(found) / SEARCH_CHAINS
            against.epoch(rows, batch, np.array([factor * rate]), key)
            self.fused = replace(self.fused)  # A new copy takes up the new hidden biases.

    def _resize(self) -> None:
        self._replicas.resize(self._wanted.stuck if self._stuck else self._wanted.mixing)
        self.fused = self.fused.with_chains(self._replicas.states[:, 0].copy())
