"""The fast engine's estimates against those of NUTS."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mbgpy.plots.style import BLUE, GREY, ORANGE, legend_above, literal

_MOST_POINTS = 5000


def draw_agreement(
    cells: pd.DataFrame, levels: dict[str, pd.DataFrame], parameters: pd.DataFrame, figure: Figure | None
) -> Figure:
    """Draw the tables of `tabulate_agreement`, with the level that has most units."""
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=(12, max(4, 0.3 * len(parameters))), layout="constrained")
    means, widths, intervals = figure.subplots(1, 3)
    cells = cells.iloc[:: -(-len(cells) // _MOST_POINTS)]
    layers = [("Cells", cells, GREY, 4)]
    if levels:
        name, units = max(levels.items(), key=lambda level: len(level[1]))
        layers.append((literal(name), units, BLUE, 14))
    for label, table, colour, size in layers:
        style = {"s": size, "color": colour, "label": label, "linewidths": 0}
        means.scatter(table["mean_nuts"], table["mean_laplace"], **style)
        widths.scatter(
            *(table[f"upper_{each}"] - table[f"lower_{each}"] for each in ("nuts", "laplace")), **style
        )
    for ax, what in ((means, "Mean"), (widths, "Interval width")):
        low = ax.get_xlim()[0]
        ax.axline((low, low), slope=1, color=ORANGE, linewidth=1)
        ax.set(xlabel=f"{what}, NUTS", ylabel=f"{what}, fast engine")
        ax.locator_params(nbins=5)
    _draw_intervals(intervals, parameters)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
        legend_above(ax)
    return figure


def _draw_intervals(ax: Axes, table: pd.DataFrame) -> None:
    rows = np.arange(len(table))
    for engine, label, colour, shift in (
        ("laplace", "Fast engine", BLUE, -0.15),
        ("nuts", "NUTS", ORANGE, 0.15),
    ):
        mean, lower, upper = (
            (table[f"{each}_{engine}"] - table["mean_nuts"]) / table["sd_nuts"]
            for each in ("mean", "lower", "upper")
        )
        ax.hlines(rows + shift, lower, upper, color=colour)
        ax.plot(mean, rows + shift, "o", color=colour, markersize=4, label=label)
    ax.set_yticks(rows, map(literal, table.index))
    ax.set(xlabel="Posterior sds from NUTS's mean", ylim=(len(table) - 0.5, -0.5))
