"""Frames and dicts of arrays, taken as they are wherever Polars can share their memory."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl

from offpolicy.formats.header import Columns, check_names, columns_for
from offpolicy.formats.limits import check_elements
from offpolicy.support.errors import InputError
from offpolicy.support.roles import OBSERVATION_NAMES, ROLE_OF, plain_name
from offpolicy.support.tensors import to_numpy


def lazy_frame(source: object, name: str) -> pl.LazyFrame:
    if isinstance(source, pl.LazyFrame):
        return source
    if isinstance(source, pl.DataFrame):
        objects = (source[:, i] for i, dtype in enumerate(source.dtypes) if dtype.is_object())
        ids = [column for column in objects if any(isinstance(c, UUID) for c in column.head(1))]
        if ids:
            source = source.with_columns(series(c.name, c.to_list()) for c in ids)
        return source.lazy()
    if isinstance(source, Mapping):
        return from_arrays(source, name).lazy()
    if isinstance(source, list | tuple) and are_rows(source, {}):
        return from_rows(source, name).lazy()
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(source, pandas.DataFrame):
        return _from_pandas(source, name).lazy()
    if hasattr(source, "__arrow_c_stream__"):
        check_names(name, getattr(source, "column_names", ()))
        return pl.DataFrame(source).lazy()
    if isinstance(source, np.ndarray) and source.dtype.names:
        return from_arrays({field: source[field] for field in source.dtype.names}, name).lazy()
    raise InputError(
        f"Cannot read a {type(source).__name__} as a table. Give a path, a list of paths, a "
        "Polars, pandas or Arrow table, a dict of arrays, or a list of row dicts."
    )


def are_rows(items: Sequence[object], columns: Columns) -> bool:
    """Whether these are a dict for each row, rather than dicts of arrays."""
    if not items or not isinstance(first := items[0], Mapping):
        return False
    single = {str(key): is_single(value) for key, value in first.items()}
    rewards = columns_for(["reward"], columns, single)
    return any(single[name] for name in rewards or single)


def is_single(value: object) -> bool:
    if isinstance(value, str | bytes) or getattr(value, "shape", None) == ():
        return True
    return not hasattr(value, "__len__")


def from_rows(rows: Sequence[Any], name: str) -> pl.DataFrame:
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise InputError(f"{name}, row {number}: a row must be a dict of columns.")
    keys = dict.fromkeys(key for row in rows for key in row)
    check_names(name, [str(key) for key in keys])
    return pl.DataFrame([series(str(key), [row.get(key) for row in rows]) for key in keys])


def from_arrays(arrays: Mapping[Any, Any], name: str) -> pl.DataFrame:
    """Columns indexed [row] or [episode, step]. A vector `obs` gives `obs_0`, `obs_1`, ..."""
    names = [str(key) for key in arrays]
    check_names(name, names)
    values = [_array(key, value) for key, value in zip(names, arrays.values(), strict=True)]
    shapes = [value.shape if isinstance(value, np.ndarray) else (len(value),) for value in values]
    steps = _shape_of_steps(dict(zip(names, shapes, strict=True)), name)
    columns = []
    for key, value, shape in zip(names, values, shapes, strict=True):
        line = shape[len(steps) :]
        check_elements(f"{name}: {key!r}", line)
        if not line or (math.prod(line) == 1 and plain_name(key) not in OBSERVATION_NAMES):
            columns.append(series(key, value))
        else:
            parts = value.reshape(math.prod(steps), math.prod(line)).T
            columns += [series(f"{key}_{i}", part) for i, part in enumerate(parts)]
    check_names(name, [column.name for column in columns])
    if len(steps) == 2:
        given = {ROLE_OF.get(plain_name(key)) for key in names}
        columns += [c for c in episodes_and_steps(*steps) if c.name not in given]
    return pl.DataFrame(columns)


def _shape_of_steps(shapes: Mapping[str, tuple[int, ...]], name: str) -> tuple[int, ...]:
    """(rows,) or (episodes, steps), with which every array's shape begins."""
    steps = min(shapes.values(), key=lambda shape: (len(shape), shape), default=())
    is_shared = all(shape[: len(steps)] == steps for shape in shapes.values())
    if len(steps) > 1 and steps[-1] == 1 and not is_shared:
        steps = steps[:-1]  # Rewards as a column vector, beside wider observations.
    for key, shape in shapes.items():
        may_be_vector = ROLE_OF.get(plain_name(key)) in (None, "state", "action")
        is_plain = math.prod(shape[len(steps) :]) == 1
        if len(steps) > 2 or shape[: len(steps)] != steps or not (is_plain or may_be_vector):
            found = ", ".join(f"{each} {its}" for each, its in shapes.items())
            raise InputError(
                f"The arrays of {name} must have one shape, either [rows] or [episode, step], "
                f"with further axes only for vectors such as observations: {found}."
            )
    return steps


def episodes_and_steps(episodes: int, steps: int) -> list[pl.Series]:
    """The ids of episodes of one length, row by row, in types that take little memory."""
    episode = np.arange(episodes, dtype=np.int32).repeat(steps)
    step = np.tile(np.arange(steps, dtype=np.int16 if steps < 2**15 else np.int32), episodes)
    return [pl.Series("episode", episode), pl.Series("step", step)]


def series(name: str, values: Any) -> pl.Series:
    """One column. Python objects of mixed types become text, which alters none of them."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if isinstance(values, np.ndarray):
        values = to_numpy(values)
        if values.dtype.kind in "biuf" and values.dtype.isnative and values.itemsize <= 8:
            column = pl.Series(name, np.asarray(values).reshape(-1))
            if hasattr(values, "mask"):
                return column.set(pl.Series(np.ma.getmaskarray(values).reshape(-1)), None)
            return column
        if values.dtype.kind in "mM":
            return pl.Series(name, values.reshape(-1).astype(f"{values.dtype.kind}8[ns]"))
        values = values.reshape(-1).tolist()
    kinds = set(map(type, values))
    if any(hasattr(kind, "__array__") for kind in kinds):
        values = [_in_python(value) for value in values]
        kinds = set(map(type, values))
    try:
        if any(issubclass(kind, list | Mapping) for kind in kinds):
            # pl.Series would take the first cell's type for all, and cut [1.5] down to [1].
            rows = [{name: _in_python(value)} for value in values]
            return pl.from_dicts(rows, infer_schema_length=None).to_series()
        column = pl.Series(name, values, pl.Float64 if _are_floats(values, kinds) else None)
        if column.dtype != pl.Object and not column.dtype.is_nested():
            return column
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        pass
    return pl.Series(name, [None if value is None else str(value) for value in values], pl.String)


def _are_floats(values: Sequence[Any], kinds: set[type]) -> bool:
    """Whether whole numbers are mixed with floats, and none would be rounded."""
    if kinds - {type(None)} != {int, float}:
        return False
    return all(abs(value) < 2**53 for value in values if isinstance(value, int))


def _in_python(value: Any) -> Any:
    """A cell with its arrays, tensors and NumPy scalars as Python's lists and numbers."""
    if isinstance(value, Mapping):
        return {str(key): _in_python(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_in_python(item) for item in value]
    if not hasattr(value, "__array__"):
        return value
    array = to_numpy(value)
    if array.dtype.kind in "mM":  # in nanoseconds, they would become integers
        array = array.astype(f"{array.dtype.kind}8[us]")
    return _in_python(array.tolist()) if array.dtype == object and array.ndim else array.tolist()


def _array(name: str, values: Any) -> Any:
    """A NumPy array, a Polars series or a flat list."""
    if isinstance(values, np.ndarray | pl.Series) and values.shape:
        return values
    if isinstance(values, list | tuple | range):
        if not values or not _is_episode(values[0]):
            return list(values)
        if len({len(row) if hasattr(row, "__len__") else -1 for row in values}) > 1:
            raise InputError(
                f"The episodes in {name!r} differ in length. Give flat arrays, with an "
                "'episode' array beside them."
            )
        return np.array(values, object) if isinstance(values[0], list) else to_numpy(values)
    if hasattr(values, "iloc") and values.ndim == 1:
        return _from_pandas_column(name, values)
    array = to_numpy(values)
    if not array.shape:
        raise InputError(
            f"{name!r} must be an array with a value for each row, not a {type(values).__name__}."
        )
    return array


def _is_episode(item: object) -> bool:
    dimensions: int = getattr(item, "ndim", 0)
    return isinstance(item, list) or dimensions > 0


def _from_pandas(frame: Any, name: str) -> pl.DataFrame:
    """Column by column, since Polars' own conversion needs pyarrow."""
    columns = [(str(key), values) for key, values in frame.items()]
    levels = [
        (str(key), frame.index.get_level_values(position).to_series())
        for position, key in enumerate(frame.index.names)
        if key is not None and key not in frame.columns
    ]
    check_names(name, [key for key, _ in levels + columns])
    return pl.DataFrame([_from_pandas_column(key, values) for key, values in levels + columns])


def _from_pandas_column(name: str, values: Any) -> pl.Series:
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return series(name, values.to_numpy())
    if dtype.name == "category":
        labels = _from_pandas_column(name, dtype.categories.to_series())
        return labels.gather(pl.Series(values.cat.codes.to_numpy()).replace(-1, None))
    if dtype.name.startswith(("interval", "period")):
        return series(name, values.astype(object).map(str, na_action="ignore").to_numpy())
    if hasattr(values.array, "__arrow_array__") and sys.modules.get("pyarrow"):
        return pl.Series(name, values.array.__arrow_array__())
    if getattr(dtype, "tz", None) is not None:
        return series(name, values.dt.tz_convert(None).to_numpy())
    return series(name, values.to_numpy(dtype=object, na_value=None))
