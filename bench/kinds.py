"""The README's kinds of work. Every race is of the first kind whose pattern starts its name."""

import re

KINDS = {
    ("`BernoulliRBM().fit` on MNIST, with its check and correction", "scikit-learn"): (
        r"test_rbm_fit\[default"
    ),
    ("the same by classic SML", "scikit-learn"): r"test_rbm_fit\[classic",
    ("the default, until it has the peer's last likelihood", "scikit-learn"): (
        "test_time_to_the_same_likelihood"
    ),
    ("an RBM's sweeps and annealing, and `CategoricalRBM`'s classic SML", "rbms"): (
        r"test_(\w+_against_rbms|categorical_)"
    ),
    ("`Ising` fits", "a `LogisticRegression` for each column"): "test_(default_)?ising_fit",
    ("`Ising` sweeps", "dwave-samplers"): "test_sweeps_against_dwave",
    ("sparse networks", "R's IsingFit, mgm and qgraph"): "test_against_(isingfit|mgm|qgraph)",
    ("`Potts` fits to a protein family", "plmc"): "test_(potts_fit_plmc|command)",
    ("`Potts` sweeps, protein and RNA", "adabmDCA"): "test_potts_sweeps",
    ("`ProductOfExperts` fits", "FastICA and Picard"): "test_ica",
    ("`LogBilinear` fits and `top_k`", "gensim and implicit"): "test_(against_gensim|top_k)",
    ("losses with their gradients", "PyTorch, eager or compiled"): (
        r"test_(\w+_loss|\w+_negatives|score_matching|blocks_of_eight)"
    ),
    ("the other races", "various"): "",
}


def kind_of(name):
    """Return the work and the peer of the race with some name."""
    return next(kind for kind, pattern in KINDS.items() if re.match(pattern, name))
