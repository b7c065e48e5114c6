"""Fitted Q evaluation: the direct method, where the state is features."""

import math
from dataclasses import replace

from offpolicy.estimators.direct import MODEL
from offpolicy.estimators.estimator import ResampledSums
from offpolicy.intervals.bootstrap import Replicates, Unseen
from offpolicy.models.fitted.model import FittedModel

# Models that share their features and rows agree more than they are right. So their spread counts
# this many times, and all may be off together by this share of their lift.
_SPREAD, _SHARED = 1.5, 0.04


def fitted_value(sums: ResampledSums) -> Replicates:
    """Σ V(s_0) / n, replicated through the episodes of the fit and what it may get wrong."""
    model, bootstrap = sums.fitted, sums.bootstrap
    assert model is not None
    samples = model.value + bootstrap.totals(model.opinion.influence)
    for name, size in biases(model).items():
        samples += size * bootstrap.normal(name)
    unseen = Unseen(bootstrap.unseen_as_logged.pseudo, model.thinness.unlogged)
    return Replicates(model.value, samples, unseen)


def biases(model: FittedModel) -> dict[str, float]:
    """The signed size of each error that more episodes of the same kind need not remove.

    Targets share one draw for each name, so that an error that two have in common cancels.
    """
    return {
        **disagreement(model),
        "shared": _SHARED * model.lift,
        "penalty": model.opinion.shrinkage,
        "correction": model.opinion.correction,
        "past": model.past_effect.value if model.past_effect else 0.0,
    }


def disagreement(model: FittedModel) -> dict[str, float]:
    """Their squares add up to the members' weighted variance, times the square of the stretch."""
    if (independent := 1 - sum(share**2 for share in model.shares.values())) <= 0:
        return {}
    return {
        name: _SPREAD * (model.members[name] - model.value) * math.sqrt(share / independent)
        for name, share in model.shares.items()
    }


FITTED = replace(
    MODEL,
    assumption="The features hold all that matters for what comes next, and all that the behavior "
    "went by. States and actions that are near one another earn alike.",
    estimate=fitted_value,
    sums=(),
    model=None,
    uses_features=True,
)
