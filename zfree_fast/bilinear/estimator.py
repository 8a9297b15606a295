"""The `LogBilinear` estimator."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from ..base.arguments import FLAG, NON_NEGATIVE, POSITIVE, PROPORTION, Rule, one_of, whole
from ..base.estimator import estimator
from ..base.fitted import Seed
from ..base.gpu_input import decoded_on_host
from ..inputs.frames import column_names, stacked
from ..inputs.labels import require_same_rows
from ..inputs.weights import read_counts, read_weights
from ..kernels.layout import Array
from ..runtime.threads import Threads
from . import training
from .exclusions import excluded_cells
from .fitted import FittedBilinear
from .ids import context_cells, read_ids, read_items
from .noise import is_distribution
from .predictions import ScoreError, Scorer
from .sharing import SharingEstimator, lending
from .update import Update, resume

_COUNT = whole(1)


class TopItems(NamedTuple):
    """Each row's likeliest items, best first."""

    items: Array
    probabilities: Array


class SimilarItems(NamedTuple):
    """Each item's nearest others, nearest first."""

    items: Array
    similarities: Array


@lending
@estimator
class LogBilinear(ClassifierMixin, SharingEstimator):
    """A model of an item given context ids, for vocabularies too large for a softmax.

    ``p(y | x) = softmax(item_embeddings_ @ query + intercept_)[y]``, where the query is the sum
    over columns c of ``position_weights_[c] * context_embeddings_[x[c]]``.

    The objective is ``sum(sample_weight * loss) + l2 / 2 * sum(embeddings ** 2)``. Only training
    samples: every probability that the fitted model reports is exactly normalised.

    Parameters
    ----------
    n_components : int, default=64
        The embeddings' width.
    method : {"ranking_nce", "nce", "softmax"}, default="ranking_nce"
        The loss. A step of the exact ``"softmax"`` visits every item.
    n_negatives : int, default=256
        Noise draws to contrast each row with.
    shared_negatives : bool, default=True
        Whether groups of up to 128 rows share their draws, which is several times faster.
    noise : {"unigram", "uniform"}, array-like or AliasSampler, default="unigram"
        The negatives' distribution. An array has a weight for each item, in the order of
        ``classes`` if that is given, and otherwise of ``classes_``. A Series goes by its labels.
    noise_power : float, default=0.75
        ``"unigram"`` is in proportion to each item's count, plus a half, to this power.
    classes : array-like, optional
        Every item, so that one that is absent from the training rows can still be scored.
    padding : int, str or None, default=-1
        A context id that stands for nothing, as missing values and unseen ids also do. Among
        words, the text "-1" is one more word.
    groups : "auto" or list, default="auto"
        A label for each column. Those with equal labels share ids, so that 7 in one is 7 in the
        other. ``"auto"`` joins columns whose ids are about equally frequent, as a text's windows.
    l2 : float, optional
        The ridge penalty on both tables of embeddings. The default is chosen on the held-out rows,
        in two to six fits, and is 2 if there are none.
    n_iter : int or "auto", default="auto"
        The most epochs. ``"auto"`` is enough for 2,000 steps, and at least 20.
    batch_size : int or "auto", default="auto"
        Rows in a step. ``"auto"`` is a power of two from 16 to 1,024 that gives an epoch about 200.
    learning_rate : float, default=1.0
        The longest step that an embedding or a bias can take. Adagrad shortens each one's steps.
    early_stopping : bool, default=True
        Whether to hold out some rows, stop when their loss no longer falls, go back to the best
        epoch, and end with one pass over them. It is skipped if fewer than 20 would be held out.
    validation_fraction : float, default=0.05
        The share to hold out. A weighted row goes whole, unless the rows are a table of counts.
    n_iter_no_change : int, default=2
        Epochs to wait for a gain of 0.001, or 200 steps if that is longer. The wait is three times
        as long while the held-out loss has hardly moved.
    device : {"cpu", "cuda"}, default="cpu"
        Where to fit and to score. The attributes are NumPy arrays either way.
    n_threads : int, optional
        The default is the cores that this process may use. It changes no result.
    random_state : int, RandomState or Generator, optional
        Seeds the fit.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_items,)
        The items, sorted. This and the next three are read-only, though they can be set.
    contexts_ : ndarray of shape (n_contexts,)
        The context ids as they were given, sorted. An id is there once for each group that has it.
    groups_ : ndarray of shape (n_features,)
        Each column's group, numbered from 0.
    context_groups_ : ndarray of shape (n_contexts,)
        The group of each entry of ``contexts_``.
    item_embeddings_ : ndarray of shape (n_items, n_components)
        In the order of ``classes_``. All parameters are float32.
    intercept_ : ndarray of shape (n_items,)
        The items' biases.
    context_embeddings_ : ndarray of shape (n_contexts, n_components)
        In the order of ``contexts_``.
    position_weights_ : ndarray of shape (n_features, n_components)
        Each column's weights on its id's embedding.
    l2_ : float
        The ridge penalty that was used.
    loss_curve_ : list of float
        The method's mean loss during each epoch, without the penalty.
    validation_loss_curve_ : list of float
        The same on the held-out rows after each epoch; empty without early stopping.
    n_iter_ : int
        The epochs run.
    n_features_in_ : int
        The number of context columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if all were strings.

    Examples
    --------
    >>> from zfree_fast import LogBilinear
    >>> words = "the cat sat on the mat".split() * 200
    >>> model = LogBilinear(8, random_state=0).fit(words[:-1], words[1:])
    >>> model.predict(["cat", "sat"]).tolist()
    ['sat', 'on']
    >>> sorted(model.top_k(["the"], 2).items[0])
    ['cat', 'mat']
    """

    n_components: int = 64
    _: KW_ONLY
    method: str = "ranking_nce"
    n_negatives: int = 256
    shared_negatives: bool = True
    noise: Any = "unigram"
    noise_power: float = 0.75
    classes: ArrayLike | None = None
    padding: int | str | None = -1
    groups: Any = "auto"
    l2: float | None = None
    n_iter: int | str = "auto"
    batch_size: int | str = "auto"
    learning_rate: float = 1.0
    early_stopping: bool = True
    validation_fraction: float = 0.05
    n_iter_no_change: int = 2
    device: str = "cpu"
    n_threads: int | None = None
    random_state: Seed = None
    verbose: int = 0

    _fitted_type = FittedBilinear
    _calls_use_blas = False
    _rules: ClassVar = {
        "batch_size": whole(1).or_else("auto"),
        "early_stopping": FLAG,
        "groups": Rule(
            lambda value: one_of("auto").passes(value) or _are_labels(value),
            "'auto', or a list with a label for each column",
        ),
        "l2": NON_NEGATIVE.or_else(None),
        "learning_rate": POSITIVE,
        "method": one_of("ranking_nce", "nce", "softmax"),
        "n_iter": whole(1).or_else("auto"),
        "n_iter_no_change": whole(1),
        "noise": Rule(
            lambda value: one_of("unigram", "uniform").passes(value) or is_distribution(value),
            "'unigram', 'uniform', a weight for each item, or an AliasSampler",
        ),
        "noise_power": NON_NEGATIVE,
        "padding": Rule(
            lambda value: isinstance(value, int | np.integer | str | None), "an id or None"
        ),
        "shared_negatives": FLAG,
        "validation_fraction": PROPORTION,
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.categorical = inputs.string = inputs.allow_nan = True
        return tags

    @decoded_on_host
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit from small random embeddings, with the biases at the items' marginals.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or (n_samples,)
            Context ids: integers or strings, with padding where a row has fewer.
        y : array-like of shape (n_samples,)
            Item ids.
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row counts.
        """
        with self._fitting() as (fitted, engine):
            training.fit(self, fitted, self._examples(fitted, X, y, sample_weight), engine)
        return self

    @decoded_on_host
    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Take one shuffled pass over some rows, which may hold new items and new context ids.

        The vocabularies stay sorted, so new ids move the rows of the embeddings. The first call
        settles ``groups_``. ``l2`` is spread over all the rows seen so far, and none is held out.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        classes : array-like, optional
            More items to know of, beside those in ``y``.
        """
        if self._fitted is None:
            with self._fitting() as (fitted, engine):
                examples = self._examples(fitted, X, y, sample_weight)
                training.start(self, fitted, examples)
                listed = self.classes if classes is None else classes
                self._commit(fitted, fitted, Update(self, fitted, examples, listed).run(engine))
            return self
        with self._scoring() as (earlier, engine):
            fitted = earlier.continued()
            resume(self, fitted)
            examples = self._examples(fitted, X, y, sample_weight)
            self._commit(earlier, fitted, Update(self, fitted, examples, classes).run(engine))
        return self

    @decoded_on_host
    def predict(self, X: Any) -> Array:
        """Return each row's likeliest item."""
        with self._scoring() as (fitted, engine):
            scorer = self._scorer(fitted, X, engine)
            best, _ = scorer.best(1, excluded=np.empty(0, np.int64), normalise=False)
        return fitted.classes_[best[:, 0]]

    @decoded_on_host
    def predict_proba(self, X: Any) -> Array:
        """Return every item's probability, as float64 of shape (n_samples, n_items)."""
        with self._scoring() as (fitted, engine):
            return self._scorer(fitted, X, engine).distributions(as_logs=False)

    @decoded_on_host
    def predict_log_proba(self, X: Any) -> Array:
        """Return the log of `predict_proba`, which stays finite for unlikely items."""
        with self._scoring() as (fitted, engine):
            return self._scorer(fitted, X, engine).distributions(as_logs=True)

    @decoded_on_host
    def top_k(self, X: Any, k: int = 10, exclude: Any = None) -> TopItems:
        """Return each row's likeliest items, without holding every item's probability.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or (n_samples,)
            Context ids.
        k : int, default=10
            How many. If there are fewer items, all are returned.
        exclude : list of collections, dict, Series or sparse matrix, optional
            For each row, the ids of items to leave out, such as those that its user has seen.
            Unknown ids are ignored. A dict's or a Series' labels are ids of X's one column. A
            sparse matrix has a row for each of X's, and a column for each item.

        Returns
        -------
        items : ndarray of shape (n_samples, k)
            Best first. Ties follow ``classes_``.
        probabilities : ndarray of shape (n_samples, k)
            Normalised over all the items, the excluded ones too.
        """
        _COUNT.check("k", k)
        with self._scoring() as (fitted, engine):
            scorer = self._scorer(fitted, X, engine)
            excluded = excluded_cells(fitted, X, exclude, scorer.n_rows)
            best, probabilities = scorer.best(k, excluded, normalise=True)
        return TopItems(fitted.classes_[best], probabilities)

    @decoded_on_host
    def similar_items(self, items: Any, k: int = 10) -> SimilarItems:
        """Return the other items whose embeddings point most nearly the same way as some items'.

        Parameters
        ----------
        items : array-like of shape (n,), or one id
            Known items.
        k : int, default=10
            How many for each. If there are fewer, all are returned.

        Returns
        -------
        items : ndarray of shape (n, k), or (k,) for one id
            Nearest first.
        similarities : ndarray of the same shape
            The cosines of the angles.
        """
        _COUNT.check("k", k)
        is_one = np.isscalar(items)
        with self._scoring() as (fitted, engine):
            parameters = fitted.parameters()
            places = fitted.read_targets([items] if is_one else items, "items")
            selves = np.arange(len(places)) * len(parameters.items) + places
            scorer = Scorer.of_directions(parameters, places, engine)
            best, cosines = scorer.best(k, selves, normalise=False)
        which = 0 if is_one else slice(None)
        return SimilarItems(fitted.classes_[best[which]], cosines[which].clip(-1, 1))

    @decoded_on_host
    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean of log p(y | x), weighted by ``sample_weight``. Higher is better."""
        with self._scoring() as (fitted, engine):
            scorer = self._scorer(fitted, X, engine)
            targets = fitted.read_targets(y, "y", scorer.n_rows)
            weights = read_weights(sample_weight, scorer.n_rows, X)
            require_same_rows(X, y, "y")
            return float(np.average(scorer.log_p(targets), weights=weights))

    def perplexity(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return ``exp(-score)``. Lower is better."""
        return float(np.exp(-self.score(X, y, sample_weight)))

    def _examples(
        self, fitted: FittedBilinear, X: Any, y: Any, sample_weight: Any
    ) -> training.Examples:
        """Read training rows. A model's first ones settle its columns."""
        contexts, is_first = read_ids(context_cells(X), "X", self.padding), fitted.classes_ is None
        (n_rows, width), names = contexts.codes.shape, column_names(stacked(X))
        if is_first:
            self._learn_columns(fitted, X, width, names)
        else:
            self._check_columns(fitted, X, names, (width, fitted.n_features_in_))
        require_same_rows(X, y, "y")
        items = read_items(y, "y", n_rows)
        if is_first:
            weights = read_counts(sample_weight, n_rows, X, np.inf)
        else:
            weights = read_weights(sample_weight, n_rows, X)
        counted = slice(None) if weights is None else weights > 0
        weights = np.ones(n_rows) if weights is None else weights[counted]
        contexts = contexts._replace(codes=contexts.codes[counted])
        return training.Examples(contexts, items, counted, weights)

    @contextmanager
    def _scoring(self) -> Iterator[tuple[FittedBilinear, Threads]]:
        """Yield the model and the threads for a call. If a score fails, name any NaN behind it."""
        with self._reading() as fitted, self._engine() as engine:
            try:
                yield fitted, engine
            except ScoreError:
                fitted.check()
                raise ValueError(
                    "The scores overflow float32. Scale the parameters down."
                ) from None

    def _scorer(self, fitted: FittedBilinear, X: Any, engine: Threads) -> Scorer:
        parameters, cells = fitted.parameters(), context_cells(X)
        widths = cells.shape[1], fitted.n_features_in_
        self._check_columns(fitted, X, column_names(stacked(X)), widths)
        return Scorer.of_contexts(
            parameters, fitted.contexts.read(cells, "X", self.padding), engine
        )


def _are_labels(groups: Any) -> bool:
    is_list = isinstance(groups, list | tuple) or getattr(groups, "ndim", 0) == 1
    return is_list and all(isinstance(each, Hashable) for each in groups)
