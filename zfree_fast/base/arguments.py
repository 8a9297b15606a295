"""What each constructor argument may be. One name means one thing in every class."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from ..inputs.no_answer import listed
from ..messages import ArgumentError

_IMMUTABLE = {bool, int, float, str, type(None)}


class Rule(NamedTuple):
    """A test, and the words for what passes it."""

    passes: Callable[[Any], bool]
    wanted: str

    def check(self, name: str, value: Any) -> None:
        """Raise unless the value passes."""
        if not self.passes(value):
            raise ArgumentError(f"{name} must be {self.wanted}, not {value!r}.")

    def or_else(self, special: str | None) -> "Rule":
        """Also allow None, or one word."""
        return Rule(
            lambda value: (
                (isinstance(value, str | None) and value == special) or self.passes(value)
            ),
            f"{self.wanted} or {special!r}",
        )


class Checker:
    """One class's rules, which remember the last value that passed if it cannot change."""

    def __init__(self, rules: dict[str, Rule]) -> None:
        self._rules = rules
        self._passed: dict[str, Any] = {}

    def check(self, arguments: Mapping[str, Any]) -> None:
        """Raise unless each argument that has a rule passes it."""
        passed = self._passed
        for name, value in arguments.items():
            if not (name in passed and passed[name] is value) and name in self._rules:
                self._rules[name].check(name, value)
                if type(value) in _IMMUTABLE or (type(value) is tuple and not value):
                    passed[name] = value


def one_of(*words: str) -> Rule:
    """Allow some words."""
    return Rule(lambda value: isinstance(value, str) and value in words, f"one of {words}")


def whole(least: int) -> Rule:
    """Allow integers from ``least`` up."""
    return Rule(
        lambda value: isinstance(value, Integral) and int(value) >= least,
        f"an integer of at least {least}",
    )


FINITE = Rule(lambda value: isinstance(value, Real) and math.isfinite(value), "a finite number")
POSITIVE = Rule(lambda value: FINITE.passes(value) and value > 0, "a finite number above 0")
NON_NEGATIVE = Rule(
    lambda value: FINITE.passes(value) and value >= 0, "a finite number of at least 0"
)
FLAG = Rule(lambda value: isinstance(value, bool | np.bool_), "True or False")

PROPORTION = Rule(lambda value: POSITIVE.passes(value) and value < 1, "a number between 0 and 1")
_NOISE = Rule(
    lambda value: all(callable(getattr(value, name, 0)) for name in ("sample", "log_likelihood")),
    "an object with the methods sample and log_likelihood,",
)

_CODES = Rule(
    lambda value: all(isinstance(code, Real | str | None) for code in listed(value)),
    "a list of numbers and words,",
)

# An estimator's own `_rules` add to these, or replace them.
RULES = {
    "batch_size": whole(1),
    "binarize": FINITE.or_else(None),
    "device": one_of("cpu", "cuda"),
    "l1": NON_NEGATIVE,
    "l2": NON_NEGATIVE,
    "learning_rate": POSITIVE.or_else("auto"),
    "max_iter": whole(1),
    "missing_values": _CODES.or_else(None),
    "n_chains": whole(1).or_else("auto"),
    "n_components": whole(1),
    "n_gibbs_steps": whole(1),
    "n_iter": whole(0).or_else("auto"),
    "n_negatives": whole(1),
    "n_temperatures": whole(1).or_else("auto"),
    "n_threads": whole(1).or_else(None),
    "noise": _NOISE.or_else(None),
    "solver": one_of("auto", "lbfgs", "minibatch"),
    "tol": NON_NEGATIVE,
    "verbose": Rule(
        lambda v: FLAG.passes(v) or whole(0).passes(v), "a boolean or an integer from 0"
    ),
}
