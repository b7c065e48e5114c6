"""A model's own answer, how far the default leans on it, and the sentence that says so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from offpolicy.evaluation.records import ModelKind
from offpolicy.intervals.band import Band

# The basis calls a trust below the first none, and one above the second full.
NO_TRUST, FULL_TRUST = 0.005, 0.9

_NAMES = {"tabular": "a tabular model", "fitted": "a model fitted to the features"}
_HIDERS = {"tabular": "the state hides", "fitted": "they hide"}


@dataclass(frozen=True)
class Leaning:
    kind: ModelKind
    value: float
    band: Band
    """The model's, which holds only if its assumption does."""
    assumption: str
    trust: float
    """Its share in the default answer."""
    objection: str
    """What keeps that below 1."""
    doubts: Sequence[str]
    """What speaks against the model itself."""
    thin: float
    members: Mapping[str, float] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return _NAMES[self.kind]

    def basis(self, sampling: str) -> str:
        if self.trust < NO_TRUST:
            return f"It relies on {sampling}, not on a model: {self.objection}."
        if self.trust < FULL_TRUST:
            return (
                f"It relies {self.trust:.0%} on {self.name} and the rest on {sampling}: "
                f"{self.objection}."
            )
        return (
            f"It relies on {self.name}, since the log shows no sign that {_HIDERS[self.kind]} "
            f"anything. The interval is from {sampling}, and assumes no model."
        )
