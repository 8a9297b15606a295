"""The benchmark of width: it has a row for every public call, and each peer does the same job."""

import inspect

import pytest

import zfree_fast.plot
import zfree_fast.torch
from bench.width.cases import CASES
from bench.width.setting import Setting

MODULES = zfree_fast, zfree_fast.losses, zfree_fast.networks, zfree_fast.torch, zfree_fast.plot
INHERITED = {"fit_transform", "get_feature_names_out"}
HOOKS = {"set_params", "extra_repr", "reset_parameters"}


def methods(kind):
    for name, method in inspect.getmembers(kind, inspect.isroutine):
        is_own = (getattr(method, "__module__", None) or "").startswith("zfree_fast")
        if (is_own or name in INHERITED) and name not in HOOKS and not name.startswith("_"):
            yield name


def public_calls():
    for module in MODULES:
        for name in module.__all__:
            value, full = getattr(module, name), f"{module.__name__}.{name}".partition(".")[2]
            if inspect.isclass(value):
                yield from (f"{full}.{each}" for each in methods(value))
            elif callable(value):
                yield full


def test_every_public_call_has_one_row():
    assert sorted(case.call for case in CASES) == sorted(public_calls())


@pytest.mark.filterwarnings("ignore::UserWarning")  # The models are fitted in a hurry.
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.call)
def test_a_row_runs_and_agrees_with_its_peer(case, tmp_path_factory):
    race = case.prepare(Setting("small", case.interfaces[-1], 0, tmp_path_factory.getbasetemp()))
    race.compare()
