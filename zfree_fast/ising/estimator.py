"""The `Ising` estimator."""

from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ..base import network
from ..base.arguments import NON_NEGATIVE, one_of, whole
from ..base.discrete import Discrete
from ..base.estimator import estimator
from ..base.fitted import Seed
from ..base.gpu_input import decoded_on_host, in_place_on_gpu
from ..inputs.frames import column_names, row_labels
from ..inputs.labels import in_column_order, own_labels, square_by_label
from ..inputs.levels import SPINS, by_column
from ..inputs.observed import Observed, name_unidentified, read_observed
from ..inputs.tables import Table
from ..inputs.weights import read_counts
from ..kernels.layout import Array
from ..mcmc.missing.stochastic_em import filled
from ..messages import ArgumentError
from ..methods.job import is_classic
from ..methods.solve import solve
from ..methods.table import Part
from ..runtime.blas import limited_blas
from ..runtime.rows import Rows
from ..runtime.shards import refuse_dask
from .fit import IsingSolution, ising_imputation_model, ising_problem
from .fitted import FittedIsing
from .graphs import CompleteGraph, Graph, read_graph
from .parameters import read_ising
from .rare_pairs import least_errors
from .reading import given_levels, read_bits
from .ridge import LEAST_L2, chosen_l2
from .sandwich import StandardErrors
from .standard_errors import require_room, sandwich_errors

_PAIR_BYTES = 100  # at a fit's peak, for each entry of the couplings


@estimator
class Ising(Discrete[FittedIsing]):
    """A pairwise model of binary data, fitted without its partition function.

    ``log p(x) = fields_ @ x + sum_{i<j} couplings_[i, j] x[i] x[j] - log Z``

    The objective is ``sum(sample_weight * loss) + l2 / 2 * sum(J ** 2) + l1 * sum(abs(J))``, over
    the couplings J in 0/1 coding, each pair once. Recoding the data never changes the distribution.

    Parameters
    ----------
    method : str, default="auto"
        The fitting principle: ``"pseudolikelihood"``, ``"ratio_matching"``, ``"cd"``, ``"sml"``,
        ``"nce"`` or ``"self_contrastive"``. ``"auto"`` is the first, and then SML from there if the
        model's draws miss the data's marginals or pair marginals.
    l2 : float, optional
        The ridge penalty. The default is the one from 1 to 1,000 with the best pseudolikelihood on
        held-out rows, or 1 if there are 50 rows or more for each neighbour of a column.
    l1 : float, default=0.0
        The lasso penalty, which sets couplings to exactly zero.
    graph : {array-like, sparse matrix} of shape (n_features, n_features), optional
        An adjacency matrix, symmetric or one triangle: only these couplings exist, and the cost
        follows their number. Its diagonal is ignored.
    levels : (off, on), or one such pair for each column, optional
        The data's two values. The default is their category order, else their sorted order, for
        the whole table or else by column. Text is compared without case or surrounding spaces.
    binarize : float, optional
        A threshold for numeric data: greater values are on.
    missing_values : list or None, default=()
        Codes such as -99 or ``"refused"`` for a missing value, as NaN, None and blank text do. A
        usual code that is not listed is an error, unless this is None.
    solver : {"auto", "lbfgs", "minibatch"}, default="auto"
        ``"auto"`` is L-BFGS for pseudolikelihood and ratio matching, and for NCE while its noise
        takes at most 256 MiB, at n_features + 16 bytes a draw. The rest use mini-batches.
    max_iter : int, default=1000
        The most L-BFGS iterations.
    tol : float, default=3e-4
        L-BFGS stops when no derivative of the objective per row exceeds this, in coordinates scaled
        to unit curvature. Below 1e-5, the arithmetic is float64.
    n_iter : int or "auto", default="auto"
        Epochs, with a step for each mini-batch. ``"auto"`` is enough for 2,000 steps, and at least
        5. For SML it is 20 epochs of 100 steps, or 4 after pseudolikelihood.
    batch_size : int, default=128
        Rows in a mini-batch. SML's steps use the marginals of all the rows.
    learning_rate : float or "auto", default="auto"
        About how far a parameter moves in the first steps (RMSprop). It falls in a line to zero.
        ``"auto"`` is about 0.1 over the square root of the mean number of neighbours.
    n_gibbs_steps : int, default=1
        Sweeps between the updates of CD, SML and self-contrastive estimation.
    n_chains : int or "auto", default="auto"
        SML's persistent chains. ``"auto"`` is 512 while they mix, and then 256.
    n_temperatures : int or "auto", default="auto"
        SML's temperatures for parallel tempering. ``"auto"`` is 1 while the chains mix, and then 6.
        SML averages its late steps and then matches the data's marginals, unless this is 1 and
        ``n_chains`` is a number, which is the classic algorithm on mini-batches.
    n_negatives : int, default=10
        Draws of noise for each row, in NCE and self-contrastive estimation.
    noise : object, optional
        NCE's noise: a fitted model, or anything with ``sample(n_samples)`` and a normalised
        ``log_likelihood(X)``. If ``sample`` takes ``random_state``, it is given a seed. The default
        is independent bits at the data's marginals.
    blocks : list of lists, optional
        Groups of up to 20 columns, by index or name, that pseudolikelihood predicts jointly. They
        may overlap, and a column in none is a block by itself. See `image_windows`.
    device : {"cpu", "cuda"}, default="cpu"
        Where to fit and to score. The attributes are NumPy arrays either way.
    n_threads : int, optional
        The default is the cores that this process may use. It changes no result.
    random_state : int, RandomState or Generator, optional
        Seeds mini-batches, noise and chains. With ``method="auto"``, a fit repeats without it.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    couplings_ : {ndarray, csr_array} of shape (n_features, n_features)
        Symmetric with a zero diagonal, and sparse if ``graph`` is.
    fields_ : ndarray of shape (n_features,)
        A constant column has no couplings, and the field of its mean with half a count added to
        each side.
    levels_ : tuple, or list of tuples
        The values (off, on), or each column's if they differ.
    coding_ : {"binary", "spin"}
        Whether the parameters are for x in {0, 1} or, when the data are -1 and +1, in {-1, +1}.
    l2_ : float
        The ridge penalty that was used.
    nce_log_partition_ : float
        The log Z that NCE learned, after that method only.
    loss_curve_ : list of float
        The objective per row after each L-BFGS iteration. After each epoch of mini-batches, the
        unpenalised loss on a fixed sample of rows: negative log-pseudolikelihood for the methods
        that draw chains or noise.
    n_iter_ : int
        The iterations or epochs run.
    method_, solver_ : str
        The method and the solver that finished the fit.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if all were strings.

    Examples
    --------
    >>> from zfree_fast import Ising
    >>> X = [["no", "no"]] * 40 + [["yes", "yes"]] * 40 + [["no", "yes"], ["yes", "no"]] * 10
    >>> model = Ising(l2=0).fit(X)
    >>> model.levels_, round(float(model.couplings_[0, 1]), 2)  # the log odds ratio
    (('no', 'yes'), 2.77)
    """

    _: KW_ONLY
    method: str = "auto"
    l2: float | None = None
    l1: float = 0.0
    graph: Any = None
    levels: Any = None
    binarize: float | None = None
    missing_values: Any = ()
    solver: str = "auto"
    max_iter: int = 1000
    tol: float = 3e-4
    n_iter: int | str = "auto"
    batch_size: int = 128
    learning_rate: float | str = "auto"
    n_gibbs_steps: int = 1
    n_chains: int | str = "auto"
    n_temperatures: int | str = "auto"
    n_negatives: int = 10
    noise: Any = None
    blocks: Any = None
    device: str = "cpu"
    n_threads: int | None = None
    random_state: Seed = None
    verbose: int = 0

    edge_list = network.edge_list
    bootstrap = network.bootstrap
    _refits = network.refits
    _fitted_type = FittedIsing
    _parts = Part.GRADIENT | Part.CHAINS | Part.CONDITIONALS | Part.BITS
    _has_auto = True
    _rules: ClassVar = {"l2": NON_NEGATIVE.or_else(None)}

    @classmethod
    def from_parameters(
        cls, couplings: Any, fields: ArrayLike, *, coding: str | None = None, **arguments: Any
    ) -> Self:
        """Return a ready model with a copy of these parameters.

        Parameters
        ----------
        couplings : {array-like, sparse matrix} of shape (n_features, n_features)
            Symmetric, with a zero diagonal.
        fields : array-like of shape (n_features,)
            The biases.
        coding : {"binary", "spin"}, optional
            Whether the parameters and data are for 0/1 or -1/+1. The default follows ``levels``,
            and is ``"binary"`` without them.
        **arguments
            Passed to the constructor, such as ``levels`` and ``random_state``.
        """
        model = cls(**arguments)
        one_of("binary", "spin").or_else(None).check("coding", coding)
        model._check_arguments()
        names = own_labels(column_names(couplings), row_labels(couplings), row_labels(fields))
        fitted = FittedIsing()
        fitted.set_levels(given_levels(model, names) or (SPINS if coding == "spin" else (0, 1)))
        if coding not in (None, fitted.coding_):
            raise ArgumentError(
                f"coding={coding!r} does not suit levels={fitted.levels_}: parameters are in spin "
                "coding exactly when the levels are -1 and 1."
            )
        couplings, fields = read_ising(
            square_by_label(couplings, names, "couplings"), in_column_order(fields, names, "fields")
        )
        fitted.couplings_, fitted.fields_ = couplings.astype(np.float64), fields.astype(np.float64)
        fitted.name_columns(len(by_column(fitted.levels_, len(fields))), names)
        model._fitted = fitted
        return model

    @in_place_on_gpu
    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the couplings and fields.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Two values in each column, such as 0/1, -1/+1, booleans or yes/no. Some may be missing.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts. Mini-batches draw rows in proportion to it.
        """
        with self._fitting() as (fitted, engine):
            job, penalty = self._job(fitted, engine), self._l2(fitted) + self.l1
            observed, rows = read_bits(self, fitted, X, sample_weight, penalty)
            table, data = observed.table, observed.counted(rows)
            graph = self._read_graph(table)
            graph = graph.without(name_unidentified(table, data, graph.edges))
            imputation_model = partial(ising_imputation_model, graph, penalty, engine)
            rows = filled(data, imputation_model, engine, self._repeatable)
            l2 = fitted.l2_ = chosen_l2(rows, graph, self.l1, job) if self.l2 is None else self.l2
            problem = ising_problem(table, rows, fitted.levels_, graph, l2, self.l1, job)
            fit = solve(problem, job)
            self._keep(fitted, graph, fit.parameters)
            fitted.record(fit)
            if job.method == "nce":  # It saw neither the constant columns nor the spins.
                constant = np.logaddexp(0, fit.parameters.fields[fitted.left_out()]).sum()
                apart = float(constant - fitted.distribution(self.binarize).offset)
                fitted.nce_log_partition_ = (fit.log_partition or 0.0) + apart
            if not job.matches_moments:
                fitted.mark_unchecked()
        return self

    @decoded_on_host
    def standard_errors(
        self, X: Any, sample_weight: ArrayLike | None = None, *, n_resamples: int = 200
    ) -> StandardErrors:
        """Return the standard errors of the couplings and the fields.

        They are sandwich errors after pseudolikelihood or ratio matching by L-BFGS, and after the
        default SML. No sandwich is honest with missing values, ``l1`` or another method, so they
        are then the standard deviations of fits to resamples. Both understate the error of a pair
        whose 2 x 2 table has a cell of under 10 rows, so that is at least what the model expects.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows that the model was fitted to.
        sample_weight : array-like of shape (n_samples,), optional
            As in the fit.
        n_resamples : int, default=200
            How many to fit, if that is the way.

        Returns
        -------
        couplings, fields : arrays shaped like the attributes, and in their coding
            The sandwich gives NaN for a constant column.
        """
        whole(2).check("n_resamples", n_resamples)
        refuse_dask(X, "standard_errors")
        fitted, model = self._current()
        observed, rows, graph = self._training_rows(X, sample_weight)
        data = observed.counted(rows)
        if isinstance(data, Rows) and (method := self._smooth_method(fitted)):
            require_room(graph)
            is_spin = fitted.coding_ == "spin"
            with self._engine() as engine, limited_blas(engine.n_wanted):
                by_edge, by_field = sandwich_errors(
                    model, graph, data.merged(), method, self._l2(fitted), engine, is_spin=is_spin
                )
        else:
            by_edge, by_field = self._resampled_errors(X, sample_weight, graph, n_resamples)
        least = self._least_errors(observed, rows, graph)
        # A field makes up for each coupling times the other column's mean, and shares its error.
        means = 2 * rows.means() - 1 if fitted.coding_ == "spin" else rows.means()
        added = graph.to_sparse(np.fmax(least**2 - by_edge**2, 0)) @ means**2
        by_field = np.sqrt(by_field**2 + added)
        couplings = graph.to_sparse(np.maximum(by_edge, least))
        is_sparse = sparse.issparse(fitted.couplings_)
        return StandardErrors(couplings if is_sparse else couplings.toarray(), by_field)

    def _training_rows(self, X: Any, sample_weight: Any) -> tuple[Observed, Rows, Graph]:
        """Read again the rows that the model was fitted to."""
        fitted, model = self._current()
        observed = read_observed(self._table(fitted, X, model.width))
        rows = model.coding.encode(observed.table)
        weights = read_counts(sample_weight, len(rows), X, self._l2(fitted) + self.l1)
        return observed, replace(rows, weights=weights), self._read_graph(observed.table)

    def _least_errors(self, observed: Observed, rows: Rows, graph: Graph) -> Array:
        fitted, model = self._current()
        least = least_errors(model, graph.edges, rows, observed.missing, self._l2(fitted))
        return least / (4 if fitted.coding_ == "spin" else 1)

    def _error_bounds(self, X: Any, sample_weight: Any) -> Array:
        """Return the matrix of the couplings' least errors, for `bootstrap`."""
        observed, rows, graph = self._training_rows(X, sample_weight)
        return graph.to_sparse(self._least_errors(observed, rows, graph)).toarray()

    def _reading(self) -> float | None:
        return self.binarize

    def _l2(self, fitted: FittedIsing) -> float:
        """Return the ridge that was given, or else chosen, or else the least that could be."""
        return (fitted.l2_ or LEAST_L2) if self.l2 is None else self.l2

    def _smooth_method(self, fitted: FittedIsing) -> str | None:
        """Return the method whose optimum the parameters are, if it has a sandwich."""
        method = fitted.method_ or self.method.replace("auto", "pseudolikelihood")
        is_exact = fitted.solver_ in (None, "lbfgs") and self.blocks is None
        has_one = (is_exact and method in ("pseudolikelihood", "ratio_matching")) or (
            method == "sml" and not is_classic(self.n_chains, self.n_temperatures)
        )
        return method if has_one and not self.l1 else None

    def _resampled_errors(
        self, X: Any, sample_weight: Any, graph: Graph, count: int
    ) -> tuple[Array, Array]:
        def flat(model: FittedIsing) -> Array:
            return np.append(
                model.couplings_[*graph.edges.T] if len(graph.edges) else [], model.fields_
            )

        rng = self._repeatable()
        with network.refits(self, X, sample_weight, may_merge=True, result=flat) as fits:
            found = np.vstack(list(fits.each([fits.resample(rng)] * count, "standard errors")))
        errors = found.std(axis=0, ddof=1)
        return errors[: len(graph.edges)], errors[len(graph.edges) :]

    def _require_room(self, n_rows: int, width: int) -> None:
        if self.graph is None:
            advice = "Use fewer columns, or pass a sparse graph."
            self._require_memory(_PAIR_BYTES * width**2, f"{width:,} columns", advice)

    def _read_graph(self, table: Table) -> Graph:
        width = table.values.shape[1]
        if self.graph is None:
            self._require_room(*table.values.shape)
            return CompleteGraph(width)
        return Graph(width, read_graph(self.graph, width, table.names))

    def _keep(self, fitted: FittedIsing, graph: Graph, solution: IsingSolution) -> None:
        """Record a solution in the data's coding, and in the form of the ``graph`` argument."""
        couplings, fields, fitted.marginals, fitted.centres = solution
        if fitted.coding_ == "spin":  # Substitute x = (s + 1) / 2.
            couplings = couplings / 4
            fields = fields / 2 + graph.times(couplings, np.ones(graph.n_sites))
        fitted.fields_ = fields
        if sparse.issparse(self.graph):
            fitted.couplings_ = graph.to_sparse(couplings)
            fitted.couplings_.eliminate_zeros()
        else:
            fitted.couplings_ = graph.to_dense(couplings, np.float64)[:, : graph.n_sites].copy()
