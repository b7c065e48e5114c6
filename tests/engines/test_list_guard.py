"""A log that looks like lists is never taken silently for episodes or independent rows."""

import numpy as np
import polars as pl
import pytest
from engines.list_logs import candidates, slots

import offpolicy as op

ROWS = slots().rename({"slot_prob": "pscore"}).drop("target_slot_prob")
LARGE = pl.select(row=pl.int_range(400_000)).select(
    page=pl.col("row") // 4, rank=pl.col("row") % 4 + 1, reward=pl.col("row") % 7, pscore=0.5
)
LISTS = {
    "an id": ROWS.rename({"request_id": "impression_id"}),
    "any name": ROWS.rename({"request_id": "x7", "position": "slot"}),
    "a query": ROWS.rename({"request_id": "query", "position": "display_rank"}),
    "episodes": ROWS.rename({"request_id": "episode"}),
    "clusters": ROWS.rename({"request_id": "cluster"}),
    "candidates": candidates().rename({"request_id": "episode"}).fill_null(-1),
    "tiny": pl.DataFrame(
        {"episode": [1, 1, 2, 2], "position": [0, 1, 0, 1], "reward": [0, 1, 0, 0]}
    ),
    "shuffled": LARGE.rename({"page": "episode"}).sample(fraction=1, shuffle=True, seed=0),
    "shuffled, any name": LARGE.rename({"page": "x7"}).sample(fraction=1, shuffle=True, seed=0),
    "slot by slot": LARGE.rename({"page": "view_id"}).sort("rank"),
    "like Open Bandit's": ROWS.rename(
        {
            "request_id": "view_id",
            "action": "item_id",
            "reward": "click",
            "pscore": "propensity_score",
        }
    ),
}


@pytest.mark.parametrize("name", LISTS)
def test_refused_with_the_choices(name):
    with pytest.raises(op.InputError, match=r"like a ranked list.*request=\w+ --column position="):
        op.evaluate(LISTS[name], "uniform", engine="stream")


def test_saying_that_it_holds_no_lists(tmp_path):
    frame = LISTS["episodes"].sort("episode", "position")
    for columns in ({"request": None}, {"position": None}, {"step": "position"}):
        log = op.read_log(frame, columns=columns)
        log.write(path := tmp_path / "log.csv")
        assert log.episodes == op.read_log(path).episodes == frame["episode"].n_unique()
    alone = op.read_log(ROWS, one_step=True)
    assert alone.episodes == ROWS.height and "like a ranked list" in alone.notes[-1]


def test_sound_logs_pass():
    rng = np.random.default_rng(0)
    steps = pl.DataFrame({"episode": np.arange(3000) // 6, "reward": rng.random(3000)})
    walks = np.abs(rng.choice([-1, 1], (500, 6)).cumsum(axis=1)).ravel()
    leaps = rng.integers(1, 4, (500, 6)).cumsum(axis=1).ravel()
    in_turn = np.arange(3000) % 6
    for sound in (
        steps.with_columns(position=walks),
        steps.with_columns(position=leaps),
        steps.with_columns(position=in_turn, step=in_turn),
        steps.with_columns(position=walks, step=in_turn, request_id=7),
        steps.rename({"episode": "cluster"}).with_columns(position=rng.integers(3, size=3000)),
    ):
        assert not op.read_log(sound).layout.has_lists
    corridor = op.read_log(steps.with_columns(position=in_turn), columns={"state": "position"})
    assert corridor.episodes == 500
