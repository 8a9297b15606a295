"""Slow float64 definitions, straight from the formulas."""
