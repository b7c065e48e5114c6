"""What an environment shows, as flat values that can be kept, and as the columns of a log."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from gymnasium import Space, spaces

from offpolicy.formats.limits import MAX_ELEMENTS
from offpolicy.support.errors import InputError, listing
from offpolicy.support.roles import ROLE_OF, plain_name

# More whole numbers than this are a picture or a memory dump, in which no state comes up twice.
MOST_STATE_PARTS = 64

# A whole number or a tuple of them for a state; else an array of floats, which may be empty.
Observation = Any


@dataclass(frozen=True)
class Observations:
    see: Callable[[Any], Observation]
    """Makes a flat copy: an environment may write its next observation into the same array."""
    ranges: tuple[range, ...]
    """The values of each part of a state; empty where observations are not states."""
    names: tuple[str, ...]
    """A column for each number; empty for a state that is a single one."""
    aliases: tuple[str, ...] = ()
    """The user's own names for the parts of a state."""

    @staticmethod
    def of(space: Space[Any], aliases: Sequence[str] = ()) -> "Observations":
        leaves = _leaves(space)
        width = sum(math.prod(leaf.shape or ()) for leaf in leaves)
        names = tuple(f"obs_{i}" for i in range(width if width <= MAX_ELEMENTS else 0))
        if isinstance(space, spaces.Discrete):
            found = Observations(int, (*_ranges(space),), ())
        elif not names or any(leaf.shape is None for leaf in leaves):
            found = Observations(lambda _: (), (), ())
        elif width <= MOST_STATE_PARTS and all(map(_is_whole, leaves)):
            ranges, flat = (r for leaf in leaves for r in _ranges(leaf)), _flattener(space)
            found = Observations(lambda seen: tuple(map(int, flat(seen))), (*ranges,), names)
        else:
            flat = np.ravel if isinstance(space, spaces.Box) else _flattener(space)
            found = Observations(lambda seen: np.array(flat(seen), np.float64), (), names)
        return found._with_aliases(aliases) if aliases else found

    def _with_aliases(self, aliases: Sequence[str]) -> "Observations":
        parts = len(self.names) if self.are_states else 0
        usable = set(map(plain_name, aliases)) - {"", *ROLE_OF, *self.names}
        if len(aliases) != parts or len(usable) != parts:
            raise InputError(
                f"The states are tuples of {parts} numbers, so they need as many distinct column "
                f"names that a log does not use already, not {listing(aliases)}."
                if parts
                else "Only the parts of a tuple of whole numbers can be named as state columns."
            )
        return Observations(self.see, self.ranges, self.names, tuple(aliases))

    @property
    def are_states(self) -> bool:
        return bool(self.ranges)

    @property
    def count(self) -> int:
        return math.prod(values.stop - values.start for values in self.ranges)

    def states(self) -> list[Observation]:
        """Every state of the space."""
        return list(product(*self.ranges) if self.names else self.ranges[0])

    def columns(self, seen: Sequence[Observation]) -> dict[str, Any]:
        """`state` where there are states, and `obs_0`, `obs_1`, ... for all but a Discrete."""
        if not self.names:
            return {"state": np.array(seen, np.int64)} if self.are_states else {}
        numbers = np.array(seen).reshape(len(seen), len(self.names)).T
        parts = dict(zip(self.names, numbers, strict=True))
        if not self.are_states:
            return parts
        joined = pl.select(pl.concat_str(map(pl.Series, numbers), separator=",")).to_series()
        state = joined if len(parts) > 1 else numbers[0]
        return {"state": state, **dict(zip(self.aliases, numbers, strict=False)), **parts}

    def row(self, seen: Observation, step: int) -> pl.DataFrame:
        """`step` and the `columns` of one observation."""
        if self.are_states:
            return pl.DataFrame({"step": [step], **self.columns([seen])})
        # Vectors never repeat, so this runs at every step. By rows it takes a third of the time.
        schema = {"step": pl.Int64, **dict.fromkeys(self.names, pl.Float64)}
        return pl.DataFrame([(step, *seen)], schema, orient="row")


def label(state: Observation) -> str:
    """A state's canonical label, as text."""
    return ",".join(map(str, state)) if isinstance(state, tuple) else str(state)


def _members(space: Space[Any]) -> dict[Any, Space[Any]]:
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {}


def _leaves(space: Space[Any]) -> list[Space[Any]]:
    return [leaf for member in _members(space).values() for leaf in _leaves(member)] or [space]


def _flattener(space: Space[Any]) -> Callable[[Any], Any]:
    """A function from an observation to its numbers, in the order of the leaves."""
    members = _members(space)
    if not members:
        return lambda observation: np.ravel(observation).tolist()
    if isinstance(space, spaces.Tuple) and all(each.shape == () for each in members.values()):
        return tuple
    inner = [(key, _flattener(member)) for key, member in members.items()]
    return lambda observation: [number for key, flat in inner for number in flat(observation[key])]


def _is_whole(leaf: Space[Any]) -> bool:
    return leaf.dtype is not None and leaf.dtype.kind in "biu"


def _ranges(leaf: Any) -> list[range]:
    if isinstance(leaf, spaces.Box):
        ends = zip(leaf.low.ravel().tolist(), leaf.high.ravel().tolist(), strict=True)
        return [range(low, high + 1) for low, high in ends]
    if isinstance(leaf, spaces.MultiBinary):
        return [range(2)] * math.prod(leaf.shape)
    sizes = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec).tolist()
    starts = np.ravel(leaf.start).tolist()
    return [range(start, start + size) for start, size in zip(starts, sizes, strict=True)]
