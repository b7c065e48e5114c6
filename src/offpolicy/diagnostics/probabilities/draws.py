"""Whether a log's lists were drawn by the scores and the policy that it claims.

Let u be the chance of a better-scoring draw than the logged one, plus a random part of the chance
of its like. If the claim is right, u is uniform from 0 to 1, whatever the scores.
"""

import math
from dataclasses import dataclass

import numpy as np

from offpolicy.diagnostics.probabilities.checks import Checked
from offpolicy.diagnostics.standard_errors import error_of_sum
from offpolicy.diagnostics.verdict import Doubt, Thresholds
from offpolicy.policies.lists.rankers import Ranker
from offpolicy.scoring.groups import GROUPS
from offpolicy.support.arrays import Floats, Ints, divide, sum_by

# u falls into one of these bins. The last ones hold an ε-greedy policy's exploration.
_BINS = 100
_CENTERS = (np.arange(_BINS) + 0.5) / _BINS
# What is tested: a trend, a bend, and the shares of the least likely tenth and hundredth.
_SHAPES = np.stack([_CENTERS, (_CENTERS - 0.5) ** 2, _CENTERS > 0.9, _CENTERS > 0.99], axis=1)
_SHAPES = (_SHAPES - _SHAPES.mean(axis=0)) / _SHAPES.std(axis=0)
# A shape is tested once the log has this many draws for each unit of its largest square.
_DRAWS_TO_TEST = 20
# In standard errors. Over eight tests, the first doubts about one sound log in 500.
_ERRORS = Thresholds(3.7, 4.5)
# Rounded scores move a shape's mean by less than this.
_TOLERANCE = 0.003
_PLACES = ("the first slot", "the later slots")


@dataclass(frozen=True)
class DrawCounts:
    counts: Floats
    """[group, first slot or later, bin]: sample weights."""
    squares: Floats
    """[first slot or later]: their squares."""

    @staticmethod
    def of(behavior: Ranker, group: Ints, seed: int) -> "DrawCounts":
        requests = behavior.requests
        better, alike = behavior.ranks()
        bins = np.minimum((better + alike * requests.uniforms(seed)) * _BINS, _BINS - 1)
        is_later = np.arange(bins.shape[1]) > 0
        cells = (2 * group[:, None] + is_later) * _BINS + bins.astype(np.int64)
        counted = requests.filled * requests.weights[:, None]
        counts = sum_by(cells.ravel(), counted.ravel(), GROUPS * 2 * _BINS)
        squares = sum_by(is_later, requests.weights @ counted, 2)
        return DrawCounts(counts.reshape(GROUPS, 2, _BINS), squares)

    def __add__(self, other: "DrawCounts") -> "DrawCounts":
        return DrawCounts(self.counts + other.counts, self.squares + other.squares)

    def check(self, where: str = "", among: int = 1) -> Checked:
        """`among` is how many such parts of the log are tested."""
        z = np.stack([self._errors(place) for place in range(len(_PLACES))])
        place, shape = np.unravel_index(np.abs(z).argmax(), z.shape)
        worst = abs(z[place, shape])
        alone = math.sqrt(max(worst**2 - 2 * math.log(among), 0.0))
        if alone <= _ERRORS.doubtful:
            return Checked(("calibration",))
        lead = "refutes" if alone > _ERRORS.grave else "casts doubt on"
        fact = "candidates are shown at other rates than their scores imply"
        if z[place, 0]:
            fact = f"low-scoring candidates are shown {'more' if z[place, 0] > 0 else 'less'} often"
            fact += " than it would show them"
        reason = (
            f"The log {lead} the behavior policy as it was given. In {_PLACES[place]}{where}, "
            f"{fact} ({worst:.1f} standard errors). Check its temperature or share, that every "
            "candidate has a row, and that no rule changed the lists after they were drawn."
        )
        return Checked(("calibration",), ("calibration",), (Doubt(alone > _ERRORS.grave, reason),))

    def _errors(self, place: int) -> Floats:
        """For each shape, by how many standard errors its mean is off."""
        counts, squares = self.counts[:, place], self.squares[place]
        by_group, total = counts @ _SHAPES, counts.sum()
        # Clusters may draw alike, which only their spread shows.
        error = np.maximum(error_of_sum(by_group, divide(counts.sum(axis=1), total)), squares**0.5)
        sums = by_group.sum(axis=0)
        z = np.sign(sums) * divide(np.maximum(np.abs(sums) - _TOLERANCE * total, 0.0), error)
        enough = total**2 >= _DRAWS_TO_TEST * squares * np.square(_SHAPES).max(axis=0)
        return np.asarray(z * enough)
