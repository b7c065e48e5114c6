"""What the doubly robust estimators need of a Q that is not the tabular model's."""

from typing import Protocol

from offpolicy.scoring.scored_log import Predictor, ScoredLog


class QModel(Protocol):
    def predict(self, scored: ScoredLog) -> Predictor: ...
