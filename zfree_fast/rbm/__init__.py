"""Restricted Boltzmann machines with binary units."""
