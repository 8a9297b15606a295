"""The `Potts` estimator."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ..alignments import Alignment
from ..data import categories as coding
from ..data import sequences
from ..data.memory import require_memory
from ..data.parameters import read_potts
from ..data.rows import Rows
from ..data.shards import refuse_dask
from ..data.tables import read_weights
from ..engines.threads import Threads
from ..kernels.layout import Array
from ..models.potts import Sites
from ..models.potts_family import PottsFamily, point_size
from ..objectives.sites import SiteConditionals, identity_weights, most_indexed
from ..solvers.full_batch import Penalty, arithmetics
from ..solvers.lbfgs import working_bytes
from . import feedback
from .arguments import COMMON, NON_NEGATIVE, POSITIVE, ArgumentError, Rule, one_of
from .categorical import CategoricalModel
from .iterative import Iterative

_L2_PER_NEIGHBOUR = 0.4
_STREAMED = 8  # gradients in hand, when the rows are too many to index once
_IDENTITY = 0.8
_FRACTION = Rule(  # True would pass for 1, which reweights exact copies only
    lambda value: POSITIVE.passes(value) and value <= 1 and value is not True,
    "a fraction above 0, up to 1",
)


class Potts(CategoricalModel, Iterative):
    """A pairwise model of categories or aligned sequences, fitted by pseudolikelihood.

    ``log p(x) = sum_i fields_[i, x[i]] + sum_{i<j} couplings_[i, j, x[i], x[j]] - log Z``

    The objective is ``sum(weight * loss) + l2 / 2 * sum(J ** 2) + l2_fields / 2 * sum(h ** 2)``,
    over the couplings J, each pair once, and the fields h. A row's loss is
    ``-sum_i log p(x[i] | the rest)``, and its weight is ``sample_weight * sequence_weights_``.

    Parameters
    ----------
    method : {"pseudolikelihood"}, default="pseudolikelihood"
        The fitting principle.
    l2 : float, optional
        The ridge penalty on the couplings. The default is 0.4 (L - 1), for L columns.
    l2_fields : float, default=0.02
        The ridge penalty on the fields.
    reweight : float, None or "auto", default="auto"
        An identity threshold. Each row is weighted by one over the number of rows, itself included,
        that share at least this fraction of its columns. ``"auto"`` is 0.8 for sequences, and None
        for tables.
    alphabet : str, optional
        For sequences: ``"protein"``, ``"rna"``, ``"dna"``, or the letters in order. The default is
        recognised from the data. If it has the gap ``-``, other letters, such as X, are read as
        gaps and counted in a warning. A table of numbers holds places in it.
    categories : list of lists, optional
        For tables: each column's states, in order. By default, an array of whole numbers from 0 to
        under 256 holds codes, and each column has them all. In any other table, a column has its
        declared categories, or else the values that occur in it, sorted.
    max_iter : int, default=1000
        The most L-BFGS iterations.
    tol : float, default=3e-3
        L-BFGS stops when no derivative of the objective per unit of weight exceeds this, in
        coordinates scaled to unit curvature. Below 1e-5, the arithmetic is float64.
    device : {"cpu", "cuda"}, default="cpu"
        Where to fit and to score. Reweighting and chains always run on the CPU.
    n_threads : int, optional
        The default is the available cores, capped by ``OMP_NUM_THREADS``. It changes no result.
    random_state : int or RandomState, optional
        Seeds the chains. A fit draws no random numbers.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    couplings_ : ndarray of shape (L, L, q, q)
        ``[i, j, a, b]`` equals ``[j, i, b, a]``, and each ``[i, i]`` is zero.
    fields_ : ndarray of shape (L, q)
        q is the most states of any column. Parameters past a column's last state are zero, and are
        no part of the model.
    categories_ : list of ndarray
        Each column's states, in the parameters' order.
    alphabet_ : str or None
        Those states as a string, if the model is of sequences.
    positions_ : ndarray of shape (L,)
        Each column's number: an alignment's ``positions``, or else 1 to L.
    sequence_weights_ : ndarray of shape (n_samples,)
        The weights from ``reweight``, which are ones without it.
    loss_curve_ : list of float
        The objective over the sum of the weights, after each iteration.
    n_iter_ : int
        The iterations run.
    solver_ : str
        ``"lbfgs"``.
    n_features_in_ : int
        The number of columns, L.
    feature_names_in_ : ndarray of shape (L,)
        The columns' names, if all were strings.

    Examples
    --------
    >>> from zfree_fast import Potts
    >>> hairpins = [f"{a}{loop}{b}" for a, b in ("AU", "UA", "GC", "CG") for loop in "ACGU"]
    >>> model = Potts().fit(hairpins)
    >>> model.alphabet_, model.contact_scores()[0].argmax().item()  # the first pairs with the last
    ('-ACGU', 2)
    """

    _rules: ClassVar[dict[str, Rule]] = {
        **{name: COMMON[name] for name in ("device", "max_iter", "n_threads", "tol", "verbose")},
        "categories": Rule(
            lambda value: np.iterable(value) and not isinstance(value, str | dict | set),
            "a list of each column's states",
        ).or_else(None),
        "l2": NON_NEGATIVE.or_else(None),
        "l2_fields": NON_NEGATIVE,
        "method": one_of("pseudolikelihood"),
        "reweight": _FRACTION.or_else("auto").or_else(None),
    }

    def __init__(
        self,
        *,
        method: str = "pseudolikelihood",
        l2: float | None = None,
        l2_fields: float = 0.02,
        reweight: float | str | None = "auto",
        alphabet: str | None = None,
        categories: Any = None,
        max_iter: int = 1000,
        tol: float = 3e-3,
        device: str = "cpu",
        n_threads: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.method = method
        self.l2 = l2
        self.l2_fields = l2_fields
        self.reweight = reweight
        self.alphabet = alphabet
        self.categories = categories
        self.max_iter = max_iter
        self.tol = tol
        self.device = device
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    @classmethod
    def from_parameters(cls, couplings: ArrayLike, fields: ArrayLike, **arguments: Any) -> Self:
        """Return a ready model with a copy of these parameters.

        Parameters
        ----------
        couplings : array-like of shape (L, L, q, q)
            ``[i, j, a, b]`` equals ``[j, i, b, a]``, and each ``[i, i]`` is zero.
        fields : array-like of shape (L, q)
            The biases.
        **arguments
            Passed to the constructor. The states are 0 to q - 1, unless ``alphabet`` or
            ``categories`` names them.
        """
        model = cls(**arguments)
        model._check_arguments()
        model.couplings_, model.fields_ = (
            each.astype(np.float64) for each in read_potts(couplings, fields)
        )
        model.n_features_in_, n_states = model.fields_.shape
        if not model._take_given_states():
            model._set_states([np.arange(n_states) for _ in model.fields_])
        model._parameters()
        return model

    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the couplings and fields. A fit too large for the memory raises `MemoryError` first.

        Parameters
        ----------
        X : table of shape (n_samples, L), list of str or Alignment
            Integer codes, a table of categories, aligned strings, or `read_alignment`'s result.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts, before reweighting.
        """
        with self._fitting(afresh=True) as engine:
            self.__dict__.pop("_known", None)
            texts = sequences.as_sequences(X)
            rows = self._learn_table(X) if texts is None else self._learn_sequences(X, texts)
            given, sites = read_weights(sample_weight, len(rows)), self._sites(engine.device)
            self._require_room(sites, len(rows))
            self.sequence_weights_ = weights = self._reweight(rows)
            rows = replace(rows, weights=weights if given is None else weights * given)
            self._rates = sites.rates(rows)
            self.couplings_, self.fields_ = self._solve(sites, rows, engine)
        return self

    def contact_scores(self) -> Array:
        """Return how strongly each pair of columns is coupled, beyond what each is with all others.

        It is the Frobenius norm of the pair's couplings, less the average product correction. The
        couplings are first shifted to rows and columns that sum to zero, and the gap is left out.

        Returns
        -------
        ndarray of shape (L, L)
            Symmetric, with a zero diagonal. Pairs with high scores are likely to be in contact.
        """
        couplings, n_sites = self._parameters()[0], len(self.categories_)
        present, norms = self._present(), np.zeros((n_sites, n_sites))
        counted = present & _is_residue(self.alphabet_)
        means = present / present.sum(axis=1, keepdims=True)
        for i in range(n_sites - 1):
            later = slice(i + 1, None)
            blocks = couplings[i, later]
            blocks = blocks - np.einsum("jab,jb->ja", blocks, means[later])[:, :, None]
            blocks -= np.einsum("jab,a->jb", blocks, means[i])[:, None, :]
            norms[i, later] = np.einsum("jab,a,jb->j", blocks**2, counted[i], counted[later]) ** 0.5
        norms += norms.T
        if total := norms.sum():  # each mean is over the other L - 1 columns
            sums = norms.sum(axis=0)
            norms -= np.outer(sums, sums) * (n_sites / (n_sites - 1) / total)
        np.fill_diagonal(norms, 0)
        return norms

    def mutation_effects(self, sequence: Any) -> Array:
        """Return the change in log-probability from each change of one column.

        Parameters
        ----------
        sequence : str, or array-like of shape (L,)
            One aligned sequence, or one row of a table.

        Returns
        -------
        ndarray of shape (L, q)
            ``[i, a]`` is log p(the sequence with state a at i) - log p(the sequence), so a harmful
            mutation is negative. It is NaN past a column's last state.
        """
        couplings, fields = self._parameters()
        rows = self._rows(sequence if np.ndim(sequence) == 2 else [sequence], needs_names=False)
        if len(rows) != 1:
            raise ValueError(f"sequence must be one row, not {len(rows)}.")
        codes, columns = rows.table[0], np.arange(len(fields))
        logits = fields + couplings[columns, :, codes].sum(axis=0)
        return np.where(self._present(), logits - logits[columns, codes, None], np.nan)

    def _present(self) -> Array:
        sizes = self._sites().sizes
        return np.arange(sizes.max()) < sizes[:, None]

    def _set_states(self, states: list[Array] | str) -> None:
        """Record an alphabet, or each column's states."""
        self.alphabet_, self.positions_ = None, np.arange(1, self.n_features_in_ + 1)
        if isinstance(states, str):
            self.alphabet_, states = states, [np.array(list(states)) for _ in self.positions_]
        self.categories_ = states

    def _take_given_states(self) -> bool:
        """Record the states that the arguments name, and return whether they do."""
        if self.alphabet is not None and self.categories is not None:
            raise ArgumentError("alphabet and categories both name the states. Set only one.")
        if self.alphabet is not None:
            self._set_states(sequences.check_alphabet(self.alphabet))
        elif self.categories is not None:
            self._set_states(coding.check_categories(self.categories, self.n_features_in_))
        return self.alphabet is not None or self.categories is not None

    def _learn_table(self, X: Any) -> Rows:
        table = self._table(X, width=None)
        if not self._take_given_states():
            self._set_states(coding.find_categories(X, table))
            for doubt in coding.doubts(table, self.categories_):
                feedback.warn(doubt)
        return coding.encode_complete(table, self._states_in(table))

    def _learn_sequences(self, X: Any, texts: list[str]) -> Rows:
        if self.categories is not None:
            raise ArgumentError("categories is for tables. Name the letters with alphabet.")
        points, read = sequences.letters(texts), isinstance(X, Alignment)
        self._check_columns(points, points.shape[1], None)
        if not self._take_given_states():
            self._set_states(X.alphabet if read else sequences.recognise(points))
        if read:
            self.positions_ = X.positions.copy()
        return self._gapped(sequences.encode(points, str(self.alphabet_)))

    def _require_room(self, sites: Sites, n_rows: int) -> None:
        """Refuse a fit whose solver or whose result would not fit."""
        widest, size = int(sites.sizes.argmax()), point_size(sites)
        itemsize, n_states = np.dtype(arithmetics(self.tol)[0]).itemsize, int(sites.sizes[widest])
        matrix, result = itemsize * sites.side**2, 8 * (len(sites) * n_states) ** 2
        vectors = working_bytes(size, itemsize) + 2 * size * itemsize  # and the scales and start
        index = 8 * n_rows * len(sites)
        solver = (
            vectors + 2 * matrix + (index if index <= most_indexed(sites) else _STREAMED * matrix)
        )
        work = f"A Potts model of {len(sites)} columns with up to {n_states} states"
        advice = "Memory grows with the square of each, so use fewer columns"
        if self.alphabet_ is None:
            advice += f", or group the rare states of those such as column {widest}"
        require_memory(max(solver, result + 2 * matrix), work, advice + ".", sites.device)
        require_memory(result, work, advice + ".")

    def _reweight(self, rows: Rows) -> Array:
        identity = self.reweight
        if isinstance(identity, str):
            identity = None if self.alphabet_ is None else _IDENTITY
        if identity is None:
            return np.ones(len(rows))
        refuse_dask(rows.table, "Reweighting, which reweight=None turns off,")
        with Threads(self.n_threads) as engine:
            return identity_weights(rows.take(slice(None)), float(identity), engine)

    def _solve(self, sites: Sites, rows: Rows, engine: Threads) -> tuple[Array, ...]:
        l2 = _L2_PER_NEIGHBOUR * (len(sites) - 1) if self.l2 is None else self.l2
        total, dtype = rows.total_weight, arithmetics(self.tol)[0]
        penalties = float(l2) / total, float(self.l2_fields) / total
        family = PottsFamily(sites, self._rates, total, penalties, dtype, engine.run)
        mean = partial(SiteConditionals(sites, rows, engine).mean, l2_fields=penalties[1])
        point = self._minimise(family, mean, family.start(), Penalty(penalties[0]), engine)
        model = family.model(point, point.dtype)
        parameters = sites.unpack((model.couplings, model.fields), np.float64)
        return tuple(map(engine.device.get, parameters))


def _is_residue(alphabet: str | None) -> Array:
    return np.array([letter != sequences.GAP for letter in alphabet] if alphabet else [True])
