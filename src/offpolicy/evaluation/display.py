"""What results have in common: they print, show in a notebook, and turn into JSON."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from offpolicy.support.files import PathLike


class Result:
    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON: None stands in for NaN and infinities."""
        return dict(_plain(self))

    def __repr__(self) -> str:
        from offpolicy.output.text import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from offpolicy.output.notebook import as_html

        return as_html(self)


class Reportable(Result):
    def report(self, path: PathLike) -> Path:
        """Write one self-contained HTML file: the answer, its verdict, plots and assumptions."""
        from offpolicy.output.report import write_report

        return write_report(self, path)


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        shown = (field.name for field in dataclasses.fields(value) if field.repr)
        return {name: _plain(getattr(value, name)) for name in shown}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
