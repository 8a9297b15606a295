"""The NCE losses in PyTorch."""

import gc
import runpy
import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import cross_entropy, normalize
from torch.utils.checkpoint import checkpoint

from zfree_fast import losses
from zfree_fast import torch as functions
from zfree_fast.kernels.nce import sampled
from zfree_fast.kernels.nce.gather import copy_row
from zfree_fast.torch.arrays import HALVES
from zfree_fast.torch.fused import Options

from ..cases import ROOT, assert_close, dtypes, normal, rngs, sizes
from ..losses.cases import either_noise, problem
from ..reference import nce as reference
from .checks import check_derivatives, parameters

torch.set_num_threads(1)  # its idle threads would spin against the other test process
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
    assert function(*tensors(arrays)).item() == pytest.approx(
        getattr(losses, name)(**arrays, **options)[0], 1e-14
    )
    check_derivatives(lambda *inputs: -3 * function(*inputs), tensors(arrays))


@either_name
def test_score_losses_pass_gradcheck(name, rng):
    arrays = [rng.normal(size=shape) for shape in (6, (6, 3), 6, 3)]
    inputs = [torch.tensor(x, requires_grad=k < 2) for k, x in enumerate(arrays)]
    function = getattr(functions, f"{name}_from_scores")
    assert function(*inputs).item() == pytest.approx(
        getattr(losses, f"{name}_from_scores")(*arrays)[0], 1e-14
    )
    check_derivatives(lambda *inputs: -3 * function(*inputs), inputs)
    check_derivatives(partial(function, reduction="none"), inputs)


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


@either_noise
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_table_is_read_in_place(rng, monkeypatch, shared, dtype):
    inputs, seen = tensors(problem(rng, 9, 70, shared=shared), dtype), []
    name = "shared_gradient" if shared else "own_negatives"
    original = getattr(sampled, name)

    def spy(options, items, *rest):
        seen.extend([items.table.ctypes.data, items.bias.ctypes.data])
        return original(options, items, *rest)

    monkeypatch.setattr(sampled, name, spy)
    (loss := functions.ranking_nce(*inputs)).backward()
    assert seen == [each.data_ptr() for each in inputs[1:3]]
    wide = [each.detach().float().requires_grad_() for each in inputs[:3]]
    (expected := functions.ranking_nce(*wide, *inputs[3:])).backward()
    assert torch.equal(loss, expected)
    for narrow, exact in zip(inputs, wide, strict=False):
        assert torch.equal(narrow.grad, exact.grad.to(dtype))


@pytest.mark.parametrize("dtype", HALVES)
def test_every_half_is_decoded(dtype):
    bits = torch.arange(-(2**15), 2**15).short().view(HALVES[dtype])
    out = np.empty((1, len(bits)), np.float32)
    njit(lambda source, out: copy_row(source, 0, out, 0, out.size))(bits.numpy()[None], out)
    np.testing.assert_array_equal(out[0], bits.view(dtype).float())


def test_a_frozen_table_gets_no_gradient(rng):
    arrays = problem(rng)
    inputs = tensors(arrays)
    inputs[1].requires_grad_(False)
    functions.ranking_nce(*inputs).backward()
    assert inputs[1].grad is None
    np.testing.assert_allclose(inputs[2].grad, losses.ranking_nce(**arrays)[1][2])


@either_noise
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("shape", [(), (5,), (2, 3), (2, 3, 2)], ids=str)
def test_it_is_cross_entropy_among_the_candidates(shared, reduction, shape):
    """The last shape has two positives in each row. A padded row holds rubbish."""
    rows = shape[:2]
    queries, items = parameters((*rows, 4), (9, 4))
    positives, log_q = torch.randint(9, shape), torch.randn(9, dtype=torch.float64)
    negatives = torch.randint(9, (3,) if shared else (*rows, 3))
    positives.view(-1)[1::3] = -7

    def expected(queries, items):
        scores = (
            (queries @ items.T - log_q)
            .reshape(*rows, 1, 9)
            .expand(*rows, max(shape[2:], default=1), 9)
        )
        drawn = negatives.expand(*rows, 3)[..., None, :].expand(*scores.shape[:-1], 3)
        ids = torch.cat([positives.clamp(0).reshape(*scores.shape[:-1], 1), drawn], dim=-1)
        labels, logits = torch.where(positives < 0, -100, 0), scores.gather(-1, ids).reshape(-1, 4)
        each = cross_entropy(logits, labels.reshape(-1), reduction=reduction)
        return each.reshape(shape) if reduction == "none" else each

    def ours(queries, items):
        spoiled = negatives
        if len(shape) in (1, 2):
            queries = queries.masked_fill(positives[..., None] < 0, torch.nan)
            spoiled = negatives if shared else negatives.masked_fill(positives[..., None] < 0, -7)
        options = {"ignore_index": -7, "reduction": reduction}
        return functions.ranking_nce(queries, items, None, positives, spoiled, log_q, **options)

    torch.testing.assert_close(ours(queries, items), expected(queries, items))
    check_derivatives(ours, (queries, items))


@either_noise
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("n_rows", [0, 9])
def test_a_batch_of_padding_gives_zero(rng, shared, sparse, n_rows):
    queries, items, bias, _, negatives, log_q = tensors(problem(rng, shared=shared))
    ids = torch.full((n_rows,), -100), negatives if shared else negatives[:n_rows]
    (
        loss := functions.ranking_nce(queries[:n_rows], items, bias, *ids, log_q, sparse=sparse)
    ).backward()
    assert loss == 0
    assert not any(each.grad.to_dense().any() for each in (queries, items, bias))


def test_padding_touches_no_row_of_a_sparse_gradient():
    queries, items = parameters((2, 4), (9, 4))
    functions.ranking_nce(
        queries, items, None, [3, -100], [[5], [7]], [0] * 9, sparse=True
    ).backward()
    assert items.grad.coalesce().indices().tolist() == [[3, 5]]


def test_a_normalised_table_gets_a_dense_gradient(rng):
    found, arrays = [], problem(rng)
    for sparse in False, True:
        queries, items, bias, *rest = tensors(arrays)
        functions.ranking_nce(queries, normalize(items), bias, *rest, sparse=sparse).backward()
        assert bias.grad.is_sparse == sparse
        found.append((items.grad, bias.grad.to_dense()))
    torch.testing.assert_close(*found)


def test_second_derivatives_with_tied_embeddings():
    ids = torch.tensor([0, 2, 2])
    check_derivatives(
        lambda table: functions.ranking_nce(table[ids], table, None, ids + 1, [0, 3], [0] * 4),
        parameters((4, 2)),
    )


@either_name
def test_the_hessian_by_either_interface(name, rng):
    queries, items, bias, *rest = tensors(problem(rng))

    def loss(bias):
        return getattr(functions, name)(queries, items, bias, *rest)

    hessian = torch.autograd.functional.hessian(loss, bias)
    assert hessian.abs().max() > 0.01
    torch.testing.assert_close(torch.func.hessian(loss)(bias), hessian)


def opcheck(name, inputs, n_wanted, options):
    operator = getattr(torch.ops.zfree_fast, name)
    torch.library.opcheck(operator, (inputs[:-1], inputs[-1], None, n_wanted, *options))


@either_noise
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_the_table_operator_passes_opcheck(rng, shared, dtype, reduction):
    queries, items, bias, *rest = tensors(problem(rng, shared=shared), dtype)
    inputs = [queries.detach().float().requires_grad_(), items, bias, *map(torch.tensor, rest)]
    inputs[3][4] = -100
    options = Options("ranking_nce", reduction)
    opcheck("table_loss", [*inputs, None], 0, options)
    opcheck("table_loss", [*(each.detach() for each in inputs), None], 3, options)


def test_the_other_operators_pass_opcheck():
    X, log_q = torch.eye(3), torch.zeros(())
    opcheck("score_loss", [*parameters(4, (4, 3)), log_q, log_q, None], 2, Options("nce"))
    opcheck("in_batch_loss", [*parameters((4, 1), (4, 1)), log_q, None], 2, Options("nce"))
    opcheck("rbm_loss", [*parameters((2, 3), 3, 2), X, None], 3, Options("ratio_matching"))
    opcheck("ising_loss", [*parameters((3, 3), 3), X, X[0]], 2, Options("pseudolikelihood"))
    torch.library.opcheck(torch.ops.zfree_fast.checked_weights, (X[0].double(),))


def every_kind_of_loss():
    """Return some parameters, and a function of them for each kind of fused loss."""
    ids, X, log_q = torch.tensor([0, -100, 3, 3]), torch.eye(4), torch.zeros(4)
    return parameters((4, 4), 4), {
        "table": lambda W, b: functions.ranking_nce(W, W.T, b, ids, ids[2:], log_q),
        "scores": lambda W, b: functions.binary_nce_from_scores(b, W, 0, 0),
        "in batch": lambda W, b: functions.in_batch_nce(W, W + b, log_q),
        "ising": lambda W, b: functions.ising_pseudolikelihood(X, W, b),
        "rbm": lambda W, b: functions.rbm_pseudolikelihood(X, W, b, b),
    }


either_kind = pytest.mark.parametrize("kind", ["table", "scores", "in batch", "ising", "rbm"])


@either_kind
def test_a_retained_graph_gives_fresh_gradients(kind):
    inputs, kinds = every_kind_of_loss()
    loss = kinds[kind](*inputs)
    first = torch.autograd.grad(3 * loss, inputs, retain_graph=True)
    expected = [each / 3 for each in first]
    for each in first:
        each.zero_()
    torch.testing.assert_close(list(torch.autograd.grad(loss, inputs)), expected)


@either_kind
def test_checkpoints_traces_and_batched_gradients(kind):
    inputs, kinds = every_kind_of_loss()
    function, inputs = kinds[kind], tuple(inputs)
    expected = torch.autograd.grad(function(*inputs), inputs)
    loss = checkpoint(function, *inputs, use_reentrant=False)
    assert loss.grad_fn.factors is None
    torch.testing.assert_close(torch.autograd.grad(loss, inputs), expected)
    traced = make_fx(function)(*(2 * each for each in inputs))
    torch.testing.assert_close(torch.autograd.grad(traced(*inputs), inputs), expected)
    found = torch.autograd.functional.jacobian(function, inputs, vectorize=True)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("method", ["ranking_nce", "nce"])
@given(rngs, sizes(200), st.sampled_from([0, 1, 70]), sizes(140), dtypes)
def test_in_batch_matches_the_reference(method, rng, n_rows, n_further, width, dtype):
    n_items = max(2, n_rows + n_further)
    queries, items = (normal(rng, width**-0.25, (n, width), dtype) for n in (n_rows, n_items))
    log_q, weights, ids = normal(rng, 1, n_items, dtype), rng.random(n_rows), np.arange(n_rows)
    others = np.array([np.delete(np.arange(n_items), k) for k in ids])
    expected, slopes = reference.on_table(
        method != "nce", queries, items, 0 * log_q, ids, others, log_q, weights
    )
    towers = [torch.tensor(each.astype(dtype), requires_grad=True) for each in (queries, items)]
    loss = functions.in_batch_nce(*towers, log_q, method=method, sample_weight=weights)
    assert_close(loss.item(), expected, dtype)
    for found, wanted in zip(torch.autograd.grad(loss, towers), slopes, strict=False):
        assert_close(found.numpy(), wanted, dtype)


@pytest.mark.parametrize("method", ["ranking_nce", "nce"])
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("n_items", [4, 6])
def test_in_batch_passes_gradcheck(method, reduction, n_items):
    options = {"method": method, "reduction": reduction, "sample_weight": [1, 0, 2, 3]}
    function = partial(functions.in_batch_nce, log_q=-torch.arange(n_items) / 2, **options)
    check_derivatives(function, parameters((4, 3), (n_items, 3)))


@pytest.mark.parametrize(
    "shapes", [((3, 2), (2, 2)), ((1, 2), (1, 2)), ((2, 2), (2, 3)), ((0, 2), (2, 2))]
)
def test_in_batch_refuses_towers_that_do_not_match(shapes):
    with pytest.raises(ValueError, match="an item for each query"):
        functions.in_batch_nce(*parameters(*shapes), 0.0)


def test_in_batch_holds_no_matrix_of_scores_and_ignores_the_threads(monkeypatch):
    towers, found = parameters((3000, 8), (3000, 8), dtype=torch.float32), []
    functions.in_batch_nce(*towers, 0.0)
    monkeypatch.setattr("zfree_fast.runtime.threads.available_threads", lambda: 1 + len(found))
    tracemalloc.start()
    for _ in range(2):
        found.append(torch.autograd.grad(functions.in_batch_nce(*towers, 0.0), towers))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2  # a quarter of the matrix
    torch.testing.assert_close(*found, rtol=0, atol=0)
    exact = cross_entropy(towers[0] @ towers[1].T, torch.arange(3000))
    torch.testing.assert_close(found[0], torch.autograd.grad(exact, towers))


@pytest.mark.parametrize("value", [torch.inf, -torch.inf, torch.nan])
def test_a_log_q_that_is_not_finite_is_named(value):
    scores, log_q = torch.zeros(2, 2), torch.tensor([0, value])
    with pytest.raises(ValueError, match=r"log_q\[1\] is"):
        functions.in_batch_nce(scores, scores, log_q)
    for function in functions.ranking_nce_from_scores, functions.binary_nce_from_scores:
        with pytest.raises(ValueError, match=r"log_q_positive\[1\] is"):
            function(scores[0], scores, log_q, 0)
        with pytest.raises(ValueError, match=r"log_q_negative\[1\] is"):
            function(scores[0], scores, 0, log_q)


@pytest.mark.parametrize("kind", ["table", "each row", "module", "in batch", "ising", "rbm"])
def test_compiled_whole(kind):
    queries, items, bias = inputs = parameters((6, 4), (9, 4), 9, dtype=torch.float32)
    ids, layer = torch.tensor([0, 8, -100, 3, 3, 1]), functions.SampledSoftmax(4, range(9), 5)
    X, log_q, weights = torch.eye(4), torch.zeros(9), torch.rand(6)
    loss = {
        "table": lambda: functions.binary_nce(
            queries, items, bias, ids, 5, log_q, sample_weight=weights
        ),
        "each row": lambda: (
            functions.ranking_nce(queries, items, None, ids, ids[3:], log_q, reduction="none")
            @ weights
        ),
        "module": lambda: layer(queries, ids),
        "in batch": lambda: functions.in_batch_nce(queries, items[:6], log_q[:6], method="nce"),
        "ising": lambda: functions.ising_ratio_matching(X, items[:4], bias[:4]),
        "rbm": lambda: functions.rbm_pseudolikelihood(X, items, queries[0], bias),
    }[kind]
    found = []
    for function in loss, torch.compile(loss, backend="aot_eager", fullgraph=True):
        torch.manual_seed(1)
        found.append(
            (value := function(), torch.autograd.grad(value, inputs, materialize_grads=True))
        )
    torch.testing.assert_close(*found)


@either_name
@pytest.mark.parametrize("kind", ["own", "shared", "in batch", "positive", "negative"])
@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_an_overflow_reaches_the_gradients(name, kind, value):
    (weight,) = parameters((3, 2))
    spoiled = weight + torch.tensor([[0, 0], [value, 0], [0, 0]])
    if kind in ("own", "shared"):
        negatives = [[1]] if kind == "own" else [1]
        loss = getattr(functions, name)(torch.ones(1, 2), spoiled, None, [0], negatives, [0] * 3)
    elif kind == "in batch":
        method = name.removeprefix("binary_")
        loss = functions.in_batch_nce(torch.ones(3, 2), spoiled, 0.0, method=method)
    else:
        spoiled = spoiled if kind == "positive" else spoiled.flip(1)
        loss = getattr(functions, f"{name}_from_scores")(spoiled[:, 0], spoiled[:, 1:], 0, 0)
    loss.backward()
    assert not loss.isfinite()
    assert not weight.grad.isfinite().all()


def test_a_kept_loss_holds_no_scratch(rng):
    inputs = tensors(problem(rng, 2000, 64, 500, 64))
    functions.ranking_nce(*inputs).backward()
    for each in inputs[:3]:
        each.grad.zero_()
    tracemalloc.start()
    (loss := functions.ranking_nce(*inputs)).backward()
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert loss.grad_fn is not None
    assert kept < 1e5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"positives": [0, -1]}, r"positives\[1\] is -1, which is out of range"),
        ({"positives": [0.0, 1.0]}, "integer ids"),
        ({"positives": [0]}, r"positives has shape \(1,\)"),
        ({"negatives": [[0]] * 3}, r"negatives has shape \(3, 1\)"),
        ({"negatives": 0}, "at least one"),
        ({"log_q": [0, -np.inf]}, "q = 0"),
        ({"sample_weight": [1, -1]}, "sample_weight is -1.0 for row 1"),
        ({"sample_weight": [1, 1, 1]}, r"sample_weight has shape \(3,\)"),
        ({"reduction": "average"}, "reduction must be"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"positives": [0, 1], "negatives": [0], "log_q": [0, 0]} | change
    with pytest.raises(ValueError, match=message):
        functions.ranking_nce(torch.ones(2, 3), torch.ones(2, 3), None, **arguments)


@pytest.mark.parametrize("method", ["ranking_nce", "nce"])
def test_in_batch_negatives_find_the_distribution_itself(method):
    """Over every batch of three, the gradient vanishes at the truth."""
    p = torch.tensor([0.6, 0.3, 0.1], dtype=torch.float64)
    scores, one, total = p.log().requires_grad_(), torch.ones(3, 1), 0
    for ids in torch.cartesian_prod(*[torch.arange(3)] * 3):
        total += p[ids].prod() * functions.in_batch_nce(
            one, scores[ids, None], p[ids].log(), method=method
        )
    for twice in False, True:
        (slope,) = torch.autograd.grad(total, scores, retain_graph=True, create_graph=twice)
        assert slope.abs().max() < 1e-12


def test_a_masked_diagonal_is_not_counted_in_k(rng):
    scores, log_q, diagonal = rng.normal(size=(4, 4)), rng.normal(size=4), np.eye(4, dtype=bool)
    others = [np.broadcast_to(each, (4, 4))[~diagonal].reshape(4, 3) for each in (scores, log_q)]
    masked = np.where(diagonal, -np.inf, scores)
    assert losses.binary_nce_from_scores(scores.diagonal(), masked, log_q, log_q)[
        0
    ] == pytest.approx(
        losses.binary_nce_from_scores(scores.diagonal(), others[0], log_q, others[1])[0]
    )


@pytest.mark.parametrize("options", [{}, {"shared_negatives": False, "sparse": True}], ids=str)
def test_a_sampled_softmax_learns_the_conditionals(options):
    torch.manual_seed(0)
    truth, contexts = (2 * torch.randn(4, 30)).log_softmax(dim=1), torch.eye(4).repeat(128, 1)
    layer = functions.SampledSoftmax(4, truth.exp().mean(dim=0), 10, **options)
    optimiser = torch.optim.Adagrad(layer.parameters(), 0.5)
    for _ in range(300):
        optimiser.zero_grad()
        layer(contexts, torch.multinomial(contexts @ truth.exp(), 1)[:, 0]).backward()
        with torch.sparse.check_sparse_tensor_invariants(False):
            optimiser.step()
    assert (truth.exp() * (truth - layer.log_prob(torch.eye(4)))).sum(dim=1).max() < 0.03


def test_a_sampled_softmax_follows_the_seed_and_survives_a_cast():
    layer, queries, ids = (
        functions.SampledSoftmax(4, [5, 0, 1, 900]),
        torch.ones(4, 4),
        torch.arange(4),
    )
    found = []
    for seed in 0, 0, 1:
        torch.manual_seed(seed)
        found.append(layer(queries, ids).item())
    assert found[0] == found[1] != found[2]
    other = functions.SampledSoftmax(4, [1] * 4).bfloat16()
    other.load_state_dict(layer.state_dict())
    torch.manual_seed(0)
    assert other(queries.bfloat16(), ids).item() == pytest.approx(found[0], abs=0.03)
    assert torch.equal(other.log_q_bits, layer.log_q_bits)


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
    runpy.run_path(str(ROOT / "examples" / "two_towers.py"))
    popular, fitted, truth = (int(x.split()[-1]) for x in capsys.readouterr().out.splitlines())
    assert truth < fitted < 1.5 * truth < popular


@either_noise
@pytest.mark.parametrize(
    ("dtype", "ignore_index"),
    [(torch.uint8, -100), (torch.int16, 156 + 2**16), (torch.int32, -100)],
)
def test_narrow_ids_are_not_taken_for_padding(shared, dtype, ignore_index):
    queries, items = parameters((2, 3), (256, 3))
    ids = torch.tensor([156, 7]), torch.tensor([1, 156] if shared else [[1], [156]])

    def loss(dtype, items):
        narrow = (each.to(dtype) for each in ids)
        return functions.ranking_nce(
            queries, items, None, *narrow, [0] * 256, ignore_index=ignore_index
        )

    expected = loss(torch.int64, items)
    assert loss(dtype, items) == expected
    slopes, value = torch.func.grad_and_value(partial(loss, dtype))(items)
    torch.testing.assert_close((slopes, value), (*torch.autograd.grad(expected, items), expected))


def test_a_sampled_softmax_under_distributed_data_parallel(tmp_path):
    command = [sys.executable, "-m", "tests.torch.one_rank", tmp_path / "store"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "loss", [functions.ranking_nce_from_scores, functions.binary_nce_from_scores]
)
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("filler", [-np.inf, np.nan])
def test_padding_may_have_any_scores(loss, create_graph, filler):
    scores = torch.linspace(-1, 1, 12).reshape(4, 3)
    scores[0] = filler
    scores.requires_grad_()
    padded = loss(scores[:, 0], scores[:, 1:], 0.0, 0.0, sample_weight=[0, 1, 1, 1])
    plain = loss(scores[1:, 0], scores[1:, 1:], 0.0, 0.0)
    torch.testing.assert_close(padded, plain)
    slopes = (torch.autograd.grad(x, scores, create_graph=create_graph) for x in (padded, plain))
    torch.testing.assert_close(*slopes)


def test_a_lazily_negated_tensor_is_read():
    queries, log_q = torch.linspace(-1, 1, 12).reshape(4, 3), torch.zeros(4)
    negated = torch.complex(queries, queries).conj().imag
    expected = functions.in_batch_nce(-queries, queries, log_q)
    torch.testing.assert_close(functions.in_batch_nce(negated, queries, log_q), expected)
