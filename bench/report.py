"""Write the tables and charts of docs/performance.md, and the README's ratios, from one run.

    python -m bench.report WIDTH.csv RESULTS.json [RESULTS.json ...]

The files are from `bench.width` and from pytest-benchmark. A benchmark that is in several has its
latest result, and one that failed is left out. Each table fills a page's lines between
``<!-- name -->`` and ``<!-- end -->``, and the prose around them is left alone.
"""

import json
import re
import sys
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from . import kinds
from .width import report as width

ROOT = Path(__file__).parents[1]
KINDS = {"operations": "arithmetic", "traffic": "memory"}


def duration(seconds):
    value, unit = (seconds, "s") if seconds >= 1 else (seconds * 1e3, "ms")
    return f"{value:,.{0 if value >= 100 else 1}f} {unit}"


def table(header, rows):
    lines = header, ["---"] * len(header), *rows
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def ratio(race):
    return race["peer_median"] / race["median"]


def times(value):
    return f"{value:.{2 if value < 3 else 1 if value < 100 else 0}f}"


def share_of_limit(race, limits):
    shares = [(race[key] / limits[key], KINDS[key]) for key in limits if key in race]
    return f"{max(shares)[0] / race['median']:.0%} {max(shares)[1]}" if shares else ""


def races(results, limits):
    header = "work", "ours", "peer", "peer's time", "times as fast", "ours on one thread"
    rows = (
        [
            *(each["label"], duration(each["median"]), each["peer"], duration(each["peer_median"])),
            *(times(ratio(each)), duration(each["one_thread"]), share_of_limit(each, limits)),
        ]
        for each in results
    )
    return table([*header, "share of limit"], rows)


def headlines(results, rows):
    """Return the README's table: a line for each kind of race, and for each size of `width`."""
    groups = {kind: [] for kind in kinds.KINDS}
    for each in results:
        groups[kinds.kind_of(each["name"])].append(ratio(each))
    groups["**all of the races above**", ""] = [*map(ratio, results)]
    for size in width.SIZES:
        own = rows.ratio[rows["size"] == size].tolist()
        groups[f"every public call, {size} input", "NumPy, scikit-learn, PyTorch and others"] = own
    lines = ([*kind, str(len(own)), *width.spread(own)] for kind, own in groups.items() if own)
    return table(["work", "peer", "cases", "least", "geometric mean", "greatest"], lines)


def kernels(results, limits, n_threads):
    own = {key: limit / n_threads for key, limit in limits.items()}
    rows = ([x["label"], f"{x['median'] * 1e3:.2f} ms", share_of_limit(x, own)] for x in results)
    return table(["kernel", "time", "share of limit"], rows)


def scaling(results):
    header = (
        "estimator",
        "rows",
        "time",
        "at 10 times the rows",
        "ratio",
        "peak memory",
        "at 10 times",
    )
    rows = (
        [
            *(each["label"], f"{each['rows']:,}", duration(each["small_median"])),
            *(duration(each["median"]), times(each["median"] / each["small_median"])),
            *(f"{peak / 1e6:,.0f} MB" for peak in each["peaks"]),
        ]
        for each in results
    )
    return table(header, rows)


def machine(info, limits):
    libraries = ", ".join(f"{name} {version}" for name, version in info["libraries"].items())
    rows = [
        ("processor", f"{info['cpu']['brand_raw']}, {info['threads']} threads"),
        ("versions", f"Python {info['python_version']}, {libraries}"),
    ]
    for key, unit in ("operations", "billion float32 multiply-adds"), ("traffic", "GB read"):
        if key in limits:
            rows.append((f"{KINDS[key]} limit", f"{limits[key] / 1e9:.0f} {unit} a second"))
    return table(["machine", ""], rows)


def chart(results):
    results = sorted(results, key=ratio)
    figure = Figure(figsize=(10, 1 + 0.24 * len(results)), layout="constrained")
    ax, places = figure.subplots(), range(len(results))
    ax.barh(places, [ratio(each) - 1 for each in results], left=1)
    labels = (f"{each['label']} / {each['peer'].split(',')[0]}" for each in results)
    ax.set_yticks(places, [label.replace("`", "") for label in labels], size=8)
    ax.set(xscale="log", xlabel="times as fast as the peer", ylim=(-1, len(results)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.axvline(1, color="black", linewidth=0.8)
    return figure


def fill(page, parts):
    """Put each of some tables in its place on a page, if it has one."""

    def part(found):
        return f"<!-- {found[1]} -->\n{parts[found[1]]}\n<!-- end -->"

    text = re.sub(r"(?s)<!-- (\w+) -->.*?<!-- end -->", part, page.read_text(encoding="utf-8"))
    page.write_text(text, encoding="utf-8")


def read(files):
    """Return the machine's description, and the latest result of each benchmark that passed."""
    texts = (Path(file).read_text(encoding="utf-8") for file in files)
    runs = [json.loads(text) for text in texts if text]  # A process that crashes leaves no text.
    runs.sort(key=lambda run: run["datetime"])
    latest = {each["fullname"]: each for run in runs for each in run["benchmarks"]}
    results = [
        each["extra_info"] | {"name": each["name"], "median": each["stats"]["median"]}
        for each in sorted(latest.values(), key=lambda each: each["fullname"].split("::")[0])
    ]
    return runs[0]["machine_info"], [each for each in results if "failed" not in each]


def write(width_file, *results_files, root=ROOT):
    (info, results), rows = read(results_files), pd.read_csv(width_file)

    def having(key):
        return [each for each in results if key in each]

    limits = {key: each[f"{key}_limit"] for key in KINDS for each in having(f"{key}_limit")}
    starts = ([x["label"], duration(x["cold"]), duration(x["median"])] for x in having("cold"))
    remarks = ([each["label"], "; ".join(each["remarks"])] for each in having("remarks"))
    parts = {
        "machine": machine(info, limits),
        "headlines": headlines(having("peer"), rows),
        "races": races(having("peer"), limits),
        "kernels": kernels(having("alone"), limits, info["threads"]),
        "scaling": scaling(having("peaks")),
        "starts": table(["fit", "empty cache", "from the disk cache"], starts),
        "remarks": table(["work", "measured"], remarks),
        "sizes": table(*width.by_size(rows)),
        "owners": table(*width.by_owner(rows)),
    }
    for page in root / "docs" / "performance.md", root / "README.md":
        fill(page, parts)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        for name, figure in ("performance", chart(having("peer"))), ("width", width.chart(rows)):
            figure.savefig(root / "docs" / f"{name}.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    write(*sys.argv[1:])
