"""Optimisers that know no model: L-BFGS, and steps on mini-batches."""
