"""Where episodes end, in arrays that have flags and next observations but no ids."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from offpolicy.support.arrays import Array, Flags, Ints
from offpolicy.support.errors import InputError
from offpolicy.support.threads import spans

# Two observations are one if they differ by no more than a trip through float32 would make them.
_ROUNDING = 1e-6
# Timeouts at so many equal distances are those of a clock that nothing restarts.
_LEAST_REGULAR = 3

# Observations, and the next ones if they were recorded.
Pair = tuple[Array, Array | None]


class Boundaries(NamedTuple):
    starts: Ints | None
    """Each episode's first row, then the count of rows. None if nothing tells of episodes."""
    flags: dict[str, Flags]
    """The columns `terminated` and `truncated`, if the source says how episodes end."""
    notes: tuple[str, ...] = ()


def boundaries(
    name: str,
    arrays: Mapping[str, Array],
    flags: tuple[str | None, str | None],
    observed: Sequence[Pair],
    sizes: Sequence[int] | None,
) -> Boundaries:
    """`flags` are the keys of the two kinds of ending, and `sizes` those of whole stretches."""
    steps = len(arrays["rewards"])
    terminated, truncated = (
        np.zeros(steps, np.bool_) if key is None else _as_flags(arrays[key], key, name)
        for key in flags
    )
    if flags[0] in ("done", "dones"):  # which is set on both kinds of ending
        terminated = terminated & ~truncated
    _check_restarts(name, terminated, truncated)
    ended = terminated | truncated
    ended[np.cumsum([size for size in sizes or [steps] if size]) - 1] = True

    pairs = [(now, following) for now, following in observed if following is not None]
    if not (any(flags) or pairs or sizes):
        return Boundaries(None, {})
    breaks = _breaks(name, pairs, ended)
    notes = []
    if count := np.count_nonzero(breaks):
        notes.append(
            "Episodes cut where the next observation is not that of the following row, as where "
            f"D4RL's qlearning_dataset drops a last step: {count:,}."
        )
    starts = np.append(0, np.flatnonzero(ended | breaks) + 1)
    if sizes and not any(flags):
        return Boundaries(starts, {}, tuple(notes))
    columns = {"terminated": terminated, "truncated": truncated & ~terminated}
    return Boundaries(starts, columns, tuple(notes))


def _as_flags(values: Array, key: str, name: str) -> Flags:
    if values.dtype.kind not in "biuf":
        raise InputError(f"{name}: {key!r} must hold true and false, or 1 and 0.")
    if (bad := (values != 0) & (values != 1)).any():
        row = int(bad.argmax())
        raise InputError(f"{name}, row {row + 1}: {key!r} is {values[row]}, and must be 1 or 0.")
    return np.asarray(values == 1)


def _breaks(name: str, pairs: Sequence[tuple[Array, Array]], ended: Flags) -> Flags:
    """The rows that end no episode, yet do not lead to the row after them."""
    breaks = np.zeros(len(ended), np.bool_)
    for now, following in pairs:
        if now.shape != following.shape or {now.dtype.kind, following.dtype.kind} - {*"biuf"}:
            raise InputError(
                f"{name}: 'next_observations' must be numbers, shaped as observations."
            )
        for span in spans(len(ended) - 1):
            ours, theirs = now[1:][span], following[:-1][span]
            differing = np.flatnonzero((ours != theirs).reshape(len(ours), -1).any(axis=1))
            same = np.isclose(ours[differing], theirs[differing], _ROUNDING, 0, equal_nan=True)
            breaks[:-1][span][differing] |= ~same.all(axis=tuple(range(1, same.ndim)))
    breaks &= ~ended
    if 2 * np.count_nonzero(breaks) > np.count_nonzero(~ended):
        raise InputError(
            f"{name}, row {breaks.argmax() + 1}: 'next_observations' is not the following row's "
            "observation, nor is it in most rows. The steps may be shuffled, or those of several "
            "environments interleaved. Give them in the order of play, or with 'episode' and "
            "'step' arrays. If they are in order, leave out 'next_observations'."
        )
    return breaks


def _check_restarts(name: str, terminated: Flags, truncated: Flags) -> None:
    """AntMaze marks every step at the goal, and plays on until its time is up."""
    gaps = np.diff(np.flatnonzero(truncated))
    if len(gaps) < _LEAST_REGULAR or gaps.min() != gaps.max():
        return
    repeated = terminated[1:] & terminated[:-1]
    if 2 * np.count_nonzero(repeated) > np.count_nonzero(terminated) and terminated.mean() < 0.5:
        raise InputError(
            f"{name}, row {repeated.argmax() + 2}: terminals come in runs, while a timeout comes "
            f"every {gaps[0]:,} rows regardless. So a terminal seems to mark a goal after which "
            "play went on, as in AntMaze. Drop the rows from after each run's first terminal to "
            "the timeout, or set the terminals to 0."
        )
