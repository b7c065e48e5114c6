"""The roles that a log's columns play, and the names they go by."""

import re
from functools import lru_cache

WRITTEN_COUNT = "offpolicy_count"
# Columns by which a written log says that it holds lists, and that their slots were drawn apart.
WRITTEN_LISTS, WRITTEN_INDEPENDENT = "offpolicy_lists", "offpolicy_independent_slots"

SPELLINGS: dict[str, tuple[str, ...]] = {
    "episode": ("episode", "episode_id", "eps_id"),
    "step": ("step", "t", "timestep"),
    "time": ("time",),
    "state": ("state",),
    "action": ("action",),
    "reward": ("reward",),
    # An episode's one reward, in place of one for each row.
    "outcome": ("outcome",),
    "behavior_prob": (
        "behavior_prob",
        "behaviour_prob",
        "propensity",
        "propensity_score",
        "pscore",
        "action_prob",
    ),
    "behavior_logp": ("behavior_logp", "behaviour_logp", "action_logp"),
    "treatment_prob": ("treatment_prob",),
    # 1 over the behavior's probability.
    "inverse_prob": ("inverse_prob",),
    "target_prob": ("target_prob",),
    "target_logp": ("target_logp",),
    "terminated": ("terminated", "done", "terminal"),
    "truncated": ("truncated",),
    "sample_weight": ("sample_weight", "sample_weights", "sampling_weight", "sampling_weights"),
    # A column called "count" may be a feature, so its cells decide. A written log says so outright.
    "count": (WRITTEN_COUNT,),
    "cluster": ("cluster",),
    # How many actions were on offer in this row; `uniform` uses it.
    "candidates": ("n_candidates",),
    # What items have in common, so that weights can be taken over that. These must be named.
    "item_group": (),
    "item_features": (),
    # Lists. Logs without them have columns of the first three names too, so their cells decide.
    "request": (),
    "position": (),
    "shown": (),
    "slot_prob": ("slot_prob",),
    "draw_prob": ("draw_prob",),
    "list_prob": ("list_prob",),
    "target_slot_prob": ("target_slot_prob",),
    "target_draw_prob": ("target_draw_prob",),
    "target_list_prob": ("target_list_prob",),
}

ROLE_OF = {spelling: role for role, spellings in SPELLINGS.items() for spelling in spellings}

# The probability of a slot's item, of it given the slots before, and of the whole list.
BEHAVIOR_KINDS = ("slot_prob", "draw_prob", "list_prob")
TARGET_KINDS = ("target_slot_prob", "target_draw_prob", "target_list_prob")

# What the request id of a log of lists may be called, without the marks between its words.
REQUEST_NAMES = ("request", "requestid", "reqid", "slate", "slateid", "listid", "rankingid")
# And likewise a position. Only the first is taken for one without being named.
POSITION_NAMES = (
    *("position", "pos", "slot", "rank", "ranking", "slotid", "slotindex", "slotidx"),
    *("slotnumber", "slotposition", "displayposition", "displayrank", "itemposition", "itemrank"),
)

# What a column of lists is called, if each of their numbers is to have a column.
OBSERVATION_NAMES = ("obs", "observation", "observations")

# What the probability column of a policy table may be called.
PROBABILITY_NAMES = ("prob", "probability", "p", "target_prob", "behavior_prob", "behaviour_prob")


def plain_name(name: object) -> str:
    """A column name without what people vary: ' Behavior Prob' is 'behavior_prob'."""
    return _plain(str(name))


def joined_name(name: object) -> str:
    """Without the marks between its words, so that requestId and request_id are one."""
    return plain_name(name).replace("_", "")


def in_counting_order(name: object) -> str:
    """A key that sorts obs_2 before obs_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name))


@lru_cache(maxsize=1 << 14)
def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
