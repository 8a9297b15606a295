"""What a fitted model of bits or categories can do."""

from dataclasses import replace
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from ..inputs.weights import read_weights
from ..kernels.layout import Array
from ..kernels.placement import holding
from ..mcmc.conditioning import as_table, conditional_draws
from ..mcmc.diagnosis import Diagnosis, agreement, bit_covariances, diagnosis
from ..mcmc.distribution import Distribution
from ..mcmc.partition import Annealing, check_log_partition, shortfall
from ..runtime.memory import require_result
from ..runtime.rows import Rows
from ..runtime.shards import refuse_dask
from ..runtime.threads import Threads
from .arguments import POSITIVE, one_of, whole
from .density import Density, F
from .fitted import generator
from .gpu_input import decoded_on_host, in_place_on_gpu


class Discrete(Density[F, Distribution]):
    """The calls that only discrete rows have."""

    _calls_use_blas = False

    @in_place_on_gpu
    def score_samples(self, X: Any) -> Array:
        """Return each row's log-pseudolikelihood, the sum of log p(x_i | the rest).

        If some values are missing, it is the sum of log p(an observed value | the other ones).

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Higher is better.
        """
        fitted, distribution = self._current()
        table = self._table(fitted, X, distribution.width)
        with self._engine() as engine:
            return distribution.log_pseudolikelihood(table, engine)

    @in_place_on_gpu
    def log_likelihood(self, X: Any) -> Array:
        """Return each row's log-probability, normalised by `log_partition`.

        If some values are missing, it is that of the observed ones, whatever the others were.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows as in `fit`. An RBM's must be binary.

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats. Every row shares any error in log Z.
        """
        fitted, distribution = self._current()
        table = self._table(fitted, X, distribution.width, needs_names=False)
        with self._engine() as engine:
            self._check_marginals(fitted, distribution, engine)
            if incomplete := distribution.incomplete_scores(table, engine, only_states=True):
                rows, energies = None, incomplete.energies()
            else:
                rows = distribution.coding.encode(table, only_states=True)
                energies = engine.energies(distribution.exact, rows)
            result = self._log_partition(fitted, distribution, Annealing(rows=rows), engine)
            if rows and shortfall(result, energies):  # The rows prove a kept estimate too low.
                fitted.log_partition = None
                result = self._log_partition(fitted, distribution, Annealing(rows=rows), engine)
                check_log_partition(result._replace(stderr=shortfall(result, energies)))
        logs = -energies - result.value
        if incomplete:  # A blank row's total is Z itself, so two estimates differ only by error.
            logs[incomplete.missing.sum(axis=1) == distribution.width] = 0
        return logs

    def sample(
        self,
        n_samples: int = 1,
        random_state: Any = None,
        *,
        given: Any = None,
        temperature: float = 1.0,
    ) -> Array:
        """Draw from the model.

        The draws are exact and independent where `log_partition` is exact. Otherwise they come from
        many Markov chains, which are annealed so that distant modes get their shares.

        Parameters
        ----------
        n_samples : int, default=1
            How many rows to draw.
        random_state : int, RandomState or Generator, optional
            A seed. The default is the estimator's own stream, which is new at each call.
        given : row of shape (n_features,), mapping or sequence, optional
            Values to hold, with a missing value in each column to draw. A mapping may leave those
            columns out. The draws are exact if the model of the other columns is small enough.
        temperature : float, default=1.0
            Every weight and bias is divided by this. Below 1, the draws are likelier and less
            varied. For an RBM that cools both layers together.

        Returns
        -------
        ndarray of shape (n_samples, n_features), or (n_samples,) for sequences
            In the data's own values. With ``binarize``, off and on are the whole numbers on either
            side of it.
        """
        POSITIVE.check("temperature", temperature)
        fitted, distribution = self._current()
        with self._engine() as engine:
            rng = self._before_drawing(fitted, distribution, n_samples, random_state, engine)
            distribution = fitted.with_given_centres(distribution).at(float(temperature))
            if given is None:
                return distribution.sample(int(n_samples), rng, engine)
            row = as_table(given, fitted.labels, distribution.width)
            table = self._table(fitted, row, distribution.width, needs_names=False)
            return conditional_draws(distribution, table, int(n_samples), rng, engine)

    def diagnose(
        self,
        X: Any,
        *,
        sample_weight: ArrayLike | None = None,
        n_samples: int = 4000,
        random_state: Any = None,
    ) -> Diagnosis:
        """Compare the model's draws with some rows, as a default fit does before it ends.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Rows as in `fit`, such as the training data. Missing values are drawn from the model.
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts. Sequences are also reweighted as in `fit`.
        n_samples : int, default=4000
            How many rows to draw. That many leave about 0.03 of noise in the first and last figure.
        random_state : int, RandomState or Generator, optional
            A seed, as in `sample`.

        Returns
        -------
        marginal_error : float
            The greatest difference in how often a column is on, or has some category.
        pair_correlation, pair_slope : float
            The Pearson correlation and the slope of the draws' covariances against the rows', over
            all pairs of columns. Both are 1 at best, and NaN if the rows' are all equal.
        misplaced : float
            The share of the draws that would have to move, for each of eight clusters of the rows
            to have its own share.
        """
        whole(2).check("n_samples", n_samples)
        fitted, distribution = self._current()
        require_result((n_samples, distribution.width), distribution.draw_bytes)
        seed = fitted.stream(self.random_state) if random_state is None else random_state
        with self._engine() as engine:
            rows = self._compared_rows(fitted, distribution, X, sample_weight, engine)
            data = self._covariances(fitted, rows, engine)
            sampler = fitted.with_given_centres(distribution).sampler(generator(seed), engine)
            draws = Rows(sampler(int(n_samples)))
            pairs = agreement(data, self._covariances(fitted, draws, engine))
        return diagnosis(distribution.states, rows, draws, pairs)

    @in_place_on_gpu
    def gibbs(self, X: Any, n_steps: int = 1) -> Array:
        """Run a Gibbs chain from each row. Each call draws new random numbers.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The starting states, as in `fit`.
        n_steps : int, default=1
            Sweeps, each of which resamples every column in order.

        Returns
        -------
        ndarray
            The final states, in the form that `sample` gives.
        """
        whole(0).check("n_steps", n_steps)
        fitted, distribution = self._current()
        table = self._table(fitted, X, distribution.width, needs_names=False)
        stream = partial(fitted.shared_generator, self.random_state)
        with self._engine() as engine:
            return distribution.gibbs(table, int(n_steps), stream, engine)

    @decoded_on_host
    def impute(self, X: Any, how: str = "mode") -> Any:
        """Fill the missing values from their distribution given the rest of their rows.

        With q states, it is exact for a row that lacks k values if ``q ** k <= 4096``, which is up
        to 12 bits. It uses clamped chains for more.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows as in `fit`, with NaN, None or blank text where a value is missing. In a sequence
            that is an ambiguous letter, such as X or ?. A gap is a state, and is kept.
        how : {"mode", "mean", "sample"}, default="mode"
            The row's likeliest completion, each value's expectation, or a new draw at each call.
            Categories have no mean.

        Returns
        -------
        {ndarray, sparse matrix, DataFrame}
            A copy of ``X`` in which only the missing values differ, or an array of sequences.
        """
        refuse_dask(X, "impute")
        fitted, distribution = self._current()
        one_of("mode", *["mean"] * distribution.states.has_mean, "sample").check("how", how)
        table = self._table(fitted, X, distribution.width, needs_names=False)
        stream = partial(fitted.generator if how == "sample" else generator, self.random_state)
        with self._engine() as engine:
            return distribution.impute(X, table, how, stream, engine)

    def _connected_frequencies(self, X: Any, sample_weight: Any, *, reweight: bool) -> Array:
        """Return the covariances between columns in some rows. Only sequences are reweighted."""
        fitted, distribution = self._current()
        with self._engine() as engine:
            rows = self._compared_rows(fitted, distribution, X, sample_weight, engine)
            return self._covariances(fitted, rows, engine)

    def _compared_rows(
        self, fitted: F, distribution: Distribution, X: Any, sample_weight: Any, engine: Threads
    ) -> Rows:
        """Return the weighted states that draws should resemble."""
        refuse_dask(X, "diagnose")
        table = self._table(fitted, holding(X).get(X), distribution.width, needs_names=False)
        rows = distribution.states_of(table, engine)
        return replace(rows, weights=read_weights(sample_weight, len(rows), X))

    def _covariances(self, fitted: F, rows: Rows, engine: Threads) -> Array:
        return bit_covariances(rows)
