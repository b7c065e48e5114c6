"""One case's answer, diagnosed and written down as an evaluation."""

from collections.abc import Iterator
from dataclasses import replace

from offpolicy.diagnostics.influence import INFLUENCE
from offpolicy.diagnostics.verdict import verdict_of
from offpolicy.diagnostics.weights import diagnose
from offpolicy.estimators.catalog import AUTO, CLASSIC
from offpolicy.estimators.direct import TABLE
from offpolicy.evaluation import doubts
from offpolicy.evaluation.advice import to_tell_lift_from_zero
from offpolicy.evaluation.answer import Answer
from offpolicy.evaluation.leaning import NO_TRUST
from offpolicy.evaluation.main_pass import CaseSums
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.records import Estimate, Evaluation, ModelAnswer, Provenance
from offpolicy.printing.words import unit
from offpolicy.sums.endings import ENDINGS
from offpolicy.sums.returns import RETURNS
from offpolicy.support.errors import counted

# The output names the range of returns once it makes up this share of the interval's width.
_NOTABLE_SHARE_OF_WIDTH = 0.2


def judged(answer: Answer, case: CaseSums, options: Options, origin: Provenance) -> Evaluation:
    estimates, level, endings = answer.estimates, options.level, case.totals[ENDINGS]
    classic = CLASSIC if case.has_ratios else ()
    shown = options.estimators or (AUTO, *classic, *(e for e in case.estimators if e != TABLE))
    bands = {**estimates.bands, AUTO.name: answer.choice.band} if answer.choice else estimates.bands
    by_name = {each.name: answer.reported(bands[each.name], level) for each in shown}
    difference = answer.minus(None)
    value, lift = answer.value(level), answer.lift(difference, level)
    advice = to_tell_lift_from_zero(lift, difference.lasting, estimates.sums, level)

    review = estimates.review
    missing = (estimates.own or estimates.sums.bootstrap).unseen.missing
    signs = replace(
        diagnose(
            estimates.episodes, case.totals[RETURNS].range, missing, answer.allowance.unsupported
        ),
        return_pareto_k=estimates.heavy_tails.return_shape,
        term_pareto_k=estimates.heavy_tails.term_shape,
    )
    influential = case.totals[INFLUENCE].ranked(estimates.episodes)
    found = [*origin.doubts]
    basis = answer.basis
    if review is not None and not answer.estimator.uses_features:
        found += review.doubts
        basis = f"{basis} {review.basis}".strip()
    item_weights = None
    if estimates.weighs_groups:
        from offpolicy.evaluation import item_trust

        item_weights = item_trust.item_weights(estimates, level)
    if answer.estimator.uses_item_groups:
        found += item_trust.named_doubts(estimates, answer.band, signs)
    elif answer.estimator.uses_features:
        found += doubts.fitted_headline_doubts(answer)
    elif case.has_ratios:
        noun = unit(origin.columns)
        of_sampling = [*doubts.sampling_doubts(answer, signs, influential, options, noun)]
        if "request" not in origin.columns:
            of_sampling = doubts.with_mean_range_advice(of_sampling, answer, signs, options)
        found += of_sampling
        found += doubts.model_doubts(answer, options)
        if of_sampling and item_weights and answer.leaning and answer.leaning.kind == "item":
            found += item_trust.untested_doubts(item_weights, answer.leaning)
    else:
        found.append(doubts.WITHOUT_RATIOS)
    if options.mean_range:
        found += doubts.mean_range_doubts(answer, options.mean_range)
    sensitivity = None
    if origin.estimated_behavior:
        sensitivity = doubts.sensitivity(answer, lift.value)
        found.append(doubts.estimated_behavior_doubt(sensitivity))
    verdict, reasons = verdict_of(found)

    own_notes = _notes(answer, case, options, by_name[options.headline.name])
    return Evaluation(
        value=value.value,
        interval=value.interval,
        estimator=options.headline.name,
        verdict=verdict,
        reasons=reasons,
        advice=advice.sentence,
        episodes_needed=advice.episodes,
        episodes=endings.episodes,
        steps=endings.steps,
        gamma=options.gamma,
        level=level,
        estimates=by_name,
        diagnostics=signs,
        logged=answer.reported(estimates.logged, level),
        lift=lift,
        basis=basis,
        assumptions={each.name: each.assumption for each in shown},
        notes=[*case.notes, *origin.notes, *(review.notes if review else ()), *own_notes],
        columns=origin.columns,
        unused_columns=origin.unused_columns,
        influential=influential,
        return_range=answer.allowance.likely,
        guaranteed=answer.guarantee is not None,
        monitor=options.monitor,
        time_limit=endings.time_limit,
        unfinished=endings.unfinished,
        skipped=origin.skipped,
        sensitivity=sensitivity,
        run=origin.run,
        model=_model_answer(answer, level, origin),
        bandwidth=review.bandwidth if review else None,
        item_weights=item_weights,
        inputs=origin.inputs if case.has_ratios and review is None else None,
    )


def _model_answer(answer: Answer, level: float, origin: Provenance) -> ModelAnswer | None:
    if (leaning := answer.leaning) is None:
        return None
    # Where episodes have several steps, a fitted model is worth a look even if it is set aside.
    is_offered = leaning.kind == "fitted" and answer.estimates.sums.totals[ENDINGS].longest > 1
    is_offered |= leaning.kind == "item"
    if (leaning.trust < NO_TRUST and not is_offered) or (lift := answer.model_minus(None)) is None:
        return None
    value = answer.reported(leaning.band, level)
    reasons = [*leaning.doubts]
    if origin.estimated_behavior and any(doubt.grave for doubt in origin.doubts):
        reasons.append("It has the same flaw as the estimate of the behavior: see the verdict.")
    return ModelAnswer(
        leaning.kind,
        value.value,
        value.interval,
        answer.reported(lift, level),
        leaning.assumption,
        "doubtful" if reasons else "plausible",
        reasons,
        leaning.trust,
        leaning.thin,
        {**leaning.members},
    )


def _notes(answer: Answer, case: CaseSums, options: Options, headline: Estimate) -> Iterator[str]:
    endings = case.totals[ENDINGS]
    if endings.time_limit:
        yield (
            f"{counted(endings.cut_at_longest, 'episode')} hit a time limit of "
            f"{counted(endings.time_limit, 'step')}; the value is the return up to it."
        )
    if endings.unfinished:
        yield (
            f"The log has {counted(endings.unfinished, 'unfinished episode')}. Intervals allow "
            "for the missing tails; the sampling formulas count only the logged rewards."
        )
    if any(model.solution.stopped for model in answer.estimates.sums.models.values()):
        yield f"The fitted model never ends, so it is stopped at {endings.longest:,} steps."
    if options.monitor:
        yield "The intervals hold together over every look at this log as it grows."
    fitted = answer.estimates.sums.fitted
    if fitted is not None and fitted.sampled_rows is not None:
        yield f"Q is fitted to a sample of {fitted.sampled_rows:,} rows."
    is_unfitted = options.features and fitted is None and not answer.estimates.weighs_groups
    if is_unfitted and not case.complete and case.has_ratios:
        yield "The features fit no rewards: that needs every action's target probability."
    elif is_unfitted and options.automatic:
        yield "The features fit no rewards: there are too few episodes or clusters for that."
    low, high = answer.allowance.likely
    width = headline.interval[1] - headline.interval[0]
    if not options.return_range and answer.band.allowed > _NOTABLE_SHARE_OF_WIDTH * width > 0:
        yield (
            f"The interval assumes that unseen returns lie between {low:.4g} and {high:.4g}, "
            "going by the log. If they can lie further out, pass --return-range LOW HIGH."
        )
