"""Feature columns as a matrix of numbers, with the same row for a row in any part of a log."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from offpolicy.log import cells
from offpolicy.log.feature_names import feature_names
from offpolicy.log.log import Log
from offpolicy.models.feature_kinds import Kind, kind_of, with_gaps_as_nan
from offpolicy.support.arrays import Flags, Floats


@dataclass(frozen=True)
class _Feature:
    name: str
    kind: Kind
    natural: pl.DataType
    """Its type in a frame for the user's learner."""

    @staticmethod
    def of(log: Log, name: str) -> "_Feature":
        column = log.rows.column(name)
        return _Feature(name, kind_of(column, log.layout), cells.natural(column).dtype)

    def numbers(self, log: Log) -> Iterator[Floats]:
        return map(with_gaps_as_nan, log.rows.read(self.name, self.kind.read))

    def as_given(self, log: Log) -> pl.Series:
        column = log.rows.column(self.name)
        if column.dtype == pl.String == self.natural:  # Even where this part has only numbers.
            return column.str.strip_chars().replace("", None)
        given = cells.natural(column)
        if given.dtype == pl.String != self.natural:
            return pl.Series(self.name, next(self.numbers(log)), nan_to_null=True)
        return given.cast(pl.Float64) if self.natural == pl.Float64 else given


@dataclass(frozen=True)
class FeatureCode:
    """What one log shows of its features: their kinds, their categories, their means and gaps."""

    features: tuple[_Feature, ...]
    names: tuple[str, ...]
    """For each column of the matrix, the log's column that it came from."""
    means: Floats
    has_gaps: Flags

    @staticmethod
    def of(log: Log, names: Sequence[str]) -> "FeatureCode":
        """A state that is not among the features joins them."""
        columns = [*feature_names(log.layout, names), *log.layout.columns_of("state")]
        features = tuple(_Feature.of(log, name) for name in dict.fromkeys(columns))
        sources, means, has_gaps = [], [], []
        for feature in features:
            for values in feature.numbers(log):
                known = values[~np.isnan(values)]
                sources.append(feature.name)
                means.append(known.mean() if len(known) else 0.0)
                has_gaps.append(len(known) < len(values))
        return FeatureCode(features, tuple(sources), np.array(means), np.array(has_gaps, np.bool_))

    @property
    def sources(self) -> tuple[str, ...]:
        """As `names`, for the filled matrix."""
        return (*self.names, *(self.names[each] for each in np.flatnonzero(self.has_gaps)))

    def matrix(self, log: Log) -> Floats:
        """[row, column], with NaN in gaps."""
        matrix = np.empty((log.steps, len(self.names)), order="F")
        columns = (values for feature in self.features for values in feature.numbers(log))
        for place, values in enumerate(columns):
            matrix[:, place] = values
        return matrix

    def filled(self, matrix: Floats) -> Floats:
        """For learners that take no NaN: means in the gaps, then marks of the gaps.

        Only the columns that had gaps in the fitted log get a mark. With nothing to fill or mark,
        this is the matrix itself.
        """
        gaps, width = np.isnan(matrix), len(self.names)
        if not self.has_gaps.any() and not gaps.any():
            return matrix
        filled = np.empty((len(matrix), len(self.sources)), order="F")
        filled[:, :width] = matrix
        np.copyto(filled[:, :width], self.means, where=gaps)
        filled[:, width:] = gaps[:, self.has_gaps]
        return filled

    def frame(self, log: Log) -> pl.DataFrame:
        """The same columns under their own names, with categories as text."""
        return pl.DataFrame([feature.as_given(log) for feature in self.features])
