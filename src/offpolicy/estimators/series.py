"""Sums of the form u + Au + A²u + ... for a sparse A: values and occupancies of Markov chains."""

from typing import NamedTuple

import numpy as np

from offpolicy.kernels.model import iterate
from offpolicy.support.arrays import Floats, Ints, frozen

OPEN = 1 << 60  # As a number of terms: all of them.


class Unsettled(Exception):
    """A series diverges, or did not settle within the sweeps allowed."""


class Operator(NamedTuple):
    """A[row, column] = weight, plus the outer product of `hub`'s two rows."""

    row: Ints
    column: Ints
    weight: Floats
    hub: Floats
    most_sweeps: int

    def transposed(self) -> "Operator":
        return self._replace(row=self.column, column=self.row, hub=self.hub[::-1].copy())

    def sums(
        self, first: Floats, terms: Ints, tolerance: float, *, roughly: bool = False
    ) -> Floats:
        """[len(terms), state]: the sum of each ascending number of terms, starting with `first`.

        With `roughly`, a series that does not settle is summed as far as the sweeps go.
        """
        totals, work = np.empty((len(terms), len(first))), np.array([first] * 3)
        edges = frozen(self.row, np.int64), frozen(self.column, np.int64), frozen(self.weight)
        wanted = np.minimum(terms, self.most_sweeps)
        done, factor = iterate(*edges, self.hub, tolerance, wanted, totals, work)
        if not (left := terms > done).any():
            return totals
        if np.isnan(factor) or (factor > 1 - 1e-9 and terms[-1] == OPEN):
            if not roughly:
                raise Unsettled
            factor = 0.0
        # The remaining terms are a geometric series.
        more = (terms[left] - done).astype(np.float64)
        rest = more if factor > 1 - 1e-12 else factor * (1 - factor**more) / (1 - factor)
        totals[left] = work[0] + rest[:, None] * work[1]
        return totals
