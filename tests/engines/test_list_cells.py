"""A row for each request, with lists in its cells, gives the lists of a row for each item."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from engines.list_logs import candidates, expected, lists_of, read, slots

import offpolicy as op

CANDIDATES, SLOTS = candidates(260), slots(300)
SHOWN = pl.col("position").is_not_null()


def gathered(frame, *cells):
    return frame.group_by("request_id", maintain_order=True).agg(*cells or [pl.all()])


def in_slots(name):
    return pl.col(name).filter(SHOWN).sort_by(pl.col("position").drop_nulls())


OF_SLOTS = gathered(SLOTS.sort("request_id", "position").drop("position"))
BY_IDS = gathered(
    CANDIDATES, "score", in_slots("reward"), "action", in_slots("action").alias("shown")
)
ITEMS = pl.struct("action", "position", "reward", "score")
WIDE = {
    "slots": OF_SLOTS,
    "slots with positions": gathered(SLOTS),
    "plurals": gathered(SLOTS).rename({"reward": "rewards", "position": "positions"}),
    "candidates": gathered(CANDIDATES),
    "ids shown": BY_IDS,
    "ids as actions": BY_IDS.rename({"action": "candidates", "shown": "action"}),
    "structs": gathered(CANDIDATES, ITEMS.alias("items")),
    "other lists": gathered(CANDIDATES).with_columns(
        history=pl.int_ranges(pl.col("request_id") % 9), tags=["a"]
    ),
}


def saved(frame, path):
    if path.suffix == ".csv":  # As Python prints them.
        pd.DataFrame(frame.to_dicts()).to_csv(path, index=False)
    else:
        writer = {".parquet": "parquet", ".jsonl": "ndjson", ".arrow": "ipc"}[path.suffix]
        getattr(frame, f"write_{writer}")(path)
    return path


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
@pytest.mark.parametrize("name", WIDE)
def test_layouts(name, suffix, tmp_path):
    of_slots = "slot_prob" in WIDE[name]
    lists = expected(SLOTS, "slot_prob", "target_slot_prob") if of_slots else expected(CANDIDATES)
    path = saved(WIDE[name], tmp_path / f"log.{suffix}")
    assert read(path) == read(path, "stream", wanted=lambda name: name == "score") == lists
    if not of_slots:
        assert op.read_log(path).to_polars()["score"].equals(CANDIDATES["score"])


def test_several_files_streamed(tmp_path):
    paths = [saved(BY_IDS[:99], tmp_path / "a.parquet"), saved(BY_IDS[99:], tmp_path / "b.arrow")]
    assert read(paths, "stream") == expected(CANDIDATES)


@pytest.mark.parametrize("name", ["slots", "ids shown", "structs"])
def test_in_memory(name):
    frame, lists = WIDE[name], read(WIDE[name])
    assert len(lists) == frame.height
    rows = frame.to_dicts()
    for source in (rows, pd.DataFrame(rows), frame.to_dict(as_series=False), frame.lazy()):
        assert read(source) == lists


def test_every_layout_gives_one_estimate():
    def value(log, column="score"):
        result = op.evaluate(log, f"top:{column}", f"softmax:{column}", estimators="per_slot")
        return result.value

    found = [value(WIDE["candidates"]), value(BY_IDS), value(WIDE["structs"], "items.score")]
    assert found == pytest.approx([value(CANDIDATES)] * 3)


def test_arrays():
    rng = np.random.default_rng(0)
    position = rng.permuted(np.tile([0, 1, np.nan], (6, 1)), axis=1)
    arrays = {"position": position, "score": rng.random((6, 3)), "reward": np.arange(6)}
    log = op.read_log(arrays | {"context": rng.random((6, 3)), "item": rng.random((6, 3, 2))})
    assert log.lists.rewards["reward"].tolist() == [0, 1, 2, 3, 4, 5]
    assert log.layout.outcomes == {"reward"}
    assert np.array_equal(log.lists.shown % 3, np.argsort(position)[:, :2].ravel())
    assert {"context_2", "item_1"} <= {*log.to_polars().columns}


def test_plain_cells_and_no_ids(tmp_path):
    lines = [
        "action,click,list_prob,country",
        "[3 1],2,0.5,fr",
        ",,,",
        "[],0,1,de",
        "[2],1,0.25,fr",
    ]
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    log = op.read_log(tmp_path, columns={"reward": "click"})
    assert log.lists.starts.tolist() == [0, 2, 2, 3, 5, 5, 6]
    assert log.lists.rewards["click"].tolist() == [2, 0, 1] * 2
    assert log.lists.probabilities["list_prob"].tolist() == [0.5, 0.5, 0.25] * 2
    assert log.to_polars()["country"].to_list() == ["fr", "fr", "de", "fr"] * 2
    log.write(path := tmp_path / "again.parquet")
    assert op.read_log(path).lists.rewards["outcome"].tolist() == [2, 0, 1] * 2


def test_one_item_shown_and_fields_by_name():
    rows = [
        {"offers": [{"id": "a", "s": 1}, {"id": "b", "s": 2}], "pick": "b", "click": 1},
        {"offers": [{"id": "c", "s": 3}], "pick": "c", "click": 0},
    ]
    log = op.read_log(rows, columns={"action": "offers.id", "shown": "pick", "reward": "click"})
    assert log.lists.shown.tolist() == [1, 2] and log.lists.rewards["click"].tolist() == [1, 0]
    flags = {"shown": [[0, 1], [1, 0]], "action": [[7, 8], [7, 9]], "reward": [[0, 3], [2, 0]]}
    assert list(lists_of(op.read_log(flags)).values()) == [[(8, 3)], [(7, 2)]]


def with_cell(frame, name, row, cell):
    cells = frame[name].to_list()
    cells[row] = cell
    return frame.with_columns(pl.Series(name, cells))


TEXT = pl.DataFrame({"reward": ["[1, 0]", "[0, 0]", "[0, 1"], "slot_prob": "[0.5, 0.5]"})
LONG = BY_IDS["shown"].list.len().arg_max() or 0
FAULTS = {
    "rewards": (
        with_cell(OF_SLOTS, "reward", 210, [0.0] * 9),
        "row 211, column 'reward'.* 9 items",
    ),
    "scores": (with_cell(BY_IDS, "score", 250, None), "row 251, column 'score'.* 0 items"),
    "stranger": (with_cell(BY_IDS, "shown", LONG, [99] * 3), "'shown': 99 is not among"),
    "twice": (with_cell(BY_IDS, "shown", LONG, [BY_IDS["action"][LONG][0]] * 3), "there twice"),
    "no list": (with_cell(OF_SLOTS, "action", 9, None), "row 10, column 'action'.*has no list"),
    "cut": (TEXT, "row 3, column 'reward'.*cut short.$"),
    "which kind": (OF_SLOTS.rename({"slot_prob": "pscore"}), "slot_prob=pscore"),
    "copied request": (pl.concat([OF_SLOTS, OF_SLOTS[5]]), "exported twice"),
    "copies without ids": (
        pl.concat([OF_SLOTS, OF_SLOTS[:40]]).rename({"request_id": "event_id"}),
        "exported twice",
    ),
}


@pytest.mark.parametrize("engine", ["memory", "stream"])
@pytest.mark.parametrize("name", FAULTS)
def test_faults(name, engine, tmp_path):
    frame, message = FAULTS[name]
    with pytest.raises(op.InputError, match=message):
        read(saved(frame, tmp_path / "log.arrow"), engine, wanted=lambda name: name == "score")


def test_logs_of_single_actions_may_carry_lists():
    rng = np.random.default_rng(0)
    rows = {"action": rng.integers(3, size=40), "reward": rng.random(40), "pscore": 0.3}
    lists = {"candidates": [0, 1, 2], "shown": [0, 1], "position": rng.integers(3, size=(40, 2))}
    assert op.read_log(pl.DataFrame(rows).with_columns(**lists)).steps == 40
    walks = {"position": rng.integers(3, size=(9, 4)), "reward": rng.random((9, 4))}
    assert not op.read_log(walks).layout.has_lists
