"""Estimates of a group's weight, where a policy gives only the logged item's probability."""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.models.items.descriptions import Described
from offpolicy.models.items.ridge import CrossFit, Design, counts_elsewhere, cross_fit, held_out
from offpolicy.support.arrays import Floats, Ints, divide, sum_by

# Items with no other row, one, two, or more are rescaled apart: their shares are less well known.
_CLASSES = 4
# Logarithms of one item's probabilities that differ by less than this are one number, rounded.
_ROUNDING = 1e-4
# So many rows must repeat an item to show that its probability never changes.
_REPEATS_TO_SHOW = 20
_LARGEST_LOGARITHM = 200


@dataclass(frozen=True)
class GroupChances:
    """1 / b(group | context), from the behavior's probability of the logged item alone.

    For any u(item), the mean of t = u / b(item | context) over a group's rows in any one context is
    Z / b(group | context), where Z = Σ u over the group. So t / Z stands for the inverse, whether
    or not the log shows the context. It is steadiest where u follows b, so u is fitted to b, by the
    folds that do not hold the row.
    """

    usual: CrossFit | None
    """log u. None where each item has one probability, which is then u."""
    factors: Floats
    """[fold, item]."""
    totals: tuple[Floats, ...]
    """[column][label]: Z."""

    @staticmethod
    def of(
        design: Design, described: Described, log_behavior: Floats
    ) -> tuple["GroupChances", Floats]:
        """And t in these rows, with a mean of 1."""
        assert design.item is not None
        classes = np.minimum(counts_elsewhere(design), _CLASSES - 1).astype(np.int64)
        usual, factors, t = None, np.ones(classes.shape), np.ones(len(log_behavior))
        if not _is_by_item(design.item, log_behavior):
            plain = replace(design, context=design.context[:, :1])
            usual = cross_fit(plain, log_behavior, balance=t)
            t, own = _over(held_out(usual, plain), log_behavior), classes[design.fold, design.item]
            # In proportion to its precision, each class adds the least variance.
            first, second = (sum_by(own, design.weight * each, _CLASSES) for each in (t, t * t))
            by_class = divide(first, second)
            by_class /= np.average(t * by_class[own], weights=design.weight)
            t, factors = t * by_class[own], by_class[classes]
        shares = t * design.weight / design.weight.sum()
        columns = zip(described.labels, described.sizes, strict=True)
        totals = tuple(sum_by(labels, shares, size) for labels, size in columns)
        return GroupChances(usual, factors, totals), t

    def scale(self, fold: int, described: Described, item: Ints, log_behavior: Floats) -> Floats:
        """t, for rows of one fold."""
        if self.usual is None:
            return np.ones(len(item))
        usual = self.usual.fits[fold].predict(described.blocks(), np.ones((len(item), 1)), item)
        return np.asarray(_over(usual, log_behavior) * self.factors[fold, item])


def expected_ratios(design: Design, ratios: Floats) -> CrossFit:
    """E[ρ | context, description], for a target that gives only the logged item's probability."""
    return cross_fit(design, ratios)


def _over(log_usual: Floats, log_behavior: Floats) -> Floats:
    return np.exp(np.clip(log_usual - log_behavior, -_LARGEST_LOGARITHM, _LARGEST_LOGARITHM))


def _is_by_item(item: Ints, log_behavior: Floats) -> bool:
    one = np.zeros(item.max() + 1)
    one[item] = log_behavior
    has_repeats = len(item) - len(np.unique(item)) >= _REPEATS_TO_SHOW
    return has_repeats and bool(np.abs(one[item] - log_behavior).max() < _ROUNDING)
