"""Reading and checking what users pass, and writing results in their own values."""
