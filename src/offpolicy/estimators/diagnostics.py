"""The signs by which to judge an estimate."""

from dataclasses import dataclass

from offpolicy.estimators.pareto import fit_tail
from offpolicy.estimators.sampling import Evidence
from offpolicy.kernels.scaled import unscaled


@dataclass(frozen=True)
class Diagnostics:
    """All of whole-episode weights w, never clipped, with sample weights included."""

    ess: float
    """The effective sample size, (Σw)² / Σw²."""
    mean_weight: float
    """Its expectation is 1 where the behavior covers the target and its probabilities are right."""
    max_weight_share: float | None
    pareto_k: float | None
    """The heaviness of the weights' tail; None where they are too few or too alike to tell."""
    reward_ess: float
    """How many episodes in effect carry the reward, (Σ|wG|)² / Σ(wG)²."""
    missing_share: float
    """By how much the mean weight falls short of 1, beyond chance."""
    unsupported: float | None
    """The share of the target's episodes that take an action outside the log: exact if both
    policies are tables, else as far as the logged actions show, or None."""


def diagnose(evidence: Evidence, unsupported: float | None = None) -> Diagnostics:
    sums = evidence.episodes
    weight = float(sums.weight.sum())
    fit = fit_tail(sums.heaviest, sums.episodes)
    return Diagnostics(
        ess=evidence.ess,
        mean_weight=float(unscaled(weight / sums.count.sum(), sums.level)),
        max_weight_share=float(sums.heaviest.max()) / weight if weight else None,
        pareto_k=None if fit is None else fit[0],
        reward_ess=float(sums.sizes[0] ** 2 / sums.squares[1]) if sums.squares[1] else 0.0,
        missing_share=evidence.resample.unseen.missing,
        unsupported=unsupported,
    )
