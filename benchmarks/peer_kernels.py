"""A job for `peer_server.py`: obp's kernel estimators."""

import numpy as np

NAMES = ("IPW", "SNIPW", "DR")


def estimates(reward, action, density, target, q, bandwidths):
    """[estimator][bandwidth], with a Gaussian kernel. q is Q at the target's action."""
    from obp import ope

    kinds = (
        ope.KernelizedInverseProbabilityWeighting,
        ope.KernelizedSelfNormalizedInverseProbabilityWeighting,
        ope.KernelizedDoublyRobust,
    )
    given = {
        "reward": np.array(reward),
        "action_by_behavior_policy": np.array(action),
        "pscore": np.array(density),
        "action_by_evaluation_policy": np.array(target),
        "estimated_rewards_by_reg_model": np.array(q),
    }
    return lambda: [
        [float(kind("gaussian", h).estimate_policy_value(**given)) for h in bandwidths]
        for kind in kinds
    ]
