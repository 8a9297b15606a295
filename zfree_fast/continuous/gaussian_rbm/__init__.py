"""Restricted Boltzmann machines with Gaussian visible units."""
