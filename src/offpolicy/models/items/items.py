"""What all targets and rewards share: the items, their groups, and the rows to fit to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offpolicy.log.catalog import Catalog
from offpolicy.log.log import Log
from offpolicy.log.rows import Rows
from offpolicy.models.features import FeatureCode
from offpolicy.models.items.axes import Axes
from offpolicy.models.items.descriptions import Described, ItemCode
from offpolicy.models.items.ridge import FOLDS, Design
from offpolicy.models.items.table import ItemTable, at
from offpolicy.models.row_weights import row_weights
from offpolicy.scoring.groups import groups
from offpolicy.support.arrays import Floats, Ints, sum_by

# More axes of the context let effects vary in more ways, and cost time in every fit.
_MOST_AXES = 24
# With fewer rows than this to a combination of labels, each column is also weighed by itself.
_ROWS_PER_COMBINATION = 100
# Labels are taken to be drawn at random once they differ from their item's in this share of rows.
# Fewer are items that moved to another group.
_DRAWN_SHARE = 0.1


@dataclass(frozen=True)
class Items:
    code: ItemCode
    table: ItemTable | None
    """None if the log does not name its items."""
    features: FeatureCode
    axes: Axes
    weighed: tuple[int, ...]
    """The labels whose weights multiply to a row's weight."""
    added: tuple[int, ...]
    """Those whose weights' departures from 1 add up to a steadier one."""
    is_drawn: bool
    """An item's group varies from row to row, and only the log tells by what chances."""

    @staticmethod
    def of(
        sample: Log, others: Sequence[Rows], catalog: Catalog | None, features: Sequence[str]
    ) -> "Items":
        """`others` hold a row for each logged item that the sample lacks."""
        has_chances = bool(catalog and catalog.chances)
        listed = [catalog.rows] if catalog else []
        code = ItemCode.of(sample.rows, [*others, *listed], only_labels=has_chances)
        table = (
            ItemTable.of(code, [sample.rows, *others], catalog) if sample.has("action") else None
        )
        is_drawn = table is not None and not has_chances and _is_drawn(code, table, sample)
        is_sparse = len(code.combinations) * _ROWS_PER_COMBINATION > sample.steps
        by_column = len(code.grouping) > 1 and (is_sparse or has_chances)
        added = code.grouping if by_column else (code.group,)
        weighed = added if is_drawn or has_chances else (code.group,)
        contexts = FeatureCode.of(sample, features)
        axes = Axes.of(contexts.matrix(sample), _MOST_AXES)
        return Items(code, table, contexts, axes, weighed, added, is_drawn)

    def context(self, log: Log) -> Floats:
        """[row, context], the first being 1."""
        return np.column_stack([np.ones(log.steps), self.axes(self.features.matrix(log))])

    def logged(self, log: Log) -> Ints | None:
        """Each row's item."""
        return (
            None if self.table is None else self.table.places(log.actions.keys)[log.actions.codes]
        )

    def design(self, sample: Log, seed: int) -> tuple[Design, Described]:
        described = self.code(sample.rows)
        design = Design(
            described.blocks(),
            self.context(sample),
            self.logged(sample),
            0 if self.table is None else len(self.table.keys),
            described.labels[self.code.group],
            groups(sample, sample.block(), seed) % FOLDS,
            row_weights(sample),
        )
        return design, described

    def rows_alike(self, described: Described) -> Floats:
        """[item]: how many of these rows are in its group, by the column where those are fewest."""
        assert self.table is not None
        counts = [sum_by(described.labels[d], None, described.sizes[d]) for d in self.added]
        blocks = [self.table.blocks[1 + column] for column in self.added]
        return np.asarray(np.min([b @ c for b, c in zip(blocks, counts, strict=True)], axis=0))


def _is_drawn(code: ItemCode, table: ItemTable, sample: Log) -> bool:
    item = table.places(sample.actions.keys)[sample.actions.codes]
    rows, group = table.rows[item], code(sample.rows).labels[code.group]
    shares = at(table.blocks[1 + code.group], item, group)
    return bool(((1 - shares) * rows).sum() > _DRAWN_SHARE * (rows - 1).sum())
