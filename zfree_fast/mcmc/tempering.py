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
from .modes import persistence, probes, snapshots
from .settings import Settings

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
        temperatures = (1, Settings.n_temperatures) if is_auto else (int(n_temperatures),) * 2
        return cls(*map(Sizes, chains, temperatures))


class Replicas:
    """Parallel tempering. ``starts`` is chains by temperatures by units, which are bits by default.

    Half of the chains warm towards the data's ``marginals``, which is the shorter way between the
    data's modes. The rest warm towards the uniform, and so find modes where there are no data.
    """

    def __init__(
        self,
        starts: Array,
        wanted: Wanted,
        engine: Threads,
        kind: States | None = None,
        *,
        stuck: bool = False,
        swaps: float = Settings.frequent_swaps,
    ) -> None:
        self.wanted, self.engine, self._kind = wanted, engine, kind
        self.stuck = stuck  # This is set for good once the chains fail to mix.
        self.swaps = swaps  # This share of the recent swaps into the model was accepted.
        flat = engine.device.pad(starts.reshape(-1, starts.shape[2]), np.float32)
        self.states = flat.reshape(*starts.shape[:2], -1)
        self._parity = 0  # Alternate steps offer swaps to alternate pairs.
        self.resize(wanted.stuck if stuck else wanted.mixing)

    def aim(self, marginals: Array) -> None:
        """Set the data's marginals, as must be done before any step."""
        kind, rarest = self._kind or Bits(len(marginals)), Settings.rarest
        base = kind.independent_fields(np.clip(marginals, rarest, 1 - rarest))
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

    def watch(self, model: ChainModel, centres: Array, rng: np.random.Generator) -> None:
        """Take the sizes for stuck chains, unless chains from some marginals mix."""
        if not self.stuck:
            starts = probes(model, centres, rng)
            path = snapshots(model, starts, 2, self.engine, rng, Settings.lag)
            if persistence(model, starts, path) > Settings.stuck_correlation:
                self.stuck = True
                self.resize(self.wanted.stuck)

    def advance(self, model: ChainModel, n_sweeps: int, rng: np.random.Generator) -> Array:
        """Sweep every replica and offer swaps. Return the chains that are at the model itself."""
        count, n_temperatures = self.sizes
        device, first, key = self.engine.device, self._parity, new_key(rng)
        betas = device.put(np.arange(n_temperatures, 0, -1, dtype=np.float32) / n_temperatures)
        # Replicas that warm towards the uniform can cost far more. So tasks are small, and theirs
        # start first.
        size = _TASK_CHAINS if n_temperatures == 1 else model.chain_group
        parts = 2 if device.is_gpu else 2 * -(-count // (2 * size))
        blocks = slices(count, -(-count // parts))
        swaps, work = device.xp.zeros(count), model.row_work * n_temperatures

        def part(index: slice) -> None:
            states, base = self.states[index], self._bases[2 * index.start // count]
            for steps in short_calls(n_sweeps, work, len(states), device):
                at = first + steps.start, first + steps.stop
                temperatures = Temperatures(base, betas, key, at, PANEL * index.start)
                swaps[index] += model.exchange(states, temperatures)

        worth_threads = work * n_sweeps * blocks[0].stop > _TASK_WORK
        engine = self.engine if worth_threads else Threads(1, device)
        engine.run([partial(part, index) for index in reversed(blocks)])
        self._parity = (first + n_sweeps) % 2
        if n_temperatures > 1:
            self.swaps += Settings.swaps_forgetting * (float(swaps.mean()) / n_sweeps - self.swaps)
        return self.states[:, 0]
