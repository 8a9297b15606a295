"""Reading and checking what users pass, and serving it in blocks of rows. Private."""
