"""Running work on rows: in blocks, on threads or through Dask, within the memory."""
