"""Products of experts, and ICA."""
