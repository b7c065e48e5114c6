"""Logs of ranked lists, read alike by every engine."""

import numpy as np
import polars as pl
import pytest
from engines.list_logs import candidates, expected, lists_of, read, slots

import offpolicy as op

ENGINES = ("memory", "stream")
CANDIDATES, SLOTS = candidates(), slots()
POSITION, REWARD, REQUEST = pl.col("position"), pl.col("reward"), pl.col("request_id")
SHOWN = POSITION.is_not_null()
BOTH = ("slot_prob", "target_slot_prob")

SAME_LISTS = {
    "as made": CANDIDATES,
    "shuffled": CANDIDATES.sample(fraction=1, shuffle=True, seed=0),
    "from 1": CANDIDATES.with_columns(POSITION + 1),
    "NaN": CANDIDATES.with_columns(pl.col("position", "reward").cast(float).fill_null(np.nan)),
    "NA": CANDIDATES.with_columns(pl.col("position", "reward").cast(str).fill_null("NA")),
    "zero rewards": CANDIDATES.with_columns(REWARD.fill_null(0)),
    "flagged": CANDIDATES.with_columns(POSITION.fill_null(-1), shown=SHOWN),
    "with a clock": CANDIDATES.with_columns(time=-pl.int_range(pl.len()), done=True),
    "blank rows": pl.concat([CANDIDATES[:700], CANDIDATES.clear(3), CANDIDATES[700:]]),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", SAME_LISTS)
def test_ways_to_write_the_same_lists(name, engine, tmp_path):
    SAME_LISTS[name].write_csv(path := tmp_path / "log.csv")
    assert read(path, engine) == read(SAME_LISTS[name], engine) == expected(CANDIDATES)


@pytest.mark.parametrize("engine", ENGINES)
def test_slots_with_probabilities(engine):
    assert read(SLOTS, engine) == expected(SLOTS, *BOTH)
    in_order = SLOTS.sort("request_id", "position").drop("position")
    assert read(in_order, engine) == expected(SLOTS, *BOTH)


def test_roles():
    log = op.read_log(CANDIDATES.with_columns(episode=REQUEST // 7))
    assert log.layout.has_lists and not log.layout.has_slot_rows
    played = log.layout.roles_played()
    assert (played["request"], played["cluster"]) == (("request_id",), ("episode",))
    assert "episode" not in played and len(set(log.units)) == 43
    assert lists_of(log.take(np.array([5, 2]))) == {r: expected(CANDIDATES)[r] for r in (5, 2)}
    assert op.read_log(SLOTS).layout.has_slot_rows


def test_a_request_that_repeats_only_late():
    frame = slots(7000).rename({"slot_prob": "score"}).drop("target_slot_prob").sort("position")
    assert frame["request_id"][:4097].is_unique().all()
    assert read(frame) == expected(frame)


@pytest.mark.parametrize("rows", [POSITION == 0, SHOWN, pl.lit(True)])
@pytest.mark.parametrize("filler", [None, 0])
def test_outcomes_and_list_probabilities(rows, filler):
    frame = CANDIDATES.filter(SHOWN.any().over(REQUEST)).with_columns(
        outcome=pl.when(rows).then(REQUEST % 5 - 1).otherwise(filler),
        list_prob=pl.when(rows).then(1 / (REQUEST + 1)),
    )
    log = op.read_log(frame.drop("reward"))
    ids, lengths = log.ids.to_numpy(), np.diff(log.lists.starts)
    assert np.array_equal(log.lists.rewards["outcome"], ids % 5 - 1)
    assert np.array_equal(log.lists.probabilities["list_prob"], np.repeat(1 / (ids + 1), lengths))


def test_with_one_slot_a_plain_probability_will_do():
    frame = CANDIDATES.with_columns(shown=(POSITION == 0).fill_null(False), target_logp=0.0)
    frame = frame.with_columns(pl.when("shown").then(pl.col("position", "reward")), one=1.0)
    found = read(frame.rename({"score": "pscore"}).drop("position"))
    assert found == expected(frame, "score", "one")


def changed(frame, column, row, value):
    cell = pl.when(pl.int_range(pl.len()) == row).then(value).otherwise(pl.col(column))
    return frame.with_columns(cell.alias(column))


HIDDEN = CANDIDATES["position"].is_null().arg_true()[-1]
SECOND = (CANDIDATES["position"] == 1).arg_true()[-1]
FAULTS = {
    "no reward": (changed(CANDIDATES, "reward", SECOND, None), f"row {SECOND + 1}, column 'rew"),
    "unshown earns": (changed(CANDIDATES, "reward", HIDDEN, 2), f"row {HIDDEN + 1}.*not shown"),
    "fraction": (changed(CANDIDATES, "position", SECOND, 0.5), "not a whole number"),
    "#REF!": (changed(SAME_LISTS["NA"], "position", HIDDEN, pl.lit("#REF!")), "spreadsheet's"),
    "gap": (changed(CANDIDATES, "position", SECOND, 9), "has a gap"),
    "huge": (changed(CANDIDATES, "position", SECOND, 2**63 - 1), "has a gap"),
    "twice": (changed(CANDIDATES, "position", SECOND, 0), "position 0 twice"),
    "minus one": (CANDIDATES.with_columns(POSITION.fill_null(-1)), "leave the position empty"),
    "zero": (CANDIDATES.with_columns((POSITION + 1).fill_null(0)), "leave the position empty"),
    "two counts": (CANDIDATES.with_columns(POSITION + (REQUEST > 90)), "where 0 was expected"),
    "from 2": (CANDIDATES.with_columns(POSITION + 2), "begins at position 2"),
    "flags alone": (CANDIDATES.with_columns(shown=SHOWN).drop("position"), "position=NAME"),
    "flag, no slot": (CANDIDATES.with_columns(shown=True), "needs its position"),
    "copy": (pl.concat([CANDIDATES, CANDIDATES[HIDDEN]]), "twice .* exported twice"),
    "copied slot": (pl.concat([SLOTS, SLOTS[7]]), "twice .* exported twice"),
    "never": (changed(SLOTS, "slot_prob", 400, 0), "row 401, column 'slot_prob'.*never"),
    "percent": (changed(SLOTS, "target_slot_prob", 400, 30), "row 401.*above 1"),
    "not a list's": (SLOTS.rename({"slot_prob": "list_prob"}), "name the column as slot_prob"),
    "plain": (SLOTS.rename({"slot_prob": "pscore"}), "slot_prob=pscore.*draw_prob=.*list_prob="),
    "plain target": (SLOTS.rename({"target_slot_prob": "target_prob"}), "target_draw_prob=target"),
    "repeated": (SLOTS.with_columns(reward=REQUEST % 3), "outcome=reward"),
    "no outcome": (SLOTS.rename({"reward": "outcome"}), "reward=outcome"),
    "no request": (SLOTS.rename({"request_id": "page"}), "request=NAME"),
    "a rank": (SLOTS.rename({"position": "rank"}), "position=rank"),
    "people": (CANDIDATES.with_columns(user_id=REQUEST // 3), "across requests.*cluster=user_id"),
    "weights": (CANDIDATES.with_columns(survey_weight=REQUEST % 3 + 1), "sample_weight=survey"),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", FAULTS)
def test_faults(name, engine):
    frame, message = FAULTS[name]
    with pytest.raises(op.InputError, match=message):
        read(frame, engine)


def test_parts_must_count_positions_alike():
    first = SLOTS.filter(REQUEST < 150)
    second = SLOTS.filter(REQUEST >= 150).with_columns(POSITION + 1)
    with pytest.raises(op.InputError, match=r"table 2 .* where 0 was expected"):
        read([first, second], "stream")


def test_files_that_number_their_own_requests():
    with pytest.raises(op.InputError, match="per-file"):
        read([SLOTS, SLOTS])
    assert len(read([SLOTS, SLOTS], episode_ids="per-file")) == 2 * SLOTS["request_id"].n_unique()


def test_people_within_the_request_id():
    frame = SLOTS.with_columns(user=REQUEST // 3, visit=REQUEST % 3).drop("request_id")
    with pytest.raises(op.InputError, match="cluster=user"):
        read(frame, columns={"request": "user,visit"})
    assert len(read(frame, columns={"request": "user,visit", "cluster": "user"})) == 238


def test_logs_that_are_not_lists():
    rows = SLOTS.rename({"slot_prob": "pscore"}).drop("target_slot_prob")
    unique = rows.with_columns(request_id=pl.int_range(pl.len()))
    for log in (op.read_log(unique), op.read_log(rows.drop("request_id"))):
        assert not log.layout.has_lists and log.episodes == rows.height
    declined = op.read_log(SLOTS, columns={"request": None, "cluster": "request_id"})
    assert not declined.layout.has_lists and declined.episodes == rows.height


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_round_trip(suffix, tmp_path):
    names = {"request_id": "page", "position": "rank", "reward": "click", "slot_prob": "p"}
    frame = SLOTS.with_columns(episode=REQUEST // 4).rename(names)
    roles = {"request": "page", "position": "rank", "reward": "click", "draw_prob": "p"}
    for log in (op.read_log(frame, columns=roles), op.read_log(SAME_LISTS["flagged"])):
        log.write(path := tmp_path / f"log.{suffix}")
        again = op.read_log(path)
        assert lists_of(again) == lists_of(log) and np.array_equal(again.units, log.units)
        assert op.read_log(log.to_polars()).episodes == log.episodes
        assert again.lists.probabilities.keys() == log.lists.probabilities.keys()


@pytest.mark.parametrize(
    "use",
    [
        lambda: op.state_values(SLOTS, "uniform"),
        lambda: op.improve(SLOTS),
        lambda: op.weights(SLOTS, "uniform"),
        lambda: op.read_log(SLOTS).rewards,
    ],
)
def test_what_needs_one_action_a_row(use):
    with pytest.raises(op.InputError, match="holds ranked lists"):
        use()
