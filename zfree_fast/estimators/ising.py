"""The `Ising` estimator."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ..data import levels as coding_of
from ..data.parameters import read_graph, read_ising
from ..data.rows import Rows
from ..data.tables import Table, read_weights
from ..engines.threads import Threads
from ..kernels.layout import Array
from ..models.graphs import CompleteGraph, Graph
from ..models.ising_family import IsingFamily
from ..objectives.bit_flips import PSEUDOLIKELIHOOD
from ..objectives.nce import NoiseContrast
from ..objectives.row_loss import RowLoss
from ..solvers.adaptive import AdaptiveSteps
from ..solvers.full_batch import Penalty
from ..solvers.minibatch import Schedule
from . import feedback
from .arguments import NON_NEGATIVE, POSITIVE, ArgumentError, Rule, one_of, whole
from .binary_fit import RULES, BinaryEstimator, Objective
from .pairwise import Pairwise

_AUTO_STEPS = 2000
_AUTO_RATE = 0.1
_PAIR_BYTES = 100  # at a fit's peak, for each entry of the couplings


class Ising(Pairwise, BinaryEstimator):
    """A pairwise model of binary data, fitted without its partition function.

    ``log p(x) = fields_ @ x + sum_{i<j} couplings_[i, j] x[i] x[j] - log Z``

    The objective is ``sum(sample_weight * loss) + l2 / 2 * sum(J ** 2) + l1 * sum(abs(J))``, over
    the couplings J in 0/1 coding, each pair once. Recoding the data never changes the distribution.

    Parameters
    ----------
    method : str, default="pseudolikelihood"
        The fitting principle: that, ``"ratio_matching"``, ``"cd"``, ``"sml"``, ``"nce"`` or
        ``"self_contrastive"``.
    l2 : float, default=1.0
        The ridge penalty.
    l1 : float, default=0.0
        The lasso penalty, which sets couplings to exactly zero.
    graph : {array-like, sparse matrix} of shape (n_features, n_features), optional
        An adjacency matrix, symmetric or one triangle: only these couplings exist, and the cost
        follows their number. Its diagonal is ignored.
    levels : (off, on), optional
        The data's two values. The default is their category order, else their sorted order. Text
        is compared without case or surrounding spaces.
    binarize : float, optional
        A threshold for numeric data: greater values are on.
    solver : {"auto", "lbfgs", "minibatch"}, default="auto"
        ``"auto"`` is L-BFGS for pseudolikelihood and ratio matching, and for NCE while its noise
        takes at most 256 MiB, at n_features + 16 bytes a draw. The rest use mini-batches.
    max_iter : int, default=1000
        The most L-BFGS iterations.
    tol : float, default=3e-4
        L-BFGS stops when no derivative of the objective per row exceeds this, in coordinates scaled
        to unit curvature. Below 1e-5, the arithmetic is float64.
    n_iter : int or "auto", default="auto"
        Epochs of mini-batches. ``"auto"`` is enough for 2,000 steps, and at least 5.
    batch_size : int, default=128
        Rows in a mini-batch, and the number of chains.
    learning_rate : float or "auto", default="auto"
        About how far a parameter moves in the first steps (RMSprop). It falls in a line to zero.
        ``"auto"`` is 0.1 over the square root of the mean number of neighbours.
    n_gibbs_steps : int, default=1
        Sweeps between the updates of CD, SML and self-contrastive estimation.
    n_negatives : int, default=10
        Draws of noise for each row, in NCE and self-contrastive estimation.
    noise : object, optional
        NCE's noise: a fitted model, or anything with ``sample(n_samples)`` and a normalised
        ``log_likelihood(X)``. If ``sample`` takes ``random_state``, it is given a seed. The default
        is independent bits at the data's rates.
    blocks : list of lists, optional
        Groups of up to 20 columns, by index or name, that pseudolikelihood predicts jointly. They
        may overlap, and a column in none is a block by itself. See `image_windows`.
    device : {"cpu", "cuda"}, default="cpu"
        Where to fit and to score. The attributes are NumPy arrays either way.
    n_threads : int, optional
        The default is the available cores, capped by ``OMP_NUM_THREADS``. It changes no result.
    random_state : int or RandomState, optional
        Seeds mini-batches, noise and chains.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    couplings_ : {ndarray, csr_array} of shape (n_features, n_features)
        Symmetric with a zero diagonal, and sparse if ``graph`` is.
    fields_ : ndarray of shape (n_features,)
        A constant column has no couplings, and the field of its rate with half a count added to
        each side.
    levels_ : tuple
        The values (off, on).
    coding_ : {"binary", "spin"}
        Whether the parameters are for x in {0, 1} or, when the data are -1 and +1, in {-1, +1}.
    nce_log_partition_ : float
        The log Z that NCE learned, after that method only.
    loss_curve_ : list of float
        The objective per row after each L-BFGS iteration. After each epoch of mini-batches, the
        unpenalised loss on a fixed sample of rows: negative log-pseudolikelihood for the methods
        that draw chains or noise.
    n_iter_ : int
        The iterations or epochs run.
    solver_ : str
        The solver that ran.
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

    _rules: ClassVar[dict[str, Rule]] = RULES | {
        "l1": NON_NEGATIVE,
        "l2": NON_NEGATIVE,
        "learning_rate": POSITIVE.or_else("auto"),
        "n_iter": whole(0).or_else("auto"),
    }

    def __init__(
        self,
        *,
        method: str = "pseudolikelihood",
        l2: float = 1.0,
        l1: float = 0.0,
        graph: Any = None,
        levels: tuple[Any, Any] | None = None,
        binarize: float | None = None,
        solver: str = "auto",
        max_iter: int = 1000,
        tol: float = 3e-4,
        n_iter: int | str = "auto",
        batch_size: int = 128,
        learning_rate: float | str = "auto",
        n_gibbs_steps: int = 1,
        n_negatives: int = 10,
        noise: Any = None,
        blocks: Any = None,
        device: str = "cpu",
        n_threads: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.method = method
        self.l2 = l2
        self.l1 = l1
        self.graph = graph
        self.levels = levels
        self.binarize = binarize
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.n_iter = n_iter
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.n_gibbs_steps = n_gibbs_steps
        self.n_negatives = n_negatives
        self.noise = noise
        self.blocks = blocks
        self.device = device
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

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
        model._set_levels(
            model._given_levels() or (coding_of.SPINS if coding == "spin" else (0, 1))
        )
        if coding not in (None, model.coding_):
            raise ArgumentError(
                f"coding={coding!r} does not suit levels={model.levels_}: parameters are in spin "
                "coding exactly when the levels are -1 and 1."
            )
        couplings, fields = read_ising(couplings, fields)
        model.couplings_, model.fields_ = couplings.astype(np.float64), fields.astype(np.float64)
        model.n_features_in_ = len(fields)
        return model

    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the couplings and fields.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            A table with one pair of values, such as 0/1, -1/+1, booleans, 1/2 or yes/no.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts. Mini-batches draw rows in proportion to it.
        """
        with self._fitting(afresh=True) as engine:
            table = self._table(X, width=None)
            graph, subsets = self._read_graph(table), self._subsets(table)
            given = self._learn_levels(table, coding_of.category_orders(X))
            given = replace(given, weights=read_weights(sample_weight, len(given)))
            full_batch = self._allows_lbfgs(given)
            rows = given.merged() if full_batch else given
            self._rates = means = rows.means()
            varying = (means > 0) & (means < 1)
            # Half a count is added to each side, in a form that holds for any total.
            fields = np.where(means > 0, 1, -1) * np.log1p(2 * rows.total_weight)
            couplings = np.zeros(len(graph.edges))
            self._record("lbfgs" if full_batch else "minibatch", [0.0])
            if not varying.all():
                rows = replace(rows, columns=np.flatnonzero(varying))
                feedback.warn_constant(table, np.flatnonzero(~varying))
            if varying.any():
                objective = self._objective(table, given, means, subsets, engine)
                family = IsingFamily(graph.within(varying, engine.device), means[varying])
                solved = varying[graph.edges].all(axis=1)
                joint = family.joint_rates(partial(PSEUDOLIKELIHOOD.mean, rows=rows, engine=engine))
                feedback.check_copies(table, graph.edges[solved], means, engine.device.get(joint))
                point = self._solve(objective, family, joint, rows, engine)
                couplings[solved], fields[varying] = map(
                    engine.device.get, family.parameters(point)
                )
            self._set_parameters(graph, couplings, fields)
            if self.method == "nce":
                apart = np.logaddexp(0, fields[~varying]).sum() - self._energy_at_zero()
                self.nce_log_partition_ = getattr(self, "nce_log_partition_", 0.0) + float(apart)
        return self

    def _read_graph(self, table: Table) -> Graph:
        width = self.n_features_in_
        if self.graph is None:
            advice = "Use fewer columns, or pass a sparse graph."
            self._require_memory(_PAIR_BYTES * width**2, f"{width:,} columns", advice)
            return CompleteGraph(width)
        return Graph(width, read_graph(self.graph, width, table.names))

    def _solve(
        self, objective: Objective, family: IsingFamily, joint: Array, rows: Rows, engine: Threads
    ) -> Array:
        penalty = Penalty(self.l2 / rows.total_weight, self.l1 / rows.total_weight)
        if self.solver_ == "lbfgs" and isinstance(objective, RowLoss | NoiseContrast):
            family.precondition(joint, penalty.l2, objective.power)
            return self._run_lbfgs(objective, family, family.start(), rows, penalty, engine)
        size = min(int(self.batch_size), rows.n_counted)
        steps = AdaptiveSteps(family, objective, family.start(), penalty, size, engine)
        epochs = max(5, -(-_AUTO_STEPS * size // rows.n_counted))
        rate = _AUTO_RATE / max(1, 2 * len(joint) / rows.width) ** 0.5
        schedule = Schedule(
            rate=rate if isinstance(self.learning_rate, str) else self.learning_rate,
            n_epochs=epochs if isinstance(self.n_iter, str) else self.n_iter,
            falling=True,
        )
        self._record("minibatch", self._run_epochs(objective, steps, rows, schedule, engine))
        return steps.point

    def _set_parameters(self, graph: Graph, couplings: Array, fields: Array) -> None:
        if self.coding_ == "spin":  # substitute x = (s + 1) / 2
            couplings = couplings / 4
            fields = fields / 2 + graph.times(couplings, np.ones(graph.n_sites))
        self.fields_ = fields
        if sparse.issparse(self.graph):
            self.couplings_ = graph.to_sparse(couplings)
            self.couplings_.eliminate_zeros()
        else:
            self.couplings_ = graph.to_dense(couplings, np.float64)[:, : graph.n_sites].copy()
