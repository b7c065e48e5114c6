"""The direct method: the target's value in a model of the log."""

from dataclasses import replace

from offpolicy.estimators.estimator import MARKOV_STATES, Estimator, ResampledSums
from offpolicy.intervals.bootstrap import Replicates, Unseen
from offpolicy.models.tabular.model import ActionModel, TabularModel
from offpolicy.sums.accumulator import Accumulator
from offpolicy.sums.steps import REWARDS
from offpolicy.support.arrays import Floats


def direct(sums: ResampledSums) -> Replicates:
    """Σ V(s_0) / n, where V = Σ_a π (r̂ + γ P̂ V) for the counted rewards and transitions."""
    return model_value(sums, sums.models[ActionModel.name], sums.totals[MODEL_INFLUENCE])


def model_value(sums: ResampledSums, model: TabularModel, influence: Floats) -> Replicates:
    """A model's value, replicated to first order through the episodes that it was fitted to."""
    solution = model.solution
    center, samples = sums.bootstrap.mean(influence)
    unseen = Unseen(sums.bootstrap.unseen_as_logged.pseudo, min(solution.unseen, 1.0))
    has_weight = sums.totals[REWARDS].by_step.sums.any()
    value = solution.value if has_weight or solution.unseen < solution.visits else None
    return Replicates(value, samples + solution.value - center, unseen)


MODEL_INFLUENCE = Accumulator("influence on the model", ActionModel.influence)

MODEL = Estimator(
    name=ActionModel.name,
    title="the direct method, by a fitted model",
    other_names=("dm", "fqe"),
    assumption=f"{MARKOV_STATES} The behavior sees nothing more, and unseen actions are average.",
    estimate=direct,
    sums=(MODEL_INFLUENCE,),
    model=ActionModel,
)
# With features, `model` is fitted to them, and `auto` alone still looks at the tabular one.
TABLE = replace(MODEL, name="tabular model")
