"""Set-up for the tests, the doctests and the benchmarks."""

import os
from pathlib import Path

os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(__file__).parent / "build" / "numba"))
os.environ["MPLBACKEND"] = "agg"
