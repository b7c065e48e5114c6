"""A flag that is true only where episodes end."""

import numpy as np

from offpolicy.log.layout import ENDING_ROLES, Layout, naming
from offpolicy.log.unused import vocabulary
from offpolicy.log.unused.names import Name
from offpolicy.log.unused.sample import Column, Sample
from offpolicy.support.arrays import Flags
from offpolicy.support.errors import InputError

# How many of a flag's marks chance would have put elsewhere, for their absence to mean something.
# It puts none there once in 160,000 logs.
_LEAST_EXPECTED = 12


def concerns(layout: Layout, name: Name) -> bool:
    if layout.has_lists:
        return False
    if layout.one_step or layout.declined.intersection((*ENDING_ROLES, "episode")):
        return False
    if name.ending_role:
        return name.ending_role not in layout.roles
    if name.is_cut:
        # Unless it is marked terminated, an episode is cut already.
        settled = "terminated" in layout.roles and not layout.split_at_endings
        return "truncated" not in layout.roles and not settled
    if name.is_ending:
        return "terminated" not in layout.roles
    # A result belongs on an episode's last row. Without ids, it shows where episodes end.
    is_result = layout.has_episodes and name.has(vocabulary.RESULTS)
    described = name.is_measure or name.is_cyclic or is_result
    return not (layout.ending_roles or described or name.is_row_number)


def settled_roles(sample: Sample, columns: list[Column]) -> dict[str, str]:
    """The flags that have only one reading, by their roles."""
    layout = sample.layout
    if not layout.has_episodes:
        return {}
    flagged = [column for column in columns if column.flags is not None]
    if not layout.split_at_endings:
        flagged = [column for column in flagged if not _is_true_midway(sample, column)]
    found = {role: [c for c in flagged if c.name.ending_role == role] for role in ENDING_ROLES}
    # The user has said that endings are marked, so plainer words will do where those are lacking.
    if layout.split_at_endings:
        found["truncated"] = found["truncated"] or _called(flagged, vocabulary.LOST)
        if not (layout.ending_roles or any(found.values())):
            found["terminated"] = _called(flagged, vocabulary.LAST)
    return {role: rivals[0].label for role, rivals in found.items() if len(rivals) == 1}


def _called(columns: list[Column], words: frozenset[str]) -> list[Column]:
    return [column for column in columns if column.name.bare in words]


def _is_true_midway(sample: Sample, column: Column) -> bool:
    return column.flags is not None and bool((column.flags[:-1] & sample.goes_on).any())


def check(sample: Sample, columns: list[Column]) -> list[Column]:
    unsettled = []
    for column in columns:
        if (marks := column.flags) is None:
            continue
        if column.name.is_negated:
            if not marks.all() and not (~marks[:-1] & sample.goes_on).any():
                raise _negated(sample.layout, column)
        elif not sample.layout.has_episodes:
            if _marks_episodes(sample, column, marks, columns):
                raise _lacks_ids(sample.layout, column)
        elif not _is_true_midway(sample, column):
            if sample.has_whole_episodes and _marks_endings(sample, column, marks):
                raise _lacks_role(sample, column, marks)
            if not (sample.has_whole_episodes and marks.any()):
                unsettled.append(column)
    return unsettled


def _marks_endings(sample: Sample, column: Column, marks: Flags) -> bool:
    """Whether a flag that is true on last rows alone may say which episodes are unfinished."""
    at_end = marks[sample.starts + sample.lengths - 1]
    if not at_end.any() or not sample.goes_on.any():
        return False
    if column.name.is_cut or column.name.ending_role:
        return True
    if at_end.all() and sample.is_all:
        return False  # All are complete, as they are taken to be.
    if column.name.is_ending:
        return True
    if at_end.sum() * sample.goes_on.mean() < _LEAST_EXPECTED:
        return False
    if at_end.all():
        return True
    # It says how episodes turned out, if all are equally long or if the reward says the same.
    marked, others = sample.returns[at_end], sample.returns[~at_end]
    is_result = np.ptp(marked) == np.ptp(others) == 0 and marked[0] != others[0]
    return bool(np.ptp(sample.lengths) > 0 and not is_result)


def _marks_episodes(sample: Sample, column: Column, marks: Flags, others: list[Column]) -> bool:
    """Whether a flag parts the rows of a log without ids into runs."""
    if marks.all() or not marks.any():
        return False
    # One request in a hundred may time out, but RL's libraries write `timeouts`.
    role = column.name.ending_role
    if role == "terminated" or (role and column.name.head.endswith("s")):
        return True
    if sample.is_all and not marks[-1] and not column.name.is_ending:
        return False
    lengths = np.diff(np.flatnonzero(marks), prepend=-1)
    by_chance = len(lengths) * marks.mean()
    regular = len(lengths) > 1 and lengths.min() == lengths.max()
    if column.name.is_ending:
        return bool(regular or (lengths.min() > 1 and by_chance >= _LEAST_EXPECTED))
    # A flag that alternates, or that beats out of step with the first row, is a design.
    is_design = lengths.max() <= 2 or (not regular and len(set(lengths[1:])) == 1)
    if lengths.min() > 1 and by_chance >= _LEAST_EXPECTED and not is_design:
        return True
    return len(lengths) >= _LEAST_EXPECTED and any(_changes_after(c, marks) for c in others)


def _changes_after(column: Column, marks: Flags) -> bool:
    """Whether a column takes a new value after each mark, and at no other row."""
    if column.flags is not None or column.is_fractional:
        return False
    return bool(((column.codes[1:] != column.codes[:-1]) == marks[:-1]).all())


def _lacks_role(sample: Sample, column: Column, marks: Flags) -> InputError:
    label = column.label
    return InputError(
        f"{sample.rows.locator(label)(int(marks.argmax()))}: this is true only on the last rows of "
        f"episodes. If it marks those that came to their end, pass {naming('terminated', label)}. "
        f"If it marks those that were cut short, pass {naming('truncated', label)}. If all "
        "episodes are complete, pass --column terminated= with nothing after the sign."
    )


def _lacks_ids(layout: Layout, column: Column) -> InputError:
    role = "truncated" if column.name.is_cut else "terminated"
    return InputError(
        f"{layout.name} has no episode column, yet its column {column.label!r} seems to mark where "
        f"episodes end. To start a new one after each mark, pass --episode-ids endings "
        f"{naming(role, column.label)}. If a column names them, pass --column episode=NAME. "
        "If each row stands alone, pass --one-step (one_step=True)."
    )


def _negated(layout: Layout, column: Column) -> InputError:
    return InputError(
        f"{layout.name}: the column {column.label!r} seems to be false where episodes end. Add its "
        "opposite, as a column called terminated. If it marks no endings, pass --column "
        "terminated= with nothing after the sign."
    )
