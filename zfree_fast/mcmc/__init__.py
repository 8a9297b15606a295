"""Markov chains for any discrete model: annealing, tempering, checks and missing values."""
