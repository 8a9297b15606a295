"""The `Potts` estimator."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, replace
from operator import index
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from ..base.arguments import NON_NEGATIVE, POSITIVE, Rule, one_of, whole
from ..base.discrete import Discrete
from ..base.estimator import estimator
from ..base.fitted import Seed
from ..base.gpu_input import decoded_on_host
from ..inputs import sequences
from ..inputs.categories import (
    MISSING,
)
from ..inputs.labels import in_column_order
from ..inputs.observed import name_unidentified
from ..inputs.tables import Table
from ..inputs.weights import read_counts, read_weights
from ..kernels.device import CPU
from ..kernels.layout import Array
from ..kernels.placement import holding
from ..mcmc.distribution import Distribution
from ..messages import ArgumentError, warn
from ..methods.solve import solve
from ..methods.table import Part
from ..runtime.rows import Rows
from ..runtime.shards import refuse_dask
from ..runtime.threads import Threads
from .alignments import Alignment
from .columns import (
    CATEGORIES,
    check_found_states,
    covariances,
    found_states,
    given_states,
    letter_table,
)
from .contacts import corrected_norms
from .fit import Ridges, potts_problem, require_potts_room
from .fitted import FittedPotts
from .mutants import Focus, mutant_scores
from .pair_marginals import present_marginals
from .parameters import shaped_potts
from .reweighting import identity_weights
from .sites import Sites

_IDENTITY = 0.8
_FRACTION = Rule(  # True would pass for 1, which reweights exact copies only
    lambda value: POSITIVE.passes(value) and value <= 1 and value is not True,
    "a fraction above 0, up to 1",
)


class Frequencies(NamedTuple):
    """Some rows' weights and their `present_marginals`."""

    weights: Array
    sites: Array
    pairs: Iterator[Array]


@estimator
class Potts(Discrete[FittedPotts]):
    """A pairwise model of categories or aligned sequences.

    ``log p(x) = sum_i fields_[i, x[i]] + sum_{i<j} couplings_[i, j, x[i], x[j]] - log Z``

    The objective is ``sum(weight * loss) + l2 / 2 * sum(J ** 2) + l2_fields / 2 * sum(h ** 2)``,
    over the couplings J, each pair once, and the fields h. A row's loss is
    ``-sum_i log p(x[i] | the rest)`` for pseudolikelihood, and ``-log p(x)`` for SML. Its weight is
    ``sample_weight * sequence_weights_``.

    Parameters
    ----------
    method : {"auto", "pseudolikelihood", "sml", "cd"}, default="auto"
        The fitting principle. On sequences ``"auto"`` is pseudolikelihood, which is for contacts
        and mutations; use ``"sml"`` to generate sequences. On a table it is pseudolikelihood, and
        then SML if that fit's draws miss the data's marginals. SML and CD start from that fit.
    l2 : float, optional
        The ridge penalty on the couplings. For a table, the default is chosen on held-out rows. For
        sequences of L columns it is 0.4 (L - 1), or 0.06 (L - 1) with SML and CD.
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
    gaps : {"state", "ignore"}, default="state"
        Whether the gap is one more letter, or is left out as by plmc's ``-g``: a gapped site then
        adds nothing to any term, and ``alphabet_`` has no gap. SML first fills them with draws.
    categories : list of lists, optional
        For tables: each column's states, in order. By default, an array of whole numbers from 0 to
        under 256 holds codes, and each column has them all. In any other table, a column has its
        declared categories, or else the values that occur in it, sorted.
    missing_values : list or None, default=()
        Codes such as -99 or ``"refused"`` for a missing value, as NaN, None and blank text do. A
        usual code that is not listed is an error, unless this is None.
    max_iter : int, default=1000
        The most L-BFGS iterations.
    tol : float, default=3e-3
        L-BFGS stops when no derivative of the objective per unit of weight exceeds this, in
        coordinates scaled to unit curvature. Below 1e-5, the arithmetic is float64.
    n_iter : int or "auto", default="auto"
        Epochs of SML, which have 25 steps each; ``"auto"`` stops when the fit no longer improves.
        For CD, passes over the rows; ``"auto"`` is enough for 500 steps, and at least 5.
    batch_size : int, default=128
        Rows in one of CD's mini-batches. SML's steps use the marginals of all the rows.
    learning_rate : float or "auto", default="auto"
        The first steps' length, as a share of the longest that the data's correlations allow. It
        falls in a line to zero. ``"auto"`` is 1, or less for mini-batches of under 512 rows.
    n_gibbs_steps : int or "auto", default="auto"
        Sweeps between steps. ``"auto"`` is 12 for SML, and 1 on mini-batches.
    n_chains : int or "auto", default="auto"
        SML's chains. ``"auto"`` is 1,024, or 256 once they are tempered.
    n_temperatures : int or "auto", default="auto"
        SML's temperatures for parallel tempering. ``"auto"`` is 1, and then 6 if the chains stop
        mixing in a model of up to 64 columns and 512 states in all. If this is 1 and ``n_chains``
        is a number, SML is the classic algorithm on mini-batches.
    device : {"cpu", "cuda"}, default="cpu"
        Where to reweight, fit, score and draw.
    n_threads : int, optional
        The default is the cores that this process may use. It changes no result.
    random_state : int, RandomState or Generator, optional
        Seeds the chains. With ``"auto"`` or pseudolikelihood, a fit repeats without it.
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
    focus_ : str or None
        An alignment's focus sequence, against which `score_mutants` reads names.
    sequence_weights_ : ndarray of shape (n_samples,)
        The weights from ``reweight``, which are ones without it. A row whose ``sample_weight`` is
        zero is nobody's neighbour, and gets zero.
    l2_ : float
        The ridge penalty that was used.
    loss_curve_ : list of float
        The objective over the sum of the weights, after each L-BFGS iteration. After each epoch of
        SML or CD, the negative log-pseudolikelihood of a fixed sample of rows.
    n_iter_ : int
        The iterations or epochs run.
    method_, solver_ : str
        The method and the solver that finished the fit.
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

    _: KW_ONLY
    method: str = "auto"
    l2: float | None = None
    l2_fields: float = 0.02
    reweight: float | str | None = "auto"
    alphabet: str | None = None
    gaps: str = "state"
    categories: Any = None
    missing_values: Any = ()
    max_iter: int = 1000
    tol: float = 3e-3
    n_iter: int | str = "auto"
    batch_size: int = 128
    learning_rate: float | str = "auto"
    n_gibbs_steps: int | str = "auto"
    n_chains: int | str = "auto"
    n_temperatures: int | str = "auto"
    device: str = "cpu"
    n_threads: int | None = None
    random_state: Seed = None
    verbose: int = 0

    _fitted_type = FittedPotts
    _parts = Part.GRADIENT | Part.CHAINS | Part.CONDITIONALS
    _has_auto = True
    _rules: ClassVar = {
        "categories": CATEGORIES,
        "gaps": one_of("state", "ignore"),
        "l2": NON_NEGATIVE.or_else(None),
        "l2_fields": NON_NEGATIVE,
        "method": one_of("auto", "pseudolikelihood", "cd", "sml"),  # NCE has no noise for codes
        "n_gibbs_steps": whole(1).or_else("auto"),
        "reweight": _FRACTION.or_else("auto").or_else(None),
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags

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
        couplings, fields = shaped_potts(couplings, fields)  # `check` reads their values.
        fitted = FittedPotts(couplings_=couplings.astype(float), fields_=fields.astype(float))
        fitted.n_features_in_, n_states = fields.shape
        codes = [np.arange(n_states) for _ in fields]
        fitted.set_states(given_states(model, fitted) or codes, model.gaps)
        fitted.check()
        model._fitted = fitted
        return model

    @decoded_on_host
    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the couplings and fields. A fit too large for the memory raises `MemoryError` first.

        Parameters
        ----------
        X : table of shape (n_samples, L), list of str or Alignment
            Integer codes or categories, of which some may be missing; or aligned sequences.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts, before reweighting.
        """
        with self._fitting() as (fitted, engine):
            job = self._job(fitted, engine)
            observed = self._observed(fitted, X)
            self._learn_states(fitted, X, observed.table)
            coding, of_sequences = fitted.coding(self.gaps), fitted.alphabet_ is not None
            rows, sites = coding.scored(observed.table), Sites(fitted.sizes, engine.device)
            job = replace(job, auto=job.auto and not of_sequences)
            penalty = self.l2_fields + (1 if self.l2 is None else self.l2)
            given = read_counts(sample_weight, len(rows), X, penalty)
            marked = observed.marked(replace(rows, weights=given), MISSING)
            check_found_states(self, fitted, observed.table, marked)
            require_potts_room(sites, len(rows), job, is_table=not of_sequences)
            fitted.sequence_weights_ = weights = self._reweight(fitted, marked, engine)
            rows = replace(rows, weights=weights if given is None else weights * given)
            ridges = Ridges(self.l2, self.l2_fields, of_sequences, coding.ignores_gaps)
            data = observed.counted(rows)
            apart = name_unidentified(observed.table, data)
            fit = solve(potts_problem(sites, data, ridges, job), job)
            solution = fit.parameters
            fitted.couplings_, fitted.fields_ = solution.couplings, solution.fields
            if len(apart):  # Their imputed values have left them only Monte Carlo error.
                pair = sites.pack(solution.couplings, solution.fields, np.float64)
                pair = sites.unpack(sites.uncoupled(pair, apart, solution.marginals), np.float64)
                fitted.couplings_, fitted.fields_ = map(engine.device.get, pair)
            fitted.marginals, fitted.centres = solution.marginals, solution.centres
            fitted.l2_ = solution.l2
            fitted.record(fit)
            if not job.matches_moments:
                fitted.mark_unchecked()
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
        fitted, distribution = self._current(CPU)
        return corrected_norms(distribution.terms[0], fitted.present, _is_residue(fitted.alphabet_))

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
            mutation is negative. It is NaN past a column's last state, and at an ignored gap.
        """
        fitted, distribution = self._current(CPU)
        return self._mutation_effects(fitted, distribution, sequence)

    def score_mutants(self, names: Any, offset: int = 0) -> Array:
        """Return the change in log-probability from each named mutant of the focus.

        Parameters
        ----------
        names : list of str, or one
            Such as ``"H24A"``, ``"A1C,D5E"``, ``"p.His24Ala"`` or ``"WT"``. A wild type that is not
            the focus's residue is an error.
        offset : int, default=0
            Added to each name's position, to give its number in ``positions_``.

        Returns
        -------
        ndarray of shape (n_names,), or one number
            Negative is harmful. It is NaN, with one warning for them all, for a position that the
            model lacks, a stop or a deletion that it has no state for, and any other name.
        """
        fitted, distribution = self._current(CPU)
        if fitted.focus_ is None or fitted.alphabet_ is None:
            raise ValueError(
                "The model has no focus to mutate. Fit it to read_alignment(path, focus=name), or "
                "with -f on the command line, or set focus_ to an aligned sequence."
            )
        if isinstance(names, str):
            return self.score_mutants([names], offset)[0]
        if np.ndim(names) > 1 or not np.iterable(names):
            raise ValueError("names must be a list of mutants, such as one column of a table.")
        singles = self._mutation_effects(fitted, distribution, fitted.focus_)
        focus = Focus(fitted.focus_, fitted.positions_, fitted.alphabet_)
        return mutant_scores(list(names), focus, singles, distribution.terms[0], index(offset))

    @decoded_on_host
    def connected_frequencies(
        self, X: Any, *, sample_weight: ArrayLike | None = None, reweight: bool = True
    ) -> Array:
        """Return f(a at i, b at j) - f(a at i) f(b at j) in some rows, for every i < j, a and b.

        Those of the draws should be close to those of the data. `plot.correlations` compares them.

        Parameters
        ----------
        X : table of shape (n_samples, L), list of str or Alignment
            Rows as in `fit`.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts.
        reweight : bool, default=True
            Whether to discount near repeats, if `fit` does. Pass False for draws.

        Returns
        -------
        ndarray of one dimension
            In order of i, then a, then j, then b. Ignored gaps leave out their rows from each pair.
        """
        fitted = self._current_fit()
        if fitted.coding(self.gaps).ignores_gaps:
            pairs = self._frequencies(fitted, X, sample_weight, reweight=reweight).pairs
            parts: Any = (
                (x - x.sum(2)[:, :, None] * x.sum(1)[:, None]).swapaxes(0, 1) for x in pairs
            )
        else:
            with self._engine() as engine:
                rows = self._weighed(fitted, X, sample_weight, reweight, engine)
                return self._covariances(fitted, rows, engine)
        return np.concatenate([part.ravel() for part in parts])

    def _connected_frequencies(self, X: Any, sample_weight: Any, *, reweight: bool) -> Array:
        return self.connected_frequencies(X, sample_weight=sample_weight, reweight=reweight)

    def _compared_rows(
        self,
        fitted: FittedPotts,
        distribution: Distribution,
        X: Any,
        sample_weight: Any,
        engine: Threads,
    ) -> Rows:
        if fitted.alphabet_ is None:
            return super()._compared_rows(fitted, distribution, X, sample_weight, engine)
        rows = self._weighed(fitted, X, sample_weight, True, engine)
        if fitted.coding(self.gaps).ignores_gaps:
            filled = super()._compared_rows(
                fitted, distribution, self.impute(X, "sample"), None, engine
            )
            return replace(filled, weights=rows.weights)
        return rows

    def _covariances(self, fitted: FittedPotts, rows: Rows, engine: Threads) -> Array:
        return covariances(fitted, rows, engine)

    def _mutation_effects(
        self, fitted: FittedPotts, distribution: Distribution, sequence: Any
    ) -> Array:
        couplings, fields = distribution.terms
        X = sequence
        if type(X) is np.ndarray and X.ndim == 1 and X.dtype.kind in "biuf":
            X = X[None]
        elif np.ndim(X) != 2:
            X = [in_column_order(sequence, fitted.labels, "sequence")]
        rows = distribution.coding.scored(self._table(fitted, X, len(fields), needs_names=False))
        if len(rows) != 1:
            raise ValueError(f"sequence must be one row, not {len(rows)}.")
        codes = rows.take(slice(1))[0]
        columns = np.flatnonzero(codes != MISSING)
        logits = fields + couplings[columns, :, codes[columns]].sum(axis=0)
        own = np.full(len(codes), np.nan)
        own[columns] = logits[columns, codes[columns]]
        return np.where(fitted.present, logits - own[:, None], np.nan)

    def _frequencies(
        self, fitted: FittedPotts, X: Any, sample_weight: Any, *, reweight: bool = True
    ) -> Frequencies:
        with self._engine() as engine:
            rows = self._weighed(fitted, X, sample_weight, reweight, engine)
            sites, pairs = present_marginals(Sites(fitted.sizes, engine.device), rows, engine)
            return Frequencies(np.asarray(rows.weights), sites, pairs)

    def _weighed(
        self, fitted: FittedPotts, X: Any, sample_weight: Any, reweight: bool, engine: Threads
    ) -> Rows:
        """Return weighted rows of codes."""
        table = self._table(fitted, X, len(fitted.categories_), needs_names=False)
        rows = fitted.coding(self.gaps).scored(table)
        given = read_weights(sample_weight, len(rows), X)
        rows = replace(rows, weights=given)
        discounts = self._reweight(fitted, rows, engine) if reweight else np.ones(len(rows))
        return replace(rows, weights=discounts if given is None else discounts * given)

    def _reading(self) -> str:
        return self.gaps

    def _check_draws(
        self, fitted: FittedPotts, distribution: Distribution, engine: Threads
    ) -> None:
        if fitted.alphabet_ is not None and fitted.is_unchecked:
            warn(
                f"This model was fitted by {fitted.method_}, so its draws miss the alignment's "
                "correlations. To generate sequences, fit Potts(method='sml'), or use --method sml."
            )
        self._check_marginals(fitted, distribution, engine)

    def _check_marginals(
        self, fitted: FittedPotts, distribution: Distribution, engine: Threads
    ) -> None:
        if fitted.alphabet_ is None:  # For sequences, `sample` gives its advice without looking.
            super()._check_marginals(fitted, distribution, engine)

    def _read_table(self, X: Any, fitted: FittedPotts | None) -> Table:
        """Read sequences too, as a table of their letters. Categories are found on the host."""
        X = holding(X).get(X)
        return letter_table(self, X, fitted) or super()._read_table(X, fitted)

    def _require_room(self, n_rows: int, width: int) -> None:
        self._require_memory(8 * width**2, f"{width:,} columns", "Use fewer columns.")

    def _learn_states(self, fitted: FittedPotts, X: Any, table: Table) -> None:
        """Record the states of ``X``, which was read as ``table``."""
        fitted.set_states(found_states(self, fitted, X, table), self.gaps)
        if self.gaps == "ignore" and not (table.of_letters and fitted.alphabet_):
            raise ArgumentError("gaps='ignore' is for aligned sequences, and X is a table.")
        if isinstance(X, Alignment):
            fitted.positions_, fitted.focus_ = X.positions.copy(), X.focus_sequence

    def _identity(self, fitted: FittedPotts) -> float | None:
        """Return the share of its columns at which a row is another's neighbour, if any is."""
        if isinstance(self.reweight, str):
            return None if fitted.alphabet_ is None else _IDENTITY
        return self.reweight

    def _reweight(self, fitted: FittedPotts, rows: Rows, engine: Threads) -> Array:
        if (identity := self._identity(fitted)) is None:
            return np.ones(len(rows))
        refuse_dask(rows.table, "Reweighting, which reweight=None turns off,")
        counted = slice(None) if rows.weights is None else np.flatnonzero(rows.weights)
        discounts = np.zeros(len(rows))
        discounts[counted] = identity_weights(rows.take(counted), float(identity), engine)
        return discounts


def _is_residue(alphabet: str | None) -> Array:
    return np.array(
        [letter != sequences.gap_of(alphabet) for letter in alphabet] if alphabet else [True]
    )
