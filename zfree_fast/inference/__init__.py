"""Using a fitted model: its partition function, its draws and its conditionals."""
