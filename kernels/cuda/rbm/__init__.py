"""The binary RBM."""
