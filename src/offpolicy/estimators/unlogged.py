"""Actions that the target takes and the whole log lacks. Noisy weights can hide a small share."""

from dataclasses import dataclass

import numpy as np

from offpolicy.estimators.case import Case
from offpolicy.estimators.extent import Endings
from offpolicy.log.cells import as_text
from offpolicy.log.labels import match
from offpolicy.support.arrays import sum_by

# With fewer rows than this to an action, some are absent by chance, and the weights allow for it.
_ROWS_PER_ACTION = 20
_MOST_ACTIONS = 100_000


@dataclass(frozen=True)
class Unlogged:
    logged: frozenset[str]
    chances: dict[str, float]
    """For each target action that these rows lack, its probability summed over them."""
    unnamed: int = 0
    """How many actions a uniform target has, if it does not name them."""

    @staticmethod
    def of(case: Case) -> "Unlogged | None":
        log, target = case.log, case.target
        if target.choices is None or len(log.actions.keys) > _MOST_ACTIONS:
            return None
        seen, choices = log.actions.seen, target.choices()
        absent = np.ones(len(choices.keys) + 1, np.bool_)
        absent[named := match(seen, choices.keys, "the target")] = False
        logged = frozenset([*as_text(seen), *as_text(choices.keys)[named[named >= 0]]])
        if not absent[:-1].any():
            return Unlogged(logged, {}, choices.count)
        rows = 1.0 if choices.line is None else sum_by(choices.line, None, len(choices.probs))
        mass = choices.probs * np.reshape(rows, (-1, 1))
        totals = sum_by(choices.codes.ravel(), mass.ravel(), len(choices.keys))[absent[:-1]]
        names = as_text(choices.keys).filter(absent[:-1])
        return Unlogged(logged, dict(zip(names, totals.tolist(), strict=True)))

    def __add__(self, other: "Unlogged") -> "Unlogged":
        logged = self.logged | other.logged
        names = sorted((self.chances.keys() | other.chances.keys()) - logged)
        chances = {n: self.chances.get(n, 0.0) + other.chances.get(n, 0.0) for n in names}
        return Unlogged(logged, chances, self.unnamed)

    def share(self, endings: Endings, gamma: float) -> float:
        """The discounted share of the target's episodes that take such an action."""
        if endings.steps < _ROWS_PER_ACTION * len(self.logged):
            return 0.0
        by_step = min(sum(self.chances.values()) / endings.steps, 1.0)
        if self.unnamed:
            by_step = 1 - len(self.logged) / self.unnamed
        staying, length = gamma * (1 - by_step), endings.steps / endings.episodes
        return float(by_step * (1 - staying**length) / (1 - staying)) if by_step > 1e-9 else 0.0
