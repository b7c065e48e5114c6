"""What a log of lists shows against its behavior policy, for the audit and for every verdict."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from offpolicy.diagnostics.probabilities.checks import Checked, check
from offpolicy.diagnostics.probabilities.draws import DrawCounts
from offpolicy.diagnostics.probabilities.evidence import Evidence, gather
from offpolicy.diagnostics.probabilities.stops import Stops
from offpolicy.evaluation.records import Label
from offpolicy.evaluation.segments import Segment, segments, segments_to_test
from offpolicy.log.episodes import Episodes
from offpolicy.log.log import Log
from offpolicy.policies.lists.forms import DRAW, SLOT, Given, ListPolicy
from offpolicy.policies.lists.rankers import Ranker
from offpolicy.policies.lists.requests import Requests, over_requests
from offpolicy.policies.propensities import Propensities
from offpolicy.scoring.groups import groups
from offpolicy.sums.accumulator import merged
from offpolicy.support.arrays import Floats
from offpolicy.support.errors import InputError

# The audit takes no seed, and a verdict's tests are to be the audit's.
_SEED = 0


@dataclass(frozen=True)
class Claims:
    """Of one block."""

    probabilities: Mapping[str, Floats]
    """[slot], by kind."""
    draws: DrawCounts | None
    stops: Stops

    @staticmethod
    def of(requests: Requests, behavior: Ranker | Given) -> "Claims":
        log, filled, stops = requests.log, requests.filled, Stops.of(requests)
        if not isinstance(behavior, Ranker):
            return Claims(
                {k: behavior[k][filled] for k in (SLOT, DRAW) if k in behavior}, None, stops
            )
        behavior.check_possible()
        claims = {DRAW: behavior.draws[filled]} if log.has("action") else {}
        if not behavior.scores.any():  # A uniform policy has no scores to be tested by.
            return Claims(claims, None, stops)
        draws = DrawCounts.of(behavior, groups(log, requests.block, _SEED), _SEED)
        return Claims(claims, draws, stops)


@dataclass(frozen=True)
class ListEvidence:
    by_kind: Mapping[str, Evidence]
    """That of the slots as an episode's steps, under each kind of probability."""
    draws: Mapping[Label | None, DrawCounts]
    """By segment."""
    stops: Mapping[Label | None, Stops]

    @staticmethod
    def of(segment: Segment, blocks: Sequence[Claims], by: str | None) -> "ListEvidence":
        log, by_kind = segment.log, {}
        if segment.label is None and blocks[0].probabilities and len(log.lists.shown):
            filled = np.flatnonzero(np.diff(log.lists.starts))
            starts = np.append(log.lists.starts[filled], len(log.lists.shown))
            ids = None if log.ids is None else log.ids.gather(filled)
            slots = Log(Episodes(log.rows.take(log.lists.shown), starts, ids))
            for kind in blocks[0].probabilities:
                values = np.concatenate([each.probabilities[kind] for each in blocks])
                by_kind[kind] = gather(
                    slots, Propensities(values.__getitem__), segments_to_test(slots, by)
                )
        draws = [each.draws for each in blocks if each.draws]
        return ListEvidence(
            by_kind,
            {segment.label: reduce(operator.add, draws)} if draws else {},
            {segment.label: reduce(operator.add, (each.stops for each in blocks))},
        )

    def __add__(self, other: "ListEvidence") -> "ListEvidence":
        return ListEvidence(
            merged(self.by_kind, other.by_kind),
            merged(self.draws, other.draws),
            merged(self.stops, other.stops),
        )

    def check(self, by: str | None) -> Checked:
        whole = [self.draws[None].check()] if None in self.draws else []
        of_segments = [
            each.check(f" where {by} is {label}", among=len(self.draws) - 1)
            for label, each in self.draws.items()
            if label is not None
        ]
        of_counts = [check(each, by) for each in self.by_kind.values()]
        return _together([self.stops[None].check(), *whole, *of_segments, *of_counts])


def gather_evidence(behavior: ListPolicy, by: str | None, log: Log) -> ListEvidence:
    """For a pass that has no target."""

    def of_segment(segment: Segment) -> ListEvidence:
        logging = behavior.score(segment.log)
        blocks = over_requests(segment.log, lambda each: Claims.of(each, logging(each)))
        return ListEvidence.of(segment, [*blocks], by)

    return reduce(operator.add, map(of_segment, request_segments(log, by)))


def _together(found: Sequence[Checked]) -> Checked:
    """One fault shows in several tests, so only the first with the gravest doubt gives reasons."""

    doubts = [each.doubts for each in found if each.doubts]
    return Checked(
        tuple(dict.fromkeys(name for each in found for name in each.tested)),
        tuple(dict.fromkeys(name for each in found for name in each.failed)),
        max(doubts, key=lambda own: own[0].grave, default=()),
        tuple(dict.fromkeys(note for each in found for note in each.notes)),
    )


def request_segments(log: Log, by: str | None) -> list[Segment]:
    """As `segments`, by a column that describes a whole request."""
    if by is not None:
        name = log.rows.named(by, "--by")
        column = log.rows.column(name)
        firsts = np.repeat(log.starts[:-1], np.diff(log.starts))
        if (differs := column.ne_missing(column.gather(firsts))).any():
            row = int(differs.arg_true()[0])
            raise InputError(
                f"{log.rows.locator(name)(row)}: this changes within {log.describe_row(row)}, but "
                "--by splits whole requests. Name a column that is known before the list is chosen."
            )
    return segments(log, by)
