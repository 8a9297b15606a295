"""Gaussian Markov random fields."""
