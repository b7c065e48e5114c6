"""A plot as SVG for a page, with its text left as text for the reader's own fonts."""

import io
import re
import threading
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# In inches: at this width the type is legible on a phone, and two fit side by side on paper.
_WIDTH = 4.7
_INK = "#2B3138"
_SETTINGS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "offpolicy",
    "font.size": 10,
    "figure.facecolor": "none",
    "axes.facecolor": "none",
    "axes.formatter.limits": (-5, 7),
    **dict.fromkeys(
        ("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), _INK
    ),
}
# Matplotlib's settings and Python's warning filters belong to the whole process.
_ONE_AT_A_TIME = threading.Lock()


def as_svg(draw: Callable[[Axes], object], height: float) -> Markup:
    text = io.StringIO()
    with _ONE_AT_A_TIME, mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_SETTINGS)
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing|Matplotlib currently does not")
        figure = Figure(figsize=(_WIDTH, height), layout="constrained")
        draw(figure.subplots())
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    body = text.getvalue().partition("<svg")[2].partition(">")[2]
    # Every figure names its groups alike, and on one page ids must differ.
    body = re.sub(r'<g id="[^"]*"', "<g", re.sub(r"\s*\n\s*", " ", body))
    return Markup(f'<svg viewBox="0 0 {72 * _WIDTH:g} {72 * height:g}">{body}')
