"""The built-in models, on one segment and reward. All that needs no target is fitted once."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from offpolicy.models.fitted import linear_q
from offpolicy.models.fitted.actions import alternatives_in
from offpolicy.models.fitted.bases import Bumps, Creases
from offpolicy.models.fitted.closeness import Closeness
from offpolicy.models.fitted.coordinates import Coordinates
from offpolicy.models.fitted.decisions import Decisions
from offpolicy.models.fitted.designs import (
    ByAction,
    ByNextState,
    ByRatios,
    Design,
    Functions,
    WithCloseness,
    WithPast,
)
from offpolicy.models.fitted.linear_q import HeldOut, LinearQ
from offpolicy.models.fitted.probes import Probes
from offpolicy.models.fitted.regressions import RewardFits
from offpolicy.models.fitted.thinness import Cells
from offpolicy.models.fitted.transitions import Transitions
from offpolicy.support.arrays import Array, Floats

Kept = TypeVar("Kept")

# A fit takes time with the square of its columns. One that weighs rows by ratios has fewer rows in
# effect, and no actions to tell apart, and gets half as many.
_MOST_COLUMNS, _ROWS_PER_COLUMN = 560, 30
# The next state is worked out for each action that the target may take.
_MOST_ALTERNATIVES = 8
# Coordinates follow the reward, the ending, the return, and a return that fades at this rate.
_SOON = 0.8
# What closeness does may vary with the state, along these.
_FEW_COORDINATES, _FEW_CREASES = 8, 12
_CANDIDATES = 3
_SMOOTH_CREASES = 8


class Form(Enum):
    BY_ACTION = "by action"
    BY_NEXT_STATE = "by next state"
    BY_RATIOS = "by ratios"


class Kind(NamedTuple):
    form: Form
    has_bumps: bool
    """Bumps along the features. Otherwise creases along the slopes, which err in other ways."""
    is_smooth: bool = False
    """It has only a few, and so is steady where rows are thin and noisy."""

    def __str__(self) -> str:
        if self.is_smooth:
            return f"{self.form.value}, smooth"
        return f"{self.form.value}, {'bumps' if self.has_bumps else 'creases'}"


_BY_PREFERENCE = (
    Kind(Form.BY_ACTION, True),
    Kind(Form.BY_NEXT_STATE, False),
    Kind(Form.BY_RATIOS, True),
    Kind(Form.BY_NEXT_STATE, True),
    Kind(Form.BY_RATIOS, False),
    Kind(Form.BY_ACTION, False),
)


def kinds_for(decisions: Decisions, transitions: Transitions, *, has_ratios: bool) -> list[Kind]:
    """The first few that the log and the target allow, and then a smooth one."""
    alternatives = alternatives_in(decisions.target) if decisions.actions else 0
    allowed = {
        Form.BY_ACTION: alternatives > 0,
        Form.BY_NEXT_STATE: 0 < alternatives <= _MOST_ALTERNATIVES and transitions.goes_on.any(),
        Form.BY_RATIOS: has_ratios,
    }
    kinds = [kind for kind in _BY_PREFERENCE if allowed[kind.form]][:_CANDIDATES]
    smooth = Kind(Form.BY_RATIOS if has_ratios else Form.BY_ACTION, False, is_smooth=True)
    return [*kinds, smooth] if kinds else []


@dataclass(frozen=True)
class Candidates:
    """Its methods take any target's decisions. What they keep comes from the logged part alone."""

    transitions: Transitions
    timed: bool
    """The step is an input."""
    seed: int
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    def coordinates(self, decisions: Decisions) -> Coordinates:
        def find(rng: Generator) -> Coordinates:
            rows = self.transitions
            soon = rows.sum_ahead(rows.reward, _SOON * rows.gamma)
            ended = ~(rows.goes_on | rows.unfinished | rows.at_horizon)
            responses = np.column_stack([rows.reward, ended, rows.returns, soon])
            if self.timed:
                return Coordinates.of(decisions.states, decisions.taken, responses, rng)
            states = decisions.states[:, :-1]
            return Coordinates.of(states, decisions.taken, responses, rng).without_step()

        return self._once("coordinates", find)

    def probes(self, decisions: Decisions) -> Probes:
        along = self.coordinates(decisions).along_slopes
        return self._once("probes", lambda rng: Probes.of(decisions, self.transitions, along, rng))

    def cells(self, decisions: Decisions) -> Cells:
        along = self.coordinates(decisions).along_features
        return self._once("cells", lambda rng: Cells.of(decisions, along, rng))

    def fit(
        self,
        kind: Kind,
        decisions: Decisions,
        ratios: Floats | None,
        closeness: Closeness | None,
        past: Array | None = None,
    ) -> tuple[LinearQ, HeldOut]:
        """With `closeness` and the `past` as further inputs."""
        rows = self.transitions
        design = shared = self._once(str(kind), lambda rng: self._design(kind, decisions, rng))
        if closeness is not None and not design.by_ratios:
            design = WithCloseness(design, closeness, self._few_functions(decisions))
        if past is not None:
            design = WithPast(design, past)
        columns, means = linear_q.all_columns(design, decisions)
        weights = ratios if design.by_ratios and ratios is not None else np.ones(len(rows))

        def rewards(_: Generator | None = None) -> RewardFits:
            return RewardFits.of(columns, weights * rows.sample_weight, rows)

        is_shared = design is shared and not design.by_ratios
        fits = self._once(f"{kind}, rewards", rewards) if is_shared else rewards()
        return linear_q.fit(design, columns, means, weights, fits, rows)

    def _few_functions(self, decisions: Decisions) -> Functions:
        along = self.coordinates(decisions).along_slopes[:, :_FEW_COORDINATES]
        make = partial(Functions.at, decisions.states, along, Creases.at, _FEW_CREASES)
        return self._once("few functions", make)

    def _design(self, kind: Kind, decisions: Decisions, rng: Generator) -> Design:
        coordinates = self.coordinates(decisions)
        along = coordinates.along_features if kind.has_bumps else coordinates.along_slopes
        placing = Bumps.at if kind.has_bumps else Creases.at
        width = min(len(self.transitions) // _ROWS_PER_COLUMN, _MOST_COLUMNS)
        if kind.is_smooth:
            functions = Functions.at(decisions.states, along, placing, _SMOOTH_CREASES, rng)
            if kind.form is Form.BY_RATIOS:
                return ByRatios(functions)
            most = max(width // (2 * max(decisions.taken.shape[1], 1)), 1)
            return ByAction(functions, min(1 + along.shape[1], most))
        if kind.form is Form.BY_RATIOS:
            return ByRatios(Functions.at(decisions.states, along, placing, width // 2, rng))
        if kind.form is Form.BY_ACTION:
            return ByAction.at(decisions, along, placing, width, rng)
        return ByNextState.at(decisions, self.probes(decisions).dynamics, placing, width, rng)

    def _once(self, name: str, make: Callable[[Generator], Kept]) -> Kept:
        """Each gets random numbers of its own, so that none depends on what was made before."""
        if name not in self._kept:
            self._kept[name] = make(np.random.default_rng([self.seed, *name.encode()]))
        kept: Kept = self._kept[name]
        return kept
