"""Time the table of cases, and list the rows with the worst ratio first.

python -m bench.width [--seed N] [--size SIZE] [--interface NAME] [--csv FILE] [PATTERN]
"""

import argparse
import gc
import re
import statistics
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import pandas as pd
import torch
from threadpoolctl import ThreadpoolController

from .cases import CASES
from .setting import SIZES, TABLES, Setting

_BURST = 0.03  # Each side is called for this many seconds, and at least once.
_SPIN = 0.1  # A peer's idle threads spin for up to this many seconds.
_LONG = 1  # A peer that takes this many seconds on one thread is not tried on more.
_INTERFACE_HELP = "without it, a call takes only its first kind of table at the large size"
_POOLS = ThreadpoolController()


def typical_seconds(call):
    times = []
    while sum(times) < _BURST or (len(times) < 3 and sum(times) < 10 * _BURST):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def run(case, setting):
    """Return our time and the peer's, after a warm-up that compares their results.

    The peer gets the quicker of one thread and all of them. NumPy's and SciPy's pools compete for
    the cores, so many of scikit-learn's fits are quicker on one.
    """
    torch.manual_seed(setting.seed)
    race = case.prepare(setting)
    with _POOLS.limit(limits=1):
        race.compare()
    gc.freeze()  # A collection would otherwise go through everything that the peers have imported.
    time.sleep(_SPIN * (setting.size != "small"))
    ours = typical_seconds(race.ours)
    with _POOLS.limit(limits=1):
        theirs = typical_seconds(race.theirs)
    return ours, min(theirs, typical_seconds(race.theirs)) if theirs < _LONG else theirs


def measure(given, folder, failures):
    """Yield the rows. One that fails is listed in ``failures``, and the others go on."""
    cases = [case for case in CASES if re.search(given.pattern, case.call)]
    for size in given.size or SIZES:
        for interface in given.interface or TABLES:
            setting = Setting(size, interface, given.seed, folder)
            for case in sorted(cases, key=lambda case: case.call):
                is_first_only = size == "large" and not given.interface
                if interface not in case.interfaces[: 1 if is_first_only else None]:
                    continue
                name, start = f"{case.call}, {size}, {interface}", time.perf_counter()
                try:
                    ours, theirs = run(case, setting)
                except Exception:
                    traceback.print_exc()
                    failures.append(name)
                    continue
                taken = time.perf_counter() - start
                print(f"{name}: {theirs / ours:.2f}, in {taken:.1f} s", flush=True)
                yield case.call, size, interface, case.peer, 1e3 * ours, 1e3 * theirs


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the calls")
    parser.add_argument("--seed", type=int, default=0, help="any but 0 moves the sizes too")
    parser.add_argument("--size", action="append", choices=SIZES)
    parser.add_argument("--interface", action="append", choices=TABLES, help=_INTERFACE_HELP)
    parser.add_argument("--csv", type=Path, help="a file for the rows")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    failures = []
    with tempfile.TemporaryDirectory() as folder:
        columns = "call", "size", "interface", "peer", "our ms", "its ms"
        rows = pd.DataFrame(measure(given, Path(folder), failures), columns=columns)
    rows["ratio"] = rows["its ms"] / rows["our ms"]
    rows = rows.sort_values("ratio")
    print(rows.to_string(index=False, float_format="{:.3f}".format))
    groups = rows.groupby(["size", "interface"])["ratio"]
    summary = groups.agg(rows="count", won=lambda x: sum(x >= 1), mean=statistics.geometric_mean)
    print(summary.to_string(float_format="{:.2f}".format))
    if given.csv:
        rows.to_csv(given.csv, index=False)
    if failures:
        sys.exit("\n".join(["These rows failed:", *failures]))


if __name__ == "__main__":
    main()
