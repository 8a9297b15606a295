"""Maximum likelihood by chains: keeping them mixing, and checking and correcting what they fit."""
