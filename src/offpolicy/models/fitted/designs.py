"""Three forms of Q, each a weighted sum of columns that are fixed before Q is fitted."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from numpy.random import Generator

from offpolicy.models.fitted.bases import Basis, Placing, products, with_lines
from offpolicy.models.fitted.closeness import Closeness
from offpolicy.models.fitted.decisions import Decisions
from offpolicy.support.arrays import Array

# Actions' differences from their mean are taken to be this large beside it, which shrinks them.
_CONTRAST_SCALE = 0.7
# However many actions there are, this share of the columns describes the state alone.
_LEAST_SHARE_FOR_STATE = 0.2
# The share of the columns through which actions matter other than by the next state.
_SHARE_FOR_DIRECT_EFFECTS = 0.2
# The past may change the effects of this many contrasts, which are those of the commonest actions.
_CONTRASTS_WITH_PAST = 4


class Design(Protocol):
    @property
    def by_ratios(self) -> bool:
        """Whether it ignores the action, so that rows must be weighted by their ratios."""
        ...

    def columns(self, decisions: Decisions) -> tuple[Array, Array]:
        """[row, column] for the logged action, and their mean over the target's actions."""
        ...


@dataclass(frozen=True)
class Functions:
    """Of a state: a constant, its coordinates, and a basis in those."""

    coordinates: Array
    basis: Basis

    @staticmethod
    def at(
        states: Array, coordinates: Array, placing: Placing, count: int, rng: Generator
    ) -> "Functions":
        return Functions(coordinates, placing(states @ coordinates, max(count, 2), rng))

    def __call__(self, states: Array) -> Array:
        points = states @ self.coordinates
        return with_lines(points, self.basis(points))


@dataclass(frozen=True)
class ByAction:
    """Q(s, a) = f(s) + Σ_c contrast_c(a) f_c(s): a function for each action."""

    functions: Functions
    for_each_contrast: int
    """How many of the functions each contrast multiplies: all, or the constant and the lines."""
    by_ratios: ClassVar[bool] = False

    @staticmethod
    def at(
        decisions: Decisions, coordinates: Array, placing: Placing, width: int, rng: Generator
    ) -> "ByAction":
        contrasts, lines = decisions.taken.shape[1], 1 + coordinates.shape[1]
        each = width // (1 + contrasts)
        if each < _LEAST_SHARE_FOR_STATE * width:
            each = min(max(width // (2 * contrasts), 1), lines)
            count = width - each * contrasts
        else:
            count, each = each, each + lines
        return ByAction(Functions.at(decisions.states, coordinates, placing, count, rng), each)

    def columns(self, decisions: Decisions) -> tuple[Array, Array]:
        functions = self.functions(decisions.states)
        return self.of(functions, decisions.taken), self.of(functions, decisions.expected)

    def of(self, functions: Array, contrasts: Array) -> Array:
        varying = products(_CONTRAST_SCALE * contrasts, functions[:, : self.for_each_contrast])
        return np.column_stack([functions, varying])


@dataclass(frozen=True)
class Dynamics:
    """A regression of the change of coordinates, the reward and the ending on state and action."""

    design: ByAction
    coefficients: Array
    """[column, response]."""

    def predict(self, states: Array) -> tuple[Array, Array]:
        """[row, response] for an average action, and each contrast's [row, contrast, response].

        The first responses are the next state's coordinates.
        """
        functions, coordinates = self.design.functions(states), self.design.functions.coordinates
        count, responses = functions.shape[1], self.coefficients.shape[1]
        average = functions @ self.coefficients[:count]
        average[:, : coordinates.shape[1]] += states @ coordinates
        varying = functions[:, : self.design.for_each_contrast]
        slopes = _CONTRAST_SCALE * self.coefficients[count:].reshape(
            -1, varying.shape[1], responses
        )
        return average, (varying @ slopes).transpose(1, 0, 2)


@dataclass(frozen=True)
class ByNextState:
    """Q(s, a) = f(the expected next state) + a little of `ByAction`.

    All actions share one function, which suits physics and stocks, where they are steps in space.
    """

    dynamics: Dynamics
    basis: Basis
    for_each_contrast: int
    by_ratios: ClassVar[bool] = False

    @staticmethod
    def at(
        decisions: Decisions, dynamics: Dynamics, placing: Placing, width: int, rng: Generator
    ) -> "ByNextState":
        coordinates = dynamics.design.functions.coordinates
        direct = int(_SHARE_FOR_DIRECT_EFFECTS * width)
        basis = placing(decisions.states @ coordinates, max(width - direct, 2), rng)
        return ByNextState(dynamics, basis, max(direct // max(decisions.taken.shape[1], 1), 1))

    def columns(self, decisions: Decisions) -> tuple[Array, Array]:
        points = decisions.states @ self.dynamics.design.functions.coordinates
        lines = with_lines(points)[:, : self.for_each_contrast]
        average, effects = self.dynamics.predict(decisions.states)

        def at(rows: Array | slice, contrasts: Array) -> Array:
            ahead = average[rows] + np.einsum("rc,rcp->rp", contrasts, effects[rows])
            functions = self.basis(ahead[:, : points.shape[1]])
            return with_lines(ahead, functions, products(contrasts, lines[rows]))

        logged = at(slice(None), decisions.taken)
        mean = np.zeros_like(logged)
        for contrasts, prob in decisions.alternatives():
            rows = slice(None) if prob.all() else np.flatnonzero(prob)
            if prob.any():
                mean[rows] += prob[rows, None].astype(np.float32) * at(rows, contrasts[rows])
        return logged, mean


@dataclass(frozen=True)
class ByRatios:
    """V(s) = f(s), fitted to rows weighted by their ratios. It assumes nothing about actions."""

    functions: Functions
    by_ratios: ClassVar[bool] = True

    def columns(self, decisions: Decisions) -> tuple[Array, Array]:
        functions = self.functions(decisions.states)
        return functions, functions


@dataclass(frozen=True)
class WithCloseness:
    """Another design of actions, and a few functions of the state times each closeness."""

    design: Design
    closeness: Closeness
    functions: Functions
    by_ratios: ClassVar[bool] = False

    def columns(self, decisions: Decisions) -> tuple[Array, Array]:
        logged, mean = self.design.columns(decisions)
        functions = self.functions(decisions.states)
        return (
            np.column_stack([logged, products(self.closeness.taken(decisions), functions)]),
            np.column_stack([mean, products(self.closeness.expected(decisions), functions)]),
        )


@dataclass(frozen=True)
class WithPast:
    """Another design, and summaries of each episode so far. For the fitted rows alone."""

    design: Design
    past: Array

    @property
    def by_ratios(self) -> bool:
        return self.design.by_ratios

    def columns(self, decisions: Decisions) -> tuple[Array, Array]:
        logged, mean = self.design.columns(decisions)
        past = self.past[decisions.rows]
        if self.by_ratios:
            return (both := np.column_stack([logged, past])), both
        few = slice(_CONTRASTS_WITH_PAST)
        return (
            np.column_stack([logged, past, products(decisions.taken[:, few], past)]),
            np.column_stack([mean, past, products(decisions.expected[:, few], past)]),
        )
