"""The methods of fitting. An estimator offers each one for which its model has the parts."""

from collections.abc import Callable
from dataclasses import replace
from enum import Flag, auto
from typing import Any, NamedTuple

from ..messages import ArgumentError, warn
from ..objectives.bit_flips import RATIO_MATCHING
from ..objectives.contrastive import Contrastive
from ..objectives.likelihood import ExactLikelihood
from ..objectives.nce import count_draws
from ..objectives.score_matching import Denoising, ScoreMatching
from ..objectives.self_contrastive import SelfContrast
from ..runtime.rows import Rows
from .job import Job

DENOISING = "denoising_score_matching"


class Part(Flag):
    """What a method may need of a model. `energy.protocols` has the calls."""

    GRADIENT = auto()  # of the energy
    CHAINS = auto()
    CONDITIONALS = auto()  # of a column given the rest
    BITS = auto()  # flips of them, and a frozen copy
    SCORES = auto()  # derivatives by the row
    NORMALISER = auto()  # in closed form


class Method(NamedTuple):
    """A row of `METHODS`."""

    needs: Part
    objective: Callable[[Any, Job], Any]  # from the training data
    solvers: tuple[str, ...] = ("lbfgs", "minibatch")  # those that can run it, the best first
    argument: str | None = None  # one that no other method uses
    extra_rows: Callable[[Rows, Job], int] = lambda rows, job: 0  # of noise, in a pass of L-BFGS


METHODS = {
    "pseudolikelihood": Method(
        Part.CONDITIONALS, lambda data, job: data.conditionals(job), argument="blocks"
    ),
    "ratio_matching": Method(Part.BITS, lambda data, job: RATIO_MATCHING),
    "score_matching": Method(
        Part.SCORES, lambda data, job: ScoreMatching(), ("direct", "lbfgs", "minibatch")
    ),
    DENOISING: Method(
        Part.SCORES,
        lambda data, job: Denoising(data.noise_spread),
        ("direct", "lbfgs", "minibatch"),
        extra_rows=lambda rows, job: len(rows),
    ),
    "nce": Method(
        Part.GRADIENT,
        lambda data, job: data.nce(job),
        argument="noise",
        extra_rows=lambda rows, job: count_draws(rows, job.n_negatives),
    ),
    "cd": Method(
        Part.GRADIENT | Part.CHAINS,
        lambda data, job: Contrastive(job.n_gibbs_steps, persistent=False, dtype=data.dtype),
        ("minibatch",),
    ),
    "sml": Method(
        Part.GRADIENT | Part.CHAINS,
        lambda data, job: Contrastive(
            job.n_gibbs_steps, persistent=True, dtype=data.dtype, n_chains=job.classic_chains
        ),
        ("moments", "minibatch"),
    ),
    "self_contrastive": Method(
        Part.GRADIENT | Part.CHAINS | Part.BITS,
        lambda data, job: SelfContrast(job.n_negatives, job.n_gibbs_steps),
        ("minibatch",),
    ),
    "likelihood": Method(
        Part.NORMALISER,
        lambda data, job: ExactLikelihood(),
        ("glasso", "newton", "lbfgs", "minibatch"),
    ),
}


def methods_for(parts: Part) -> tuple[str, ...]:
    """Return the methods that can fit a model with some parts, the quickest first."""
    return tuple(name for name, method in METHODS.items() if method.needs in parts)


def objective_for(data: Any, job: Job) -> Any:
    """Return a job's objective on some training data."""
    return METHODS[job.method].objective(data, job)


def extra_rows(rows: Rows, job: Job) -> int:
    """Return the rows of noise that a pass of L-BFGS would add to these."""
    return METHODS[job.method].extra_rows(rows, job)


def checked(job: Job) -> Job:
    """Refuse a solver that cannot run the method, and drop the arguments that it has no use for."""
    if job.solver == "lbfgs" and job.solver not in METHODS[job.method].solvers:
        raise ArgumentError(
            f"method={job.method!r} has no loss for solver='lbfgs' to minimise. "
            f"Use solver='auto', or method={job.quick_method!r}."
        )
    ignored: dict[str, Any] = {}
    for name, method in METHODS.items():
        if name != job.method and method.argument and getattr(job, method.argument) is not None:
            warn(f"{method.argument} is ignored, since only method={name!r} uses it.")
            ignored[method.argument] = None
    return replace(job, **ignored) if ignored else job
