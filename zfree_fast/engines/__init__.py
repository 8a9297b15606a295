"""Ways to run a function over blocks of rows. Private."""
