"""The model of a list's rewards: fitted on a sample of requests, and then applied to any."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from offpolicy.log import cells
from offpolicy.log.log import Log
from offpolicy.models.cross_fitting import FoldMap, TooFewToFit, folds_of_groups
from offpolicy.models.lists.guesses import Columns, Guesser, fit_guessers, rows_as_log
from offpolicy.models.lists.neighbors import ALL, Described, OutcomeModel, SlotModel
from offpolicy.policies.lists.rankers import Ranker
from offpolicy.policies.lists.requests import Requests, over_requests
from offpolicy.scoring.groups import groups
from offpolicy.scoring.lists.scored import ScoredLists
from offpolicy.scoring.lists.weightings import for_slots
from offpolicy.sums.lists import Predicted
from offpolicy.support.arrays import Floats, Ints, divide, padded

# The model that is an item's guess times its slot's factor.
FACTORED = "factored"
# Fewer shown rows, or rows with a reward unlike the rest, leave boosting nothing to validate on.
_FEWEST_SLOTS = 50


class RewardModel(Protocol):
    def predict(
        self, scored: ScoredLists, views: Collection[str], factors: Floats | None
    ) -> dict[str, Predicted]:
        """By each view of the list: OWN, ABOVE, ALL or FACTORED."""
        ...


@dataclass(frozen=True)
class SuppliedRewards:
    """The user's column of what each candidate would earn in an average slot."""

    column: str
    is_outcome: bool

    def predict(
        self, scored: ScoredLists, views: Collection[str], factors: Floats | None
    ) -> dict[str, Predicted]:
        requests = scored.requests
        assert scored.drawn is not None
        found = []
        for rows in (requests.shown, scored.drawn.rows):
            own = requests.log.rows.take(rows[requests.filled] + requests.block.rows.start)
            guesses = np.zeros(rows.shape)
            guesses[requests.filled] = own.read(self.column, cells.finite_numbers)
            found.append(guesses.sum(axis=1, keepdims=True) if self.is_outcome else guesses)
        return {view: _viewed(Predicted(*found), view, factors) for view in views}


def _viewed(guesses: Predicted, view: str, factors: Floats | None) -> Predicted:
    if view != FACTORED or factors is None:
        return guesses
    return Predicted(*(each * for_slots(factors, each.shape[1]) for each in guesses))


@dataclass(frozen=True)
class _Describer:
    columns: Columns
    folds: FoldMap
    guessers: Sequence[Guesser]

    def __call__(self, requests: Requests, lists: Sequence[Ints]) -> list[Described]:
        """`lists` have rows [request, slot]. Each is judged by the fit that did not see it."""
        block, filled = requests.block, requests.filled
        log = rows_as_log(requests.log, np.arange(block.rows.start, block.rows.stop))
        matrix = self.columns.matrix(log)
        fold = self.folds.of_group[groups(requests.log, block, self.folds.seed)]
        wanted, of_rows = np.zeros(len(matrix), np.bool_), np.repeat(fold, block.lengths)
        for rows in lists:
            wanted[rows[filled]] = True
        guesses, pool = np.zeros(len(matrix)), np.zeros(len(fold))
        for number, guesser in enumerate(self.guessers):
            if len(rows := np.flatnonzero(wanted & (of_rows == number))):
                guesses[rows] = guesser(self.columns.inputs(log, matrix).take(rows))
            if not log.layout.has_slot_rows:
                means = np.add.reduceat(guesser.linear(matrix), block.starts[:-1]) / block.lengths
                pool[fold == number] = means[fold == number]
        features = matrix[:, : len(self.columns.code.names)]
        return [Described(guesses[rows] * filled, features[rows], pool, filled) for rows in lists]


@dataclass(frozen=True)
class ListModel:
    describe: _Describer
    lists: SlotModel | OutcomeModel
    shift: Floats | None = None
    """Where only weights show the target: `SlotModel.shift_toward` it, and its slots' means."""
    means: Floats | None = None
    neighbors_errors: float = 0.0
    """There, too: `SlotModel.neighbors_errors`."""

    @staticmethod
    def of(
        scored: ScoredLists,
        metric: str,
        features: Sequence[str],
        scores: Sequence[str],
        learner: Any,
    ) -> "ListModel":
        """`scored` has a whole log. On the columns of `scores` alone, the model is linear."""
        requests, log = scored.requests, scored.requests.log
        request, slot = np.nonzero(requests.filled)
        if len(slot) < _FEWEST_SLOTS:
            raise TooFewToFit("There are too few requests to fit anything to features.")
        rewards, group = requests.rewards(metric), groups(log, requests.block, scored.seed)
        weights = requests.weights / requests.weights.mean()
        shown = rows_as_log(log, log.lists.shown)
        columns = Columns.of(shown, [*features, *scores], with_items=bool(features))
        guessers = fit_guessers(
            columns.inputs(shown, columns.matrix(shown)),
            slot,
            np.broadcast_to(rewards, requests.filled.shape)[requests.filled],
            folds_of_groups(group[request], weights[request], scored.seed),
            learner,
            is_linear=not features,
        )
        describe = _Describer(columns, FoldMap.of_groups(group[request], scored.seed), guessers)
        lists = _in_blocks(describe, log, requests.filled.shape[1])
        if metric in log.layout.outcomes:
            return ListModel(describe, OutcomeModel.of(lists, rewards, weights))
        slots = SlotModel.of(lists, rewards, weights)
        if isinstance(scored.target, Ranker):
            return ListModel(describe, slots)
        ratios = scored.slot_ratios * weights[:, None] * requests.filled
        shift = slots.shift_toward(lists, ratios)
        earned = (ratios * slots.predict(slots.terms(lists) + shift, ALL)).sum(axis=0)
        errors = slots.neighbors_errors(lists, rewards, weights, group)
        return ListModel(describe, slots, shift, divide(earned, ratios.sum(axis=0)), errors)

    def predict(
        self, scored: ScoredLists, views: Collection[str], factors: Floats | None
    ) -> dict[str, Predicted]:
        requests, model = scored.requests, self.lists
        filled = requests.filled if isinstance(model, SlotModel) else np.ones(1)
        rows = [requests.shown] if scored.drawn is None else [requests.shown, scored.drawn.rows]
        lists = self.describe(requests, rows)
        terms = [model.terms(each) for each in lists]
        if self.shift is not None:
            terms.append(terms[0] + for_slots(self.shift, filled.shape[1]))
        found = {}
        for view in views:
            if view == FACTORED:
                found[view] = _viewed(Predicted(*(each.guesses for each in lists)), view, factors)
                continue
            logged, target = (model.predict(each, view) for each in terms)
            if self.means is not None:
                means = for_slots(self.means, filled.shape[1])
                target = means + scored.slot_ratios * (target - means)
            found[view] = Predicted(logged * filled, target * filled)
        return found


def _in_blocks(describe: _Describer, log: Log, slots: int) -> Described:
    """The logged lists, without ever holding all candidates' features."""

    def of_block(requests: Requests) -> Described:
        lists = describe(requests, [requests.shown])[0]
        more = (0, slots - lists.filled.shape[1])
        return Described(
            padded(lists.guesses, slots),
            np.pad(lists.features, [(0, 0), more, (0, 0)]),
            lists.pool,
            padded(lists.filled, slots),
        )

    return Described(*map(np.concatenate, zip(*over_requests(log, of_block), strict=True)))
