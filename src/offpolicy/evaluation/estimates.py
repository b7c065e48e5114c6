"""From a case's sums to each estimator's value and interval."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.diagnostics.heavy_tails import HeavyTails
from offpolicy.diagnostics.later_actions import LaterEffect, later_effect
from offpolicy.diagnostics.leaks import has_leaked
from offpolicy.diagnostics.support import unsupported_share
from offpolicy.estimators.approximation import Review
from offpolicy.estimators.catalog import CLASSIC
from offpolicy.estimators.estimator import Estimator, ResampledSums
from offpolicy.estimators.importance import WIS, WPDIS
from offpolicy.evaluation.main_pass import CaseSums
from offpolicy.evaluation.model_pass import Models
from offpolicy.evaluation.options import Options
from offpolicy.intervals.allowance import Allowance
from offpolicy.intervals.band import Band
from offpolicy.intervals.bootstrap import Replicates
from offpolicy.intervals.differences import dissimilarity
from offpolicy.intervals.unfinished import NONE_UNFINISHED, unfinished_tails
from offpolicy.models.fitted.model import FittedModel
from offpolicy.models.tabular.model import ActionModel
from offpolicy.sums.endings import ENDINGS
from offpolicy.sums.episodes import EPISODES, EpisodeSums
from offpolicy.sums.extremes import EXTREMES
from offpolicy.sums.items import ITEM_SUMS
from offpolicy.sums.returns import RETURNS
from offpolicy.sums.steps import REWARDS, StepSums, stage_ends

# Past the last step with any weight, this share of the logged rewards may go unseen.
_NEGLIGIBLE_REWARDS = 0.01
_ROUNDING = 1e-9

# The key of the model that is fitted to features, among those of the tabular ones.
FEATURES = "features"


@dataclass(frozen=True)
class Estimates:
    """One target's estimates for one metric and segment, by the estimators' names."""

    sums: ResampledSums
    replicates: Mapping[str, Replicates]
    bands: Mapping[str, Band]
    logged: Band
    """What the behavior policy earned."""
    allowances: Mapping[str | None, Allowance]
    """Informed by each model, and by none. No estimator's depends on what else was asked for."""
    heavy_tails: HeavyTails
    later_effect: LaterEffect
    q_model: str | None
    """The model that gives Q, unless the user does."""
    review: Review | None = None
    """Where the weights are approximate."""

    @property
    def episodes(self) -> EpisodeSums:
        return self.sums.totals[EPISODES]

    @property
    def own(self) -> Replicates | None:
        """An approximation's own default answer."""
        return self.review.own if self.review else None

    @property
    def weighs_groups(self) -> bool:
        return ITEM_SUMS in self.sums.totals

    @property
    def target_is_behavior(self) -> bool:
        return dissimilarity(self.episodes) < _ROUNDING

    @property
    def q_has_leaked(self) -> bool:
        """Whether the user's Q, or that of the features, has seen the action or its outcome."""
        return has_leaked(self.sums.totals, self.sums.bootstrap.test_stretch)

    @property
    def has_only_prefixes(self) -> bool:
        """Whether no episode does as the target would for as long as its rewards matter."""
        if self.episodes.weight.any():
            return False
        rewards = self.sums.totals[REWARDS]
        matched = rewards.by_step.steps_with_weight
        paid = rewards.activity[0]
        unmatched = paid[stage_ends(len(rewards.by_step)) > matched].sum()
        return not matched or not unmatched < _NEGLIGIBLE_REWARDS * paid.sum()


def estimate(
    case: CaseSums,
    models: Models,
    as_logged: StepSums | None,
    options: Options,
    fitted: FittedModel | None = None,
) -> Estimates:
    """`as_logged` is the rewards' sums with every ratio 1, needed if episodes are unfinished."""
    totals, gamma = case.totals, options.gamma
    sums, *refits = (
        ResampledSums.of(each, models, gamma, options.level, options.seed, fitted)
        for each in (totals, *case.refits)
    )
    returns, endings, stretch = totals[RETURNS], totals[ENDINGS], sums.bootstrap.stretch
    if options.return_range:
        returns.check(options.return_range, endings)

    needed = _needed(case, options)
    replicates = {each.name: _replicated(each, sums, refits) for each in needed}
    review = case.approximation.review(sums) if case.approximation else None
    if review is not None:
        sampling = (each.name for each in needed if not each.is_direct)
        replicates |= {name: review.with_bias(replicates[name]) for name in sampling}

    heavy_tails = HeavyTails()
    if not options.return_range:
        heavy_tails = HeavyTails.of(
            totals[EXTREMES],
            totals[EPISODES],
            returns.range,
            returns.moments,
            equal_lengths=endings.at_longest == endings.episodes,
        )
    allowances = _allowances(sums, replicates, heavy_tails, options)
    if review is not None and review.unsupported is not None:
        allowances = {
            name: replace(each, unsupported=max(review.unsupported, each.unsupported or 0.0))
            for name, each in allowances.items()
        }
    q_model = None
    if options.q is None and fitted is not None:
        q_model = FEATURES
    elif options.q is None and ActionModel.name in models:
        q_model = ActionModel.name
    bands = {
        each.name: Band.of(replicates[each.name], allowance_of(each, allowances, q_model), stretch)
        for each in needed
    }
    logged = _logged(sums, allowances[None], heavy_tails, as_logged, options)
    effect = later_effect(totals, sums.bootstrap.test_stretch)
    return Estimates(
        sums, replicates, bands, logged, allowances, heavy_tails, effect, q_model, review
    )


def allowance_of(
    estimator: Estimator, allowances: Mapping[str | None, Allowance], q_model: str | None
) -> Allowance:
    """That which is informed by the model that it uses."""
    if estimator.uses_features:  # It completes tails, and reaches beyond the behavior's support.
        return replace(allowances[FEATURES], unfinished=NONE_UNFINISHED, unsupported=None)
    if estimator.uses_item_groups:  # An item that is never shown has its group to stand for it.
        return replace(allowances[None], unsupported=None)
    if estimator.model is not None:
        return allowances[estimator.model.name]
    return allowances[q_model if estimator.uses_q else None]


def _needed(case: CaseSums, options: Options) -> list[Estimator]:
    """Those that are shown, and those by which they are judged."""
    needed = [*case.estimators, WIS]
    if options.automatic:
        needed += CLASSIC
    if case.totals[RETURNS].dense or any(each.is_direct for each in case.estimators):
        needed.append(WPDIS)
    return list(dict.fromkeys(needed))


def _replicated(
    estimator: Estimator, sums: ResampledSums, refits: Sequence[ResampledSums]
) -> Replicates:
    """The replicates also take in how far the estimate moves between fits of the behavior."""
    found = estimator.estimate(sums)
    if not refits or estimator.is_direct or found.value is None:
        return found
    others = [estimator.estimate(refit).value or 0.0 for refit in refits]
    between = np.mean(np.square(np.subtract(others, found.value)))
    widening = math.sqrt(1 + between / (found.samples.var() or 1.0))
    return replace(found, samples=found.value + widening * (found.samples - found.value))


def _allowances(
    sums: ResampledSums, replicates: Mapping[str, Replicates], tails: HeavyTails, options: Options
) -> dict[str | None, Allowance]:
    """A model tells of the lift, and of actions that are unsupported in some states only."""
    totals, gamma = sums.totals, sums.gamma
    returns, endings, mean = totals[RETURNS], totals[ENDINGS], totals[EPISODES].logged_mean
    unfinished = unfinished_tails(totals[REWARDS], endings, gamma)
    sampled = [(replicates[WPDIS.name].value or mean) - mean] if returns.dense else []

    def informed_by(values: Sequence[float] = (), outside: Sequence[float] = ()) -> Allowance:
        if options.return_range:
            allowance = Allowance.declared(options.return_range)
        else:
            allowance = Allowance.like_logged(
                returns.range,
                returns.moments,
                returns.possible(gamma, endings),
                mean,
                [*sampled, *(value - mean for value in values)],
                dense=returns.dense,
                equal_lengths=endings.horizon is not None,
            )
        unsupported = unsupported_share(totals, gamma, outside)
        allowance = replace(
            allowance, tails=tails.reach(), unsupported=unsupported, unfinished=unfinished
        )
        if totals[EPISODES].clustered and np.count_nonzero(totals[EPISODES].count) == 1:
            allowance = replace(allowance, unbounded=True)
        return allowance.with_means(options.mean_range) if options.mean_range else allowance

    found: dict[str | None, Allowance] = {None: informed_by()}
    for name, model in sums.models.items():
        found[name] = informed_by([model.solution.value], [model.solution.unsupported])
    if sums.fitted is not None:
        found[FEATURES] = informed_by([sums.fitted.value])
    return found


def _logged(
    sums: ResampledSums,
    allowance: Allowance,
    tails: HeavyTails,
    as_logged: StepSums | None,
    options: Options,
) -> Band:
    """Σ G / n, with the tails of unfinished episodes completed."""
    episodes, bootstrap = sums.totals[EPISODES], sums.bootstrap
    mean = Replicates(*bootstrap.mean(episodes.logged), bootstrap.unseen_as_logged)
    unfinished = unfinished_tails(as_logged, sums.totals[ENDINGS], sums.gamma)
    allowance = replace(
        allowance,
        likely=options.return_range or sums.totals[RETURNS].range,
        tails=tails.reach(weighted=False),
        unsupported=None,
        unfinished=unfinished,
    )
    band = Band.of(mean, allowance, bootstrap.stretch)
    return band.moved_to(episodes.logged_mean + unfinished.worth)
