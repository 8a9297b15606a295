"""A discrete model and its coding: scores, log Z, draws and imputation, in the user's values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..energy.protocols import DiscreteModel
from ..energy.states import States
from ..inputs.codings import Coding
from ..inputs.missing import missing_if_any
from ..inputs.parameters import precision
from ..inputs.tables import Table
from ..kernels.layout import Array
from ..kernels.maths.philox import new_key
from ..runtime.rows import OnCard, Rows
from ..runtime.threads import Threads
from . import ais
from .imputation import Imputer
from .marginalisation import IncompleteScores
from .partition import Annealing, LogPartition
from .population import typical_marginals
from .sampling import TemperedSampler

Stream = Callable[[], np.random.Generator]  # called only if random numbers are needed
_COLDEST = 1e30


@dataclass
class Distribution:
    """One call's view of a fitted model of bits or categories.

    ``build`` makes the model from ``terms``, on a device, in a precision or else in its own.
    ``parameters`` fix it. ``marginals`` and ``centres`` are the training data's, in all and by
    cluster: chains start from them if they are still for the model's features.
    """

    build: Callable[..., DiscreteModel]
    terms: tuple[Any, ...]  # the weights and biases, in which the energy of all the units is linear
    parameters: tuple[Array, ...]
    states: States
    coding: Coding
    engine: Threads
    marginals: Any = ()
    centres: Any = ()
    offset: float = 0.0  # what the user's energy adds to the model's
    keeps_float32: bool = False  # whether float32 rows get float32 results
    quick_gibbs: bool = False  # whether `gibbs` runs in float32, as the other chains do
    draw_bytes = 24  # for each cell of `sample`'s result, at the peak

    @cached_property
    def model(self) -> DiscreteModel:
        """The model in its own precision."""
        return self.build(*self.terms, self.engine.device, None)

    @cached_property
    def exact(self) -> DiscreteModel:
        """The model in float64."""
        is_exact = self.model.dtype == np.float64
        return self.model if is_exact else self.build(*self.terms, self.engine.device, np.float64)

    @cached_property
    def quick(self) -> DiscreteModel:
        """The model in float32, for chains."""
        return self.build(*self.terms, self.engine.device, np.float32)

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.states.sizes)

    def at(self, temperature: float) -> "Distribution":
        """Return the distribution whose energy is this one's over a temperature."""
        if temperature == 1:
            return self
        if max(abs(each).max() for each in self.terms) > _COLDEST * temperature:
            raise ValueError(
                f"temperature={temperature:g} is too low: it takes a parameter past {_COLDEST:g}."
            )
        terms = tuple(each.astype(np.float64) / temperature for each in self.terms)
        return replace(self, terms=terms)

    def energy(self, table: Table) -> Array:
        """Return each row's -log of the unnormalised probability."""
        if incomplete := self.incomplete_scores(table):
            return (incomplete.energies() + self.offset).astype(self.result_dtype(incomplete.rows))
        rows = self.coding.scored(table)
        energies = self.engine.energies(self.model, rows) + self.offset
        return energies.astype(self.result_dtype(rows), copy=False)

    def log_pseudolikelihood(self, table: Table) -> Array:
        """Return each row's sum of log p(a column's value | the rest)."""
        if incomplete := self.incomplete_scores(table):
            return incomplete.log_pseudolikelihoods().astype(self.result_dtype(incomplete.rows))
        model, rows = self.model, self.coding.scored(table)
        losses = self.engine.each(model.site_losses, rows, model.blocking)
        return (-losses).astype(self.result_dtype(rows), copy=False)

    def incomplete_scores(
        self, table: Table, *, only_states: bool = False
    ) -> IncompleteScores | None:
        """Return the scores of a table's rows if it has holes. They are the same at each call."""
        if missing_if_any(table) is None:
            return None
        if isinstance(table.values, OnCard):
            table = replace(table, values=table.values[:])
        rows, missing, _ = self.coding.incomplete(table, as_means=False, only_states=only_states)
        return IncompleteScores(self._imputer("mean", np.random.default_rng(0)), rows, missing)

    def result_dtype(self, rows: Rows) -> type[np.floating[Any]]:
        """Return the dtype of the results for some rows."""
        return precision(rows.table) if self.keeps_float32 else np.float64

    def starting_at(self, table: Table, settings: Annealing) -> Annealing:
        """Return settings that anneal from some rows' clusters, and back from the rows."""
        incomplete, states = self.incomplete_scores(table), self.states
        rows = incomplete.drawn() if incomplete else self.coding.encode(table)
        if states.are_few:
            return settings
        return settings._replace(centres=states.clusters(rows), rows=rows)

    def log_partition(self, settings: Annealing, stream: Stream) -> LogPartition:
        """Return the model's own log Z, without the offset."""
        if self.states.are_few:
            return LogPartition(self.exact.enumeration(self.engine).log_partition(), 0.0, "exact")
        (n_chains, n_steps, centres, rows, _), rng = settings, stream()
        centres = self._starting_centres(rng) if centres is None else centres
        run = self.quick, centres, rows, n_chains, n_steps, self.engine, rng
        return LogPartition(*ais.estimate(*run), "ais")

    def sampler(self, rng: np.random.Generator) -> Callable[[int], Array]:
        """Return a function that draws so many states, and keeps any chains between calls."""
        if self.states.are_few:
            return partial(self.exact.enumeration(self.engine).draw, rng=rng)
        sampler = TemperedSampler(self.quick, self._starting_centres(rng), self.engine)
        return partial(sampler.draw, rng=rng)

    def sample(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return some draws."""
        return self.coding.decode(self.sampler(rng)(n_rows))

    def gibbs(self, table: Table, n_steps: int, stream: Stream) -> Array:
        """Return a chain from each row, after so many sweeps."""
        model, rows = self.quick if self.quick_gibbs else self.model, self.coding.encode(table)
        key, out = new_key(stream()), self.engine.new_result(rows, rows.width, self.states.dtype)

        def part(block: Array, first: int) -> Array:
            return model.states.rounded(model.gibbs(block, key, n_steps, first))

        return self.coding.decode(self.engine.apply(part, rows, model.blocking, out), like=rows)

    def impute(self, X: Any, table: Table, how: str, stream: Stream) -> Any:
        """Return ``X``, which was read as ``table``, with its missing values filled."""
        rows, missing, fill = self.coding.incomplete(table, as_means=how == "mean")
        return fill(X, self._imputer(how, stream()).fill(rows, missing))

    def _imputer(self, how: str, rng: np.random.Generator) -> Imputer:
        marginals = partial(self._starting_marginals, rng)
        return Imputer(self.exact, self.quick, marginals, how, self.engine, rng)

    def _starting_centres(self, rng: np.random.Generator) -> Array:
        known = np.shape(self.centres)[1:] == (self.states.n_features,)
        return self.centres if known else self._starting_marginals(rng)[None]

    def _starting_marginals(self, rng: np.random.Generator) -> Array:
        known = len(self.marginals) == self.states.n_features
        return self.marginals if known else typical_marginals(self.quick, self.engine, rng)
