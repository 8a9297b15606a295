"""Fitting principles, each written once for every model that has its parts. Private."""
