"""Runs in the peers' own environment, and answers `peers.py` over a pair of pipes."""

import os
import pickle
import sys
import time
import warnings
from importlib import import_module
from types import SimpleNamespace

import numpy as np

warnings.simplefilter("ignore")
os.environ["TQDM_DISABLE"] = "1"


def scope_rl_estimator(name):
    from scope_rl.ope import discrete

    return {
        "ois": discrete.TrajectoryWiseImportanceSampling,
        "wis": discrete.SelfNormalizedTIS,
        "pdis": discrete.PerDecisionImportanceSampling,
        "wpdis": discrete.SelfNormalizedPDIS,
        "dr": discrete.DoublyRobust,
        "wdr": discrete.SelfNormalizedDR,
    }[name]()


def scope_rl_inputs(log, policy, steps, gamma=1.0, q=None):
    inputs = {
        "step_per_trajectory": steps,
        "action": log["action"],
        "reward": log["reward"],
        "pscore": log["behavior_prob"],
        "evaluation_policy_action_dist": policy[log["state"]],
        "gamma": gamma,
    }
    return inputs if q is None else {**inputs, "state_action_value_prediction": q[log["state"]]}


def scope_rl_values(names, **given):
    """Each job prepares its input, and returns the call that is timed."""
    inputs, estimators = scope_rl_inputs(**given), {n: scope_rl_estimator(n) for n in names}
    return lambda: {n: float(e.estimate_policy_value(**inputs)) for n, e in estimators.items()}


def scope_rl_interval(name, **given):
    inputs, estimator = scope_rl_inputs(**given), scope_rl_estimator(name)
    return lambda: ends(
        estimator.estimate_interval(**inputs, n_bootstrap_samples=100, random_state=0)
    )


def obp_interval(log, policy):
    from obp.ope import SelfNormalizedInverseProbabilityWeighting

    inputs = {
        "reward": log["reward"],
        "action": log["action"],
        "pscore": log["behavior_prob"],
        "action_dist": policy[log["state"]][:, :, None],
    }
    estimator = SelfNormalizedInverseProbabilityWeighting()

    def call():
        estimator.estimate_policy_value(**inputs)
        return ends(estimator.estimate_interval(**inputs, n_bootstrap_samples=100, random_state=0))

    return call


def cressie_read(log, policy, weights):
    """Told the true bounds of the weights, and the logged range of the rewards."""
    from estimators.bandits import cressieread

    def call():
        low, high = min(log["reward"].min(), 0), max(log["reward"].max(), 1)
        interval = cressieread.Interval(*weights, rmin=low, rmax=high)
        columns = log["behavior_prob"], log["reward"], policy[log["state"], log["action"]]
        for row in zip(*(column.tolist() for column in columns), strict=True):
            interval.add_example(*row)
        return tuple(interval.get(0.05))

    return call


def obp_with_features(context, action, reward, pscore, target, learner):
    """obp's estimators, with its reward model cross-fitted as its quickstart does."""
    from obp import ope

    def call():
        actions = target.shape[1]
        model = ope.RegressionModel(base_model=learner, n_actions=actions)
        predicted = model.fit_predict(context, action, reward, n_folds=3, random_state=0)
        lambdas = [1, 10, 100, 1000, np.inf]
        estimators = [
            ope.DirectMethod(),
            ope.InverseProbabilityWeighting(),
            ope.SelfNormalizedInverseProbabilityWeighting(),
            ope.DoublyRobust(),
            ope.SelfNormalizedDoublyRobust(),
            ope.SwitchDoublyRobustTuning(lambdas=lambdas),
            ope.DoublyRobustWithShrinkageTuning(lambdas=lambdas),
        ]
        feedback = {"context": context, "action": action, "reward": reward, "pscore": pscore}
        feedback["position"] = None
        evaluation = ope.OffPolicyEvaluation(feedback, estimators)
        return evaluation.estimate_policy_values(
            target[:, :, None], estimated_rewards_by_reg_model=predicted
        )

    return call


def d3rlpy_fqe(observations, actions, rewards, terminals, timeouts, target, gamma, steps):
    """With d3rlpy's own settings. `target` is each row's action, or its probabilities of all."""
    import d3rlpy
    import torch
    from d3rlpy.logging import NoopAdapterFactory

    torch.set_num_threads(int(os.environ.get("OFFPOLICY_THREADS", os.cpu_count())))
    d3rlpy.seed(0)
    discrete = target.ndim == 2
    row_of = {observation.tobytes(): row for row, observation in enumerate(observations)}
    choices = torch.tensor(target, dtype=torch.float32)

    def choose(batch):
        own = choices[[row_of.get(observation.tobytes(), 0) for observation in batch.numpy()]]
        return torch.multinomial(own, 1)[:, 0] if discrete else own[:, None]

    policy = SimpleNamespace(impl=SimpleNamespace(predict_best_action=choose))
    spaces = d3rlpy.constants.ActionSpace
    dataset = d3rlpy.dataset.MDPDataset(
        observations,
        actions[:, None],
        rewards,
        terminals,
        timeouts,
        action_space=spaces.DISCRETE if discrete else spaces.CONTINUOUS,
        action_size=target.shape[1] if discrete else 1,
    )
    first = np.flatnonzero(np.roll(terminals | timeouts, 1))

    def call():
        kind = d3rlpy.ope.DiscreteFQE if discrete else d3rlpy.ope.FQE
        fqe = kind(policy, d3rlpy.ope.FQEConfig(gamma=gamma))
        fqe.fit(dataset, steps, steps, logger_adapter=NoopAdapterFactory(), show_progress=False)
        if not discrete:
            return float(fqe.predict_value(observations[first], target[first, None]).mean())
        each = range(target.shape[1])
        q = [fqe.predict_value(observations[first], np.full(len(first), a)) for a in each]
        return float((np.column_stack(q) * target[first]).sum(axis=1).mean())

    return call


def ends(found):
    return tuple(float(next(v for k, v in found.items() if end in k)) for end in ("lower", "upper"))


def serve():
    # The peers print, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):
        job, repeats, arguments = pickle.load(sys.stdin.buffer)
        module, _, name = job.rpartition(".")
        prepare = getattr(import_module(module or "__main__"), name)
        call, times = prepare(**arguments), []
        for _ in range(repeats):
            start = time.perf_counter()
            result = call()
            times.append(time.perf_counter() - start)
        pickle.dump((result, min(times)), answers)
        answers.flush()


if __name__ == "__main__":
    serve()
