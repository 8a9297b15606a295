"""Log-bilinear models of an item given its context."""
