"""obp's kernel estimators. `estimates` runs this file in the peers' Python, as a server."""

import os
import pickle
import subprocess
import sys
from functools import cache
from pathlib import Path

NAMES = ("IPW", "SNIPW", "DR")


def estimates(reward, action, density, target, q, bandwidths):
    """[estimator][bandwidth], with a Gaussian kernel. q is Q at the target's action."""
    arrays = [each.tolist() for each in (reward, action, density, target, q, bandwidths)]
    pickle.dump(arrays, _server().stdin, protocol=4)
    _server().stdin.flush()
    return pickle.load(_server().stdout)


@cache
def _server():
    default = Path(__file__).parent / ".envs/peers/bin/python"
    if not (python := Path(os.environ.get("OFFPOLICY_PEERS", default))).exists():
        raise SystemExit("The peers are not installed. Run: make peers")
    return subprocess.Popen([python, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _serve():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    import numpy as np
    from obp import ope

    kinds = (
        ope.KernelizedInverseProbabilityWeighting,
        ope.KernelizedSelfNormalizedInverseProbabilityWeighting,
        ope.KernelizedDoublyRobust,
    )
    while sys.stdin.buffer.peek(1):
        reward, action, density, target, q, bandwidths = pickle.load(sys.stdin.buffer)
        given = {
            "reward": np.array(reward),
            "action_by_behavior_policy": np.array(action),
            "pscore": np.array(density),
            "action_by_evaluation_policy": np.array(target),
            "estimated_rewards_by_reg_model": np.array(q),
        }
        with np.errstate(invalid="ignore"):
            found = [
                [float(kind("gaussian", h).estimate_policy_value(**given)) for h in bandwidths]
                for kind in kinds
            ]
        pickle.dump(found, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
