"""The PyTorch losses."""

import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from zfree_fast import losses
from zfree_fast import torch as functions

from .test_nce_losses import either_noise, problem

either_name = pytest.mark.parametrize("name", ["ranking_nce", "binary_nce"])


def tensors(arrays, dtype=torch.float64):
    values = list(arrays.values())
    return [torch.tensor(x, dtype=dtype, requires_grad=True) for x in values[:3]] + values[3:]


@either_name
@either_noise
@pytest.mark.parametrize("mask_hits", [False, True])
def test_table_losses_pass_gradcheck(name, shared, mask_hits, rng):
    arrays, weights = problem(rng, shared=shared), rng.random(9)
    options = {"sample_weight": torch.tensor(weights), "mask_hits": mask_hits}
    function = partial(getattr(functions, name), **options)
    assert function(*tensors(arrays)).item() == getattr(losses, name)(**arrays, **options)[0]
    assert torch.autograd.gradcheck(lambda *inputs: -3 * function(*inputs), tensors(arrays))


@either_name
def test_score_losses_pass_gradcheck(name, rng):
    arrays = [rng.normal(size=shape) for shape in (6, (6, 3), 6, 3)]
    inputs = [torch.tensor(x, requires_grad=k < 2) for k, x in enumerate(arrays)]
    function = getattr(functions, f"{name}_from_scores")
    assert function(*inputs).item() == getattr(losses, f"{name}_from_scores")(*arrays)[0]
    assert torch.autograd.gradcheck(lambda *inputs: -3 * function(*inputs), inputs)


@either_noise
def test_sparse_gradients_move_only_the_rows_touched(shared, rng):
    arrays = problem(rng, n_items=500, shared=shared)
    dense, sparse = tensors(arrays), tensors(arrays)
    functions.ranking_nce(*dense).backward()
    functions.ranking_nce(*sparse, sparse=True).backward()
    for full, part in zip(dense[1:3], sparse[1:3], strict=True):
        assert torch.equal(part.grad.to_dense(), full.grad)
    torch.optim.SparseAdam(sparse[1:3]).step()
    moved = np.flatnonzero((sparse[1] != dense[1]).any(dim=1).numpy())
    np.testing.assert_array_equal(moved, np.union1d(arrays["positives"], arrays["negatives"]))


def test_the_table_is_read_in_place(rng, monkeypatch):
    inputs, seen, kernel = (
        tensors(problem(rng), torch.float32),
        [],
        "zfree_fast.kernels.nce.sampled",
    )
    original = sys.modules[kernel].own_negatives

    def spy(contrast, items, negatives, batch):
        seen.extend([batch.queries.ctypes.data, items.table.ctypes.data, items.bias.ctypes.data])
        original(contrast, items, negatives, batch)

    monkeypatch.setattr(f"{kernel}.own_negatives", spy)
    assert functions.ranking_nce(*inputs).dtype == torch.float32
    assert seen == [each.data_ptr() for each in inputs[:3]]


def test_half_precision_and_a_frozen_table(rng):
    arrays = problem(rng)
    inputs = tensors(arrays, torch.bfloat16)
    inputs[1].requires_grad_(False)
    functions.ranking_nce(*inputs).backward()
    assert (inputs[0].grad.dtype, inputs[1].grad) == (torch.bfloat16, None)
    np.testing.assert_allclose(
        inputs[2].grad.float(), losses.ranking_nce(**arrays)[1][2], atol=0.01
    )


def test_changing_the_queries_before_backward_is_noticed(rng):
    queries, *rest = tensors(problem(rng))
    queries = queries * 1
    loss = functions.ranking_nce(queries, *rest)
    queries += 1
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()


def test_other_devices_are_refused(rng):
    queries, *rest = tensors(problem(rng))
    with pytest.raises(ValueError, match=r"are on .*meta"):
        functions.ranking_nce(queries.to("meta"), *rest)


def test_the_package_alone_does_not_import_torch():
    check = "import sys, zfree_fast; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_the_two_tower_example_learns(capsys):
    runpy.run_path(Path(__file__).parents[1] / "examples" / "two_towers.py")
    popular, fitted, truth = (int(x.split()[-1]) for x in capsys.readouterr().out.splitlines())
    assert truth < fitted < 1.5 * truth < popular
