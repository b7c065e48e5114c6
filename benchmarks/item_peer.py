"""obp's marginalized estimator and its synthetic logs, run by the peers' Python."""

import os
import pickle
import subprocess
import sys
import warnings
from functools import cache
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent


def marginalized(action, reward, labels, behavior, target, chances):
    """With the true chances of the labels: the ordinary estimate and the self-normalized one."""
    return _estimates(action, reward, labels, behavior[..., None], target[..., None], p_e_a=chances)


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
    return log, best, float((means * target).sum() / rows), found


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


@cache
def _server():
    python = os.environ.get("OFFPOLICY_PEERS", HERE / ".envs/peers/bin/python")
    if not Path(python).exists():
        raise SystemExit("The peers are not installed. Run: make peers")
    return subprocess.Popen([python, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def ask(job, **arguments):
    pickle.dump((job, arguments), _server().stdin, protocol=4)
    _server().stdin.flush()
    return pickle.load(_server().stdout)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    while sys.stdin.buffer.peek(1):
        job, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(globals()[job](**arguments), answers, protocol=4)
        answers.flush()
