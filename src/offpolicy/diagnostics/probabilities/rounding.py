"""Rounded probabilities: telling them from exact ones, and how far they could move an answer."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offpolicy.diagnostics.probabilities.cells import Cells, Claims
from offpolicy.kernels.claims import GRID, tally_values
from offpolicy.log.log import Block
from offpolicy.sums.accumulator import merged
from offpolicy.support.arrays import Floats, Ints, frozen, sum_by
from offpolicy.support.threads import in_threads

# So many values on one grid are a model's output. People choose fewer.
_MANY_VALUES = 20
# Probabilities that do not add up show rounding once an action that made up the gap would have
# been taken this many times. Below it, the gap may be a rare action.
_EXPECTED_ROWS = 7.0


class Rounding(NamedTuple):
    decimals: int
    sign: str
    """What shows it."""
    shift: float
    """How far it could move an estimate, in standard errors."""


@dataclass(frozen=True)
class Values:
    """The rows with each probability, where all have at most four decimals."""

    rows: dict[int, float]
    """By the probability times GRID."""

    @staticmethod
    def of(claims: Claims, cells: Cells | None) -> "Values | None":
        """`cells` are of the same rows. If each has one probability, no pass is needed."""
        first = float(claims.prob(slice(0, 1))[0]) * GRID
        if abs(first - round(first)) > 0.01:  # This spares most logs the pass.
            return None

        def tallied(starts: Ints, prob: Floats, weights: Floats) -> Floats | None:
            rows = np.zeros(GRID + 1)
            return rows if tally_values(starts, prob, weights, rows) else None

        def of_block(make: Callable[[], Block]) -> Floats | None:
            starts, prob, _, weights = claims.of_block(make())
            return tallied(starts, prob, weights)

        pieces: Iterable[Floats | None]
        if cells is not None and cells.constant.all():
            starts = frozen(np.arange(len(cells) + 1), np.int64)
            pieces = [tallied(starts, frozen(cells.rows / cells.inverse), frozen(cells.rows))]
        else:
            pieces = in_threads(of_block, claims.log.blocks())
        total = None
        for rows in pieces:
            if rows is None:
                return None
            total = rows if total is None else total + rows
        assert total is not None
        values = np.flatnonzero(total > 0)
        return Values(dict(zip(values.tolist(), total[values].tolist(), strict=True)))

    def __add__(self, other: "Values") -> "Values":
        return Values(merged(self.rows, other.rows))

    @property
    def unit(self) -> int:
        """Of the last decimal. Values such as 0.5 are taken to have two."""
        return min(map(_unit, self.rows), default=1)

    @property
    def half_unit(self) -> float:
        """The most that rounding can have changed a probability."""
        return self.unit / GRID / 2

    def rounding(self, actions: int | None, tables: list[Cells], factor: float) -> Rounding | None:
        """`tables` are slices in which each action may have one probability; `factor` is how many
        of the counted rows make an independent one. `actions` is how many every row has."""
        sign, adds_up = None, False
        for cells in tables:
            sign, adds_up = self._slice_sums(cells, factor)
            if sign or adds_up:
                break
        if adds_up and not sign:
            return None
        many = len(self.rows) >= _MANY_VALUES
        if not sign and not many:
            sign = self._uneven_values(actions, factor)
        if not sign and not many:
            return None

        # Errors ε in the probabilities move an estimate by at most √Σε² standard errors.
        errors = self.half_unit * GRID / np.array([*self.rows], np.float64)
        if sign:  # One error for each value. They partly cancel, and a common one changes nothing.
            squares = errors**2 / 3 * min(len(errors) - 1, 2 / len(errors))
        else:  # Each value stands for a range of true ones, whose errors cancel to first order.
            squares = (errors**2 / 3) ** 2
            sign = f"{len(self.rows):,} different values have no more"
        shift = math.sqrt(squares @ np.array([*self.rows.values()]) / factor)
        return Rounding(round(math.log10(GRID / self.unit)), sign, shift)

    def _slice_sums(self, cells: Cells, factor: float) -> tuple[str | None, bool]:
        """A sum that is nearly 1, if there is one; and whether constant values add up to 1."""
        rows, inverse = cells.rows, cells.inverse
        if not cells.constant.all():
            return None, False
        gaps = sum_by(cells.slice, rows / inverse) - 1
        off = np.abs(gaps) > self.half_unit
        near = np.abs(gaps) <= sum_by(cells.slice, None) * self.half_unit + 1e-6
        # With several rare actions unseen, a gap is there by chance in one slice or another.
        needed = (_EXPECTED_ROWS + math.log(len(gaps))) * factor
        # Among many items, a gap may be many unseen ones, each as rare as the rarest seen.
        rarest = -gaps
        np.minimum.at(rarest, cells.slice, rows / inverse)
        sure = (gaps > 0) | (sum_by(cells.slice, rows) * rarest >= needed)
        if (found := off & near & sure).any():
            total = 1 + gaps[found][np.abs(gaps[found]).argmax()]
            return f"those of all actions add up to {total:.4g}", False
        return None, bool((gaps <= self.half_unit).all() and not off.all())

    def _uneven_values(self, actions: int | None, factor: float) -> str | None:
        """A common value that the others bring near to 1, but never to 1."""
        values, unit = sorted(self.rows, reverse=True), self.unit
        if actions and len(values) == 2 and values[0] > GRID / 2:  # ε-greedy
            total = values[0] + (actions - 1) * values[1]
            slack = (_unit(values[0]) + (actions - 1) * unit) / 2
            unexplained = self.rows[values[0]] * (1 - total / GRID) >= _EXPECTED_ROWS * factor
            if abs(total - GRID) <= slack and (total > GRID or unexplained):
                return _sum_sign(values[0], total)
        sums, within = 1, (1 << 2 * GRID) - 1  # Bit i says whether some values add up to i.
        for value in values:
            step = value
            while step < 2 * GRID:
                sums, step = (sums | sums << step) & within, 2 * step
        for value in values:
            if sums >> (GRID - value) & 1:
                continue
            others = actions - 1 if actions else (GRID - value) // values[-1] + 1
            slack = min((_unit(value) + others * unit) // 2, GRID // 20)
            for gap in range(unit, slack + 1, unit):
                if self.rows[value] * gap / GRID < _EXPECTED_ROWS * factor:
                    continue
                for total in (GRID - gap, GRID + gap):
                    if total >= value and sums >> (total - value) & 1:
                        return _sum_sign(value, total)
        return None


def _unit(value: int) -> int:
    return next(unit for unit in (100, 10, 1) if value % unit == 0)


def _sum_sign(value: int, total: int) -> str:
    return f"{value / GRID:g} and those of the other actions add up to {total / GRID:g}"
