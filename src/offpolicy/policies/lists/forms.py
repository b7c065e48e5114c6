"""From what a user passes as a policy of lists to one that can score any part of the log."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import polars as pl

from offpolicy.kernels.lists.draws import PROPORTIONAL
from offpolicy.log import cells
from offpolicy.log.layout import Layout, naming
from offpolicy.log.log import Log
from offpolicy.log.rewards import with_gaps
from offpolicy.policies import forms, rules
from offpolicy.policies.context import Context
from offpolicy.policies.lists.rankers import Ranker
from offpolicy.policies.lists.requests import Requests
from offpolicy.policies.propensities import Policy
from offpolicy.support.arrays import Floats, frozen
from offpolicy.support.errors import InputError
from offpolicy.support.roles import BEHAVIOR_KINDS

SLOT, DRAW, LIST = BEHAVIOR_KINDS
# Scores beyond this, such as the least float as a mark for "last", are cut to it.
_LARGEST_SCORE = 1e100

Given = Mapping[str, Floats]
"""For some kinds of probability, that of each shown item [request, slot], padded with 1."""
OnRequests = Callable[[Requests], Ranker | Given]


class ListPolicy(Protocol):
    @property
    def kinds(self) -> frozenset[str]:
        """The kinds of probability that it gives."""
        ...

    def score(self, log: Log) -> OnRequests: ...


def parse(form: Any, role: str, context: Context) -> tuple[ListPolicy, tuple[str, ...]]:
    """The policy, and sentences for the output about how it was understood."""
    layout = context.layout
    kind, argument = forms.split(form) if isinstance(form, str) else ("", "")
    if form is None:
        return _own_columns(role, layout), ()
    if forms.is_estimate(form):
        raise InputError(
            "The behavior policy of a log of lists cannot be estimated. Log its scores, or each "
            "slot's probability."
        )
    if kind in forms.BY_SCORES and (argument or layout.find(form) is None):
        policy = _by_scores(kind, argument, role, layout)
        return policy, (policy.described(),)
    if kind == "uniform" and not argument and not layout.has_slot_rows:
        policy = ByScores(role, None, explore=1.0)
        return policy, (policy.described(),)
    if not layout.has_slot_rows:
        raise InputError(
            f"{layout.name} has a row for each candidate, so the {role} policy goes by a column of "
            f"scores: {_FORMS}. Or it is uniform."
        )
    if kind == "uniform":
        return _uniform(argument, role, context)
    return ByRow(role, forms.parse(form, role, context)[0]), ()


_FORMS = "top:COLUMN, softmax:COLUMN, softmax:COLUMN,TEMPERATURE or epsilon:SHARE,COLUMN"


@dataclass(frozen=True)
class ByScores:
    role: str
    column: str | None
    """None if all candidates score alike."""
    explore: float
    temperature: float = 1.0
    kinds = frozenset(BEHAVIOR_KINDS)

    def score(self, log: Log) -> OnRequests:
        scores = np.zeros(log.steps) if self.column is None else _scores(log, self.column)
        return partial(self._ranker, scores)

    def _ranker(self, scores: Floats, requests: Requests) -> Ranker:
        own = np.asarray(scores[requests.block.rows], np.float64)
        if not -_LARGEST_SCORE < own.min() <= own.max() < _LARGEST_SCORE:
            self._check(own, requests)
            own = np.where(own > -np.inf, np.clip(own, -_LARGEST_SCORE, _LARGEST_SCORE), -np.inf)
        if self.temperature != 1:
            own = own / self.temperature
        return Ranker(requests, frozen(own), self.explore)

    def _check(self, scores: Floats, requests: Requests) -> None:
        locate, first = requests.log.rows.locator(str(self.column)), requests.block.rows.start
        if len(infinite := np.flatnonzero(scores == np.inf)):
            raise InputError(f"{locate(first + int(infinite[0]))}: a score cannot be infinite.")
        scored = np.add.reduceat(scores > -np.inf, requests.block.starts[:-1], dtype=np.int64)
        if self.role == "target" and (too_few := scored < requests.lengths).any():
            request = int(too_few.argmax())
            raise InputError(
                f"{locate(first + int(requests.block.starts[request]))}: this request has "
                f"{requests.lengths[request]} slots to fill, but only {scored[request]} of its "
                "candidates have a score. Give the others low scores, so that they come last."
            )

    def described(self) -> str:
        subject = f"The {self.role} policy"
        if self.column is None:
            return f"{subject} is uniform over each request's candidates."
        rest = "A candidate without a score is never shown."
        if self.explore == PROPORTIONAL:
            power = self.column + (f" / {self.temperature:g}" if self.temperature != 1 else "")
            return f"{subject} draws without replacement, in proportion to exp({power}). {rest}"
        best = f"the highest {self.column} that is left, with ties broken at random"
        if self.explore:
            best = f"a uniform draw {self.explore:.3g} of the time, and else {best}"
        return f"{subject} fills each slot with {best}. {rest}"


def _scores(log: Log, name: str) -> Floats:
    """NaN or minus infinity where there is none."""
    column = log.rows.column(name)
    if column.dtype.is_numeric():
        return cells.parse_numbers(column).to_numpy()
    is_lowest = cells.as_text(column).str.contains(r"(?i)^\s*-inf(inity)?\s*$").fill_null(False)
    known = log.rows.take(np.flatnonzero(~is_lowest))
    values, gaps = with_gaps(known, name, np.ones(len(known), np.bool_))
    scores = np.full(log.steps, -np.inf)
    scores[~is_lowest.to_numpy()] = np.where(gaps, -np.inf, values)
    return scores


def _by_scores(kind: str, argument: str, role: str, layout: Layout) -> ByScores:
    form, name, explore, temperature = f"{kind}:{argument}", argument, 0.0, 1.0
    if kind == "epsilon":
        share, _, name = argument.partition(",")
        explore = _number(share)
        if not (0 <= explore <= 1 and name):
            raise InputError(f"{form!r} needs a share from 0 to 1, as in epsilon:0.1,score.")
    elif kind == "softmax":
        explore = PROPORTIONAL
        if "," in argument and layout.find(argument) is None:
            name, _, given = argument.rpartition(",")
            if not 0 < (temperature := _number(given)) < math.inf:
                raise InputError(f"{form!r} needs a temperature above 0, as in softmax:score,0.5.")
    if (column := layout.find(name.strip())) is None:
        what = f"column {name.strip()!r} of scores for the {role} policy"
        raise layout.missing(what, f"The forms are {_FORMS}.")
    for played in ("reward", "position", "shown"):
        if column in layout.roles.get(played, ()):
            raise InputError(
                f"{column!r} is the log's {played} column. A score must be known before the list "
                "is chosen, for every candidate."
            )
    return ByScores(role, column, explore, temperature)


def _number(text: str) -> float:
    number = cells.parse_numbers(pl.Series([text]))[0]
    return math.nan if number is None else float(number)


@dataclass(frozen=True)
class OwnColumns:
    prefix: str
    kinds: frozenset[str]

    def score(self, log: Log) -> OnRequests:
        return partial(_padded, {k: log.lists.probabilities[self.prefix + k] for k in self.kinds})


def _own_columns(role: str, layout: Layout) -> OwnColumns:
    prefix = "target_" if role == "target" else ""
    if kinds := frozenset(kind for kind in BEHAVIOR_KINDS if prefix + kind in layout.roles):
        return OwnColumns(prefix, kinds)
    raise layout.missing(
        f"{role} policy",
        f"With a row for each candidate, give it as --{role} {_FORMS}. With a row for each slot, "
        f"pass {naming(prefix + SLOT, 'NAME')}, or likewise {prefix}{DRAW} or {prefix}{LIST}.",
    )


def _padded(by_kind: Mapping[str, Floats], requests: Requests) -> Given:
    return {kind: requests.of_slots(values, 1.0) for kind, values in by_kind.items()}


@dataclass(frozen=True)
class ByRow:
    """A policy of single rows. It serves for several slots only if it names each one's item."""

    role: str
    policy: Policy
    kinds = frozenset({SLOT, DRAW})

    def score(self, log: Log) -> OnRequests:
        is_rule = isinstance(
            self.policy, rules.ChoiceColumn | rules.ChoiceFunction | rules.ChoiceArray
        )
        if not is_rule and np.diff(log.lists.starts).max() > 1:
            prefix = "target_" if self.role == "target" else ""
            raise InputError(
                f"The {self.role} policy gives one probability for each row, which in a list could "
                f"be of three kinds. Put it in a column, and name it as {prefix}{SLOT} (this item "
                f"in this slot), {prefix}{DRAW} (given the slots before) or {prefix}{LIST}. Or "
                "give each slot's item, with choice:COLUMN."
            )
        found = self.policy.score(log, behavior=self.role == "behavior")
        found.meaning.check()
        return partial(_padded, dict.fromkeys(self.kinds, found.probabilities(log.lists.shown)))


@dataclass(frozen=True)
class Uniform:
    count: int | None
    """Of the items to choose from. None for each row's own count of candidates."""
    kinds = frozenset({SLOT, DRAW})

    def score(self, log: Log) -> OnRequests:
        lists = log.lists
        counts = np.full(len(lists.shown), float(self.count or 0))
        if self.count is None:
            counts[:] = log.rows.take(lists.shown).role("candidates", cells.whole_numbers)
        left = counts.copy()
        if not log.layout.independent_slots:
            left -= np.arange(len(counts)) - np.repeat(lists.starts[:-1], np.diff(lists.starts))
        if (too_few := left < 1).any():
            raise InputError(
                f"{log.rows.place(int(lists.shown[too_few.argmax()]))}: a uniform policy over "
                f"{counts[too_few.argmax()]:g} items has none left for this slot."
            )
        return partial(_padded, {SLOT: 1 / counts, DRAW: 1 / left})


def _uniform(count: str, role: str, context: Context) -> tuple[Uniform, tuple[str, ...]]:
    layout = context.layout
    if not count and "candidates" not in layout.roles:
        advice = "Give their number, as in uniform:20, or its column: --column candidates=NAME."
        raise layout.missing("count of the items that a uniform policy would choose from", advice)
    notes = forms.parse(f"uniform:{count}", role, context)[1]
    if not layout.independent_slots:
        notes = tuple(f"{note[:-1]}, and shows none twice." for note in notes)
    return Uniform(int(count) if count else None), notes
