"""A discrete model and its coding: scores, log Z, draws and imputation, in the user's values."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..energy.protocols import DiscreteModel
from ..energy.states import States
from ..inputs.codings import Coding
from ..inputs.missing import missing_if_any
from ..inputs.parameters import precision
from ..inputs.tables import Table
from ..kernels.device import Device
from ..kernels.layout import Array
from ..kernels.maths.philox import new_key
from ..runtime.rows import OnCard, Rows
from ..runtime.threads import Threads
from . import ais
from .annealer import Annealer
from .missing.imputation import Imputer
from .missing.marginalisation import IncompleteScores
from .modes import survey
from .partition import Annealing, LogPartition
from .population import typical_states
from .sampling import Reservoir, Sampler
from .settings import Settings

Stream = Callable[[], np.random.Generator]  # It is called only if random numbers are needed.
_COLDEST = 1e30


@dataclass
class Distribution:
    """A fitted model of bits or categories, which lasts for as long as its parameters do.

    ``build`` makes the model from ``terms``, on a device, in a precision or else in its own.
    ``marginals`` and ``centres`` are the training data's, overall and by cluster. Chains start from
    them if they are still for the model's features.
    """

    build: Callable[..., DiscreteModel]
    terms: tuple[Any, ...]  # The energy of all the units is linear in these weights and biases.
    states: States
    coding: Coding
    device: Device
    marginals: Array | None = None
    centres: Array | None = None
    offset: float = 0.0  # The user's energy is the model's plus this.
    keeps_float32: bool = False  # If so, float32 rows get float32 results.
    quick_gibbs: bool = False  # If so, `gibbs` runs in float32, as the other chains do.
    _reservoir: Reservoir | None = field(default=None, init=False)
    # This is the latest result of `at` or `also_from`, after its argument.
    _derived: tuple[Any, "Distribution"] | None = field(default=None, init=False)
    draw_bytes = 24  # Each cell of `sample`'s result takes this much at the peak.

    @cached_property
    def model(self) -> DiscreteModel:
        """The model in its own precision."""
        return self.build(*self.terms, self.device, None)

    @cached_property
    def exact(self) -> DiscreteModel:
        """The model in float64."""
        is_exact = self.model.dtype == np.float64
        return self.model if is_exact else self.build(*self.terms, self.device, np.float64)

    @cached_property
    def quick(self) -> DiscreteModel:
        """The model in float32, for chains."""
        return self.build(*self.terms, self.device, np.float32)

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.states.sizes)

    def at(self, temperature: float) -> "Distribution":
        """Return the distribution whose energy is this one's over a temperature."""
        return self if temperature == 1 else self._kept(temperature, self._cooled)

    def also_from(self, centres: Array) -> "Distribution":
        """Return the distribution whose chains start from some more centres."""
        return self._kept(centres, self._with_centres)

    def _kept(self, argument: Any, derive: Callable[[Any], "Distribution"]) -> "Distribution":
        if (kept := self._derived) is None or not np.array_equal(kept[0], argument):
            self._derived = kept = argument, derive(argument)
        return kept[1]

    def _cooled(self, temperature: float) -> "Distribution":
        if max(abs(each).max() for each in self.terms) > _COLDEST * temperature:
            raise ValueError(
                f"temperature={temperature:g} is too low: it takes a parameter past {_COLDEST:g}."
            )
        terms = tuple(each.astype(np.float64) / temperature for each in self.terms)
        return replace(self, terms=terms)

    def _with_centres(self, centres: Array) -> "Distribution":
        if self.centres is not None and self.centres.shape[1] == centres.shape[1]:
            centres = np.vstack([centres, self.centres])
        return replace(self, centres=centres)

    def energy(self, table: Table, engine: Threads) -> Array:
        """Return each row's -log of the unnormalised probability."""
        if incomplete := self.incomplete_scores(table, engine):
            return (incomplete.energies() + self.offset).astype(self.result_dtype(incomplete.rows))
        rows = self.coding.scored(table)
        energies = engine.energies(self.model, rows) + self.offset
        return energies.astype(self.result_dtype(rows), copy=False)

    def log_pseudolikelihood(self, table: Table, engine: Threads) -> Array:
        """Return each row's sum of log p(a column's value | the rest)."""
        if incomplete := self.incomplete_scores(table, engine):
            return incomplete.log_pseudolikelihoods().astype(self.result_dtype(incomplete.rows))
        model, rows = self.model, self.coding.scored(table)
        losses = engine.each(model.site_losses, rows, model.blocking)
        return (-losses).astype(self.result_dtype(rows), copy=False)

    def incomplete_scores(
        self, table: Table, engine: Threads, *, only_states: bool = False
    ) -> IncompleteScores | None:
        """Return a table's scores if it has missing values. They are the same at each call."""
        if missing_if_any(table) is None:
            return None
        if isinstance(table.values, OnCard):
            table = replace(table, values=table.values[:])
        rows, missing, _ = self.coding.incomplete(table, as_means=False, only_states=only_states)
        imputer = self._imputer("mean", np.random.default_rng(0), engine)
        return IncompleteScores(imputer, rows, missing)

    def result_dtype(self, rows: Rows) -> type[np.floating[Any]]:
        """Return the dtype of the results for some rows."""
        return precision(rows.table) if self.keeps_float32 else np.float64

    def states_of(self, table: Table, engine: Threads) -> Rows:
        """Return a table's rows as the model's states, with any missing values drawn."""
        incomplete = self.incomplete_scores(table, engine)
        return incomplete.drawn() if incomplete else self.coding.encode(table)

    def starting_at(self, table: Table, settings: Annealing, engine: Threads) -> Annealing:
        """Return settings that anneal from some rows' clusters, and back from the rows."""
        rows = self.states_of(table, engine)
        if self.states.are_few:
            return settings
        return settings._replace(centres=self.states.clusters(rows), rows=rows)

    def log_partition(self, settings: Annealing, stream: Stream, engine: Threads) -> LogPartition:
        """Return the model's own log Z, without the offset."""
        if self.states.are_few:
            return LogPartition(self.exact.enumeration(engine).log_partition(), 0.0, "exact")
        rng = stream()
        centres = self._starting_centres(settings.centres, rng, engine)
        annealer = Annealer.start(self.quick, centres, Settings.look_chains[0], engine)
        return LogPartition(*ais.estimate(annealer, settings, rng), "ais")

    def sampler(self, rng: np.random.Generator, engine: Threads) -> Callable[[int], Array]:
        """Return a function that draws so many states, and keeps any chains between calls."""
        if self.states.are_few:
            return partial(self.exact.enumeration(engine).draw, rng=rng)
        if self._reservoir is None:
            own = np.random.default_rng(0)
            centres = self._starting_centres(None, own, engine)
            self._reservoir = Reservoir(self.quick, centres, engine, own)
        return Sampler(self._reservoir, engine, rng).draw

    def sample(self, n_rows: int, rng: np.random.Generator, engine: Threads) -> Array:
        """Return some draws."""
        return self.coding.decode(self.sampler(rng, engine)(n_rows))

    def gibbs(self, table: Table, n_steps: int, stream: Stream, engine: Threads) -> Array:
        """Return a chain from each row, after so many sweeps."""
        model = self.quick if self.quick_gibbs else self.model
        rows, key = self.coding.encode(table), new_key(stream())

        def part(block: Array, first: int) -> Array:
            return self.states.rounded(model.gibbs(block, key, n_steps, first))

        out = engine.new_result(rows, rows.width, self.states.dtype)
        blocking = model.blocking.repeated(n_steps)
        return self.coding.decode(engine.apply(part, rows, blocking, out), like=rows)

    def impute(self, X: Any, table: Table, how: str, stream: Stream, engine: Threads) -> Any:
        """Return ``X``, which was read as ``table``, with its missing values filled."""
        rows, missing, fill = self.coding.incomplete(table, as_means=how == "mean")
        return fill(X, self._imputer(how, stream(), engine).fill(rows, missing))

    def _imputer(self, how: str, rng: np.random.Generator, engine: Threads) -> Imputer:
        marginals = partial(self._starting_marginals, rng, engine)
        return Imputer(self.exact, self.quick, marginals, how, engine, rng)

    def _starting_centres(
        self, centres: Array | None, rng: np.random.Generator, engine: Threads
    ) -> Array:
        """Return some centres, by default the training data's, after any modes far from them."""
        centres, rows = self.centres if centres is None else centres, None
        if centres is None or centres.shape[1] != self.states.n_features:
            typical = typical_states(self.quick, engine, rng)
            centres, rows = self.states.clusters(typical), typical.table
        n_starts = Settings.look_chains[0]
        found = survey(self.quick, centres, rows, n_starts, engine, rng, Settings.lag).found
        return np.vstack([found, centres])

    def _starting_marginals(self, rng: np.random.Generator, engine: Threads) -> Array:
        if self.marginals is not None and len(self.marginals) == self.states.n_features:
            return self.marginals
        return self.states.marginals(typical_states(self.quick, engine, rng))
