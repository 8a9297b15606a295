"""Using a fitted model of bits: its partition function, its draws and its conditionals."""
