"""The `LogBilinear` estimator."""

from collections.abc import Callable, Hashable
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from ..base.arguments import FLAG, NON_NEGATIVE, POSITIVE, PROPORTION, Rule, one_of, whole
from ..base.estimator import Estimator, estimator
from ..base.fitted import Seed
from ..base.gpu_input import decoded_on_host
from ..inputs.frames import column_names, row_labels, stacked
from ..inputs.labels import by_label, in_column_order, own_labels, require_same_rows
from ..inputs.weights import read_counts, read_weights
from ..kernels.layout import Array
from ..kernels.maths.philox import new_key
from ..kernels.maths.simd import LANES, PANEL
from ..kernels.nce.bilinear import ALL, OWN, SHARED, Pairs
from ..kernels.nce.links import NceOptions
from ..objectives.alias_sampler import AliasSampler
from ..optim.minibatch import check_finite
from ..runtime.blocking import Blocking, cut
from ..runtime.memory import require_result
from ..runtime.progress import progress
from ..runtime.threads import Threads
from .adagrad import AdagradSteps, Negatives
from .contexts import find_groups, number_groups
from .early_stopping import Stopping, check_history, descend
from .fitted import FittedBilinear
from .ids import Ids, extended, read_collections, read_contexts, read_items
from .model import Bilinear, Embeddings, Ranker, queries_of
from .online import Experience, grown, smoothed

_AUTO_EPOCHS, _AUTO_STEPS = 20, 2000
_LATER_STEPS = 16  # the fewest in a later `partial_fit`, since a new id starts from nothing


class TopItems(NamedTuple):
    """Each row's likeliest items, best first."""

    items: Array
    probabilities: Array


class SimilarItems(NamedTuple):
    """Each item's nearest others, nearest first."""

    items: Array
    similarities: Array


@estimator
class LogBilinear(ClassifierMixin, Estimator[FittedBilinear]):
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
    l2 : float, default=2.0
        The ridge penalty on both tables of embeddings.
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
        The share to hold out. A row of weight w is split as w repeats would be.
    n_iter_no_change : int, default=2
        Epochs to wait for a gain of 0.001, or 200 steps if that is longer.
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
        The items, sorted.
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
    l2: float = 2.0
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
        "learning_rate": POSITIVE,
        "method": one_of("ranking_nce", "nce", "softmax"),
        "n_iter": whole(1).or_else("auto"),
        "n_iter_no_change": whole(1),
        "noise": Rule(
            lambda value: one_of("unigram", "uniform").passes(value) or _is_distribution(value),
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
            steps, weights, rng = self._prepare(fitted, X, y, sample_weight, self.classes, engine)
            n_epochs = self._most_epochs(steps.batch_size, len(weights))
            fraction = self.validation_fraction * self.early_stopping
            stopping = Stopping(n_epochs, fraction, self.n_iter_no_change)
            with progress(self.verbose, type(self).__name__, n_epochs, "epoch") as report:
                history = descend(
                    steps, weights, (self.learning_rate, self.l2), stopping, rng, report
                )
            check_history(history, self.learning_rate)
            _keep(fitted, steps, history.training, history.validation)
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
        with self._fitting(self._fitted) as (fitted, engine):
            listed = self.classes if classes is None and fitted.classes_ is None else classes
            steps, weights, rng = self._prepare(
                fitted, X, y, sample_weight, listed, engine, is_open=True
            )
            n_rows, counts, _ = cast(Experience, fitted.experience)
            order = rng.permutation(len(weights))
            unit = counts[: len(fitted.classes_)].sum() / n_rows
            steps.penalise(self.l2 / unit, counts / unit, n_rows)
            loss = steps.epoch(
                order, (weights / unit).astype(np.float32), self.learning_rate, new_key(rng)
            )
            check_finite(float(np.maximum(loss, steps.largest())), 1, self.learning_rate)
            losses = [*(fitted.loss_curve_ or []), loss]
            _keep(fitted, steps, losses, fitted.validation_loss_curve_ or [])
        return self

    @decoded_on_host
    def predict(self, X: Any) -> Array:
        """Return each row's likeliest item."""
        return self.top_k(X, 1).items[:, 0]

    @decoded_on_host
    def predict_proba(self, X: Any) -> Array:
        """Return every item's probability, as float64 of shape (n_samples, n_items)."""
        return self._distributions(X, as_logs=False)

    @decoded_on_host
    def predict_log_proba(self, X: Any) -> Array:
        """Return the log of `predict_proba`, which stays finite for unlikely items."""
        return self._distributions(X, as_logs=True)

    @decoded_on_host
    def top_k(self, X: Any, k: int = 10, exclude: Any = None) -> TopItems:
        """Return each row's likeliest items, without holding every item's probability.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or (n_samples,)
            Context ids.
        k : int, default=10
            How many. If there are fewer items, all are returned.
        exclude : list of collections, optional
            For each row, the ids of items to leave out, such as those that its user has seen.
            Unknown ids are ignored.

        Returns
        -------
        items : ndarray of shape (n_samples, k)
            Best first. Ties follow ``classes_``.
        probabilities : ndarray of shape (n_samples, k)
            Normalised over all the items, the excluded ones too.
        """
        whole(1).check("k", k)
        fitted, parameters, contexts = self._read(X)
        require_same_rows(X, exclude, "exclude")
        barred = sparse.csr_array((len(contexts), len(fitted.classes_)), dtype=bool)
        if exclude is not None:
            barred = read_collections(exclude, "exclude", len(contexts), fitted.classes_)

        def queries(at: slice) -> Array:
            return queries_of(parameters, contexts[at])[:, : parameters.items.shape[1]]

        best, log_p = self._rank(parameters[:2], queries, barred, k, normalise=True)
        return TopItems(fitted.classes_[best], np.exp(log_p))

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
        whole(1).check("k", k)
        fitted = self._current_fit()
        table, is_one = fitted.embeddings().items, np.isscalar(items)
        places = fitted.targets(read_items([items] if is_one else items, "items"), "items")
        table = (table / np.maximum(np.linalg.norm(table, axis=1)[:, None], 1e-30)).astype(
            np.float32
        )
        cells = np.ones(len(places), bool), places, np.arange(len(places) + 1)
        selves, bias = sparse.csr_array(cells, (len(places), len(table))), np.zeros(len(table))
        best, cosines = self._rank(
            (table, bias), lambda at: table[places[at]], selves, k, normalise=False
        )
        which = 0 if is_one else slice(None)
        return SimilarItems(fitted.classes_[best[which]], cosines[which].clip(-1, 1))

    @decoded_on_host
    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean of log p(y | x), weighted by ``sample_weight``. Higher is better."""
        fitted, parameters, contexts = self._read(X)
        model = Bilinear(parameters, self._device())
        targets = fitted.targets(read_items(y, "y", len(contexts)))
        log_p = np.empty(len(contexts))
        weights = read_weights(sample_weight, len(contexts), X)
        require_same_rows(X, y, "y")

        def part(at: slice) -> None:
            log_p[at] = model.log_p(contexts[at], targets[at])

        self._in_blocks(part, len(contexts), model.blocking)
        return float(np.average(log_p, weights=weights))

    def perplexity(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return ``exp(-score)``. Lower is better."""
        return float(np.exp(-self.score(X, y, sample_weight)))

    def _empty(
        self, fitted: FittedBilinear, contexts: Ids, weights: Array
    ) -> tuple[Embeddings, Experience]:
        """Settle the groups, and return a model that has no ids yet."""
        n_columns, width = fitted.n_features_in_, int(self.n_components)
        if isinstance(self.groups, str):
            fitted.groups_ = find_groups(contexts, weights)
        else:
            labels = in_column_order(self.groups, fitted.labels, "groups")
            fitted.groups_ = number_groups(labels, n_columns)
        fitted.classes_ = fitted.contexts_ = fitted.context_groups_ = np.empty(0, np.int64)
        self._require_memory(64 * n_columns * width, f"width {width:,}", "Lower n_components.")
        nothing = np.empty((0, width))
        model = Embeddings(nothing, np.empty(0), nothing, np.ones((n_columns, width)))
        return model, Experience.none(n_columns)

    def _so_far(self, fitted: FittedBilinear) -> tuple[Embeddings, Experience]:
        """Return the model to continue, and what it has seen."""
        fitted.require_whole()
        model, seen = fitted.embeddings(), fitted.experience
        if (width := model.items.shape[1]) != self.n_components:
            raise ValueError(
                f"n_components is {self.n_components}, but the embeddings have width {width}. Set "
                "it to match, or call fit to start again."
            )
        n_rows = len(model.items) + len(model.contexts) + len(model.columns)
        return model, seen if seen and len(seen.counts) == n_rows else Experience.assumed(model)

    def _prepare(
        self,
        fitted: FittedBilinear,
        X: Any,
        y: Any,
        sample_weight: Any,
        classes: Any,
        engine: Threads,
        *,
        is_open: bool = False,
    ) -> tuple[AdagradSteps, Array, np.random.Generator]:
        """Learn any new ids, and return steps on the rows of positive weight, with those weights.

        If the items are listed, ``y`` may add to them only if the list ``is_open``.
        """
        contexts, is_first = read_contexts(X, self.padding), fitted.classes_ is None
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
        model, seen = self._empty(fitted, contexts, weights) if is_first else self._so_far(fitted)

        listed = [] if classes is None else [self._given_classes(classes)]
        moved = np.arange(len(fitted.classes_))
        for ids in [*listed, items] if is_open or not listed else listed:
            fitted.classes_, moves = extended(fitted.classes_, ids)
            moved = moves[moved]
        vocabulary, moved_contexts = fitted.vocabulary.extended(contexts, self.padding)
        fitted.contexts_, fitted.context_groups_, fitted.groups_ = vocabulary
        sizes = n_items, n_contexts = len(fitted.classes_), len(fitted.contexts_)
        places = vocabulary.places(contexts)
        pairs = Pairs(
            np.where(places < 0, places, places + n_items), fitted.targets(items)[counted]
        )

        batch_size = self._batch_size(len(weights), seen.n_rows)
        rng = fitted.generator(self.random_state)
        self._require_room(n_items + n_contexts, batch_size)
        start, seen = grown(model, seen, (moved, moved_contexts), sizes, (pairs, weights), rng)
        fitted.experience, counts = seen, seen.counts[:n_items]
        noise = self._noise(fitted, counts, smoothed(counts, counts.sum() / seen.n_rows))
        steps = AdagradSteps(start, pairs, noise, batch_size, engine)
        steps.resume(seen.squares)
        return steps, weights, rng

    def _given_classes(self, given: Any) -> Ids:
        classes = read_items(given, "classes")
        if len(classes.distinct) < len(classes.codes) and _is_distribution(self.noise):
            raise ValueError("classes repeats an item, so noise cannot follow its order.")
        return classes

    def _sampler(self, fitted: FittedBilinear, marginals: Array) -> AliasSampler:
        if isinstance(self.noise, str):
            return AliasSampler.unigram(marginals, self.noise_power * (self.noise == "unigram"))
        if own_labels(row_labels(self.noise)):  # such as y.value_counts()
            return AliasSampler(
                by_label(self.noise, fitted.classes_.tolist(), "noise", "the items")
            )
        given = self.noise if isinstance(self.noise, AliasSampler) else AliasSampler(self.noise)
        if len(given) != len(marginals):
            raise ValueError(
                f"noise has {len(given)} weights, but there are {len(marginals)} items. Give one "
                "for each, and list the items in classes= if y may lack some."
            )
        if self.classes is None:
            return given
        return AliasSampler(
            np.exp(given.log_q)[fitted.targets(self._given_classes(self.classes)).argsort()]
        )

    def _noise(self, fitted: FittedBilinear, counts: Array, marginals: Array) -> Negatives:
        if self.method == "softmax":  # ranking against every other item, with no correction
            options = NceOptions(ranking=True, mask_hits=True, n_negatives=len(counts))
            return Negatives(options, ALL, np.empty(0, np.int64), np.zeros(len(counts)))
        sampler = self._sampler(fitted, marginals)
        if len(barred := fitted.classes_[(counts > 0) & (sampler.log_q == -np.inf)].tolist()):
            raise ValueError(
                f"noise gives q = 0 to the item {barred[0]!r}, which occurs in y. Give every item "
                "that occurs a positive weight."
            )
        options = NceOptions(self.method == "ranking_nce", False, int(self.n_negatives))
        return Negatives(
            options, SHARED if self.shared_negatives else OWN, sampler._table, sampler.log_q
        )

    def _batch_size(self, n_rows: int, n_earlier: int) -> int:
        fitting = 1 << int(np.clip(np.log2((n_rows + n_earlier) / 200), 4, 10))
        fitting = min(fitting, -(-n_rows // _LATER_STEPS)) if n_earlier else fitting
        return min(n_rows, fitting if isinstance(self.batch_size, str) else int(self.batch_size))

    def _most_epochs(self, batch_size: int, n_rows: int) -> int:
        enough = max(_AUTO_EPOCHS, -(-_AUTO_STEPS * batch_size // n_rows))
        return enough if isinstance(self.n_iter, str) else int(self.n_iter)

    def _require_room(self, n_ids: int, batch_size: int) -> None:
        width = int(self.n_components)
        count = 0 if self.method == "softmax" else int(self.n_negatives)
        size = f"{n_ids:,} ids of width {width:,} and {count:,} negatives"
        drawn = count * (width + PANEL if self.shared_negatives else batch_size)
        n_bytes = 20 * ((n_ids + batch_size) * (width + LANES) + drawn)
        self._require_memory(n_bytes, size, "Lower n_components or n_negatives.")

    def _read(self, X: Any) -> tuple[FittedBilinear, Embeddings, Array]:
        """Return the fitted model, its parameters, and each cell's row of the context table."""
        fitted = self._current_fit()
        parameters, contexts = fitted.embeddings(), read_contexts(X, self.padding)
        widths = contexts.codes.shape[1], fitted.n_features_in_
        self._check_columns(fitted, X, column_names(stacked(X)), widths)
        return fitted, parameters, fitted.vocabulary.places(contexts)

    def _in_blocks(
        self, function: Callable[[slice], None], n_rows: int, blocking: Blocking
    ) -> None:
        with self._engine() as engine:
            engine.run([partial(function, at) for at in cut(n_rows, blocking)])

    def _rank(
        self,
        table: tuple[Array, Array],
        queries: Callable[[slice], Array],
        barred: Any,
        k: int,
        *,
        normalise: bool,
    ) -> tuple[Array, Array]:
        """Return the places of the best items that a mask leaves, and their scores or log p."""
        left = barred.shape[1] - np.diff(barred.indptr)
        require_result(shape := (len(left), int(min(k, left.max()))), cell_bytes=24)
        if left.min() < shape[1]:
            raise ValueError(
                f"exclude leaves only {left.min()} item(s) for row {left.argmin()}, but k is {k}. "
                "Lower k, or ask for that row by itself."
            )
        ranker, best, scores = (
            Ranker(*table, self._device()),
            np.empty(shape, np.int64),
            np.empty(shape),
        )

        def part(at: slice) -> None:
            best[at], scores[at] = ranker.best(
                queries(at), barred[at], shape[1], normalise=normalise
            )

        if shape[1]:
            self._in_blocks(part, len(left), ranker.blocking)
        return best, scores

    def _distributions(self, X: Any, *, as_logs: bool) -> Array:
        _, parameters, contexts = self._read(X)
        require_result(shape := (len(contexts), len(parameters.items)), cell_bytes=8)
        model, out = Bilinear(parameters, self._device()), np.empty(shape)
        self._in_blocks(
            lambda at: model.fill(contexts[at], out[at], as_logs=as_logs), len(out), model.blocking
        )
        return out


def _keep(
    fitted: FittedBilinear, steps: AdagradSteps, losses: list[float], held_out: list[float]
) -> None:
    """Record where some steps ended."""
    fitted.set_embeddings(steps.parameters())
    fitted.experience = cast(Experience, fitted.experience)._replace(squares=steps.squares)
    fitted.loss_curve_, fitted.validation_loss_curve_ = losses, held_out
    fitted.n_iter_ = len(losses)


def _is_distribution(noise: Any) -> bool:
    return isinstance(noise, AliasSampler) or np.ndim(noise) == 1


def _are_labels(groups: Any) -> bool:
    is_list = isinstance(groups, list | tuple) or getattr(groups, "ndim", 0) == 1
    return is_list and all(isinstance(each, Hashable) for each in groups)
