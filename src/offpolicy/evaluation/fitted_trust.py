"""What speaks against a model that is fitted to features, and how far the default leans on it.

The constants were set on the two thirds of the study's worlds that were not kept aside.
"""

import math
from collections.abc import Iterator

from offpolicy.diagnostics.later_actions import LATER_EFFECT
from offpolicy.diagnostics.verdict import CLUSTERS
from offpolicy.estimators.fitted_q import FITTED, biases, disagreement
from offpolicy.evaluation.estimates import FEATURES, Estimates
from offpolicy.evaluation.leaning import Leaning
from offpolicy.intervals.band import Band
from offpolicy.models.fitted.model import FittedModel
from offpolicy.sums.endings import ENDINGS
from offpolicy.sums.returns import RETURNS
from offpolicy.support.arrays import divide, ramp

# The features hide something that matters if the past moves the value by this many of that move's
# standard errors, and by this many of the value's own. Trust falls to 0 between each pair.
_PAST_SHOWN, _PAST_NOTABLE = (2.0, 3.0), (0.5, 1.0)
# Or if that move's own standard error is this many of the value's, so that it cannot be ruled out.
_PAST_UNKNOWN = 1.5, 2.5
# Trust falls to 0 between these gaps from sampling, in the gap's standard errors.
_GAP_BORNE, _GAP_TOO_WIDE = 2.5, 4.0
# Sampling has at least this share of its error to itself, and shares the rest with the model.
_LEAST_OWN_ERROR = 0.3
# The model is doubtful beyond these shares of the target's decisions that are thin, and unlogged.
_MOST_THIN, _MOST_UNLOGGED = 0.15, 0.02
# Trust is 0 from the first unlogged share, and full below the second.
_UNLOGGED_UNBORNE = 0.7, 0.3
# It is doubtful too where its members disagree, or sampling corrects them, by more than this share
# of the lift or of the returns' spread.
_MOST_DISAGREEMENT = 0.3

_HIDDEN = "the log shows that the features hide something"


def fitted_leaning(estimates: Estimates, sampled: Band) -> Leaning:
    model = estimates.sums.fitted
    assert model is not None
    whole, leaked = 1 - _hidden(model), estimates.q_model == FEATURES and estimates.q_has_leaked
    agrees, precision = 1.0, 1.0
    if sampled.value is not None and not estimates.has_only_prefixes:
        agrees, precision = _beside_sampling(model, sampled)
    objections = {
        "a feature seems to have been recorded after the action": float(not leaked),
        _HIDDEN: whole,
        "the log lacks the target's actions": ramp(model.thinness.unlogged, *_UNLOGGED_UNBORNE),
        "sampling contradicts the model": agrees,
        "the model may be off by about as much as sampling": precision,
    }
    if estimates.target_is_behavior:
        objections["a model would be no more precise"] = 0.0
    if estimates.sums.totals[ENDINGS].longest == 1 and sampled.value is not None:
        objections["with one step, a model adds nothing to that"] = 0.0
    return Leaning(
        "fitted",
        model.value,
        estimates.bands[FITTED.name],
        FITTED.assumption,
        math.prod(objections.values()),
        min(objections, key=objections.__getitem__),
        [*_doubts(estimates, model, leaked, whole < 1 / 2, agrees < 1)],
        model.thinness.thin,
        model.members,
    )


def _hidden(model: FittedModel) -> float:
    """From 0 to 1: how clearly the value depends on what the features do not show."""
    if (past := model.past_effect) is None:
        return 0.0
    shown = ramp(float(divide(abs(past.value), past.error)), *_PAST_SHOWN)
    notable = ramp(float(divide(abs(past.value), model.opinion.error)), *_PAST_NOTABLE)
    unknown = ramp(float(divide(past.error, model.opinion.error)), *_PAST_UNKNOWN)
    return max(shown * notable, unknown)


def _beside_sampling(model: FittedModel, sampled: Band) -> tuple[float, float]:
    """How well the two agree; and the model's share in their least noisy mixture."""
    assert sampled.value is not None
    if not math.isfinite(error := sampled.error_toward(model.value)):
        return 1.0, 1.0
    noise, bias = model.opinion.error, math.hypot(*biases(model).values())
    own = max(math.sqrt(max(error**2 - noise**2, 0.0)), _LEAST_OWN_ERROR * error)
    # Noise of the model's beyond sampling's, as from a fit to a sample, is the model's own.
    bias = math.hypot(bias, math.sqrt(max(noise**2 - error**2, 0.0)))
    if not (gap_error := math.hypot(own, bias)):
        return 1.0, 0.0
    gap = abs(sampled.value - model.value) / gap_error
    return ramp(gap, zero_at=_GAP_TOO_WIDE, one_at=_GAP_BORNE), (own / gap_error) ** 2


def _doubts(
    estimates: Estimates, model: FittedModel, leaked: bool, hidden: bool, contradicted: bool
) -> Iterator[str]:
    totals, thinness = estimates.sums.totals, model.thinness
    if leaked:
        yield "Its Q has seen the outcome. Drop any feature that was recorded after the action."
    if hidden and model.past_effect is not None:
        yield (
            "The features hide something: earlier actions and rewards still predict what comes "
            f"next, and move the value by {model.past_effect.value:+.2g}. Add features that sum "
            "up an episode's past."
        )
    if model.ratios_matter:
        yield (
            "A policy goes by something that matters, and that the features hide or the model "
            "cannot follow. Add to the features all that the policies see."
        )
    if estimates.later_effect.z > LATER_EFFECT.grave:
        yield "Later actions seem to affect earlier rewards, which no model of steps allows for."
    if contradicted:
        yield "Importance sampling, which assumes no model, finds another value."
    if thinness.unlogged > _MOST_UNLOGGED:
        yield (
            f"In {thinness.unlogged:.0%} of its decisions the target takes an action that the log "
            "never shows. Log a policy that tries those."
        )
    elif thinness.thin > _MOST_THIN:
        yield (
            f"In {thinness.thin:.0%} of its decisions the target does what the log seldom shows in "
            "such a state, so the model guesses there. Log a policy nearer to it."
        )
    moments, values = totals[RETURNS].moments, model.members.values()
    scale = max(abs(model.lift), math.sqrt(moments.second / moments.count))
    if math.hypot(*disagreement(model).values()) > _MOST_DISAGREEMENT * scale:
        yield (
            f"The models that were fitted disagree, from {min(values):.3g} to {max(values):.3g}. "
            "Collect more episodes, or name fewer features."
        )
    elif math.hypot(model.opinion.correction, model.opinion.shrinkage) > _MOST_DISAGREEMENT * scale:
        yield "It follows the log too loosely for so long a horizon. Collect more episodes."
    if not model.opinion.is_stable:
        yield "No fit was stable for this target. Collect more episodes, from nearer it if you can."
    if model.stopped:
        yield (
            "In the model this target's episodes never end, so it stops them at the longest logged "
            "length. Discount with --gamma, or cut episodes at a time limit."
        )
    if estimates.sums.bootstrap.units < CLUSTERS.doubtful:
        yield "It is fitted to too few independent episodes to judge its error."
