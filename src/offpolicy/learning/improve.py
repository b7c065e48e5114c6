"""A better policy from a log alone: learned on some episodes, and tested on the rest."""

from dataclasses import dataclass, field

import polars as pl

from offpolicy.evaluation.display import Reportable
from offpolicy.evaluation.results import Evaluation


@dataclass(frozen=True, repr=False)
class Improvement(Reportable):
    """A candidate policy, and whether episodes that it never saw show it to be better."""

    recommended: bool
    statement: str
    evaluation: Evaluation
    """Of the candidate, on the held-out episodes."""
    learning_episodes: int
    states: int
    changed_states: int
    """In the others the candidate is the behavior policy."""
    candidate: pl.DataFrame = field(repr=False, compare=False)
    """The policy that was tested: state, action, prob."""

    @property
    def policy(self) -> pl.DataFrame | None:
        """The candidate if it is recommended, else None."""
        return self.candidate if self.recommended else None
