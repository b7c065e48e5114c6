"""Lists: the estimators against brute force, and the default on users of known value."""

import json
from itertools import permutations

import list_reference as reference
import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from scipy.special import expit

import offpolicy as op
from offpolicy.cli.main import main
from offpolicy.engines import sources
from offpolicy.engines.parts import InMemory
from offpolicy.kernels.lists.moves import BY_APPEAL, REPLACING, TRADING
from offpolicy.policies.lists.forms import parse
from offpolicy.policies.lists.requests import Requests

LOOKS = np.array([1.0, 0.7, 0.5, 0.4])
POLICIES = "top:new", "softmax:old"


def independent(appeal):
    return appeal * LOOKS[: appeal.shape[1]]


def cascade(appeal):
    return appeal * np.cumprod(np.c_[np.ones(len(appeal)), 1 - appeal[:, :-1]], axis=1)


def world(users, requests=8000, candidates=10, slots=4, seed=0):
    """A log of candidates under `softmax:old`, and what `top:new` earns on its requests."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(requests, candidates))
    appeal = expit(x - 1.5)
    old, new = 0.5 * x + 0.5 * rng.normal(size=x.shape), x + 0.5 * rng.normal(size=x.shape)
    shown = np.argsort(-old - rng.gumbel(size=x.shape))[:, :slots]
    clicks = rng.random(shown.shape) < users(np.take_along_axis(appeal, shown, 1))
    position, reward = np.full((2, *x.shape), np.nan)
    np.put_along_axis(position, shown, np.arange(slots), 1)
    np.put_along_axis(reward, shown, clicks, 1)
    columns = {"position": position, "reward": reward, "old": old, "new": new, "x": x}
    frame = pl.DataFrame({name: each.ravel() for name, each in columns.items()}, nan_to_null=True)
    value = users(np.take_along_axis(appeal, np.argsort(-new)[:, :slots], 1)).sum(axis=1).mean()
    return frame.with_columns(request=pl.int_range(pl.len()) // candidates), value


def ranker(frame, form):
    log = op.read_log(frame, columns={"request": "request"})
    return parse(form, "target", InMemory(log))[0].score(log)(Requests(log, log.block()))


def slot_rows(frame, kinds=("slot_prob", "draw_prob")):
    columns = {}
    for prefix, form in zip(("target_", ""), POLICIES, strict=True):
        own = ranker(frame, form)
        found = {"slot_prob": np.einsum("rkk->rk", own.places()), "draw_prob": own.draws}
        columns |= {prefix + kind: found[kind].ravel() for kind in kinds}
    return frame.drop_nulls("position").sort("request", "position").with_columns(**columns)


def covers(result, value):
    return result.interval[0] <= value <= result.interval[1]


@pytest.mark.parametrize(
    ("behavior", "target", "ties"),
    [
        ("softmax", "softmax:0.5", False),
        ("softmax:2", "top", True),
        ("epsilon:0.3", "epsilon:0.1", True),
        ("epsilon:0.5", "softmax", False),
        ("softmax:0.3", "softmax:0.0005", False),
    ],
)
def test_estimators_equal_their_formulas_over_all_permutations(behavior, target, ties):
    frame, requests = reference.small_log(behavior, seed=1, ties=ties)
    expected = dict.fromkeys(("whole_list", "cascade", "per_slot", "pseudo_inverse"), 0.0)
    for old, new, shown, rewards in requests:
        ratios = reference.draws(target, new, shown) / reference.draws(behavior, old, shown)
        wanted, logged = (
            reference.places(form, scores, len(shown))[range(len(shown)), shown]
            for form, scores in ((target, new), (behavior, old))
        )
        inverse = reference.pseudo_inverse(target, new, behavior, old, shown)
        expected["whole_list"] += ratios.prod() * rewards.sum()
        expected["cascade"] += ratios.cumprod() @ rewards
        expected["per_slot"] += wanted / logged @ rewards
        expected["pseudo_inverse"] += inverse * rewards.sum()
    policies = reference.typed(target, "new"), reference.typed(behavior, "old")
    result = op.evaluate(frame, *policies, estimators=[*expected])
    for name, total in expected.items():
        assert result.estimates[name].value == pytest.approx(total / len(requests), rel=1e-9)


@pytest.mark.parametrize(("candidates", "slots"), [(9, 9), (60, 30), (300, 2)])
def test_an_item_is_in_some_slot_and_equal_scores_share_them_evenly(candidates, slots):
    frame = world(lambda appeal: appeal, 3, candidates, slots)[0].with_columns(flat=1.0)
    assert ranker(frame, "softmax:flat").places() == pytest.approx(1 / candidates, rel=1e-9)
    if candidates == slots:
        assert ranker(frame, "softmax:old,0.05").places().sum(axis=2) == pytest.approx(1, rel=1e-9)


@pytest.mark.parametrize("behavior", ["softmax", "epsilon:0.4"])
@pytest.mark.parametrize("target", ["top:new", "softmax:new"])
def test_moves_have_mean_0_whatever_a_slot_holds(behavior, target):
    old, new = np.array([1.0, 1.0, 0.3, -0.5, 0.3, np.nan]), np.array([0, 2, 1, 3, -1, 2.5])
    lists = np.array([*permutations(range(5), 3)])
    chances = np.array([reference.draws(behavior, old, each).prod() for each in lists])
    found = []
    for shown in lists.tolist():  # One id, and so one draw of the target's list, for all.
        position = [shown.index(item) if item in shown else None for item in range(6)]
        frame = pl.DataFrame({"request": 7, "position": position, "old": old, "new": new})
        frame = frame.with_columns(reward=pl.col("position") * 1.0)
        ours, theirs = ranker(frame, reference.typed(behavior, "old")), ranker(frame, target)
        found.append(ours.moves_toward(theirs, theirs.draw(0, ours))[0][:, :, 0])
    weighted = np.array(found) * chances[:, None, None, None]
    assert np.abs(weighted[:, [REPLACING, TRADING, BY_APPEAL], 0]).sum(axis=(0, 2)).min() > 0.01
    for slot in range(3):
        for item in range(5):
            assert weighted[lists[:, slot] == item, :, 0, slot].sum(axis=0) == pytest.approx(0)
        for above in np.unique(lists[:, : slot + 1], axis=0):
            alike = (lists[:, : slot + 1] == above).all(axis=1)
            assert weighted[alike, :, 1, slot].sum(axis=0) == pytest.approx(0)


def test_independent_slots_are_borne_out():
    frame, value = world(independent)
    result = op.evaluate(frame, *POLICIES)
    assert result.verdict == "reliable"
    assert "slots do not affect one another" in result.basis
    assert covers(result, value)
    assert result.lift.interval[0] > 0
    assert result.logged.value == pytest.approx(frame["reward"].sum() / 8000)
    assert (result.episodes, result.steps) == (8000, 32000)
    by_position, by_slot = result.estimates["position_based"], result.estimates["per_slot"]
    assert covers(by_position, value)
    assert np.ptp(by_position.interval) < np.ptp(by_slot.interval)


@pytest.mark.parametrize("features", [None, "x"])
def test_a_cascade_is_found_and_modelled(features):
    frame, value = world(cascade)
    result = op.evaluate(frame, *POLICIES, features=features)
    assert result.estimates["per_slot"].value > value + 0.1
    assert result.value == pytest.approx(value, abs=0.04)
    assert result.verdict == "uncertain"
    assert "model of the whole list" in result.basis
    assert covers(result, value)


def test_a_named_estimator_whose_assumption_fails_is_unreliable():
    result = op.evaluate(world(cascade)[0], *POLICIES, estimators="IIPS")
    assert (result.estimator, result.verdict) == ("per_slot", "unreliable")
    assert "as in a cascade" in result.reasons[0]


def test_a_near_target_needs_no_assumption_and_the_behavior_has_no_lift():
    frame = world(cascade, 2000)[0]
    result = op.compare(frame, ["softmax:old,0.8", "softmax:old"], "softmax:old")
    assert all(each.verdict == "reliable" for each in result.results.values())
    assert "assumes nothing" in result["softmax:old,0.8"].basis
    assert result["softmax:old"].lift.interval == pytest.approx((0, 0), abs=1e-9)


def test_doubly_robust_forms_with_a_right_q_have_no_noise_from_weights():
    frame = world(independent, 500)[0].with_columns(
        reward=pl.when(pl.col("position").is_not_null()).then("x")
    )
    value = frame.group_by("request").agg(pl.col("x").top_k_by("new", 4).sum())["x"].mean()
    names = ["per_slot_dr", "cascade_dr", "whole_list_dr", "pseudo_inverse_dr", "model"]
    result = op.evaluate(frame, *POLICIES, estimators=names, q="x")
    assert [each.value for each in result.estimates.values()] == pytest.approx([value] * 5)


def test_an_outcome_is_weighed_by_the_pseudo_inverse_and_never_reliable_untested():
    frame, value = world(independent, 4000)
    frame = frame.with_columns(outcome=pl.col("reward").sum().over("request")).drop("reward")
    result = op.evaluate(frame, *POLICIES, features="x")
    assert covers(result, value)
    assert covers(result.estimates["pseudo_inverse"], value)
    assert result.verdict == "uncertain"
    with pytest.raises(op.InputError, match="per_slot needs a reward for each slot"):
        op.evaluate(frame, *POLICIES, estimators="per_slot")


def test_slot_rows_give_what_the_scores_give():
    frame, value = world(cascade)
    rows, names = slot_rows(frame), ["whole_list", "cascade", "per_slot", "per_slot_sn"]
    ours, theirs = (
        op.evaluate(rows, estimators=names),
        op.evaluate(frame, *POLICIES, estimators=names),
    )
    for name in names:
        assert ours.estimates[name].value == pytest.approx(theirs.estimates[name].value)
    assert op.evaluate(rows, features="x").value == pytest.approx(value, abs=0.05)
    with pytest.raises(op.InputError, match="cascade needs draw_prob"):
        op.evaluate(slot_rows(frame, ["slot_prob"]), estimators="rips")


def test_the_pseudo_inverse_of_slot_rows_is_doubted_for_a_ranking():
    result = op.evaluate(slot_rows(world(independent, 20000, 6)[0]), estimators="pseudo_inverse")
    assert "not drawn apart" in result.reasons[0]


def test_candidates_that_only_the_target_would_show_are_outside_the_log():
    frame = world(independent, 3000, slots=1)[0]
    extra = frame.group_by("request").agg(new=pl.lit(99.0)).filter(pl.col("request") < 900)
    result = op.evaluate(pl.concat([frame, extra], how="diagonal"), *POLICIES)
    assert result.diagnostics.unsupported == pytest.approx(0.3)
    assert result.verdict == "unreliable"


def test_one_slot_is_an_ordinary_bandit():
    frame = world(independent, 2000, slots=1)[0]
    chance = pl.col("old").exp() / pl.col("old").exp().sum().over("request")
    is_best = pl.col("new") == pl.col("new").max().over("request")
    rows = frame.select("reward", behavior_prob=chance, target_prob=is_best * 1.0).drop_nulls()
    lists = frame.with_columns(shown=pl.col("position").is_not_null()).drop("position")
    ours, theirs = op.evaluate(lists, *POLICIES, estimators="ips,snips"), op.evaluate(rows)
    for name in ("ois", "wis"):
        assert ours.estimates[name].value == pytest.approx(theirs.estimates[name].value)


@pytest.mark.parametrize("claimed", ["softmax:old,0.7", "softmax:new", "epsilon:0.5,old"])
def test_a_wrong_behavior_is_refuted(claimed):
    frame = world(independent, 2000)[0]
    assert op.audit(frame, "softmax:old").passed
    assert not op.audit(frame, claimed).passed
    assert op.evaluate(frame, "top:new", claimed).verdict == "unreliable"


def test_a_feature_recorded_after_the_click_is_set_aside():
    frame, value = world(independent)
    frame = frame.with_columns(dwell=pl.col("reward").fill_null(0) * 30)
    result = op.evaluate(frame, *POLICIES, features="x,dwell")
    assert covers(result, value)
    assert "recorded after" in result.reasons[0]


def test_a_uniform_claim_is_tested_by_the_weights_alone():
    frame = world(independent, 2000)[0]
    assert {each.name: each.outcome for each in op.audit(frame, "uniform").checks}[
        "calibration"
    ] == "not tested"
    assert op.evaluate(frame, "top:new", "uniform").verdict == "unreliable"


def test_the_position_as_a_feature_changes_nothing():
    frame = world(cascade, 1000)[0]
    ours, theirs = (op.evaluate(frame, *POLICIES, features=each) for each in ("x", "x,position"))
    assert ours.value == theirs.value


def test_a_request_level_leak_is_set_aside():
    frame, value = world(independent)
    frame = frame.with_columns(stay=pl.col("reward").sum().over("request"))
    result = op.evaluate(frame, *POLICIES, features="x,stay")
    assert covers(result, value)
    assert "recorded after" in result.reasons[0]


def test_empty_lists_do_not_stand_for_the_rest():
    frame, value = world(independent, candidates=20)
    is_kept = pl.when(pl.col("request") % 20 > 0)
    result = op.evaluate(frame.with_columns(is_kept.then(pl.col("position", "reward"))), *POLICIES)
    assert result.value == pytest.approx(0.95 * value, abs=0.08)
    assert "slots do not affect one another" in result.basis


def test_lists_that_are_cut_at_a_click_are_unreliable():
    frame = world(independent, 1000)[0]
    first_click = pl.col("position").filter(pl.col("reward") > 0).min().over("request")
    is_seen = pl.when(pl.col("position") <= first_click.fill_null(9))
    cut = frame.with_columns(is_seen.then(pl.col("position", "reward")))
    assert "Lists end where they earn" in op.evaluate(cut, "softmax:new", POLICIES[1]).reasons[0]
    assert not op.audit(cut, POLICIES[1]).passed


def test_an_effect_of_the_whole_list_leaves_no_assumption():
    def glutted(appeal):
        return independent(appeal) * np.where((appeal > 0.22).all(axis=1, keepdims=True), 0.2, 1)

    frame, value = world(glutted)
    result = op.evaluate(frame, *POLICIES)
    assert result.verdict == "unreliable"
    assert covers(result, value)


def test_the_least_float_marks_a_candidate_as_last():
    frame = world(cascade, 2000)[0]
    ours, theirs = (
        op.evaluate(
            frame.with_columns(new=pl.when(pl.col("x") < -1).then(low).otherwise("new")), *POLICIES
        )
        for low in (np.finfo(float).min, -1e9)
    )
    assert ours.value == pytest.approx(theirs.value, abs=0.02)


def test_scores_need_the_candidates_that_were_not_shown():
    with pytest.raises(op.InputError, match="needs every candidate"):
        op.evaluate(slot_rows(world(independent, 500)[0]), "top:new")


def test_engines_and_row_orders_agree(monkeypatch, tmp_path):
    monkeypatch.setattr(sources, "BATCH_ROWS", 4000)
    frame = world(cascade, 1500)[0].with_columns(
        cluster=pl.col("request") // 3,
        half=pl.col("request") % 2,
        sample_weight=pl.col("request") % 3,
    )
    frame.sample(fraction=1, shuffle=True, seed=0).write_parquet(path := tmp_path / "log.parquet")
    ours = op.evaluate(frame, *POLICIES, by="half")
    theirs = op.evaluate(path, *POLICIES, by="half", engine="stream")
    alone = op.evaluate(frame.filter(half=1), *POLICIES)
    for first, second in ((ours, theirs), (ours.segments[1], theirs.segments[1])):
        assert first.value == pytest.approx(second.value, rel=1e-6)
        assert first.interval == pytest.approx(second.interval, rel=1e-6)
    by_slot = ours.segments[1].estimates["per_slot"]
    assert by_slot.value == pytest.approx(alone.estimates["per_slot"].value)
    weighted = frame.select(pl.col("reward").dot("sample_weight")).item() / 1500
    assert ours.logged.value == pytest.approx(weighted)


def test_a_count_stands_for_that_many_requests():
    frame = slot_rows(world(independent, 300)[0]).with_columns(n=pl.col("request") % 7 + 1)
    copies = frame.with_columns(copy=pl.int_ranges("n")).explode("copy", empty_as_null=False)
    copies = copies.with_columns(request=10 * pl.col("request") + pl.col("copy")).drop("n", "copy")
    ours = op.evaluate(frame, estimators="per_slot", columns={"count": "n"})
    theirs = op.evaluate(copies, estimators="per_slot")
    assert (ours.episodes, ours.steps) == (theirs.episodes, theirs.steps)
    assert ours.value == pytest.approx(theirs.value)
    widths = [np.ptp(each.estimates["per_slot"].interval) for each in (ours, theirs)]
    assert widths[0] == pytest.approx(widths[1], rel=0.2)


def test_clusters_widen_the_interval():
    frame = world(independent, 300)[0]
    copies = [
        frame.with_columns(cluster="request", request=pl.col("request") + 300 * each)
        for each in range(9)
    ]
    once, tied, apart = (
        np.ptp(
            op.evaluate(each, *POLICIES, estimators="per_slot_sn").estimates["per_slot_sn"].interval
        )
        for each in (frame, pl.concat(copies), pl.concat(copies).drop("cluster"))
    )
    assert tied == pytest.approx(once, rel=0.3)
    assert apart < 0.5 * once


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"behavior": "top:old"}, r"row \d+: this candidate was shown, but"),
        ({"behavior": None}, "no behavior policy"),
        ({"behavior": "estimate"}, "cannot be estimated"),
        ({"target": "new"}, "goes by a column of scores"),
        ({"target": "top:reward"}, "must be known before"),
        ({"target": "top:nwe"}, "no column 'nwe' of scores"),
        ({"target": "softmax:new,0"}, "temperature above 0"),
        ({"target": "epsilon:10,new"}, "share from 0 to 1"),
        ({"by": "position"}, "splits whole requests"),
        ({"features": "reward"}, "must be known before"),
        ({"gamma": 0.9}, "--gamma"),
        ({"estimators": "mis"}, "not for lists"),
        ({"estimators": "cascade_dr"}, "needs a model"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(op.InputError, match=message):
        op.evaluate(
            world(independent, 50)[0], **{"target": POLICIES[0], "behavior": POLICIES[1], **options}
        )


def test_a_list_past_the_limit_is_refused():
    with pytest.raises(op.InputError, match="101 slots, and the limit is 100"):
        op.evaluate(world(cascade, 2, 101, 101)[0], *POLICIES)


def test_an_estimator_of_lists_needs_lists():
    with pytest.raises(op.InputError, match="request column, which per_slot needs"):
        op.evaluate({"reward": [1], "behavior_prob": [1], "target_prob": [1]}, estimators="iips")


def test_command_line_json_and_report(tmp_path):
    frame = world(independent, 400)[0]
    frame.write_csv(log := tmp_path / "lists.csv", separator=";", decimal_comma=True)
    command = ["evaluate", str(log), "--target", POLICIES[0], "--behavior", POLICIES[1], "--json"]
    done = CliRunner().invoke(main, [*command, "--report", str(tmp_path / "report.html")])
    assert json.loads(done.stdout)["value"] == pytest.approx(op.evaluate(frame, *POLICIES).value)
    assert "per request" in (tmp_path / "report.html").read_text("utf-8")
