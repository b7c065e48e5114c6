"""A log split by the values of a column."""

from typing import NamedTuple

import numpy as np

from offpolicy.evaluation.records import Label
from offpolicy.log.gaps import labels_with_gaps
from offpolicy.log.labels import Labels
from offpolicy.log.log import Log
from offpolicy.support.arrays import Ints
from offpolicy.support.errors import InputError

MOST_SEGMENTS = 1000
_AFTER_THE_ACTION = (
    *("action", "reward", "terminated", "truncated", "sample_weight", "count"),
    *("behavior_prob", "behavior_logp", "inverse_prob", "target_prob", "target_logp"),
)


class Segment(NamedTuple):
    label: Label | None
    log: Log
    episodes: Ints | None = None
    """Its episodes among the whole's. None, like the label, for the whole itself."""


def segments(log: Log, by: str | None) -> list[Segment]:
    """The whole log, then each segment. An episode belongs where its first row does."""
    found = [Segment(None, log)]
    if by is None:
        return found
    labels = segment_labels(log, by)
    order = np.argsort(labels.codes, kind="stable")
    bounds = np.cumsum(np.bincount(labels.codes)[labels.present])[:-1]
    for label, episodes in zip(labels.seen, np.split(order, bounds), strict=True):
        found.append(Segment(_as_label(label), log.take(episodes), episodes))
    return found


def segment_labels(log: Log, by: str) -> Labels:
    """Each episode's."""
    labels = log.rows.take(log.starts[:-1]).read(log.rows.named(by, "--by"), labels_with_gaps)
    check_segments(len(labels.seen), by)
    return labels


def segments_to_test(log: Log, by: str | None) -> Labels | None:
    """None for a column that is known to follow the action, within whose values counts are off."""
    if by is None or log.rows.named(by, "--by") in log.layout.columns_of(*_AFTER_THE_ACTION):
        return None
    return segment_labels(log, by)


def check_segments(count: int, by: str | None) -> None:
    if count > MOST_SEGMENTS:
        raise InputError(
            f"--by {by} makes more than {MOST_SEGMENTS:,} segments, which is the limit. "
            "Group its values into fewer."
        )


def _as_label(key: Label) -> Label:
    """A whole number as one, whether or not its neighbors in this part of the log are text."""
    is_number = isinstance(key, str) and key.removeprefix("-").isdecimal() and str(int(key)) == key
    return int(key) if is_number else key
