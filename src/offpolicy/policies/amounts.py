"""Targets in a log of continuous actions, given by the actions that they take.

No logged action is exactly theirs, so they have no density: a kernel or a model evaluates them.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import polars as pl

from offpolicy.log import cells
from offpolicy.log.labels import match
from offpolicy.log.layout import Layout
from offpolicy.log.log import Log
from offpolicy.log.patterns import columns_meant
from offpolicy.log.vectors import finite_array
from offpolicy.policies.functions import RowFunction, ask, check_is_no_distribution, rows_for
from offpolicy.policies.propensities import Propensities
from offpolicy.policies.rowwise import check_length, locator
from offpolicy.support.arrays import Array, Floats
from offpolicy.support.errors import InputError, counted, listing
from offpolicy.support.tensors import to_numpy


class Source(Protocol):
    def draws(self, log: Log, parts: int) -> Floats:
        """[row, draw, part]."""
        ...


@dataclass(frozen=True)
class Amounts:
    source: Source
    complete = False

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        draws = self.source.draws(log, log.action_vectors.shape[1])
        never = np.broadcast_to(0.0, log.steps)
        return Propensities(never.__getitem__, draws=lambda: draws, has_density=False)


@dataclass(frozen=True)
class Constant:
    """One action in every row. One number serves for all of its parts."""

    action: tuple[float, ...]

    @staticmethod
    def of(text: str) -> "Constant":
        numbers = cells.parse_numbers(pl.Series(text.strip("()[] ").split(","))).to_numpy()
        if not np.isfinite(numbers).all():
            raise InputError(
                f"The actions are continuous, so always:{text} needs a number, as in "
                "always:0.5, or one for each part of an action, as in always:0.5,-1."
            )
        return Constant(tuple(numbers.tolist()))

    def draws(self, log: Log, parts: int) -> Floats:
        return np.broadcast_to(self.with_parts(parts), (log.steps, 1, parts))

    def with_parts(self, parts: int) -> Floats:
        if len(self.action) not in (1, parts):
            raise InputError(
                f"'always:' has {len(self.action)} numbers, but an action has "
                f"{counted(parts, 'part')}. Write decimals with a point."
            )
        return np.broadcast_to(np.array(self.action), parts)


@dataclass(frozen=True)
class Columns:
    """Columns or lists with an action's parts; or with several draws, if it has only one part."""

    names: tuple[str, ...]

    @staticmethod
    def of(text: str, layout: Layout) -> "Columns":
        names: list[str] = []
        for name in [text] if layout.find(text) else text.split(","):
            if column := layout.find(name):
                names.append(column)
            elif columns := columns_meant(name, layout.header):
                names += columns
            else:
                what = f"column {name.strip()!r} for the policy's choice"
                raise layout.missing(what, "Check its spelling.")
        return Columns(tuple(names))

    def draws(self, log: Log, parts: int) -> Floats:
        arrays = [log.rows.read(name, finite_array) for name in self.names]
        return _from_cells(arrays, log, parts, f"choice:{','.join(self.names)}"[:80])


@dataclass(frozen=True)
class Computed:
    function: RowFunction
    name: str

    def draws(self, log: Log, parts: int) -> Floats:
        answer = ask(self.function, rows_for(self.function, log))
        if isinstance(answer, pl.Series | pl.DataFrame) and len(answer) == log.steps:
            columns = [answer] if isinstance(answer, pl.Series) else answer.get_columns()
            arrays = [finite_array(each, locator(log, self.name)) for each in columns]
            return _from_cells(arrays, log, parts, self.name)
        return _checked(as_amounts(answer, self.name), log, parts, self.name)


@dataclass(frozen=True, eq=False)
class ByRow:
    """A line for each row of the log, in the order in which it was written."""

    actions: Array
    name: str = "the array of actions"

    def draws(self, log: Log, parts: int) -> Floats:
        check_length(self.actions.shape, log)
        actions = self.actions if log.rows.order is None else self.actions[log.rows.order]
        return _checked(actions, log, parts, self.name)


@dataclass(frozen=True, eq=False)
class ByState:
    actions: Array

    def draws(self, log: Log, parts: int) -> Floats:
        name, states = "the array of actions", log.states
        line = match(states.keys, pl.Series(np.arange(len(self.actions))), name)[states.codes]
        if line.min() < 0:
            row = int(line.argmin())
            state = listing([states.keys[int(states.codes[row])]])
            raise InputError(f"{log.rows.place(row)}: {name} has no line for state {state}.")
        return _checked(self.actions[line], log, parts, name)


def as_amounts(answer: Any, name: str) -> Floats:
    check_is_no_distribution(answer, name)
    try:
        values = np.asarray(to_numpy(answer), np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The actions are continuous, so {name} must give an array of numbers."
        ) from error
    return np.atleast_1d(values)


def shaped(actions: Array, rows: int, parts: int, name: str) -> Floats:
    """[row, draw, part], from that, from [row, part], or from [row] if there is one part."""
    width = 1 if actions.ndim == 1 else actions.shape[-1]
    if actions.ndim > 3 or len(actions) != rows or width != parts or not actions.size:
        raise InputError(
            f"For {counted(rows, 'row')}, {name} gave shape {actions.shape}. An action has "
            f"{counted(parts, 'part')}, so it must be [rows, {parts}], or [rows, draws, {parts}] "
            "for draws of a stochastic policy."
        )
    return np.asarray(actions, np.float64).reshape(rows, -1, parts)


def _from_cells(arrays: list[Array], log: Log, parts: int, name: str) -> Floats:
    if len(arrays) == 1 and arrays[0].ndim > 2:
        return shaped(arrays[0], log.steps, parts, name)
    flat = np.concatenate([each.reshape(log.steps, -1) for each in arrays], axis=1)
    return shaped(flat[:, :, None] if parts == 1 else flat, log.steps, parts, name)


def _checked(actions: Array, log: Log, parts: int, name: str) -> Floats:
    draws = shaped(actions, log.steps, parts, name)
    locate, per_row = locator(log, name), draws[0].size
    cells.finite_numbers(pl.Series(draws.ravel()), lambda item: locate(item // per_row))
    return draws
