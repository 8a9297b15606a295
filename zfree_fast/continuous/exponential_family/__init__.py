"""Exponential families with a user's own statistics."""
