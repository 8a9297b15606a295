"""The benchmark's rows as two tables, and as a chart of each call's ratio against the size."""

from statistics import geometric_mean

from matplotlib.figure import Figure

from .setting import SIZES

_COLUMNS = 8


def spread(ratios):
    """Return the least of some ratios, their geometric mean and the greatest, as text."""
    figures = min(ratios), geometric_mean(ratios), max(ratios)
    return [f"{each:#.2g}" if each < 9.95 else f"{each:,.0f}" for each in figures]


def by_size(rows):
    """Return the header and the lines of a table with a line for each size and interface."""
    header = (
        "size",
        "given as",
        "calls",
        "faster than the peer",
        "least",
        "geometric mean",
        "greatest",
    )
    groups = sorted(rows.groupby(["size", "interface"]).ratio, key=lambda x: SIZES.index(x[0][0]))
    return header, [[*key, str(len(own)), str(sum(own >= 1)), *spread(own)] for key, own in groups]


def by_owner(rows):
    """Return the same for each class or module, over all its calls, sizes and interfaces."""
    owners = rows.call.str.extract(r"^(\w+)\.", expand=False).fillna("other functions")
    lines = [[owner, *spread(own)] for owner, own in rows.ratio.groupby(owners)]
    header = "calls of", "least", "geometric mean", "greatest"
    return header, [*lines, ["all", *spread(rows.ratio)]]


def chart(rows):
    """Return a figure with a panel for each call, and in it a line for each interface."""
    ratios = rows.pivot_table("ratio", ["call", "interface"], "size").reindex(columns=SIZES)
    calls, colours = ratios.index.unique("call"), ratios.index.unique("interface").sort_values()
    height, limits = -(-len(calls) // _COLUMNS), (rows.ratio.min() / 2, rows.ratio.max() * 2)
    inches, lines = 1.1 + 1.15 * height, {}
    figure = Figure(figsize=(12, inches))
    margins = {"left": 0.04, "right": 0.99, "bottom": 0.2 / inches, "top": 1 - 0.9 / inches}
    grid = figure.add_gridspec(height, _COLUMNS, wspace=0.06, hspace=0.62, **margins)
    for place, call in enumerate(calls):
        ax = figure.add_subplot(grid[place], yscale="log")
        for interface, own in ratios.loc[call].iterrows():
            (lines[interface],) = ax.plot(own.to_numpy(), f"C{colours.get_loc(interface)}.-")
        ax.axhspan(limits[0], 1, color="0.92", linewidth=0)
        ax.minorticks_off()
        ax.set_title(call.replace(".", ".\n", 1), size=8, pad=2)
        ax.set_xticks(range(len(SIZES)), SIZES)
        ax.set_yticks([0.01, 1, 100], ["0.01", "1", "100"])
        ax.set(xlim=(-0.4, len(SIZES) - 0.6), ylim=limits)
        ax.tick_params(labelsize=6, length=0, pad=2, labelleft=place % _COLUMNS == 0)
    title = "Times as fast as the peer, by the size of the input. In the grey, the peer is quicker."
    figure.legend(lines.values(), lines, loc="upper center", ncols=len(lines), title=title)
    return figure
