"""From a log's evidence to checks, each passed, failed or not possible, and their reasons."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import gammaincc

from offpolicy.diagnostics.probabilities.calibration import Miscalibration, Sharpness
from offpolicy.diagnostics.probabilities.cells import MOST_ACTIONS_BY_STEP, STAGE_STARTS, Cells
from offpolicy.diagnostics.probabilities.evidence import Evidence
from offpolicy.diagnostics.probabilities.periods import Periods
from offpolicy.diagnostics.probabilities.rounding import Rounding
from offpolicy.diagnostics.probabilities.spread import Spread, with_clusters
from offpolicy.diagnostics.verdict import Doubt
from offpolicy.kernels.claims import SLICE_SUMS, describe_slices, find_worst
from offpolicy.printing.words import shortened

Name = Literal[
    "actions",
    "calibration",
    "candidates",
    "states",
    "steps",
    "time",
    "segments",
    "rounding",
    "lengths",
]

# The share of sound logs that each test may doubt. Most goes where real faults show first; the
# whole is measured by benchmarks/study_audit.py.
_FALSE_ALARMS: dict[Name, float] = {
    "actions": 0.004,
    "calibration": 0.003,
    "candidates": 0.001,
    "states": 0.002,
    "steps": 0.0005,
    "time": 0.002,
    "segments": 0.002,
}
# A result that is this many times rarer still refutes the log.
_REFUTING = 20
# Counts may be off by this share, as three decimals or half precision leave them.
_TOLERANCE = 0.002
# The test by candidates would see any rounding, harmless or not, so it allows for this much.
_ROUNDED_TOLERANCE = 0.025
# A slice may hold clusters this many times as large as the log's.
_LARGER_CLUSTERS = 3.0
# Each excess has a deviance of mean ½ and variance 1¼; small counts add up to 5% to it.
_POOLED_SHAPE, _POOLED_SCALE = 0.2, 2.5 * 1.05
# Of two cells, the worse says all.
_FEWEST_POOLED = 3
# Time is tested in periods of 1, 4, 16 and 64 of the shortest.
_LONGER_PERIODS = (0, 2, 4, 6)
# The shortest period that holds this share of the evidence is the one to name.
_NEARLY_AS_STRONG = 0.8
# In standard errors. Shifts seldom reach their bound, and half of one lowers 95% coverage to 92%.
_NOTABLE_SHIFT = 0.7
# If most actions are taken this many times too often, b is hardly a probability of acting.
_TIMES_TOO_OFTEN = 1.5
_LONGEST_LABEL = 60


class Result(NamedTuple):
    """Of one test."""

    name: Name
    surprise: float
    """−log p."""
    fact: str = ""
    constant: bool = False
    """The action at fault has one probability."""

    @property
    def strength(self) -> float:
        """Above 0 it is a doubt."""
        return self.surprise + math.log(_FALSE_ALARMS[self.name])


@dataclass(frozen=True)
class Checked:
    tested: tuple[Name, ...] = ()
    failed: tuple[Name, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    notes: tuple[str, ...] = ()


def check(evidence: Evidence, by: str | None = None) -> Checked:
    tests = _Tests.of(evidence)
    results = [*tests.run(by)]
    rounding = tests.rounding()
    failed = sorted((r for r in results if r.strength > 0), key=lambda r: -r.strength)
    doubts = [tests.doubt(result, rounding) for result in _telling(failed)]
    tested, names = [r.name for r in results], [r.name for r in failed]
    notes = []
    if not evidence.continuous:
        tested.append("rounding")
    if rounding is not None:
        said = f"The probabilities are rounded to {rounding.decimals} decimals ({rounding.sign})"
        if rounding.shift < _NOTABLE_SHIFT:
            notes.append(f"{said}, which matters little in a log of this size.")
        else:
            names.append("rounding")
            reason = (
                f"{said}. That could move an estimate by {rounding.shift:.2g} standard errors. "
                "Log them with all their digits, or give the exact policy with --behavior."
            )
            doubts.append(Doubt(False, reason))
    return Checked(tuple(tested), tuple(names), tuple(doubts), tuple(notes))


def _telling(failed: list[Result]) -> list[Result]:
    """A fault of the whole log shows in every slice too, and one of a slice in the whole."""
    of_slices = ("states", "steps", "time", "segments")
    if not failed or failed[0].name not in of_slices:
        return failed[:1]
    of_whole = max((r.strength for r in failed if r.name not in of_slices), default=0.0)
    return [r for r in failed if r.name in of_slices and r.strength >= of_whole]


@dataclass(frozen=True)
class _Tests:
    evidence: Evidence
    whole: Cells | None
    """None if the actions cannot be tested."""
    spread: Spread

    @staticmethod
    def of(evidence: Evidence) -> "_Tests":
        whole, by_cluster = evidence.cells.get("all"), evidence.cells.get("cluster")
        if unnamed := evidence.cells.get("unnamed"):
            return _Tests(evidence, None, _spread(unnamed, None))
        if not whole or ("cluster" in evidence.cells and not by_cluster):
            return _Tests(evidence, None, Spread())
        return _Tests(evidence, whole, _spread(whole, by_cluster))

    def run(self, by: str | None) -> Iterator[Result]:
        evidence, cells = self.evidence, self.evidence.cells
        if candidates := cells.get("candidates"):
            yield self._by_candidates(candidates)
        if calibration := self._calibration():
            yield Result("calibration", *calibration)
        if self.whole is None:
            return
        yield self._counts("actions", self.whole, None)
        if states := cells.get("state"):
            yield self._counts("states", states, lambda state: f"In state {_label(state)}")
        steps = cells.get("step")
        if steps and len(self.whole) < len(steps) and len(self.whole) <= MOST_ACTIONS_BY_STEP:
            yield self._counts("steps", steps, _stage)
        if evidence.periods:
            yield self._by_time(evidence.periods)
        if segments := cells.get("segment"):
            yield self._counts("segments", segments, lambda label: f"Where {by} is {_label(label)}")

    def rounding(self) -> Rounding | None:
        if self.evidence.values is None or not self.evidence.values.rows:
            return None
        cells = self.evidence.cells
        fixed_actions = len(self.whole) if self.whole and "candidates" not in cells else None
        tables = [each for name in ("state", "all") if (each := cells.get(name))]
        return self.evidence.values.rounding(fixed_actions, tables, self.spread.factor)

    def doubt(self, result: Result, rounding: Rounding | None) -> Doubt:
        refuted = result.strength > math.log(_REFUTING)
        lead = "refutes its probabilities" if refuted else "casts doubt on its probabilities"
        odds = "a billion" if result.surprise > math.log(1e9) else f"{_odds(result.surprise):,}"
        chance = f"chance does so in under one log in {odds}"
        cause = self._cause(result, rounding)
        return Doubt(refuted, f"The log {lead}. {result.fact}; {chance}. {cause}")

    def _calibration(self) -> Miscalibration | None:
        """By the strongest test that the log allows."""
        evidence, states = self.evidence, self.evidence.cells.get("state")
        if self.whole is None:
            return self._of_likely_actions()
        if evidence.bins and (of_two := evidence.bins.test(self.spread)):
            return of_two
        if evidence.sharpness:
            return evidence.sharpness.test(self.spread)
        by_state = Sharpness.of_states(states) if states else None
        if by_state is None:
            return self._of_likely_actions()
        # Those states may be only part of the log.
        both = filter(None, [by_state.test(self.spread), self._of_likely_actions()])
        surprise, fact = max(both)
        return Miscalibration(surprise - math.log(2), fact)

    def _of_likely_actions(self) -> Miscalibration | None:
        """A row has at most one action with b above ½, so 1(b > ½) / b has a mean of at most 1."""
        likely = self.evidence.cells.get("likely")
        if not likely or not likely.inverse.any():
            return None
        _, found, ratio, _ = _worst(likely, self.spread, _TOLERANCE, half_unit=1.0)
        often = f"{ratio:.3g} times as often as that allows"
        return Miscalibration(found, f"Actions with a probability above 0.5 are taken {often}")

    def _counts(self, name: Name, cells: Cells, where: Callable[[Any], str] | None) -> Result:
        half_unit = self.evidence.values.half_unit if self.evidence.values else 0.0
        cell, found, ratio, pooled = _worst(cells, self.spread, _TOLERANCE, half_unit)
        result = Result(name, max(found, pooled) - math.log(2) if pooled > 0 else found)
        if result.strength <= 0:
            return result
        place = "" if where is None else where(cells.slices[int(cells.slice[cell])])
        fact, constant = _fact(cells, cell, ratio)
        fact = f"{place}, {fact}" if place else fact[0].upper() + fact[1:]
        if pooled > found:
            fact = f"Many counts are off. {fact}"
        return result._replace(fact=fact, constant=constant)

    def _by_time(self, periods: Periods) -> Result:
        lengths = [periods.joined(periods.exponent + longer) for longer in _LONGER_PERIODS]
        results = [self._counts("time", each.cells, each.described) for each in lengths]
        most = max(result.surprise for result in results)
        telling = (r for r in results if r.fact and r.surprise >= _NEARLY_AS_STRONG * most)
        return next(telling, results[0])._replace(surprise=most - math.log(len(lengths)))

    def _by_candidates(self, cells: Cells) -> Result:
        spread = _spread(cells, self.evidence.cells.get("candidates by cluster"))
        tolerance = _ROUNDED_TOLERANCE if self.evidence.values else _TOLERANCE
        _, found, ratio, _ = _worst(cells, spread, tolerance, half_unit=1.0)
        fact = (
            f"One over the probability averages {ratio:.3g} times the number of candidates, which "
            "it cannot exceed"
        )
        return Result("candidates", found, fact)

    def _cause(self, result: Result, rounding: Rounding | None) -> str:
        bins = self.evidence.bins
        if bins and (action := bins.describes_one_action(self.spread)) is not None:
            fits = (
                f"The column fits the probability of action {_label(action)}, whichever was taken"
            )
            if action == "1" and "0" in bins.by_action:
                return f"{fits}: name it with --column treatment_prob=NAME."
            return f"{fits}: use 1 minus it in the other rows, or give it as treatment_prob."
        if self.whole is not None:
            rows = self.whole.rows
            too_small = self.whole.inverse > _TIMES_TOO_OFTEN * rows.sum()
            if rows[too_small].sum() > rows.sum() / 2 and not result.constant:
                return (
                    "The column may hold a score, such as a predicted click rate, and not the "
                    "chance of choosing the action. A greedy choice has probability 1."
                )
        causes = "the policy that ran is not the one whose probabilities were logged"
        if result.constant:
            causes = "the traffic was split otherwise than logged"
        if rounding is not None:
            causes = f"the probabilities' rounding is to blame, or {causes}"
        if result.name in ("states", "segments"):
            causes += ", or this column was recorded after the action"
        return (
            f"Most likely {causes}, or rows were filtered out after the action. Mend the "
            "probabilities, or restore the rows or give them a sample_weight."
        )


def _spread(whole: Cells, by_cluster: Cells | None) -> Spread:
    weights = describe_slices(whole.slice, whole.sums, np.zeros((1, SLICE_SUMS)))[1]
    return with_clusters(weights, by_cluster) if by_cluster else Spread(weights)


def _worst(
    cells: Cells, spread: Spread, tolerance: float, half_unit: float
) -> tuple[int, float, float, float]:
    """The worst cell, its surprise and ratio; and the surprise of all cells, or 0 if too few."""
    slices = np.zeros((len(cells.slices), SLICE_SUMS))
    total, _ = describe_slices(cells.slice, cells.sums, slices)
    clustering = np.array([spread.clusters, _LARGER_CLUSTERS, spread.freedom])
    cell, found, ratio, deviance, pooled = find_worst(
        cells.slice, cells.sums, slices, total, spread.weights, clustering, tolerance, half_unit
    )
    # Clusters tie cells together, so that their deviances do not add as independent ones do.
    if pooled < _FEWEST_POOLED or spread.clusters > 1 or spread.freedom < math.inf:
        return cell, found, ratio, 0.0
    tail = float(gammaincc(_POOLED_SHAPE * pooled, deviance / _POOLED_SCALE))
    return cell, found, ratio, -math.log(min(max(tail, 1e-300), 0.5))


def _fact(cells: Cells, cell: int, ratio: float) -> tuple[str, bool]:
    """What is wrong with a cell, and whether its action has one probability."""
    of_slice = cells.slice == cells.slice[cell]
    rows, taken = cells.rows[of_slice].sum(), cells.rows[cell]
    if not ratio:
        total = (cells.rows / cells.inverse)[of_slice].sum()
        others = f"{rows:,.0f} rows show no other"
        return f"the actions' probabilities add up to {total:.3g}, yet {others}", True
    action = f"action {_label(cells.actions[int(cells.action[cell])])}"
    if cells.constant[cell]:
        share = f"is taken in {100 * taken / rows:.3g}% of {rows:,.0f} rows"
        return f"{action} has probability {taken / cells.inverse[cell]:.3g}, but {share}", True
    often = f"{ratio:.3g} times as often as its probabilities allow"
    return f"{action} is taken {often}, in {taken:,.0f} of {rows:,.0f} rows", False


def _stage(stage: int) -> str:
    first = STAGE_STARTS[stage]
    if stage == len(STAGE_STARTS) - 1:
        return f"From step {first} on"
    last = STAGE_STARTS[stage + 1] - 1
    return f"At step {first} (the first is 0)" if first == last else f"At steps {first} to {last}"


def _label(label: object) -> str:
    return repr(shortened(label, _LONGEST_LABEL))


def _odds(surprise: float) -> int:
    """1 / p, rounded down to one digit."""
    odds = math.exp(surprise)
    unit = 10 ** int(math.log10(odds))
    return int(odds // unit * unit)
