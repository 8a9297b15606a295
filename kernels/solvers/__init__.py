"""The solvers' inner loops."""
