"""How a learner's return rises, and how far PPO's reused data drift."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from offpolicy.learning.control import Control
from offpolicy.learning.ppo.results import QUANTILES, Training
from offpolicy.output.plots.labels import literal
from offpolicy.output.plots.style import BLUE, COLORS, VERMILION, compact, legend, prepared
from offpolicy.support.errors import InputError


def learning_curve(
    result: Control | Training, ax: Axes | None = None, *, label: str | None = None
) -> Axes:
    """The mean return during `control` or `ppo.train`. Calls on one axes add labelled curves."""
    if isinstance(result, Training):
        unit, x = "environment steps", [update.steps for update in result.history]
        returns = [update.mean_return for update in result.history]
    elif isinstance(result, Control):
        unit, x = "episodes", result.curve["episodes"].to_list()
        returns = result.curve["mean_return"].to_list()
    else:
        raise InputError("A learning curve is of the result of control or of ppo.train.")
    ax = prepared(ax)
    color = COLORS[len(ax.lines) % len(COLORS)]
    ax.plot(x, np.array(returns, np.float64), color=color, lw=1.8, label=label)
    ax.xaxis.set_major_formatter(FuncFormatter(compact))
    ax.set(xlabel=unit, ylabel="mean return in training")
    if label:
        for text in legend(ax).get_texts():
            text.set(**literal([text.get_text()]))
    return ax


def ratios(result: Training, ax: Axes | None = None) -> Axes:
    """PPO's ratios of new to old probabilities after each update, against the clip range."""
    steps, ax = [update.steps for update in result.history], prepared(ax)
    found = np.array([update.ratio_quantiles for update in result.history])
    at = dict(zip(QUANTILES, found.T, strict=True))
    for low, high, alpha, name in ((0.05, 0.95, 0.2, "90% of ratios"), (0.25, 0.75, 0.45, "50%")):
        ax.fill_between(steps, at[low], at[high], color=BLUE, alpha=alpha, lw=0, label=name)
    ax.plot(steps, at[0.5], color=BLUE, lw=1.2, label="median")
    if result.settings.clip is not None:
        clip = np.array([update.clip for update in result.history], np.float64)
        ax.plot(steps, 1 + clip, color=VERMILION, lw=1.2, ls="--", label="clip range")
        ax.plot(steps, 1 - clip, color=VERMILION, lw=1.2, ls="--")
    ax.xaxis.set_major_formatter(FuncFormatter(compact))
    ax.set(xlabel="environment steps", ylabel="ratio, new to old")
    legend(ax)
    return ax
