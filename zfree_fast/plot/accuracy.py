"""The results of `zfree_fast.networks`, and of a network's bootstrap."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from .canvas import AS_TEXT, axes_or_new, size_in_points

_CENTRALITY_MARKERS = {"strength": "o", "expected_influence": "x"}
_MOST_LABELS = 300
_ROW_INCHES = 0.13  # A new figure gives each row this height, which suits a font of 7 points.


def _axes_for_rows(ax: Axes | None, count: int) -> Axes:
    return axes_or_new(ax, (0, 0.6 + _ROW_INCHES * count * (count <= _MOST_LABELS)))


def _label_rows(ax: Axes, names: Iterable[Any]) -> None:
    """Name the rows from the top down, unless they are too many to read."""
    labels = list(map(str, names))
    count = max(1, len(labels))
    shown = labels if len(labels) <= _MOST_LABELS else []
    font = float(np.clip(0.95 * size_in_points(ax)[1] / count, 1, 10))
    ax.set_yticks(range(len(shown)), shown, fontsize=font, **AS_TEXT)
    ax.set_ylim(count - 0.5, -0.5)
    ax.axvline(0, color="0.6", linewidth=0.8)


def intervals(result: Any, n_edges: int | None = 30, *, ax: Axes | None = None) -> Axes:
    """Draw the strongest edges of a ``bootstrap`` with their intervals, or all of them for None."""
    edges = result.edges[:n_edges]
    ax = _axes_for_rows(ax, len(edges))
    edges = edges[np.argsort(-edges.weight, kind="stable")]
    ax.hlines(range(len(edges)), edges.lower, edges.upper, color="0.5")
    ax.plot(edges.weight, range(len(edges)), "o", markersize=4)
    _label_rows(ax, (f"{edge.source} \N{EN DASH} {edge.target}" for edge in edges))
    ax.set_xlabel("weight")
    return ax


def centrality(result: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the result of `networks.centrality`, with the strongest column on top."""
    nodes = result[np.argsort(-result.strength, kind="stable")]
    ax = _axes_for_rows(ax, len(nodes))
    ax.grid(axis="y", color="0.92")
    for name, marker in _CENTRALITY_MARKERS.items():
        ax.plot(nodes[name], range(len(nodes)), marker, label=name.replace("_", " "))
    _label_rows(ax, nodes.node)
    ax.set_xlabel("sum over the column's edges")
    ax.legend()
    return ax


def stability(result: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the result of `networks.stability`: the mean correlations, and their middle 95%."""
    subsets = result.correlations
    ax = axes_or_new(ax)
    shares = np.unique(subsets.dropped)
    for name, marker in _CENTRALITY_MARKERS.items():
        groups = [subsets[name][subsets.dropped == share] for share in shares]
        label = f"{name.replace('_', ' ')}: {getattr(result, name):.2f}"
        (line,) = ax.plot(shares, [each.mean() for each in groups], marker=marker, label=label)
        low, high = np.transpose([np.quantile(each, [0.025, 0.975]) for each in groups])
        ax.fill_between(shares, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.axhline(result.threshold, color="0.4", linestyle=":")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="rows dropped", ylabel="correlation with the whole table's values")
    ax.legend(title="coefficient")
    return ax


def comparison(result: Any, statistic: str = "structure", *, ax: Axes | None = None) -> Axes:
    """Draw ``"structure"`` or ``"strength"`` from `networks.compare`, among its permutations."""
    meanings = {"structure": "greatest difference in an edge", "strength": "difference in strength"}
    if statistic not in meanings:
        raise ValueError(f"statistic must be 'structure' or 'strength', not {statistic!r}.")
    ax = axes_or_new(ax)
    p_value = getattr(result, f"p_{statistic}")
    ax.hist(result.permuted[statistic], bins=30, color="0.7", label="rows dealt at random")
    ax.axvline(getattr(result, statistic), color="tab:red", label=f"the groups: p = {p_value:.3g}")
    ax.set(xlabel=meanings[statistic], ylabel="permutations")
    ax.legend()
    return ax
