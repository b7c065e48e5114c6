"""A clock or counter that orders an episode's rows otherwise than they would be read."""

import numpy as np

from offpolicy.log.layout import Layout, naming
from offpolicy.log.unused import vocabulary
from offpolicy.log.unused.names import Name
from offpolicy.log.unused.sample import Column, Sample
from offpolicy.support.arrays import Floats
from offpolicy.support.errors import InputError

# The share of episodes, or of steps, that must follow a pattern. The rest may have gaps, or run
# past midnight.
_NEARLY_ALL = 0.9
# The steps that a pattern must hold over, if the name suggests no clock, or one like the hour,
# which goes back by itself. A measurement falls eight times running once in 9! tries.
_LEAST_STEPS = 8


def concerns(layout: Layout, name: Name) -> bool:
    if layout.has_lists:
        return False
    if not layout.has_episodes or "step" in layout.roles or "time" in layout.declined:
        return False
    return name.head == "age" or not name.is_measure


def check(sample: Sample, columns: list[Column]) -> list[Column]:
    clocks = [column for column in columns if column.clocks and column.flags is None]
    if (time := sample.role("time")) is not None:
        # Only rows of the same time are left in the file's order, for a counter to contradict.
        if not (time.clocks and (_moves(sample, time.clocks[0]) == 0).any()):
            return []
        clocks = [column for column in clocks if not column.is_date]
    backward = [c for c in clocks if all((_moves(sample, each) < 0).any() for each in c.clocks)]
    forward = [c for c in clocks if c not in backward and _tells_order(sample, c)]
    for column in backward:
        if _contradicts(sample, column, vouched_for=bool(forward) or time is not None):
            raise _refusal(sample, column)
    if not sample.has_whole_episodes:
        return clocks
    for column in forward:
        _check_beginnings(sample, column)
    return forward


def _moves(sample: Sample, clock: Floats) -> Floats:
    """The changes from each row to the next in its episode."""
    moves = np.diff(clock)[sample.goes_on]
    return moves[~np.isnan(moves)]


def _tells_order(sample: Sample, column: Column) -> bool:
    """Whether a column that never goes backward is a clock, and so speaks for the file's order."""
    name, moves = column.name, _moves(sample, column.clocks[0])
    if name.is_clock or name.is_counter or column.is_date:
        return bool((moves > 0).any())
    # A row's number in the file always agrees with the file.
    return len(moves) > 0 and bool((moves == 1).all()) and column.distinct < len(sample)


def _contradicts(sample: Sample, column: Column, *, vouched_for: bool) -> bool:
    name, clock = column.name, column.clocks[0]
    moves = _moves(sample, clock)
    falls, rises = np.count_nonzero(moves < 0), np.count_nonzero(moves > 0)
    runs_backward = bool(falls >= _NEARLY_ALL * (falls + rises))
    if name.is_thing and not runs_backward:  # Items come in any order, and so do their dates.
        return False
    if name.is_clock or (column.is_date and not name.is_cyclic):
        return runs_backward or not vouched_for or _counts(sample, clock)
    if name.is_counter and not name.is_cyclic:
        is_telling = falls >= _LEAST_STEPS or name.head in vocabulary.COUNTERS
        if is_telling and (runs_backward or _counts(sample, clock)):
            return True
        # `week` or `charttime` in no order, but not the time or the days that a step took.
        is_moment = name.head in vocabulary.MOMENTS or name.has(vocabulary.SINCE)
        return is_moment and not vouched_for and _never_ties(sample, clock)
    if len(moves) < _LEAST_STEPS:
        return False
    if name.is_cyclic or name.head == "age":
        return bool(runs_backward and falls >= _LEAST_STEPS) or _counts(sample, clock)
    return _is_unnamed_counter(sample, column, moves)


def _is_unnamed_counter(sample: Sample, column: Column, moves: Floats) -> bool:
    """What falls may be a measurement, or what is left of something. A counter shows more."""
    clock, several = column.clocks[0], sample.lengths > 1
    always_falls = bool((moves < 0).all())
    if column.is_fractional and not always_falls:
        return False
    least = np.fmin.reduceat(clock, sample.starts)[several]
    greatest = np.fmax.reduceat(clock, sample.starts)[several]
    if not always_falls and np.mean(greatest - least < sample.lengths[several]) < 0.5:
        return False
    is_budget = _share_alike(greatest) > _share_alike(least) + 1 - _NEARLY_ALL
    if is_budget or column.distinct < 3:
        return False
    from_origin = max(np.mean(least == origin) for origin in (0, 1))
    if always_falls and from_origin >= _NEARLY_ALL:
        return True
    if column.is_fractional:
        return False
    is_serial = column.distinct == len(sample)
    if is_serial and several.sum() > 1 and (np.diff(clock) < 0).all():
        return True
    return bool(is_serial or from_origin > 0.5) and _counts(sample, clock, stride=1)


def _share_alike(values: Floats) -> float:
    return float(np.unique(values, return_counts=True)[1].max() / len(values))


def _gaps_once_sorted(sample: Sample, clock: Floats) -> Floats:
    return np.diff(clock[np.lexsort((clock, sample.episode))])[sample.goes_on]


def _counts(sample: Sample, clock: Floats, stride: float | None = None) -> bool:
    """Whether episodes count evenly once they are sorted, and some of those were not."""
    gaps = _gaps_once_sorted(sample, clock)
    stride = stride or float(np.sort(gaps)[len(gaps) // 2])
    owner = sample.episode[1:][sample.goes_on]
    uneven = np.bincount(owner, ~(np.abs(gaps - stride) <= 1e-6 * stride))[owner] > 0
    unsorted = np.diff(clock)[sample.goes_on] < 0
    return bool(stride > 0 and uneven.mean() <= 1 - _NEARLY_ALL and (unsorted & ~uneven).any())


def _never_ties(sample: Sample, clock: Floats) -> bool:
    gaps = _gaps_once_sorted(sample, clock)
    return len(gaps) >= _LEAST_STEPS and not (gaps == 0).any()


def _check_beginnings(sample: Sample, column: Column) -> None:
    """A counter by which episodes begin and end together, but for some that begin late."""
    clock = column.clocks[0]
    if column.name.is_cyclic or not (_moves(sample, clock) == 1).all():
        return
    first, last = clock[sample.starts], clock[sample.starts + sample.lengths - 1]
    late = first > first.min()
    some_late = first.min() in (0, 1) and _LEAST_STEPS <= late.sum() < _NEARLY_ALL * len(late)
    if some_late and np.mean(last[late] == last.max()) > 0.5:
        place = sample.rows.locator(column.label)(int(sample.starts[late][0]))
        raise InputError(
            f"{place}: this episode begins later than others, and so seems to lack its first "
            "steps. Add those rows, or leave such episodes out. If episodes do begin at "
            f"different times, pass {naming('time', column.label)}."
        )


def _refusal(sample: Sample, column: Column) -> InputError:
    row = 1 + int(((np.diff(column.clocks[0]) < 0) & sample.goes_on).argmax())
    return InputError(
        f"{sample.rows.locator(column.label)(row)}: this goes backward within an episode, and "
        f"there is no step column. To order steps by it, pass {naming('time', column.label)}. "
        "To keep the file's order, pass --column time= with nothing after the sign."
    )
