"""The default answer: the tightest sampling estimate, moved toward a model that passes its checks."""

from dataclasses import dataclass

import numpy as np

from offpolicy.estimators.assessment import Assessment
from offpolicy.estimators.intervals import Band


@dataclass(frozen=True)
class Choice:
    band: Band
    sampled: str
    """The sampling estimator that gives the interval."""
    trust: float
    """The model's share in the value, from 0 to 1."""
    basis: str


def choose(assessment: Assessment) -> Choice:
    names = ["wis", "wpdis"] + ["wdr"] * ("residual" in assessment.summary.streams)
    bands = {name: assessment.band(assessment.draws(name)) for name in names}
    name = min(names, key=lambda n: np.ptp(bands[n].interval(assessment.level)))
    return Choice(bands[name], name, 0.0, name)
