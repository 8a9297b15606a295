"""Each model's mathematics, on one block of rows. Private."""
