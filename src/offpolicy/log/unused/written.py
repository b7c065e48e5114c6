"""Logs that `Log.write` saved before its files said which roles no column plays.

Such a file has no mark. It is known by the episode column that was added after all others.
"""

import numpy as np

from offpolicy.log.layout import Layout
from offpolicy.log.unused.sample import Sample

_ADDED_LATER = ("step", "terminated", "truncated")


def settled_roles(sample: Sample) -> dict[str, str]:
    """No cluster, where the writer had accounted for the ids that are now among the unused."""
    layout = sample.layout
    if not layout.is_open("cluster") or not has_our_header(layout):
        return {}
    return {"cluster": ""} if _was_one_step(sample) or _joins_columns(sample) else {}


def has_our_header(layout: Layout) -> bool:
    """Whether each role has a column of its own name, and the episodes' came after all others."""
    if not {"episode", "step"} <= layout.roles.keys():
        return False
    if any(names not in ((role,), ("propensity",)) for role, names in layout.roles.items()):
        return False
    return [name for name in layout.header if name not in _ADDED_LATER][-1] == "episode"


def _was_one_step(sample: Sample) -> bool:
    """Whether episodes are the rows' numbers, as `one_step` leaves them."""
    episodes, steps = sample.column("episode").numbers, sample.column("step").numbers
    if episodes is None or steps is None or steps.any():
        return False
    return bool((episodes == np.arange(len(sample))).all())


def _joins_columns(sample: Sample) -> bool:
    """Whether episode ids were put together from several columns, as in `17,2`."""
    first = sample.rows.column("episode")[0]
    return isinstance(first, str) and "," in first
