"""One target's weights over groups and one reward's model, summed over any rows of the log."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offpolicy.kernels.scaled import unscaled
from offpolicy.models.items.descriptions import Block, Described
from offpolicy.models.items.items import Items
from offpolicy.models.items.ridge import FOLDS, CrossFit, dots
from offpolicy.models.items.shares import Shares
from offpolicy.models.items.stand_ins import GroupChances
from offpolicy.models.items.table import at
from offpolicy.policies.propensities import Propensities
from offpolicy.scoring.scored_log import ScoredBlock
from offpolicy.sums.items import ItemFacts, ItemSums, Squares, Streams
from offpolicy.support.arrays import Floats, Ints, divide, sum_by
from offpolicy.support.threads import BLOCK_ROWS, spans

# Larger weights are cut to this, so that their fourth powers are floats.
LARGEST_WEIGHT = 1e60


class _Rows(NamedTuple):
    """Some rows of one fold."""

    fold: int
    numbers: Ints
    """In the log."""
    described: Described
    context: Floats
    item: Ints
    ratio: Floats
    sample_weight: Floats


class _Found(NamedTuple):
    """Each is by row."""

    base: Floats
    q: Floats
    of_item: Floats
    """As q, for the item's mean description."""
    own: Floats
    known: Floats
    gain: Floats
    own_gain: Floats
    weight: Floats
    steady: Floats
    smooth: Floats
    unlisted: Floats


@dataclass(frozen=True)
class Weigher:
    items: Items
    rewards: CrossFit
    stand_in: GroupChances | CrossFit | None
    """For the behavior's probabilities of groups, or for the whole weight. None if it is exact."""
    facts: ItemFacts

    def __call__(self, block: ScoredBlock) -> ItemSums:
        scored, table = block.scored, self.items.table
        target = behavior = None
        if not isinstance(self.stand_in, CrossFit):
            target = self._shares(scored.target)
            behavior = None if self.stand_in else self._shares(scored.behavior)
        ratio = np.minimum(unscaled(block.ratio, block.levels), LARGEST_WEIGHT)
        at_once = min(
            (each.rows_at_once for each in (target, behavior) if each), default=BLOCK_ROWS
        )
        columns = np.empty((len(_Found._fields), len(ratio)))
        demand = np.zeros(0 if target is None else len(target.item))
        for places, rows in self._pieces(block, ratio, at_once):
            if target is None:
                columns[:, places] = self._by_ratios(rows)
            else:
                columns[:, places], asked = self._by_shares(
                    rows, target, behavior or scored.behavior
                )
                demand += asked
        if target is not None and table is not None:
            demand = sum_by(target.item, demand, len(table.keys) + 1)
        return _summed(self.facts, block, _Found(*columns), ratio, demand)

    def _shares(self, policy: Propensities) -> Shares:
        assert policy.distribution is not None and self.items.table is not None
        return Shares.of(policy.distribution(), self.items.table)

    def _pieces(self, block: ScoredBlock, ratio: Floats, most: int) -> Iterator[tuple[Ints, _Rows]]:
        log, numbers = block.scored.log, np.r_[block.rows]
        if len(numbers) < log.steps:
            log = log.take(numbers)
        described, context, item = (
            self.items.code(log.rows),
            self.items.context(log),
            self.items.logged(log),
        )
        item = np.full(len(numbers), -1) if item is None else item
        for fold in range(FOLDS):
            held = np.flatnonzero(block.group % FOLDS == fold)
            for span in spans(len(held), most):
                own = held[span]
                columns = context[own], item[own], ratio[own], block.sample_weight[own]
                yield own, _Rows(fold, numbers[own], described.take(own), *columns)

    def _modelled(self, rows: _Rows) -> tuple[Floats, Floats, Floats]:
        """The base, q, and the item's own effect."""
        fit = self.rewards.fits[rows.fold]
        q = fit.predict(rows.described.blocks(), rows.context, rows.item)
        return rows.context @ fit.base, q, fit.own[rows.item]

    def _by_ratios(self, rows: _Rows) -> _Found:
        assert isinstance(self.stand_in, CrossFit)
        (base, q, own), ratio = self._modelled(rows), rows.ratio
        fit = self.stand_in.fits[rows.fold]
        weight = np.maximum(fit.predict(rows.described.blocks(), rows.context, rows.item), 0.0)
        return _Found(
            base, q, q, own, ratio, ratio * (q - base), ratio * own, weight, weight, weight, 0 * q
        )

    def _by_shares(
        self, rows: _Rows, target: Shares, behavior: Shares | Propensities
    ) -> tuple[_Found, Floats]:
        """And the target's total probability of each of its keys."""
        assert self.items.table is not None
        fit, lines = self.rewards.fits[rows.fold], target.at(rows.numbers)
        weighed = {1 + column for column in (*self.items.weighed, *self.items.added)}
        needed = weighed.union(number for number, each in enumerate(fit.shared) if each.any())
        means = {number: lines.probs @ target.blocks[number] for number in needed}
        own_gain, known = lines.mean(fit.own[target.item]), lines.mean(target.is_known)
        gain = dots(fit.of_blocks(means)[lines.line], rows.context) + own_gain
        logged = {number: self.items.table.blocks[number][rows.item] for number in needed}
        base, q, own = self._modelled(rows)
        of_item = base + dots(fit.of_blocks(logged), rows.context) + own

        wanted = {
            number: _of_own_label(means[number], lines.line, rows, number) for number in weighed
        }
        scale, offered, offered_known = self._offered(rows, behavior, weighed)
        ratios = {number - 1: divide(wanted[number], offered[number], np.nan) for number in weighed}
        product = scale * np.prod([ratios[column] for column in self.items.weighed], axis=0)
        even = divide(known, offered_known)
        added = scale * (even + sum(ratios[column] - even for column in self.items.added))
        # A label that the table never gives this item has no group to go by.
        weight, steady, smooth = (
            np.minimum(np.where(np.isnan(each), rows.ratio, each), LARGEST_WEIGHT)
            for each in (product[0], added[0], added[-1])
        )
        unlisted = 2 - known - offered_known
        found = _Found(
            base, q, of_item, own, known, gain, own_gain, weight, steady, smooth, unlisted
        )
        return found, lines.total(rows.sample_weight)

    def _offered(
        self, rows: _Rows, behavior: Shares | Propensities, blocks: set[int]
    ) -> tuple[Floats, dict[int, Floats], Floats]:
        """[form, row]: a factor, and the behavior's probability of the row's labels. The last form
        is the smoothest. Then [row], its probability of the known items."""
        ones = np.ones(len(rows.item))
        if isinstance(behavior, Shares):
            lines = behavior.at(rows.numbers)
            means = {number: lines.probs @ behavior.blocks[number] for number in blocks}
            offered = {n: _of_own_label(mean, lines.line, rows, n) for n, mean in means.items()}
            return ones[None], offered, lines.mean(behavior.is_known)
        chances = self.stand_in
        assert isinstance(chances, GroupChances)
        logarithms = behavior.logarithms(rows.numbers)
        scales = chances.scales(rows.fold, rows.described, rows.context, rows.item, logarithms)
        labels = rows.described.labels
        return scales, {n: chances.totals[n - 1][:, labels[n - 1]] for n in blocks}, ones


def _of_own_label(by_line: Block, line: Ints, rows: _Rows, block: int) -> Floats:
    return at(by_line, line, rows.described.labels[block - 1])


def _summed(
    facts: ItemFacts, block: ScoredBlock, found: _Found, ratio: Floats, demand: Floats
) -> ItemSums:
    weight, steady, size = found.weight, found.steady, block.sample_weight
    residual = block.reward - found.q
    streams = Streams(
        base=found.base,
        known=found.known,
        gain=found.gain,
        own_gain=found.own_gain - steady * found.own,
        weight=weight,
        weighted_reward=weight * block.reward,
        weighted_residual=weight * residual,
        steady=steady,
        steady_residual=steady * residual,
        smooth=found.smooth,
        smooth_residual=found.smooth * residual,
        ratio=ratio,
        ratio_residual=ratio * (block.reward - found.of_item),
        known_base=found.known * found.base,
        steady_base=steady * found.base,
        ratio_base=ratio * found.base,
    )
    weight, steady, ratio = size * weight, size * steady, size * ratio
    squares = Squares(
        weight=float(weight @ weight),
        steady=float(steady @ steady),
        ratio=float(ratio @ ratio),
        steady_by_ratio=float(steady @ ratio),
        residual=float(size @ (block.reward - found.of_item) ** 2),
        gain=float(size @ (found.q - found.base) ** 2),
    )
    heaviest = np.array([weight.max(), steady.max()])
    unlisted = float(size @ found.unlisted)
    return ItemSums(
        facts, Streams(*map(block.by_group, streams)), squares, heaviest, demand, unlisted
    )
