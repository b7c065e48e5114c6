"""The idea itself: samples of q, weighted by p/q, stand for samples of p."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from offpolicy.output.plots.style import BLUE, GRAY, RULE, VERMILION, legend, prepared
from offpolicy.support.arrays import Array, Floats
from offpolicy.support.errors import InputError

_MOST_SAMPLES = 5000


def densities(
    p: Any, q: Any, ax: Axes | None = None, *, between: tuple[float, float] | None = None
) -> Axes:
    """The densities p and q, with the weight p/q on a second axis.

    Each is a continuous SciPy distribution, or a function that gives the log density. `between`
    is the stretch of x to show: by default nearly all of both, if they are distributions.
    """
    x = np.linspace(*(between or _bulk(p, q)), 400)
    log_p, log_q, ax = _log_density(p, x), _log_density(q, x), prepared(ax, grid=None)
    for logs, color, name in ((log_q, GRAY, "q, sampled"), (log_p, BLUE, "p, wanted")):
        ax.fill_between(x, np.exp(logs), color=color, alpha=0.15, lw=0)
        ax.plot(x, np.exp(logs), color=color, lw=2, label=name)
    ax.set(xlabel="x", ylabel="density", xlim=(x[0], x[-1]), ylim=(0, None))

    with np.errstate(invalid="ignore", over="ignore"):
        weight = np.exp(log_p - log_q)
    second = ax.twinx()
    second.plot(x, weight, color=VERMILION, lw=1.6, ls="--", label="weight p/q")
    # Far out in a tail the weight may be any size, and next to no sample lands there.
    likely = (log_q > log_q.max() - 5) & np.isfinite(weight)
    second.set_ylim(0, 1.08 * weight[likely].max(initial=1.0))
    second.set_ylabel("weight", color=VERMILION)
    second.spines[["top", "left", "bottom"]].set_visible(False)
    second.spines["right"].set_color(RULE)
    second.tick_params(color=RULE, labelcolor=VERMILION)
    legend(ax, [*ax.lines[-2:], *second.lines])
    return ax


def samples(x: ArrayLike, p: Any, q: Any, ax: Axes | None = None) -> Axes:
    """Samples of q, each with an area in proportion to its weight p/q: the first 5,000 of them.

    `x` is [sample], drawn along a line and spread upward, or [sample, 2]. `p` and `q` are as for
    `densities`.
    """
    x = np.asarray(x, np.float64)
    if x.shape[1:] not in ((), (2,)) or x.ndim == 0 or not len(x):
        raise InputError(f"The samples have shape {x.shape}; give [sample] or [sample, 2].")
    x = x[:_MOST_SAMPLES]
    log_weights, ax = _log_density(p, x) - _log_density(q, x), prepared(ax, grid=None)
    areas = 220 * np.exp(log_weights - log_weights.max(initial=-1e300))
    if x.ndim == 1:
        # Steps of the golden ratio spread points evenly, and the same way every time.
        x = np.column_stack([x, np.arange(len(x)) * 0.618034 % 1])
        ax.set(xlabel="x", yticks=[], ylim=(-0.15, 1.15))
        ax.spines["left"].set_visible(False)
    ax.scatter(
        x[:, 0], x[:, 1], s=areas, color=BLUE, alpha=0.4, lw=0, label="its weight, as an area"
    )
    ax.scatter(x[:, 0], x[:, 1], s=3, color=GRAY, lw=0, label="a sample of q")
    legend(ax, ax.collections[:-3:-1])
    return ax


def _log_density(given: Any, x: Array) -> Floats:
    if not callable(function := getattr(given, "logpdf", given)):
        raise InputError("p and q are continuous SciPy distributions, or log density functions.")
    return np.asarray(function(x), np.float64)


def _bulk(*distributions: Any) -> tuple[float, float]:
    quantiles = [getattr(each, "ppf", getattr(each, "icdf", None)) for each in distributions]
    ends = [float(of(share)) for of in quantiles if of for share in (0.0005, 0.9995)]
    if not ends:
        raise InputError("Say which stretch of x to show, with between=(LOW, HIGH).")
    return min(ends), max(ends)
