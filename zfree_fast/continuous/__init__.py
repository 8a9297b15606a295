"""Densities of real rows: what they share, and a folder for each model."""
