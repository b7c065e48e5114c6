"""Jobs for `peer_server.py`: obp's marginalized estimator, and its synthetic logs."""

import numpy as np


def marginalized(action, reward, labels, behavior, target, chances):
    """With the true chances of the labels: the ordinary estimate and the self-normalized one."""
    policies = behavior[..., None], target[..., None]
    return lambda: _estimates(action, reward, labels, *policies, p_e_a=chances)


def synthetic(seed, rows, **settings):
    """A log of obp's own, with its ε-greedy target's choices, their value, and obp's estimates."""
    from obp.dataset import SyntheticBanditDatasetWithActionEmbeds

    data = SyntheticBanditDatasetWithActionEmbeds(5000, 10, random_state=seed, **settings)
    log = data.obtain_batch_bandit_feedback(rows)
    means = log.pop("expected_reward")
    best = means.argmax(axis=1)
    target = epsilon_greedy(best)
    given = log["action"], log["reward"], log["action_embed"], log["pi_b"], target[:, :, None]
    found = _estimates(*given, p_e_a=log["p_e_a"])
    del log["q_x_e"]
    return lambda: (log, best, float((means * target).sum() / rows), found)


def epsilon_greedy(best, items=5000, share=0.05):
    target = np.full((len(best), items), share / items)
    target[np.arange(len(best)), best] += 1 - share
    return target


def _estimates(action, reward, labels, behavior, target, **known):
    from obp.ope import estimators_embed as obp

    kinds = (
        obp.MarginalizedInverseProbabilityWeighting,
        obp.SelfNormalizedMarginalizedInverseProbabilityWeighting,
    )
    return [
        float(
            kind(behavior.shape[1]).estimate_policy_value(
                reward, action, labels, behavior, target, **known
            )
        )
        for kind in kinds
    ]
