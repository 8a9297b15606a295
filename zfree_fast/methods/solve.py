"""The one place that picks a solver.

An estimator turns its data into a `Problem`, which offers the solvers that suit its model. The
method's row of `METHODS` lists those that suit the method. `solve` runs the best that is in both.

``direct`` is a linear solve, ``newton`` is a series of them, ``glasso`` is the graphical lasso, and
``moments`` is SML on sufficient statistics. None goes back to the rows. ``lbfgs`` passes over them
all at each step, and ``minibatch`` over a few.
"""

from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple

from ..runtime.rows import Rows
from ..runtime.shards import refuse_dask
from .feedback import check_convergence
from .job import Fit, Job, P
from .table import METHODS


class Problem(NamedTuple, Generic[P]):
    """A model and its data."""

    rows: Rows
    solvers: Mapping[str, Callable[[Job], Fit[P]]]
    affords_lbfgs: Callable[[Job], bool] = lambda job: True
    streams: bool = False  # If so, methods that only have mini-batches can take them from Dask.


def choose_solver(problem: Problem[P], job: Job) -> str:
    """Return the name of the solver that a job will get."""
    usable = [name for name in METHODS[job.method].solvers if name in problem.solvers]
    if "minibatch" not in usable or usable[0] in ("direct", "newton", "moments"):
        return usable[0]
    if "lbfgs" not in usable and problem.streams:
        job.engine.for_parts_of(problem.rows)  # This refuses a GPU.
    elif "lbfgs" not in usable:
        # An Ising or a Potts model's default SML takes no mini-batches, and does work on Dask.
        what = "SML by mini-batches" if job.method == "sml" else f"method={job.method!r}"
        refuse_dask(problem.rows.table, what)
    elif job.solver == "minibatch":
        refuse_dask(problem.rows.table, "solver='minibatch'")
    elif job.solver == "lbfgs" or problem.rows.is_sharded or problem.affords_lbfgs(job):
        return "lbfgs"
    return "minibatch"


def solve(problem: Problem[P], job: Job) -> Fit[P]:
    """Fit a problem, and warn if the solver stopped short."""
    fit = problem.solvers[choose_solver(problem, job)](job)
    check_convergence(fit.residual, len(fit.losses), job.max_iter, job.tol)
    return fit
