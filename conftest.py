"""Set-up for the tests, the doctests and the benchmarks."""

import hashlib
import os
from pathlib import Path

# Numba's disk cache misses an edit to a function that a kernel calls from another file.
ROOT = Path(__file__).parent
SOURCES = b"".join(path.read_bytes() for path in sorted(ROOT.glob("kernels/**/*.py")))
DIGEST = hashlib.sha256(SOURCES + os.environ.get("NUMBA_BOUNDSCHECK", "").encode()).hexdigest()
os.environ["NUMBA_CACHE_DIR"] = str(ROOT / "build" / "numba" / DIGEST[:12])
