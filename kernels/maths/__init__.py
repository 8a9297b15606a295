"""Vectors, and the functions, random numbers and products built on them."""
