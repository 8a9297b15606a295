"""The performance report: one run fills every marked block, with the benchmarks that passed."""

import json
import re
import shutil

import pandas as pd
import pytest

from bench import report

PAGES = "README.md", "docs/performance.md"
MACHINE = {"libraries": {}, "cpu": {"brand_raw": "a chip"}, "threads": 2, "python_version": "3"}


def race(name, ratio, **more):
    info = {"label": name, "peer": "a peer", "peer_median": ratio, "one_thread": 2, **more}
    return {"name": name, "fullname": f"a.py::{name}", "stats": {"median": 1}, "extra_info": info}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    (root / "docs").mkdir()
    for page in PAGES:
        shutil.copy(report.ROOT / page, root / page)
    runs = {
        "2": [race("test_ica[a]", 0.5)],
        "1": [
            *(race("test_ica[a]", 999), race("test_ica[b]", 8), race("test_new", 2)),
            race("test_broken", 999, failed=True),
        ],
    }
    for time, results in runs.items():
        run = {"datetime": time, "machine_info": MACHINE, "benchmarks": results}
        (root / f"{time}.json").write_text(json.dumps(run))
    (root / "crashed.json").touch()
    rows = {
        "call": ["Ising.fit", "load"],
        "size": "small",
        "interface": "NumPy",
        "ratio": [0.1, 40],
    }
    pd.DataFrame(rows).to_csv(root / "width.csv")
    report.write(root / "width.csv", *sorted(root.glob("*.json"), reverse=True), root=root)
    return root


def test_the_readme_has_the_spread_of_each_kind(root):
    text = (root / "README.md").read_text(encoding="utf-8")
    assert "FastICA and Picard | 2 | 0.50 | 2.0 | 8.0 |" in text
    assert "| the other races | various | 1 | 2.0 | 2.0 | 2.0 |" in text
    assert re.search(r"small input \|.*\| 2 \| 0.10 \| 2.0 \| 40 \|", text)


def test_every_table_and_chart_has_its_place(root):
    text = (root / "docs/performance.md").read_text(encoding="utf-8")
    names = "machine", "races", "sizes", "owners", "kernels", "scaling", "starts", "remarks"
    assert tuple(re.findall(r"<!-- (\w+) -->\n\|", text)) == names
    for chart in "performance.svg", "width.svg":
        assert f"]({chart})" in text
        assert (root / "docs" / chart).exists()
    assert "test_ica[b]" in text
    assert not re.search("test_broken|999|†", text)
