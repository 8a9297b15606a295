"""What a fitted Potts model can do, on tables and on sequences."""

from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..data import categories, sequences
from ..data.memory import require_result
from ..data.missing import fill_like
from ..data.parameters import read_potts
from ..data.rows import Rows
from ..data.shards import refuse_dask
from ..data.tables import Table
from ..engines.threads import Threads
from ..inference.exact import PottsEnumeration
from ..inference.imputation import Imputer
from ..inference.sampling import TemperedSampler
from ..kernels.devices import CPU, Device
from ..kernels.layout import Array
from ..models.potts import PottsModel, Sites
from ..models.precision import working_dtype
from ..models.protocols import Model
from ..solvers.minibatch import new_key
from . import feedback
from .arguments import one_of, whole
from .base import LogPartition, generator
from .density import CHAINS, Annealing, Density


class CategoricalModel(Density):
    """Scores, likelihoods, draws and imputation. Chains run on the CPU, whatever ``device`` is."""

    couplings_: Array
    fields_: Array
    categories_: list[Array]
    alphabet_: str | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.sparse = True
        return tags

    def score_samples(self, X: Any) -> Array:
        """Return each row's exact log-pseudolikelihood, the sum of log p(x_i | the rest).

        Parameters
        ----------
        X : table, list of str or Alignment
            Rows as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Higher is better.
        """
        with self._checked_engine() as engine:
            model, rows = self._model(device=engine.device), self._rows(X)
            out = np.empty(len(rows))
            return -engine.apply(lambda x, _: model.site_losses(x), rows, model.blocking, out)

    def energy(self, X: Any) -> Array:
        """Return each row's -log of the unnormalised probability.

        Parameters
        ----------
        X : table, list of str or Alignment
            Rows as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Lower is likelier.
        """
        return self._energies(X, needs_names=True)

    def log_partition(
        self, X: Any = None, *, n_chains: int = CHAINS, n_temperatures: int | str = "auto"
    ) -> LogPartition:
        """Return log Z, the log of the sum of ``exp(-energy)`` over every state.

        It is exact for up to 2 ** 24 states. Beyond that it is estimated by annealed importance
        sampling, with a warning if it cannot be trusted. A call with no arguments returns the
        latest result, until the parameters change.

        Parameters
        ----------
        X : table, list of str or Alignment, optional
            Annealing starts from these rows' rates, by default from the training data's.
        n_chains : int, default=256
            Independent runs of annealing.
        n_temperatures : int or "auto", default="auto"
            Sweeps in each run. ``"auto"`` aims at a standard error of 0.02, within a limit on work.

        Returns
        -------
        value, stderr, method
            log Z; its standard error, which is 0 if it is exact; and ``"exact"`` or ``"ais"``.
        """
        settings = Annealing.read(n_chains, n_temperatures)
        with self._checked_engine(on_cpu=True) as engine:
            model = self._model()
            if X is not None:
                rows = self._rows(X, needs_names=False)
                settings = settings._replace(rates=model.sites.rates(rows))
            find = partial(self._normalise, model, settings, engine)
            return self._remembered((model.couplings, model.fields), settings, find)

    def log_likelihood(self, X: Any) -> Array:
        """Return each row's log-probability, normalised by `log_partition`.

        Parameters
        ----------
        X : table, list of str or Alignment
            Rows as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats. Every row shares any error in log Z.
        """
        energies, result = self._energies(X, needs_names=False), self.log_partition()
        feedback.check_total_probability(log_p := -energies - result.value, result)
        return log_p

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw from the model: exactly where `log_partition` is exact, and else by cooled chains.

        Parameters
        ----------
        n_samples : int, default=1
            How many rows to draw.
        random_state : int, RandomState or Generator, optional
            A seed. The default is the estimator's own stream, which is new at each call.

        Returns
        -------
        ndarray of shape (n_samples, n_features), or (n_samples,) for sequences
            In the values ``categories_``, or as strings.
        """
        whole(1).check("n_samples", n_samples)
        with self._checked_engine(on_cpu=True) as engine:
            require_result((n_samples, len(self.categories_)), cell_bytes=24)
            rng = self._generator() if random_state is None else generator(random_state)
            if PottsEnumeration.suits(self._sites()):
                return self._values(PottsEnumeration(self._model()).draw(int(n_samples), rng))
            model = self._model(np.float32)
            sampler = TemperedSampler(model, self._base_rates(model, engine, rng), engine)
            return self._values(sampler.draw(int(n_samples), rng))

    def gibbs(self, X: Any, n_steps: int = 1) -> Array:
        """Run a Gibbs chain from each row. Each call draws new random numbers.

        Parameters
        ----------
        X : table, list of str or Alignment
            The starting states, as in `fit`.
        n_steps : int, default=1
            Sweeps, each of which resamples every column in order.

        Returns
        -------
        ndarray
            The final states, in the form that `sample` gives.
        """
        whole(0).check("n_steps", n_steps)
        with self._checked_engine(on_cpu=True) as engine:
            model, rows = self._model(np.float32), self._rows(X, needs_names=False)
            key, out = new_key(self._generator()), np.empty((len(rows), rows.width), np.uint16)

            def part(block: Array, first: int) -> Array:
                return model.gibbs(block, key, int(n_steps), first)

            return self._values(engine.apply(part, rows, model.blocking, out))

    def impute(self, X: Any, how: str = "mode") -> Any:
        """Fill the missing values from their distribution given the rest of their rows.

        With q states, it is exact for a row that lacks k values if ``q ** k <= 4096``, and uses
        clamped chains for more.

        Parameters
        ----------
        X : table or list of str
            A table with NaN, None or blank text where a value is missing, or sequences with an
            ambiguous letter such as X or ?. A gap is a state, and is kept.
        how : {"mode", "sample"}, default="mode"
            The row's likeliest completion, or a new draw at each call. Categories have no mean.

        Returns
        -------
        {ndarray, DataFrame}
            A copy of the table in which only the missing values differ, or an array of strings.
        """
        one_of("mode", "sample").check("how", how)
        refuse_dask(X, "impute")
        with self._checked_engine(on_cpu=True) as engine:
            exact, quick, texts = self._model(), self._model(np.float32), sequences.as_sequences(X)
            if texts is None:
                table = self._table(X, exact.width, needs_names=False)
                codes = categories.encode(table, self._states_in(table))
            else:
                codes = self._coded(texts).codes
            missing = sparse.csr_array(codes == categories.MISSING)
            codes[missing.nonzero()] = 0
            rng = self._generator() if how == "sample" else generator(self.random_state)
            rates = partial(self._base_rates, quick, engine, rng)
            filled = Imputer(exact, quick, rates, how, engine, rng).fill(Rows(codes), missing)
        if texts is None:
            values = categories.decode(filled, missing.indices, self._states_in(table))
            return fill_like(X, table, missing, values)
        codes[missing.nonzero()] = filled
        return self._values(codes)

    def _normalise(self, model: PottsModel, settings: Annealing, engine: Threads) -> LogPartition:
        if PottsEnumeration.suits(model.sites):
            return LogPartition(PottsEnumeration(model).log_partition(), 0.0, "exact")
        return self._anneal(self._model(np.float32), settings, engine)

    def _energies(self, X: Any, needs_names: bool) -> Array:
        with self._checked_engine() as engine:
            model = cast(Model, self._model(device=engine.device))  # it has all that is asked of it
            return engine.energies(model, self._rows(X, needs_names))

    def _checked_engine(self, on_cpu: bool = False) -> Threads:
        check_is_fitted(self)
        self._check_arguments()
        return Threads(self.n_threads) if on_cpu else self._engine()

    def _sites(self, device: Device = CPU) -> Sites:
        return Sites(np.array([len(states) for states in self.categories_]), device)

    def _parameters(self) -> tuple[Array, Array]:
        """Return the couplings and fields, after checking attributes that a user may have set."""
        check_is_fitted(self)
        couplings, fields = read_potts(self.couplings_, self.fields_)
        sizes = [len(states) for states in self.categories_]
        lettered = self.alphabet_ is None or set(sizes) == {len(self.alphabet_)}
        if fields.shape != (len(sizes), max(sizes)) or not min(sizes) or not lettered:
            raise ValueError(
                f"fields has shape {fields.shape}, but the categories or the alphabet are for "
                f"{len(sizes)} columns with up to {max(sizes)} states."
            )
        return couplings, fields

    def _model(self, dtype: DTypeLike = np.float64, device: Device = CPU) -> PottsModel:
        parameters, sites = self._parameters(), self._sites(device)
        return PottsModel(sites, *sites.pack(*parameters, working_dtype(dtype, *parameters)))

    def _coded(self, texts: list[str]) -> sequences.Coded:
        if self.alphabet_ is None:
            raise ValueError(
                "X is a list of strings, but the model is of a table. Pass a row of values for "
                "each, or set alphabet= and fit sequences."
            )
        points = sequences.letters(texts)
        self._check_columns(points, points.shape[1], len(self.categories_), check_names=False)
        return sequences.encode(points, self.alphabet_)

    def _rows(self, X: Any, needs_names: bool = True) -> Rows:
        """Read complete rows in the model's states, as codes."""
        if (texts := sequences.as_sequences(X)) is not None:
            return self._gapped(self._coded(texts))
        table = self._table(X, len(self.categories_), needs_names)
        return categories.encode_complete(table, self._states_in(table))

    def _states_in(self, table: Table) -> list[Array]:
        """Return the states as a table writes them: numbers stand for places in an alphabet."""
        if self.alphabet_ and table.is_numeric and not any(map(str.isdigit, self.alphabet_)):
            return [np.arange(len(self.alphabet_))] * len(self.categories_)
        return self.categories_

    def _gapped(self, coded: sequences.Coded) -> Rows:
        if coded.ambiguous:
            feedback.warn(coded.note())
        return Rows(coded.gapped(str(self.alphabet_)))

    def _values(self, codes: Array) -> Array:
        if self.alphabet_ is None:
            return categories.decode(codes, np.arange(codes.shape[1]), self.categories_)
        return sequences.strings(sequences.spell(codes, self.alphabet_))
