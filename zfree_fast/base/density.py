"""What every model of whole rows can do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..energy.protocols import ChainModel
from ..inputs.codings import CategoryCoding
from ..inputs.labels import fitted_labels, own_labels
from ..inputs.tables import Table
from ..inputs.weights import read_weights
from ..kernels.layout import Array
from ..mcmc.diagnostics import Unchecked, worst_miss
from ..mcmc.distribution import Distribution, Stream
from ..mcmc.partition import CHAINS, Annealing, Known, LogPartition, check_log_partition, digest
from ..messages import warn
from ..methods.job import Job
from ..runtime.memory import require_result
from ..runtime.threads import Threads
from .arguments import RULES, whole
from .estimator import Estimator, generator
from .gpu_input import in_place_on_gpu


class RowDistribution(Protocol):
    """What the public calls ask of a distribution over rows, whether discrete or real."""

    parameters: tuple[Array, ...]
    offset: float
    draw_bytes: int

    @property
    def width(self) -> int:
        """The number of columns."""

    def energy(self, table: Table) -> Array:
        """Return each row's -log of the unnormalised probability."""

    def starting_at(self, table: Table, settings: Annealing) -> Annealing:
        """Return settings that anneal from some rows."""

    def log_partition(self, settings: Annealing, stream: Stream) -> LogPartition:
        """Return log Z, without the offset."""

    def sample(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return some draws."""


D = TypeVar("D", bound=RowDistribution)


class Density(Estimator, ABC, Generic[D]):
    """The public calls of a fitted model. It checks their input, and its distribution answers."""

    @abstractmethod
    def _distribution(self, engine: Threads) -> D:
        """Return what the public attributes describe, after checking them."""

    @abstractmethod
    def score_samples(self, X: Any) -> Array:
        """Return each row's score. Higher is better."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @in_place_on_gpu
    def score(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean of `score_samples`, weighted by ``sample_weight``. ``y`` is ignored."""
        scores = self.score_samples(X).astype(np.float64)
        return float(np.average(scores, weights=read_weights(sample_weight, len(scores), X)))

    @in_place_on_gpu
    def energy(self, X: Any) -> Array:
        """Return each row's -log of the unnormalised probability: for an RBM, its free energy.

        Any missing values are summed out, if the model's `fit` takes them.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Lower is likelier.
        """
        with self._fitted() as distribution:
            return distribution.energy(self._table(X, distribution.width))

    @in_place_on_gpu
    def log_partition(
        self, X: Any = None, *, n_chains: int | None = None, n_temperatures: int | str | None = None
    ) -> LogPartition:
        """Return log Z, the log of the sum or the integral of ``exp(-energy)``.

        It is exact for up to 25 bits, 25 units in an RBM's smaller binary layer, or 2 ** 24 states
        of a Potts model, and for a Gaussian or a square product of experts. Otherwise it is
        estimated by annealed importance sampling, with a warning if it cannot be trusted. A call
        with no arguments returns the latest result, until the parameters change.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), optional
            Annealing starts from these rows' clusters, and is checked by annealing back from the
            rows. The default is the training data's clusters, or else the model's own marginals. A
            product of experts always starts from the closest Gaussian.
        n_chains : int, optional
            Independent runs of annealing, by default 256.
        n_temperatures : int or "auto", optional
            Steps in each run. The default, ``"auto"``, aims at a standard error of 0.02, within a
            limit on work.

        Returns
        -------
        value : float
            log Z.
        stderr : float
            Its standard error, which is 0 if it is exact.
        method : {"exact", "ais"}
            How it was found.
        """
        whole(2).or_else(None).check("n_chains", n_chains)
        RULES["n_temperatures"].or_else(None).check("n_temperatures", n_temperatures)
        n_steps = None if isinstance(n_temperatures, str | None) else int(n_temperatures)
        asked = any(each is not None for each in (X, n_chains, n_temperatures))
        settings = Annealing(int(n_chains or CHAINS), n_steps, binding=asked)
        with self._fitted() as distribution:
            if X is not None:
                table = self._table(X, distribution.width, needs_names=False)
                settings = distribution.starting_at(table, settings)
            result = self._log_partition(distribution, settings)
            return result._replace(value=result.value - distribution.offset)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw from the model.

        The draws are exact and independent where `log_partition` is exact. Otherwise they come from
        many Markov chains.

        Parameters
        ----------
        n_samples : int, default=1
            How many rows to draw.
        random_state : int, RandomState or Generator, optional
            A seed. The default is the estimator's own stream, which is new at each call.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            In the data's own units.
        """
        with self._drawing(n_samples, random_state) as (distribution, rng):
            return distribution.sample(int(n_samples), rng)

    @contextmanager
    def _drawing(self, n_samples: int, seed: Any) -> Iterator[tuple[D, np.random.Generator]]:
        """Yield the distribution and a stream, after the checks that `sample` makes."""
        whole(1).check("n_samples", n_samples)
        with self._fitted() as distribution:
            require_result((n_samples, distribution.width), distribution.draw_bytes)
            rng = self._generator() if seed is None else generator(seed)
            self._check_draws(distribution)
            yield distribution, rng

    @contextmanager
    def _fitted(self) -> Iterator[D]:
        """Yield the distribution, on an engine for one call."""
        check_is_fitted(self)
        self._check_arguments()
        with self._engine() as engine:
            yield self._distribution(engine)

    def _parameters(self) -> tuple[Array, ...]:
        """Return checked arrays that fix the distribution."""
        return self._distribution(Threads(1)).parameters

    def _log_partition(self, distribution: D, settings: Annealing) -> LogPartition:
        """Return log Z without the distribution's offset, and remember it."""
        known: Known | None = getattr(self, "_known", None)
        if not (known and known.is_of(distribution.parameters) and known.answers(settings)):
            result = distribution.log_partition(settings, partial(generator, self.random_state))
            self._known = known = Known(result, digest(*distribution.parameters), settings.digest())
        check_log_partition(known.result)
        return known.result

    def _note_unchecked(self, job: Job) -> None:
        """Remember a fit by a method that need not give its draws the data's marginals."""
        if not job.matches_moments:
            self._unchecked = Unchecked.of(self._parameters())

    def _check_draws(self, distribution: D) -> None:
        """Warn if draws will be unlike the training data."""
        self._check_marginals(distribution)

    def _unchecked_fit(self, distribution: D) -> Unchecked | None:
        """Return the record of an unchecked fit, if the parameters are still that fit's."""
        doubt: Unchecked | None = getattr(self, "_unchecked", None)
        return doubt if doubt and doubt.is_of(distribution.parameters) else None

    def _check_marginals(self, distribution: D) -> None:
        """Warn if an unchecked fit's draws do miss the training marginals."""
        if doubt := self._unchecked_fit(distribution):
            if doubt.warning is None:
                names, sound = own_labels(fitted_labels(self)), self._has_auto
                warning = wrong_marginal(distribution, names, self.method_, has_auto=sound)
                self._unchecked = doubt = doubt._replace(warning=warning)
            if doubt.warning:
                warn(doubt.warning)


def wrong_marginal(distribution: Any, names: Any, method: str, *, has_auto: bool) -> str:
    """Return a warning if the draws of a model's discrete units miss their training marginals."""
    units: Distribution = getattr(distribution, "hidden", distribution)
    miss = worst_miss(cast(ChainModel, units.quick), units.marginals, units.centres, units.engine)
    if not miss:
        return ""
    feature, own = miss
    unit, state = feature, "on"
    if isinstance(coding := units.coding, CategoryCoding):
        states = [(k, each) for k, own in enumerate(coding.states) for each in own.tolist()]
        unit, state = states[feature][0], repr(states[feature][1])
    what = f"column {unit if names is None else repr(names[unit])}"
    what = what if units is distribution else f"hidden unit {unit}"
    remedy = "method='auto'" if has_auto else "method='sml'"
    remedy = "the default n_chains and n_temperatures" if method == "sml" else remedy
    return (
        "This model's draws miss the training marginals, so they and its likelihoods are poor: "
        f"{what} is {state} in {units.marginals[feature]:.0%} of the rows, but in {own:.0%} of the "
        f"draws. Fit with {remedy}, to give distant modes their shares."
    )
