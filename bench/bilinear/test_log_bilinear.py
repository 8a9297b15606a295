"""`LogBilinear.fit` against gensim's CBOW and its own softmax, and `top_k` against implicit."""

from functools import partial

import numpy as np
import pytest
from gensim.models import Word2Vec
from implicit.cpu.als import AlternatingLeastSquares
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse
from threadpoolctl import threadpool_limits

from tests import datasets
from zfree_fast import AliasSampler, LogBilinear

from ..conftest import seconds

N_WORDS, N_TOKENS = 50_000, 200_000


def zipf(n_items, size):
    return AliasSampler(1 / np.arange(1, n_items + 1)).sample(size, 0)


@pytest.mark.row("`LogBilinear` fit, {count} {sharing} negatives")
@pytest.mark.parametrize(
    ("sharing", "count"),
    [("own", 5), ("own", 64), ("own", 256), ("shared", 64), ("shared", 256), ("shared", 1024)],
)
def test_against_gensim(race, sharing, count):
    """Each side predicts every token from two words on either side.

    It takes gensim's usual five epochs, or fewer with many negatives.
    Ours is a whole fit. Building gensim's vocabulary and weights is not timed.
    """
    tokens, shared, epochs = zipf(N_WORDS, N_TOKENS), sharing == "shared", min(5, 1024 // count)
    X = sliding_window_view(np.pad(tokens, 2, constant_values=-1), 5)[:, [0, 1, 3, 4]]
    sentences = tokens.astype(str).reshape(-1, 1000).tolist()
    settings = {"window": 2, "shrink_windows": False, "sample": 0, "min_count": 1, "workers": 2}
    peer = Word2Vec(vector_size=128, negative=count, **settings)
    peer.build_vocab(sentences)
    model = LogBilinear(
        128,
        n_negatives=count,
        shared_negatives=shared,
        n_iter=epochs,
        early_stopping=False,
    )

    def agree(ours, theirs):  # different losses, but the same work
        assert ours.n_iter_ * N_TOKENS == theirs[0]
        assert len(ours.classes_) == len(peer.wv)

    peers = {"gensim CBOW": partial(peer.train, sentences, total_words=N_TOKENS, epochs=epochs)}
    work = (
        3 * epochs * N_TOKENS * (count + 1) * 128
    )  # a score, and the gradients by its two factors
    options = {
        "target": 8 if shared else 2 if count == 5 else 3,
        "rounds": 3,
        "trials": 1,
        "operations": work,
    }
    race(partial(model.fit, X, tokens), peers, agree, **options)


@pytest.mark.row("`LogBilinear` fit, WikiText-2")
def test_wikitext(race, report):
    X, y, *held_out = datasets.wikitext()
    settings = {"l2": 2, "random_state": 0}  # Each side then takes one fit.

    def agree(ours, theirs):
        sampled, exact = ours.perplexity(*held_out), theirs.perplexity(*held_out)
        report(f"perplexity {sampled:.1f} by ranking NCE, {exact:.1f} by softmax")
        assert sampled < 1.05 * exact

    peers = {"its own full softmax": partial(LogBilinear(method="softmax", **settings).fit, X, y)}
    race(partial(LogBilinear(**settings).fit, X, y), peers, agree, target=10, rounds=3, trials=1)


@pytest.mark.row("`LogBilinear` step of 1,024 rows, 64 {sharing} negatives")
@pytest.mark.parametrize("sharing", ["own", "shared"])
def test_step_by_vocabulary(benchmark, report, sharing):
    """The extra time of four more epochs, so that setting up does not count."""
    settings = {"n_negatives": 64, "shared_negatives": sharing == "shared", "batch_size": 1024}

    def measure(n_items):
        tokens, times = zipf(n_items, (N_TOKENS, 4)), {}
        model = LogBilinear(128, classes=np.arange(n_items), early_stopping=False, **settings)
        for n_iter in (1, 5) * 2:
            fit = partial(model.set_params(n_iter=n_iter).fit, tokens[:, 1:], tokens[:, 0])
            times[n_iter] = min(times.get(n_iter, np.inf), seconds(fit))
        assert model.n_iter_ == 5
        return f"{(times[5] - times[1]) / 4 / N_TOKENS * 1024e3:.1f} ms with {n_items:,} items"

    report(benchmark.pedantic(lambda: ", ".join(measure(10**power) for power in (4, 5, 6))))


@pytest.mark.filterwarnings("ignore:.*BLAS is configured")
@pytest.mark.row("`LogBilinear.top_k` with `exclude`, {n_users:,} users x {n_items:,} items")
@pytest.mark.parametrize(("n_users", "n_items"), [(1000, 1700), (5000, 50_000)])
def test_top_k(race, n_users, n_items):
    """Both sides have the same factors, and leave out 100 items a user. Ours also normalises."""
    rng, users = np.random.default_rng(0), np.arange(n_users)
    model = LogBilinear(64, classes=np.arange(n_items), n_iter=1, early_stopping=False)
    model.fit(users, users % n_items)
    peer, model.intercept_[:], model.position_weights_[:] = AlternatingLeastSquares(64), 0, 1
    peer.user_factors = model.context_embeddings_ = rng.standard_normal((n_users, 64), "f4") / 2
    peer.item_factors = model.item_embeddings_ = rng.standard_normal((n_items, 64), "f4") / 2
    seen = [np.sort(rng.choice(n_items, 100, replace=False)) for _ in users]
    cells = np.ones(100 * n_users, "f4"), np.concatenate(seen), 100 * np.arange(n_users + 1)
    matrix = sparse.csr_matrix(cells, (n_users, n_items))

    def recommend(n_threads):
        with threadpool_limits(n_threads, "blas"):
            return peer.recommend(users, matrix, 10)

    def agree(ours, theirs):
        assert (ours.items == theirs[0]).mean() > 0.999

    peers = {f"implicit, {count} BLAS threads": partial(recommend, count) for count in (1, 2)}
    race(
        partial(model.top_k, users, 10, seen),
        peers,
        agree,
        target=1,
        operations=n_users * n_items * 64,
    )
