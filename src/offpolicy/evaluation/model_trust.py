"""How far the default answer may rely on a tabular model.

The constants trade error where states are Markov against error where they are not. They were tuned
on other draws of the study's worlds.
"""

import math

from offpolicy.diagnostics.markov import MARKOV_PRODUCTS, markov_scores
from offpolicy.estimators.direct import MODEL
from offpolicy.estimators.estimator import Estimator
from offpolicy.evaluation.estimates import Estimates
from offpolicy.evaluation.leaning import FULL_TRUST, Leaning
from offpolicy.intervals.band import Band
from offpolicy.support.arrays import divide, ramp

# The gap between sampling and model has at least this share of sampling's error.
_LEAST_GAP_ERROR = 0.3
# The largest |z| that is ever borne in full, and the span after it over which trust falls to 0.
_MOST_BORNE, _FADING = 3.5, 1.5
# From this |z| the log "shows" a hidden state, rather than "hints" at one.
_SHOWN = 4
# Trust falls to 0 between these shares of the target's changes that are unseen in their states.
_UNSEEN_BORNE, _UNSEEN_TOO_MUCH = 0.5, 0.8


def tabular_leaning(estimates: Estimates, table: Estimator, sampled: float, band: Band) -> Leaning:
    """`table` is the estimator that gives the model's value."""
    trust, objection = _trust(estimates, table, sampled, band)
    own, solution = estimates.bands[table.name], estimates.sums.models[MODEL.name].solution
    return Leaning(
        "tabular",
        solution.value,
        own.with_tails_included(),
        table.assumption,
        trust,
        objection,
        _reasons(trust, objection),
        float(divide(solution.unseen, solution.visits)),
    )


def _trust(estimates: Estimates, table: Estimator, sampled: float, band: Band) -> tuple[float, str]:
    """The model's share in the answer, and what speaks against it."""
    model, totals = estimates.sums.models[MODEL.name], estimates.sums.totals
    solution = model.solution
    if model.propensities_vary:
        return 0.0, "probabilities vary within one state and action, so the state hides something"
    if MARKOV_PRODUCTS not in totals:
        return 0.0, "with one step, a model adds nothing to that"
    error = band.error()
    model_error = estimates.replicates[table.name].spread
    if not error > model_error or estimates.target_is_behavior:
        return 0.0, "a model would be no more precise"

    # With Markov states each test, and the gap between the two estimates, is about standard normal.
    tests = markov_scores(totals[MARKOV_PRODUCTS], estimates.episodes.count_shares)
    gap_error = max(
        math.sqrt((error - model_error) * (error + model_error)), _LEAST_GAP_ERROR * error
    )
    surprise = max(float(tests.max()), abs(sampled - solution.value) / gap_error)
    # The more a model has to offer, the more a false alarm costs, and the more doubt it may bear.
    borne = min(1 + math.log(error / model_error), _MOST_BORNE) if model_error else _MOST_BORNE
    markov = ramp(surprise, zero_at=borne + _FADING, one_at=borne)

    # Taking unseen actions as average hides their part of the lift.
    unseen = solution.unseen / solution.moved if solution.moved > 0 else 0.0
    lift = abs(solution.value - estimates.episodes.logged_mean)
    hidden_lift = lift * unseen / max(1 - unseen, 1 - _UNSEEN_TOO_MUCH)
    informed = ramp(unseen, _UNSEEN_TOO_MUCH, _UNSEEN_BORNE) / (1 + (hidden_lift / error) ** 2)
    if informed < markov:
        return markov * informed, "many of the target's actions are unseen in their states"
    finding = "shows that the state hides" if surprise > _SHOWN else "hints that the state may hide"
    return markov * informed, f"the log {finding} something"


def _reasons(trust: float, objection: str) -> list[str]:
    return [] if trust >= FULL_TRUST else [f"{objection.capitalize()}."]
