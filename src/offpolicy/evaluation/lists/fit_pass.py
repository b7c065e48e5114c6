"""What is fitted to a sample of requests: each target's model, and the factors of the slots."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from offpolicy.engines.parts import Parts
from offpolicy.evaluation.lists.plan import ListPlan, can_model
from offpolicy.log.log import Log
from offpolicy.models.cross_fitting import TooFewToFit
from offpolicy.models.lists.model import ListModel, RewardModel, SuppliedRewards
from offpolicy.models.lists.position_factors import PositionFactors, Rewarded, fit_factors
from offpolicy.models.row_weights import refuse_counts
from offpolicy.policies.lists.forms import ByScores, ListPolicy, OnRequests
from offpolicy.policies.lists.requests import Requests, over_requests
from offpolicy.scoring.groups import groups
from offpolicy.scoring.lists.names import POSITION_BASED
from offpolicy.scoring.lists.scored import ScoredLists, some
from offpolicy.sums.episode_sample import episode_sample
from offpolicy.support.arrays import padded

# More rows make the fits steadier, and take time in proportion. Most candidates are not shown.
_MOST_CANDIDATES, _MOST_SLOT_ROWS = 1_000_000, 250_000
_MOST_SLOTS = 1_200_000


@dataclass(frozen=True)
class Fit:
    """For one target and metric."""

    model: RewardModel | None = None
    factors: PositionFactors | None = None
    sampled_requests: int | None = None
    """None if the model saw the whole log."""


def fit(parts: Parts, plan: ListPlan) -> dict[tuple[str, str], Fit]:
    options, layout = plan.options, parts.layout
    fits_model = bool(options.features or _scores(*plan.targets.values(), plan.behavior))
    fits_model &= options.q is None and (options.automatic or plan.needs_model)
    needs_sample = fits_model or any(POSITION_BASED in each for each in plan.weightings.values())
    sample, size = _sample(parts, options.seed) if needs_sample else (None, None)
    fits = {}
    for (name, metric), weightings in plan.weightings.items():
        target, is_outcome = plan.targets[name], metric in layout.outcomes
        model: RewardModel | None = None
        factors = None
        if options.q is not None:
            model = SuppliedRewards(str(layout.find(options.q)), is_outcome)
        if sample is not None and fits_model and can_model(target, plan.behavior, is_outcome):
            model = _model(sample, target, plan, metric)
        if sample is not None and POSITION_BASED in weightings:
            factors = _factors(sample, target, plan, metric)
        fits[name, metric] = Fit(model, factors, size if isinstance(model, ListModel) else None)
    return fits


def _sample(parts: Parts, seed: int) -> tuple[Log, int | None]:
    """And its size, unless it is the whole log."""
    most_rows = _MOST_SLOT_ROWS if parts.layout.has_slot_rows else _MOST_CANDIDATES
    sample = episode_sample(parts, most_rows, seed)
    log = sample.log
    # A fit pads every list to the longest.
    if (every := math.ceil(log.episodes * np.diff(log.lists.starts).max() / _MOST_SLOTS)) > 1:
        log = log.take(np.arange(0, log.episodes, every))
    return log, None if sample.is_whole and every <= 1 else log.episodes


def _model(log: Log, target: ListPolicy, plan: ListPlan, metric: str) -> ListModel | None:
    """Both scores join the features: each tells what its policy knew of a candidate."""
    options, requests = plan.options, Requests(log, log.block())
    policies = target, plan.behavior
    scores = _scores(*policies)
    if options.features:
        refuse_counts(log, "Fitting to features")
    elif not scores or log.counts is not None:
        return None
    new, old = (each.score(log)(requests) for each in policies)
    scored = ScoredLists(requests, new, old, options.seed)
    try:
        return ListModel.of(scored, metric, options.features, scores, options.learner)
    except TooFewToFit:
        if plan.needs_model:
            raise
        return None


def _scores(*policies: ListPolicy) -> list[str]:
    return [each.column for each in policies if isinstance(each, ByScores) and each.column]


def _factors(log: Log, target: ListPolicy, plan: ListPlan, metric: str) -> PositionFactors | None:
    policies = target.score(log), plan.behavior.score(log)
    work = partial(_rewarded, *policies, metric, plan.options.seed)
    requests = Requests(log, log.block()).weights.sum()
    return fit_factors([*over_requests(log, work)], float(requests))


def _rewarded(
    target: OnRequests, behavior: OnRequests, metric: str, seed: int, requests: Requests
) -> Rewarded:
    log, rewards = requests.log, requests.rewards(metric) * requests.weights[:, None]
    scored = ScoredLists(requests, target(requests), behavior(requests), seed)
    assert scored.rankers is not None
    scored.rankers[1].check_possible()
    request, slot = np.nonzero(rewards)
    slots = max(int(np.diff(log.lists.starts).max()), 1)
    places = (padded(each.places(some(rewards))[request, slot], slots) for each in scored.rankers)
    return Rewarded(
        rewards[request, slot], slot, groups(log, requests.block, seed)[request], *places
    )
