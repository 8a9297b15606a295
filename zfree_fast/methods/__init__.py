"""From an estimator's ``method`` and ``solver`` to a run of an optimiser on an objective."""
