"""NCE over a vocabulary, and the log-bilinear model."""
