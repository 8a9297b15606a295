"""Potts models, of tables of categories and of aligned sequences."""
