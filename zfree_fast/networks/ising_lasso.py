"""The `IsingLasso` estimator."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from ..base import network
from ..base.arguments import NON_NEGATIVE, one_of, whole
from ..base.discrete import Discrete
from ..base.estimator import Seed, estimator
from ..base.gpu_input import decoded_on_host
from ..base.resampling import Refits
from ..inputs.labels import column_labels
from ..inputs.levels import Levels
from ..inputs.observed import Observed
from ..ising import pairwise
from ..kernels.layout import Array
from ..runtime.progress import progress
from ..runtime.rows import Rows
from ..runtime.shards import refuse_dask
from ..runtime.threads import Threads
from .ebic import check_paths
from .ising_fit import check_regressions, refitted_fields, regressions, require_sums
from .nodewise import RESAMPLED, Regressions


@estimator
class IsingLasso(Discrete):
    """A sparse Ising network, by a lasso regression for each column with EBIC (eLasso).

    Each column is regressed on the others in 0/1 coding, minimising
    ``-loglik / n + lambda * sum(std * abs(slopes))`` along a path of up to 100 penalties. The one
    chosen minimises ``-2 * loglik + k * log(n) + 2 * gamma * k * log(p)``, for k non-zero slopes
    among p predictors. These are the networks of R's IsingFit.

    Parameters
    ----------
    gamma : float, default=0.25
        EBIC's extra price for a slope. 0 gives BIC, and more gives fewer edges.
    rule : {"and", "or"}, default="and"
        Whether an edge needs both of its columns' regressions to choose it, or either. Its coupling
        is the mean of the two slopes.
    min_sum : int, optional
        Set it if the rows were selected for having at least so many items on, as by a diagnosis.
        That alone makes items seem to repel, and each regression then corrects for it.
    levels : (off, on), or one such pair for each column, optional
        The data's two values. The default is their category order, else their sorted order, for
        the whole table or else by column. Text is compared without case or surrounding spaces.
    binarize : float, optional
        A threshold for numeric data: greater values are on.
    missing_values : list or None, default=()
        Codes such as -99 or ``"refused"`` for a missing value, as NaN, None and blank text do. A
        usual code that is not listed is an error, unless this is None.
    n_threads : int, optional
        The default is the cores that this process may use. It changes no result.
    random_state : int, RandomState or Generator, optional
        Seeds resamples, chains and the draws of missing values. A fit repeats without it.
    verbose : int, default=0
        Whether `fit` and `bootstrap` show a progress bar.

    Attributes
    ----------
    couplings_ : ndarray of shape (n_features, n_features)
        Symmetric with a zero diagonal.
    fields_ : ndarray of shape (n_features,)
        Those of greatest likelihood for these couplings, which give draws the data's marginals. A
        column with at most one minority value is left out: it has no couplings, and the field of
        its mean with half a count added to each side.
    thresholds_ : ndarray of shape (n_features,)
        The regressions' intercepts, which are IsingFit's thresholds.
    nodewise_couplings_ : ndarray of shape (n_features, n_features)
        Row i holds the slopes of column i's regression, on the scale of ``couplings_``.
    lambdas_ : ndarray of shape (n_features,)
        Each regression's chosen penalty, for 0/1 coding. It is 0 for a column that is left out.
    levels_ : tuple, or list of tuples
        The values (off, on), or each column's if they differ.
    coding_ : {"binary", "spin"}
        Whether the parameters are for x in {0, 1} or, when the data are -1 and +1, in {-1, +1}.
    n_iter_ : int
        The number of penalties on the longest path.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if all were strings.

    Examples
    --------
    >>> from zfree_fast import IsingLasso
    >>> pairs = [[0, 0], [1, 1]] * 20 + [[0, 1], [1, 0]] * 5
    >>> X = [[*pair, coin] for pair in pairs for coin in (0, 1)]
    >>> [(edge.source, edge.target) for edge in IsingLasso().fit(X).edge_list()]
    [(0, 1)]
    """

    _: KW_ONLY
    gamma: float = 0.25
    rule: str = "and"
    min_sum: int | None = None
    levels: Any = None
    binarize: float | None = None
    missing_values: Any = ()
    n_threads: int | None = None
    random_state: Seed = None
    verbose: int = 0

    device = "cpu"
    levels_: Levels = field(init=False)
    coding_: str = field(init=False)
    edge_list = network.edge_list
    bootstrap = network.bootstrap
    _network = pairwise.network
    _distribution = pairwise.distribution
    _rules: ClassVar = {
        "gamma": NON_NEGATIVE,
        "min_sum": whole(0).or_else(None),
        "rule": one_of("and", "or"),
    }

    @decoded_on_host
    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Choose the edges, and fit their couplings and the fields.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Two values in each column, such as 0/1, -1/+1, booleans or yes/no. Some may be missing.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts. Their sum is the n of EBIC.
        """
        with self._fitting() as engine:
            rows, fits = self._regress(*self._read(X, sample_weight), engine)
            couplings = fits.couplings(self.rule)
            fields, self._centres = refitted_fields(
                fits, couplings, rows, engine, self._repeatable, are_selected=bool(self.min_sum)
            )
            self.couplings_, self.lambdas_ = couplings / self._scale, fits.penalties
            self.nodewise_couplings_ = fits.slopes / self._scale
            self.n_iter_, self._marginals = fits.n_points, fits.marginals
            self.thresholds_, self.fields_ = (
                each / 2 + self.couplings_.sum(axis=1) if self.coding_ == "spin" else each
                for each in (fits.intercepts, fields)  # for spins, substitute x = (s + 1) / 2
            )
        return self

    @contextmanager
    def _refits(self, X: Any, sample_weight: Any, *, may_merge: bool) -> Iterator[Refits]:
        """Read the rows once, and skip the fields."""
        model = clone(self)
        with model._fitting() as engine:
            observed, rows = model._read(X, sample_weight)
            whole, counts = (
                model._regress(observed, rows, engine)[1],
                observed.weights(rows.weights),
            )
            if may_merge and isinstance(data := observed.counted(rows), Rows):
                observed, rows = observed._replace(missing=None), data.merged()
                counts = rows.shares(slice(0, len(rows)), 1.0)

            def outcome(fits: Regressions) -> tuple[Array, Array]:
                check_paths(observed.table, fits.unconverged)
                return fits.couplings(self.rule) / model._scale, fits.rare

            def fit(weights: Array) -> tuple[Array, Array]:
                data = observed.counted(replace(rows, weights=weights))
                settings = self.gamma, self.min_sum, engine, model._repeatable
                return outcome(regressions(data, *settings, tolerance=RESAMPLED)[1])

            labels = column_labels(model, None, rows.width)
            yield Refits(counts, fit, *outcome(whole), labels, self.verbose)

    @property
    def _scale(self) -> int:
        """A coupling in 0/1 coding, over the one reported."""
        return 4 if self.coding_ == "spin" else 1

    def _read(self, X: Any, sample_weight: ArrayLike | None) -> tuple[Observed, Rows]:
        refuse_dask(X, "IsingLasso")
        observed, rows = pairwise.read_bits(self, X, sample_weight, np.inf)
        each_bytes = 56 if observed.missing is None else 160
        self._require_memory(
            each_bytes * rows.width**2, f"{rows.width:,} columns", "Use fewer columns."
        )
        if self.min_sum:
            require_sums(observed, rows, self.min_sum)
        return observed, rows

    def _regress(self, observed: Observed, rows: Rows, engine: Threads) -> tuple[Rows, Regressions]:
        data, settings = (
            observed.counted(rows),
            (self.gamma, self.min_sum, engine, self._repeatable),
        )
        with progress(self.verbose, type(self).__name__, rows.width, "column") as report:
            rows, fits = regressions(
                data.merged() if isinstance(data, Rows) else data, *settings, report
            )
        check_regressions(observed.table, rows, fits)
        return rows, fits
