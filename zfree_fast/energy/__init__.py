"""What every model is to the rest of the package: its protocols, its states and their sums."""
