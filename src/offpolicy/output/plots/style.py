"""The look that all plots share, set on each axes so that global settings stay the user's."""

import math
from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.legend import Legend
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

# Okabe and Ito's colors, which stay apart in the common kinds of color blindness.
BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SKY, PURPLE, YELLOW = "#56B4E9", "#CC79A7", "#F0E442"
COLORS = (BLUE, ORANGE, GREEN, VERMILION, SKY, PURPLE, YELLOW)
GRAY, RULE, GRID = "#5C6570", "#B6BCC4", "#E8EAED"

# Shape says what color says, for readers who print in gray.
VERDICT_MARKS: dict[str, dict[str, Any]] = {
    "reliable": {"marker": "o", "color": BLUE},
    "uncertain": {"marker": "s", "color": "#B87A00", "markerfacecolor": "white"},
    "unreliable": {"marker": "X", "color": VERMILION, "markeredgewidth": 0, "markersize": 8},
}

Limits = tuple[float, float]


def prepared(ax: Axes | None, grid: str | None = "y", height: float = 3.8) -> Axes:
    """`ax`, or the axes of a new pyplot figure, with a quiet frame."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6.4, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(RULE)
    ax.tick_params(color=RULE)
    ax.set_axisbelow(True)
    if grid:
        getattr(ax, f"{grid}axis").grid(True, color=GRID)
    return ax


def legend(ax: Axes, handles: Iterable[Any] | None = None, columns: int = 4) -> Legend:
    """Above the axes, where it hides nothing once a scale like 1e9 has moved aside."""
    ax.yaxis.get_offset_text().set_horizontalalignment("right")
    return ax.legend(
        handles=ax.get_legend_handles_labels()[0] if handles is None else handles,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        frameon=False,
        fontsize="small",
        borderaxespad=0.2,
        borderpad=0.2,
        columnspacing=1.1,
        handlelength=1.4,
        handletextpad=0.5,
    )


def remark(ax: Axes, text: str) -> Axes:
    """Say why there is nothing to draw."""
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", color=GRAY)
    ax.set(xticks=[], yticks=[])
    return ax


def compact(value: float, _: object = None) -> str:
    """A count for a tick: 500, 20k, 3M."""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def counts_on_log_scale(axis: Axis, low: float, high: float) -> None:
    """Plain numbers as ticks, and enough of them even within one power of ten."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,), numticks=9))
    axis.set_major_formatter(FuncFormatter(compact))
    axis.set_minor_locator(NullLocator())


def view(needed: Iterable[float | None], wanted: Iterable[float | None], reach: float) -> Limits:
    """Limits that hold all `needed`, and the `wanted` within `reach` times their spread of them.

    Heavy weights throw some estimates so far that showing them would flatten the rest.
    """
    sure, others = _drawable(needed), _drawable(wanted)
    low, high = min(sure or others or [0.0]), max(sure or others or [0.0])
    slack = reach * (high - low) or math.inf
    low, high = max(min([low, *others]), low - slack), min(max([high, *others]), high + slack)
    margin = 0.06 * (high - low) if high - low > 1e-12 * abs(high) else 0.1 * abs(high) or 1.0
    return low - margin, high + margin


def _drawable(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None and abs(value) < 1e300]
