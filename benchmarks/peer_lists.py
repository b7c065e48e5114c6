"""Jobs for `peer_server.py`: obp's slates, and the pseudo-inverse of vw-estimators."""

import numpy as np


def obp_slates(requests, candidates, slots, seed):
    """Its own feedback, a target's probabilities, and what its estimators make of them."""
    from obp import dataset, ope

    world = dataset.SyntheticSlateBanditDataset(
        candidates,
        slots,
        dim_context=3,
        reward_structure="cascade_additive",
        behavior_policy_function=dataset.linear_behavior_policy_logit,
        base_reward_function=dataset.logistic_reward_function,
        random_state=seed,
    )
    feedback = world.obtain_batch_bandit_feedback(requests, return_pscore_item_position=True)
    old = world.behavior_policy_function(feedback["context"], world.action_context, seed)
    new = old + np.random.default_rng(seed).normal(size=old.shape)
    of_target = world.obtain_pscore_given_evaluation_policy_logit(feedback["action"], new)
    kinds = ("pscore", "pscore_item_position", "pscore_cascade")
    feedback |= {f"evaluation_policy_{kind}": each for kind, each in zip(kinds, of_target)}  # noqa: B905
    values = {}
    for name, own in (
        ("whole_list", "SlateStandardIPS"),
        ("per_slot", "SlateIndependentIPS"),
        ("cascade", "SlateRewardInteractionIPS"),
    ):
        for suffix, prefix in (("", ""), ("_sn", "SelfNormalized")):
            estimator = getattr(ope, prefix + own)(len_list=slots)
            values[name + suffix] = estimator.estimate_policy_value(**feedback)
    return lambda: (feedback, old, new, values)


def obp_slot_probabilities(scores, shown):
    from obp.dataset import SyntheticSlateBanditDataset

    world = SyntheticSlateBanditDataset(scores.shape[1], shown.shape[1])
    probabilities = world.obtain_pscore_given_evaluation_policy_logit
    # With a clip it takes the quicker of its two ways.
    return lambda: probabilities(shown.ravel(), scores, clip_logit_value=700.0)[1]


def vw_pseudo_inverse(behavior, target, outcome):
    from estimators.slates.pseudo_inverse import Estimator

    def call():
        estimator = Estimator()
        for logged, wanted, reward in zip(behavior.tolist(), target.tolist(), outcome):  # noqa: B905
            estimator.add_example(logged, reward, wanted)
        return estimator.get()

    return call
