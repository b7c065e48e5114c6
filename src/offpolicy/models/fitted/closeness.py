"""How like the target's own choice an action is.

A good target often acts on structure that is too fine for a fixed basis, such as a narrow band of
doses, or the one right action among many. As an input of Q, closeness brings that structure along.
"""

from dataclasses import dataclass

import numpy as np

from offpolicy.models.fitted.actions import lines_of
from offpolicy.models.fitted.decisions import Decisions
from offpolicy.support.arrays import Array, Floats

# Of Gaussian kernels, in units of how far logged continuous actions lie from the target's.
_WIDTHS = np.array([0.7, 0.35, 0.18])


@dataclass(frozen=True)
class Closeness:
    """The target's probability of a label; kernels around a continuous action."""

    spread: Floats | None
    """[part]. None for labels."""

    @staticmethod
    def of(decisions: Decisions) -> "Closeness":
        if decisions.target.draws is None:
            return Closeness(None)
        gaps = decisions.log.action_vectors[:, None] - decisions.target.draws()
        spread = np.sqrt(np.square(gaps).mean(axis=(0, 1)))
        return Closeness(np.where(spread, spread, 1.0))

    def taken(self, decisions: Decisions) -> Array:
        """[row, measure], of the logged action."""
        if self.spread is None:
            return decisions.target.probabilities(decisions.rows)[:, None].astype(np.float32)
        return self._kernels(decisions.log.action_vectors[decisions.rows], _draws(decisions))

    def expected(self, decisions: Decisions) -> Array:
        """Its mean over the target's actions."""
        if self.spread is None:
            assert decisions.target.distribution is not None
            lines, line = lines_of(decisions.target.distribution(), decisions.rows)
            return np.asarray(lines.power(2).sum(axis=1)[line, None], np.float32)
        draws = _draws(decisions)
        return np.asarray(np.mean([self._kernels(each, draws) for each in draws.swapaxes(0, 1)], 0))

    def _kernels(self, actions: Floats, draws: Floats) -> Array:
        assert self.spread is not None
        distances = np.square((actions[:, None] - draws) / self.spread).mean(axis=2)
        kernels = np.exp(-distances[..., None] / (2 * _WIDTHS**2))
        return np.asarray(kernels.mean(axis=1), np.float32)


def _draws(decisions: Decisions) -> Floats:
    assert decisions.target.draws is not None
    return decisions.target.draws()[decisions.rows]
