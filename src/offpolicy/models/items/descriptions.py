"""The item columns of any rows as labels, numbers and groups, by a code that is settled once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import polars as pl
from scipy import sparse

from offpolicy.log import cells
from offpolicy.log.gaps import labels_with_gaps
from offpolicy.log.labels import Labels, encode, positions, stacked
from offpolicy.log.rows import Rows
from offpolicy.models.feature_kinds import Categories, Kind, kind_of, with_gaps_as_nan
from offpolicy.models.items.axes import Axes
from offpolicy.support.arrays import Array, Floats, Index, Ints

Block = Array | sparse.csr_array
"""[row, column]: one kind of thing that is known of items."""

# A feature of whole numbers is a label if it takes no more values than this, as codes do.
_MOST_CODES = 32
# More axes follow an embedding more closely, and cost time in every fit.
_MOST_AXES = 32
# Numbers make √rows / this many groups. More leave less to the model, and make heavier weights.
_ROOT_ROWS_PER_GROUP = 3
# So many rows place the groups' centers, which stop moving at this gain in distance.
_CLUSTERED_ROWS, _SETTLED = 5_000, 1e-3
# In a cluster's eyes, two labels are √2 times this many standard deviations apart. More keeps
# labels apart at the cost of the numbers.
_LABEL_DISTANCE = 2.0
_MIXER = np.int64(0x2545F4914F6CDD1D)


@dataclass(frozen=True)
class Described:
    """Each array is by row."""

    numbers: Floats
    labels: tuple[Ints, ...]
    """By column, and then the group where that is not one column."""
    sizes: tuple[int, ...]

    def take(self, rows: Index) -> "Described":
        return Described(self.numbers[rows], tuple(each[rows] for each in self.labels), self.sizes)

    def blocks(self) -> list[Block]:
        return [self.numbers, *map(indicators, self.labels, self.sizes)]


@dataclass(frozen=True)
class LabelColumn:
    name: str
    known: pl.Series
    """Any other label has the code after these."""
    may_be_empty: bool

    @staticmethod
    def of(name: str, sources: Sequence[Rows], *, may_be_empty: bool) -> "LabelColumn":
        seen = stacked([_labels(rows, name, may_be_empty).seen for rows in sources])
        return LabelColumn(name, encode(seen)[1].cast(seen.dtype).sort(), may_be_empty)

    @property
    def has_few_labels(self) -> bool:
        return len(self.known) <= _MOST_CODES

    def codes(self, rows: Rows) -> Ints:
        labels = _labels(rows, self.name, self.may_be_empty)
        found = positions(labels.keys, self.known)
        return np.asarray(np.where(found < 0, len(self.known), found)[labels.codes])


@dataclass(frozen=True)
class ItemCode:
    columns: tuple[LabelColumn, ...]
    grouping: tuple[int, ...]
    """The columns whose labels make a group. None do where groups are clusters of the numbers."""
    kinds: tuple[tuple[str, Kind], ...]
    """The columns of numbers."""
    axes: Axes
    combinations: Ints
    """The sorted keys of the groups, where several columns make one."""
    centers: Floats

    @staticmethod
    def of(logged: Rows, others: Sequence[Rows], *, only_labels: bool) -> "ItemCode":
        """From logged rows, and from rows for the items that those lack."""
        roles, sources = logged.layout.roles, [logged, *others]
        groups = roles.get("item_group", ())
        features = [name for name in roles.get("item_features", ()) if name not in groups]
        kinds = () if only_labels else tuple(_numeric(logged, features))
        labels = [name for name in (*groups, *features) if name not in dict(kinds)]
        columns = tuple(
            LabelColumn.of(name, sources, may_be_empty=name not in groups) for name in labels
        )
        raw = _numbers(logged, kinds)
        axes = Axes.of(raw, _MOST_AXES)
        is_clustered = not groups and (axes.directions.size > 0 or not labels)
        grouping = tuple(range(0 if is_clustered else len(groups) or len(labels)))
        code = ItemCode(columns, grouping, kinds, axes, np.zeros(0, np.int64), np.zeros((1, 0)))
        if is_clustered:
            labelled = [column.codes(logged) for column in columns]
            return replace(code, centers=_centers(code._points(axes(raw), labelled)))
        if len(grouping) == 1:
            return code
        keys = [_key([columns[each].codes(rows) for each in grouping]) for rows in sources]
        return replace(code, combinations=np.unique(np.concatenate(keys)))

    @property
    def group(self) -> int:
        """Which of a description's labels is the group."""
        return 0 if len(self.grouping) == 1 else len(self.columns)

    def __call__(self, rows: Rows) -> Described:
        numbers = self.axes(_numbers(rows, self.kinds))
        labels = [column.codes(rows) for column in self.columns]
        sizes = [len(column.known) + 1 for column in self.columns]
        if not self.grouping:
            labels.append(_nearest(self._points(numbers, labels), self.centers))
            sizes.append(len(self.centers))
        elif len(self.grouping) > 1:
            keys, count = _key([labels[each] for each in self.grouping]), len(self.combinations)
            place = np.searchsorted(self.combinations, keys)
            labels.append(np.where(self.combinations[place % count] == keys, place, count))
            sizes.append(count + 1)
        return Described(numbers, tuple(labels), tuple(sizes))

    @property
    def clustered(self) -> list[str]:
        """The columns by which clusters are formed."""
        few = [column.name for column in self.columns if column.has_few_labels]
        return [*few, *(name for name, _ in self.kinds)]

    def _points(self, numbers: Floats, labels: Sequence[Ints]) -> Floats:
        """What is clustered: the numbers, and the columns that have few labels."""
        marks = [
            _LABEL_DISTANCE * (codes[:, None] == np.arange(len(column.known)))
            for column, codes in zip(self.columns, labels, strict=True)
            if column.has_few_labels
        ]
        return np.hstack([numbers, *marks]) if marks else numbers


def indicators(codes: Ints, size: int, values: Floats | None = None) -> sparse.csr_array:
    """[row, code]: 1, or the row's value, at its own code."""
    entries = np.ones(len(codes)) if values is None else values
    return sparse.csr_array((entries, codes, np.arange(len(codes) + 1)), shape=(len(codes), size))


def _labels(rows: Rows, name: str, may_be_empty: bool) -> Labels:
    return rows.read(name, labels_with_gaps if may_be_empty else Labels.of)


def _numeric(rows: Rows, names: Sequence[str]) -> list[tuple[str, Kind]]:
    kinds = [(name, kind_of(rows.column(name), rows.layout)) for name in names]
    return [
        (name, kind)
        for name, kind in kinds
        if not isinstance(kind, Categories) and not _is_code(rows.column(name))
    ]


def _is_code(column: pl.Series) -> bool:
    if column.dtype.is_nested() or column.n_unique() > _MOST_CODES:
        return False
    values = cells.natural(column).drop_nulls()
    if values.dtype.is_float():
        return bool((values == values.floor()).all())
    return values.dtype.is_integer() or values.dtype == pl.Boolean


def _numbers(rows: Rows, kinds: Sequence[tuple[str, Kind]]) -> Floats:
    columns = [
        with_gaps_as_nan(each) for name, kind in kinds for each in rows.read(name, kind.read)
    ]
    return np.array(columns, np.float64).reshape(len(columns), len(rows)).T


def _key(labels: Sequence[Ints]) -> Ints:
    """A hash of each row's labels."""
    return reduce(lambda key, codes: (key ^ (key >> 29)) * _MIXER + codes, labels)


def _centers(points: Floats) -> Floats:
    if not points.size:
        return np.zeros((1, 0))
    from scipy.cluster.vq import kmeans

    count = math.ceil(math.sqrt(len(points)) / _ROOT_ROWS_PER_GROUP)
    points = points[:: math.ceil(len(points) / _CLUSTERED_ROWS)]
    start = np.unique(points[:: max(len(points) // count, 1)][:count], axis=0)
    return start if len(start) == 1 else np.asarray(kmeans(points, start, thresh=_SETTLED)[0])


def _nearest(points: Floats, centers: Floats) -> Ints:
    if len(centers) == 1:
        return np.zeros(len(points), np.int64)
    from scipy.cluster.vq import vq

    return np.asarray(vq(points, centers, check_finite=False)[0], np.int64)
