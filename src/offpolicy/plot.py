"""Matplotlib plots. Each draws on `ax`, or on a new pyplot figure, and returns the axes."""

from offpolicy.output.plots.idea import densities, samples
from offpolicy.output.plots.intervals import answer, comparison, differences, estimates, segments
from offpolicy.output.plots.paths import convergence, mixing
from offpolicy.output.plots.tables import policy, values
from offpolicy.output.plots.training import learning_curve, ratios
from offpolicy.output.plots.weights import concentration, ess_by_step, weights

__all__ = [
    "answer",
    "comparison",
    "concentration",
    "convergence",
    "densities",
    "differences",
    "ess_by_step",
    "estimates",
    "learning_curve",
    "mixing",
    "policy",
    "ratios",
    "samples",
    "segments",
    "values",
    "weights",
]
