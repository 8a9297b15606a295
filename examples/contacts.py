"""From an alignment to a contact map. With no file, it makes up a family with known contacts."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from zfree_fast import Potts, plot, read_alignment

PICTURE = "contacts.png"
LENGTH, SEPARATION, SHOWN = 60, 6, 10


def made_up_family():
    """Return an alignment drawn from a Potts model of four strands, and the pairs that touch."""
    rng, (i, j) = np.random.default_rng(0), np.indices((LENGTH, LENGTH))
    hairpins = np.isin(i + j, (29, 59, 89)) & (abs(i - j) < 28)
    touching = (hairpins | (j - i == 45)) & (j - i >= SEPARATION)
    upper = rng.normal(size=(LENGTH, LENGTH, 21, 21)) * touching[..., None, None]
    couplings, fields = upper + upper.transpose(1, 0, 3, 2), rng.normal(size=(LENGTH, 21))
    truth = Potts.from_parameters(couplings, fields, alphabet="protein", random_state=0)
    sequences = truth.gibbs(["A" * LENGTH] * 1000, n_steps=20)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "family.fasta")
        path.write_text("".join(f">seq{k}\n{each}\n" for k, each in enumerate(sequences)))
        return read_alignment(path), touching


def main():
    """Fit, list the strongest pairs, and draw them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="a FASTA, A2M, A3M or Stockholm file")
    parser.add_argument("--focus", help="the sequence whose residues number the columns")
    parser.add_argument("--distances", help="a text matrix, in which a contact is under 8")
    options = parser.parse_args()
    try:
        if options.path is None:
            alignment, contacts = made_up_family()
        else:
            alignment, contacts = read_alignment(options.path, options.focus), None
        if options.distances:
            contacts = np.loadtxt(options.distances) < 8
        print(alignment)
        model, figure = Potts(verbose=1).fit(alignment), Figure(layout="constrained")
        plot.contact_map(model, min_separation=SEPARATION, contacts=contacts, ax=figure.subplots())
    except (MemoryError, OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")
    figure.savefig(PICTURE, dpi=130, bbox_inches="tight")

    print(f"{model.sequence_weights_.sum():.1f} effective sequences. The strongest pairs:")
    scores, positions = model.contact_scores(), model.positions_
    pairs = np.argwhere(positions - positions[:, None] >= SEPARATION)
    for i, j in pairs[np.argsort(-scores[*pairs.T])[:SHOWN]]:
        print(f"{positions[i]:5} {positions[j]:5} {scores[i, j]:8.3f}")
    print(f"The map is in {PICTURE}.")


if __name__ == "__main__":
    main()
