"""Densities of real rows."""
