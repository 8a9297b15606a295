"""Optimisers. Private."""
