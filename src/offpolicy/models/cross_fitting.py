"""Folds of a log, so that no row is predicted by a fit that saw its episode or cluster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from offpolicy.log.log import Log
from offpolicy.models.row_weights import refuse_counts, row_weights
from offpolicy.scoring.groups import GROUPS, groups
from offpolicy.support.arrays import Flags, Floats, Ints
from offpolicy.support.errors import InputError
from offpolicy.support.threads import in_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each fit sees two thirds of the log. More folds see more, and take that much longer.
FOLDS = 3
# One in this many of a fit's groups tells boosting when to stop.
_VALIDATION_ONE_IN = 5


class TooFewToFit(InputError):
    pass


@dataclass(frozen=True)
class Fold:
    """Rows to fit to, which share no episode or cluster with the rows that are held out."""

    train: Flags
    validation: Flags
    """Among the rows to fit to, those by which boosting knows when to stop."""
    sample_weight: Floats
    """Of the rows to fit to, with a mean of about 1."""
    seed: int

    @property
    def held(self) -> Flags:
        return ~self.train


@dataclass(frozen=True)
class FoldMap:
    """Which fit did not see an episode, in the log that was fitted to or in any larger one."""

    of_group: Ints
    """[group]: the number of the fold in which it is held out."""
    seed: int

    @staticmethod
    def of(log: Log, seed: int) -> "FoldMap":
        """For `folds(log, seed)`."""
        return FoldMap.of_groups(groups(log, log.block(), seed), seed)

    @staticmethod
    def of_groups(group: Ints, seed: int) -> "FoldMap":
        """For `folds_of_groups(group, weight, seed)`. No fit saw a group that is not among them."""
        return FoldMap(_ranks(group) % FOLDS, seed)

    def of_rows(self, log: Log) -> Ints:
        return self.of_group[_row_groups(log, self.seed)]


def folds(log: Log, seed: int) -> list[Fold]:
    refuse_counts(log, "Fitting to features")
    return folds_of_groups(_row_groups(log, seed), row_weights(log), seed)


def folds_of_groups(group: Ints, weight: Floats, seed: int) -> list[Fold]:
    """From each row's group and sample weight."""
    rank, weight = _ranks(group)[group], weight / (weight.mean() or 1.0)
    found = []
    for held in range(FOLDS):
        train = rank % FOLDS != held
        validation = rank[train] // FOLDS % _VALIDATION_ONE_IN == 0
        found.append(Fold(train, validation, weight[train], seed))
    return found


def _row_groups(log: Log, seed: int) -> Ints:
    return np.repeat(groups(log, log.block(), seed), np.diff(log.starts))


def _ranks(group: Ints) -> Ints:
    """[group]: its place among those that are occupied, so that few still fill every fold."""
    occupied = np.cumsum(np.bincount(group, minlength=GROUPS) > 0)
    if occupied[-1] < 2 * FOLDS:
        raise TooFewToFit("There are too few episodes or clusters to fit anything to features.")
    return occupied - 1


def over_folds(
    fit: Callable[[Item], Result], every: Sequence[Item], learner: Any
) -> Iterator[Result]:
    """Boosting runs a fold in each thread. The user's learner may not be safe in threads.

    Its own threads would wait for one another by spinning, which makes two runs at once on one
    machine several times slower than one after the other.
    """
    return in_threads(fit, every) if learner is None else map(fit, every)
