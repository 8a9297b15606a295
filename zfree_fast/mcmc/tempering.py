"""SML's persistent chains, which turn to parallel tempering if they stop mixing."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..energy.protocols import ChainModel
from ..energy.states import Bits, States
from ..kernels.bits.exchange import Temperatures
from ..kernels.layout import Array
from ..kernels.maths.philox import new_key
from ..kernels.maths.simd import PANEL
from ..runtime.interrupts import short_calls
from ..runtime.rows import slices
from ..runtime.threads import Threads
from .population import RAREST

N_TEMPERATURES = 6  # "auto" gives stuck chains this many temperatures.
PROBES = 64  # This many chains are run to test the mixing.
_PROBE_SWEEPS = 8
_STUCK_CORRELATION = 0.5  # Chains are stuck if their autocorrelation over those sweeps is greater.
_WATCH_STEPS = 32  # The first tests of the mixing are this many steps apart.
_TASK_CHAINS = 256  # A task on the CPU has up to this many chains.
_TASK_WORK = 1 << 21  # Fewer multiplications are not worth a thread.


class Sizes(NamedTuple):
    """How many chains there are, and at how many temperatures each has a replica."""

    chains: int
    n_temperatures: int


class Wanted(NamedTuple):
    """The sizes to use while the chains mix, and from the time that they stop."""

    mixing: Sizes
    stuck: Sizes

    @classmethod
    def read(
        cls, n_chains: int | str, n_temperatures: int | str, usual: tuple[int, int]
    ) -> "Wanted":
        """Resolve the arguments that are ``"auto"``, given the ``usual`` chains in each case."""
        chains = usual if isinstance(n_chains, str) else (int(n_chains),) * 2
        is_auto = isinstance(n_temperatures, str)
        temperatures = (1, N_TEMPERATURES) if is_auto else (int(n_temperatures),) * 2
        return cls(*map(Sizes, chains, temperatures))


def are_stuck(model: ChainModel, states: Array, marginals: Array, rng: np.random.Generator) -> bool:
    """Return whether chains from some visible states keep their places through a few sweeps.

    A place is a chain's overlap with the others' starts, centred on the data's marginals. So the
    directions in which the states differ most, which are those between modes, count most.
    """
    path = [states[model.device.xp.arange(PROBES) % len(states)]]
    for _ in range(2):
        path.append(model.gibbs(path[-1], new_key(rng), _PROBE_SWEEPS, 0))
    start, *later = (
        model.states.indicators(model.device.get(each)) - marginals.astype(np.float32)
        for each in path
    )
    first, second = (np.einsum("ai,bi->ab", each, start) * (1 - np.eye(PROBES)) for each in later)
    norms = np.sqrt((first**2).sum() * (second**2).sum())
    return bool((first * second).sum() > _STUCK_CORRELATION * norms)


class Replicas:
    """Parallel tempering. ``starts`` is chains by temperatures by units, which are bits by default.

    Half of the chains warm towards the data's ``marginals``, which is the shorter way between the
    data's modes. The rest warm towards the uniform, and so find modes where there are no data.
    """

    def __init__(
        self, starts: Array, marginals: Array, engine: Threads, kind: States | None = None
    ) -> None:
        self.engine, self._kind = engine, kind or Bits(len(marginals))
        flat = engine.device.pad(starts.reshape(-1, starts.shape[2]), np.float32)
        self.states = flat.reshape(*starts.shape[:2], -1)
        self.aim(marginals)

    def aim(self, marginals: Array) -> None:
        """Set the data's marginals."""
        self.marginals = marginals
        base = self._kind.independent_fields(np.clip(marginals, RAREST, 1 - RAREST))
        self._bases = self.engine.device.pad(np.stack([base, 0 * base]), np.float32)

    @property
    def sizes(self) -> Sizes:
        """The present sizes."""
        return Sizes(*self.states.shape[:2])

    def resize(self, sizes: Sizes) -> None:
        """Drop or copy chains and temperatures."""
        old, put = self.sizes, self.engine.device.put
        chains = np.arange(sizes.chains)[:, None] % old.chains
        temperatures = np.arange(sizes.n_temperatures) % old.n_temperatures
        self.states = self.states[put(chains), put(temperatures)]

    def step(self, model: ChainModel, n_steps: int, rng: np.random.Generator, first: int) -> float:
        """Take steps numbered from ``first``, and return the coldest pair's swaps per step."""
        count, n_temperatures = self.sizes
        device = self.engine.device
        betas = device.put(np.arange(n_temperatures, 0, -1, dtype=np.float32) / n_temperatures)
        key = new_key(rng)
        parts = 2 if device.is_gpu else 2 * -(-count // (2 * _TASK_CHAINS))
        blocks = slices(count, -(-count // parts))
        swaps = device.xp.zeros(count)

        def part(number: int, index: slice) -> None:
            states, base = self.states[index], self._bases[number % 2]
            for steps in short_calls(n_steps, model.row_work * n_temperatures, len(states), device):
                at = first + steps.start, first + steps.stop
                temperatures = Temperatures(base, betas, key, at, PANEL * index.start)
                swaps[index] += model.exchange(states, temperatures)

        worth_threads = model.row_work * n_temperatures * n_steps * blocks[0].stop > _TASK_WORK
        engine = self.engine if worth_threads else Threads(1, device)
        engine.run([partial(part, number, index) for number, index in enumerate(blocks)])
        return float(swaps.mean()) / n_steps if n_temperatures > 1 else 0.0


class AdaptiveReplicas(Replicas):
    """Visible chains from some rows, which are tempered once they get stuck."""

    swaps = 0.0  # This is the coldest pair's swaps per chain and sweep, in the latest step.

    def __init__(
        self,
        rows: Array,
        marginals: Array,
        wanted: Wanted,
        engine: Threads,
        kind: States | None = None,
    ) -> None:
        super().__init__(rows[:, None], marginals, engine, kind)
        self._wanted = wanted
        self._steps = 0
        self._stuck = False
        self.resize(wanted.mixing)

    def is_due(self) -> bool:
        """Return whether to `watch` before the next step, as is done at ever longer intervals."""
        return self._steps % max(_WATCH_STEPS, 1 << self._steps.bit_length() >> 3) == 0

    def watch(self, model: ChainModel, centres: Array, rng: np.random.Generator) -> None:
        """See whether chains mix from their places, from uniform draws, and from ``centres``."""
        if self._stuck:
            return
        marginals = np.resize(centres, (PROBES * 3 // 4, len(self.marginals)))
        marginals[: PROBES // 4] = 0.5
        drawn = self._kind.independent_rows(marginals, rng).astype(np.float32)
        current = self.states[: PROBES // 4, 0, : model.width]
        probes = np.concatenate([self.engine.device.put(drawn), current])
        if are_stuck(model, probes, self.marginals, rng):
            self._stuck = True
            self.resize(self._wanted.stuck)

    def renew(self, rows: Array, share: float, rng: np.random.Generator) -> None:
        """Start about a share of the chains again from some rows, unless they are tempered."""
        count, n_temperatures = self.sizes
        if n_temperatures == 1 and len(which := np.flatnonzero(rng.random(count) < share)):
            put = self.engine.device.put
            starts = rows[rng.integers(len(rows), size=len(which))]
            self.states[put(which), 0, : rows.shape[1]] = put(starts.astype(np.float32))

    def advance(self, model: ChainModel, n_sweeps: int, rng: np.random.Generator) -> Array:
        """Take a step of some sweeps, and return the chains that are at the model itself."""
        self.swaps = self.step(model, n_sweeps, rng, self._steps * n_sweeps)
        self._steps += 1
        return self.states[:, 0, : model.width]
