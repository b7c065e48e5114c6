"""Estimates of a group's weight, where a policy gives only the logged item's probability."""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.models.items.descriptions import Described
from offpolicy.models.items.ridge import FOLDS, CrossFit, Design, cross_fit, dots, sum_elsewhere
from offpolicy.support.arrays import Floats, Ints, divide, sum_by

# Items with no other row, one, two, or more are rescaled apart: their shares are less well known.
_CLASSES = 4
# Logarithms of one item's probabilities that differ by less than this are one number, rounded.
_ROUNDING = 1e-4
# So many rows must repeat an item to show that its probability never changes.
_REPEATS_TO_SHOW = 20
_LARGEST_LOGARITHM = 100


@dataclass(frozen=True)
class GroupChances:
    """1 / b(group | context), from the behavior's probability of the logged item alone.

    For any u(item), the mean of t = u / b(item | context) over a group's rows in any one context is
    Z / b(group | context), where Z = Σ u over the group. So t / Z stands for the inverse, whether
    or not the log shows the context. It is steadiest where u follows b, so u is fitted to b, by the
    folds that do not hold the row.

    That fit also tells how b follows the features. Its inverse in place of t is smoother, and right
    only as far as the fit is.
    """

    fit: CrossFit | None
    """Of log b. None where each item has one probability, which is then u."""
    factors: Floats
    """[fold, item]."""
    totals: tuple[Floats, ...]
    """[column][2, label]: Z, for t and for its smooth form."""

    @staticmethod
    def of(
        design: Design, described: Described, log_behavior: Floats
    ) -> tuple["GroupChances", Floats]:
        """And t in these rows, with a mean of 1."""
        assert design.item is not None
        classes = np.minimum(sum_elsewhere(design), _CLASSES - 1).astype(np.int64)
        scales = np.ones((2, len(log_behavior)))
        found = GroupChances(None, np.ones(classes.shape), ())
        if not _is_by_item(design.item, log_behavior):
            found = replace(found, fit=cross_fit(design, log_behavior, balance=scales[0]))
            for fold in range(FOLDS):
                rows = np.flatnonzero(design.fold == fold)
                columns = design.context[rows], design.item[rows], log_behavior[rows]
                scales[:, rows] = found.scales(fold, described.take(rows), *columns)
            # In proportion to its precision, each class adds the least variance.
            t, own = scales[0], classes[design.fold, design.item]
            first, second = (sum_by(own, design.weight * each, _CLASSES) for each in (t, t * t))
            by_class = divide(first, second)
            by_class /= np.average(t * by_class[own], weights=design.weight)
            scales[0], found = t * by_class[own], replace(found, factors=by_class[classes])
        shares = scales * design.weight / design.weight.sum()
        totals = tuple(
            np.array([sum_by(labels, each, size) for each in shares])
            for labels, size in zip(described.labels, described.sizes, strict=True)
        )
        return replace(found, totals=totals), scales[0]

    def scales(
        self, fold: int, described: Described, context: Floats, item: Ints, log_behavior: Floats
    ) -> Floats:
        """[2, row]: t and its smooth form, for rows of one fold."""
        if self.fit is None:
            return np.ones((2, len(item)))
        fit = self.fit.fits[fold]
        effects = fit.base + fit.of_blocks(dict(enumerate(described.blocks())))
        logarithms = (
            effects[:, 0] + fit.own[item] - log_behavior,
            -dots(effects[:, 1:], context[:, 1:]),
        )
        scales = np.exp(np.clip(logarithms, -_LARGEST_LOGARITHM, _LARGEST_LOGARITHM))
        scales[0] *= self.factors[fold, item]
        return np.asarray(scales)


def _is_by_item(item: Ints, log_behavior: Floats) -> bool:
    one = np.zeros(item.max() + 1)
    one[item] = log_behavior
    has_repeats = len(item) - len(np.unique(item)) >= _REPEATS_TO_SHOW
    return has_repeats and bool(np.abs(one[item] - log_behavior).max() < _ROUNDING)
