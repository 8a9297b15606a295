"""The Potts model."""
