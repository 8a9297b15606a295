"""Races for aligned sequences and their files, and for windows of images."""

from functools import lru_cache

import numpy as np
from Bio import AlignIO
from numpy.lib.stride_tricks import sliding_window_view

import zfree_fast as z

from . import by_hand
from .setting import Race

ALPHABET = "-ACDEFGHIKLMNPQRSTVWY"


def _write_alignment(setting, n_rows):
    shape, path = (n_rows, setting.count(10, 50, 150)), setting.folder / "family.fasta"
    letters = setting.rng().choice(list(ALPHABET[1:]), shape)
    path.write_text("".join(f">s{k}\n{''.join(row)}\n" for k, row in enumerate(letters)))
    return path


@lru_cache(1)
def protein(setting):
    """Return a model and the alignment that it was fitted to."""
    alignment = z.read_alignment(_write_alignment(setting, 300), focus="s0")
    return z.Potts(method="pseudolikelihood", l2=10, max_iter=2).fit(alignment), alignment


def read_alignment(setting):
    path = _write_alignment(setting, setting.count(20, 3000, 100_000))
    return Race(lambda: z.read_alignment(path), lambda: AlignIO.read(path, "fasta"), False)


def score_mutants(setting):
    (model, _), rng = protein(setting), setting.rng()
    focus, twin, states = model.focus_, by_hand.Potts(model), model.alphabet_
    sites = rng.integers(len(focus), size=setting.count(5, 1000, 30_000))
    names = [f"{focus[k]}{k + 1}{rng.choice(list(ALPHABET[1:]))}" for k in sites]

    def theirs():
        effects = twin.mutation_effects(np.array([states.index(each) for each in focus]))
        return np.array([effects[int(name[1:-1]) - 1, states.index(name[-1])] for name in names])

    return Race(lambda: model.score_mutants(names), theirs)


def write_couplings(setting):
    (model, _), path = protein(setting), setting.folder / "scores"
    twin, (first, second) = by_hand.Potts(model), np.triu_indices(model.n_features_in_, 1)

    def theirs():
        lines = np.column_stack([first + 1, second + 1, twin.contact_scores()[first, second]])
        np.savetxt(path, lines, "%d - %d - 0 %f")

    return Race(lambda: z.write_couplings(model, path), theirs, must_agree=False)


def write_plmc(setting):
    (model, alignment), path = protein(setting), setting.folder / "model"
    twin, pairs = by_hand.Potts(model), np.triu_indices(model.n_features_in_, 1)
    codes = np.array([[model.alphabet_.index(each) for each in row] for row in alignment.sequences])

    def theirs():
        parts = twin.fields, twin.connected_frequencies(codes), twin.couplings[pairs]
        path.write_bytes(b"".join(each.astype(np.float32).tobytes() for each in parts))

    return Race(lambda: z.write_plmc(model, alignment, path), theirs, must_agree=False)


def read_plmc(setting):
    (model, alignment), path = protein(setting), setting.folder / "model"
    z.write_plmc(model, alignment, path)
    (width, n_states), size = model.fields_.shape, path.stat().st_size
    first, second = np.triu_indices(width, 1)

    def theirs():
        blocks = np.fromfile(path, np.float32, offset=size - 4 * len(first) * n_states**2)
        couplings = np.zeros((width, width, n_states, n_states))
        couplings[first, second] = blocks.reshape(-1, n_states, n_states)
        return couplings + couplings.transpose(1, 0, 3, 2)

    return Race(lambda: z.read_plmc(path).couplings_, theirs)


def image_windows(setting):
    side = setting.count(8, 28, 200)

    def theirs():
        pixels = np.arange(side**2).reshape(side, side)
        return sliding_window_view(pixels, (2, 2)).reshape(-1, 4).tolist()

    return Race(lambda: z.image_windows(side), theirs)
