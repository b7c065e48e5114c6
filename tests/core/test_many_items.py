"""Weights over groups of items."""

import json
import pickle
import tracemalloc
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from pytest import approx
from scipy.special import softmax

import offpolicy as op
from offpolicy.cli.main import main
from offpolicy.engines import sources
from offpolicy.evaluation import item_pass

GROUP = {"item_group": "group"}


def shop(rows=4000, items=400, groups=8, own=0.0, keen=0.0, noise=0.3, seed=0):
    """Two kinds of user, each with a favorite group. The target picks any item of it, or with own
    effects the better half. `keen` is how far each kind is shown items of its own."""
    rng = np.random.default_rng(seed)
    group, is_good = np.arange(items) % groups, np.arange(items) // groups % 2
    liked = group == np.array([[0], [1]])
    means = liked + own * is_good + np.array([[0.0], [1.0]])
    behavior = softmax(0.7 * liked + keen * np.outer([-1, 1], is_good - 0.5), axis=1)
    target = liked * is_good / (liked * is_good).sum(axis=1, keepdims=True)
    kind = rng.integers(2, size=rows)
    item = (behavior.cumsum(axis=1)[kind] < rng.random((rows, 1))).sum(axis=1)
    log = pl.DataFrame(
        {
            "x": kind + rng.normal(0, 0.01, rows),
            "action": item,
            "group": group[item],
            "reward": rng.normal(means[kind, item], noise),
            "behavior_prob": behavior[kind, item],
            "choice": (target.cumsum(axis=1)[kind] < rng.random((rows, 1))).sum(axis=1),
        }
    )
    return SimpleNamespace(
        log=log,
        target=target[kind],
        behavior=behavior[kind],
        group=group,
        catalog=pl.DataFrame({"action": np.arange(items), "group": group}),
        value=float((means * target)[kind].sum(axis=1).mean()),
    )


def by_choice(log, columns=GROUP, **options):
    return op.evaluate(log, "choice:choice", columns=columns, one_step=True, **options)


def test_weights_by_hand():
    """The groups have b = (0.5, 0.5) and π = (0.2, 0.8), so w = (0.4, 1.6)."""
    log = {"action": [0, 1, 2, 3, 3], "group": list("aabbb"), "reward": [1, 0, 1, 0, 1]}
    found = op.evaluate(log, [0.2, 0, 0, 0.8], [0.25, 0.25, 0.4, 0.1], columns=GROUP)
    assert found.estimates["mips"].value == approx((0.4 + 1.6 + 1.6) / 5, rel=1e-12)
    assert found.estimates["mips_sn"].value == approx(3.6 / 5.6, rel=1e-12)
    assert (found.item_weights.groups, found.item_weights.exact) == (2, True)
    assert found.item_weights.ess == approx(5.6**2 / (2 * 0.4**2 + 3 * 1.6**2))


def test_exact_weights_follow_the_formula_in_any_order_and_with_sample_weights():
    world = shop(600, items=900)
    same = world.log["group"].to_numpy()[:, None] == world.group
    weight = (world.target * same).sum(axis=1) / (world.behavior * same).sum(axis=1)
    size = np.random.default_rng(0).integers(1, 4, 600)
    log = world.log.drop("choice").with_columns(sample_weight=size, episode=np.arange(600)[::-1])
    policies = op.by_row(world.target), op.by_row(world.behavior)
    found = op.evaluate(log, *policies, columns=GROUP, items=world.catalog, estimators="MIPW")
    assert found.estimator == "mips"
    assert found.value == approx(np.average(weight * log["reward"], weights=size), rel=1e-9)


def test_obp_feedback_with_random_embeddings():
    """obp multiplies each column's Σ π p(e | a) / Σ b p(e | a)."""
    rng, rows = np.random.default_rng(0), np.arange(500)
    chances = softmax(rng.normal(size=(300, 4, 2)), axis=1)
    behavior, target = softmax(rng.normal(size=(2, 500, 300)), axis=2)
    action = np.array([rng.choice(300, p=each) for each in behavior])
    labels = (chances[action].cumsum(axis=1) < rng.random((500, 1, 2))).sum(axis=1)
    feedback = {
        **{"n_rounds": 500, "n_actions": 300, "position": None, "p_e_a": chances},
        **{"action": action, "action_embed": labels, "action_context": chances.argmax(axis=1)},
        **{"pi_b": behavior[:, :, None], "pscore": behavior[rows, action]},
        **{"context": rng.normal(size=(500, 2)), "reward": rng.normal(labels[:, 0])},
    }

    def expected(labels, chances):
        shares = [np.einsum("ra,ald->rld", each, chances) for each in (target, behavior)]
        ratios = np.take_along_axis(shares[0] / shares[1], labels[:, None], axis=1)
        return approx(np.mean(ratios.prod(axis=(1, 2)) * feedback["reward"]), rel=1e-9)

    def ours(names):
        roles = {"item_features": names}
        return op.evaluate(feedback, target[:, :, None], columns=roles, estimators="mips").value

    assert ours("action_embed_*") == expected(labels, chances)
    assert ours("action_embed_1") == expected(labels[:, 1:], chances[:, :, 1:])
    fixed = feedback["action_context"][:, :1]
    assert ours("action_context_0") == expected(fixed[action], np.eye(4)[fixed].swapaxes(1, 2))


@pytest.mark.parametrize("features", [None, "x"])
def test_the_logged_probability_is_enough(features):
    """Groups' probabilities follow a context that need not be in the log."""
    worlds = [shop(seed=seed, items=1600) for seed in range(6)]
    found = [by_choice(each.log, features=features) for each in worlds]
    errors = [result.value - world.value for result, world in zip(found, worlds, strict=True)]
    assert np.sqrt(np.mean(np.square(errors))) < 0.035
    assert max(result.diagnostics.ess for result in found) < 15
    for result, world in zip(found, worlds, strict=True):
        assert result.verdict == "unreliable" and "groups by 'group'" in result.basis
        for estimate in (result, result.model, result.estimates["mips"]):
            assert estimate.interval[0] < world.value < estimate.interval[1]


def test_a_target_known_only_by_its_column():
    world = shop(8000, noise=3)
    log = world.log.with_columns(target_prob=world.target[np.arange(8000), world.log["action"]])
    found = op.evaluate(log.drop("choice"), columns=GROUP, features="x")
    assert not found.item_weights.exact and found.item_weights.unknown is None
    assert found.item_weights.ess > 1.5 * found.diagnostics.ess
    for estimate in (found, *(found.estimates[name] for name in ("mips", "mips_dr"))):
        assert estimate.interval[0] < world.value < estimate.interval[1]
    without_items = op.evaluate(log.drop("choice", "action"), columns=GROUP, features="x")
    assert without_items.value == approx(found.value, abs=0.05)


def test_an_effect_of_the_item_is_found_and_the_default_leaves_the_groups():
    world = shop(items=4000, own=1.0)
    given = world.log.drop("choice"), op.by_row(world.target)
    found = op.evaluate(*given, columns=GROUP, items=world.catalog)
    assert found.estimates["mips"].value == approx(world.value - 0.5, abs=0.1)
    assert found.value == approx(world.value, abs=0.08)
    assert found.interval[0] < world.value < found.interval[1]
    assert found.item_weights.biased and found.item_weights.bias.interval[1] < 0
    assert found.model.judgement == "doubtful" and found.model.share < 0.2
    named = op.evaluate(*given, columns=GROUP, items=world.catalog, estimators="mips")
    assert named.verdict == "unreliable" and "which item of a group" in named.reasons[0]


def test_an_effect_that_no_row_can_test_is_left_to_the_model_and_the_interval():
    world = shop(own=1.0)
    log = world.log.filter(pl.col("action") != pl.col("choice"))
    found = by_choice(log, features="x")
    assert found.value == approx(world.value, abs=0.1)
    assert found.item_weights.items_differ and found.item_weights.bias.value is None
    assert found.verdict == "unreliable" and np.ptp(found.interval) > 2


def test_a_named_estimator_is_never_reliable_and_says_what_is_not_excluded():
    world = shop()
    found = op.evaluate(
        world.log.drop("choice"), op.by_row(world.target), columns=GROUP, estimators="offcem"
    )
    assert (found.verdict, found.item_weights.biased) == ("uncertain", False)
    assert "cannot exclude a bias between" in found.reasons[-1]


def test_items_that_are_shown_to_keener_users_are_not_taken_for_better():
    """The users who earn more are mostly shown the half that the target picks from."""
    world = shop(8000, keen=1.5)
    policies = op.by_row(world.target), op.by_row(world.behavior)
    found = op.evaluate(world.log.drop("choice"), *policies, columns=GROUP)
    assert found.model.value == approx(world.value, abs=0.06)
    assert not found.item_weights.items_differ


def test_items_that_the_log_never_shows(tmp_path):
    world = shop(2000, items=4000)
    unseen = (~world.log["choice"].is_in(world.log["action"].implode())).mean()
    found = by_choice(world.log, features="x")
    assert found.item_weights.unknown == approx(unseen) and unseen > 0.3
    assert "--items" in found.model.reasons[-1]
    path = tmp_path / "items.csv"
    path.write_text(world.catalog.rename({"group": " Group"}).write_csv(separator=";") + ";\n")
    listed = by_choice(world.log, features="x", items=path)
    assert listed.item_weights.unknown == 0 and listed.value == approx(world.value, abs=0.05)
    assert np.ptp(listed.model.interval) < np.ptp(found.model.interval) / 3
    never = op.evaluate(world.log.drop("choice"), "always:9999", columns=GROUP, estimators="mips")
    assert (never.value, never.verdict) == (None, "unreliable")


def test_a_group_that_the_log_never_shows_is_allowed_for():
    world = shop()
    log = world.log.filter(pl.col("group") != 1)
    found = by_choice(log, items=world.catalog, estimators="mips_dr")
    assert found.verdict == "unreliable" and np.ptp(found.interval) > 1


def test_groups_that_vary_from_row_to_row():
    """A fifth of rows show a group at random, and the reward is 1 in group 0."""
    rng = np.random.default_rng(0)
    item = rng.integers(500, size=6000)
    shown = np.where(rng.random(6000) < 0.2, rng.integers(5, size=6000), item % 5)
    log = {"action": item, "group": shown, "reward": 1.0 * (shown == 0), "behavior_prob": 0.002}
    found = by_choice(pl.DataFrame(log | {"choice": 5 * rng.integers(100, size=6000)}))
    assert found.value == approx(0.8 + 0.2 / 5, abs=0.03) and not found.item_weights.exact
    assert found.model.interval[0] < 0.84 < found.model.interval[1]


def test_columns_of_labels_whose_combinations_are_rare():
    """Of 4,096 combinations, the target wants the one with label 0 in each of four columns."""
    rng = np.random.default_rng(0)
    labels = np.stack(np.unravel_index(np.arange(4096), [8] * 4), axis=1)
    item = rng.integers(4096, size=4000)
    columns = {f"e_{each}": labels[:, each] for each in range(4)}
    catalog = pl.DataFrame({"action": np.arange(4096), **columns})
    reward = rng.normal((labels[item] == 0).sum(axis=1), 0.5)
    log = catalog[item].with_columns(reward=reward, behavior_prob=1 / 4096, choice=0)
    assert by_choice(log, {"item_group": "e_*"}, items=catalog).value == approx(4, abs=0.15)


def test_nested_columns_count_once():
    world = shop(3000, items=600)
    log = world.log.with_columns(finer=pl.col("action") % 80)
    both, finer = (by_choice(log, {"item_group": names}) for names in ("group,finer", "finer"))
    assert both.value == approx(finer.value, abs=0.02)
    assert both.value == approx(world.value, abs=0.07)


@pytest.mark.parametrize("as_lists", [False, True])
def test_features_that_are_numbers(as_lists):
    rng = np.random.default_rng(0)
    traits, item = rng.normal(size=(2000, 2)), rng.integers(2000, size=6000)
    means = np.sin(traits[:, 0]) + traits[:, 1] / 2
    choice = rng.choice(np.flatnonzero(means > 1), 6000)
    columns = {"e": traits[item]} if as_lists else {"e_0": traits[item, 0], "e_1": traits[item, 1]}
    log = {"action": item, "reward": rng.normal(means[item], 0.5), "choice": choice, **columns}
    log = pl.DataFrame(log).with_columns(behavior_prob=1 / 2000)
    found = by_choice(log, {"item_features": "e" if as_lists else "e_*"})
    assert found.value == approx(means[choice].mean(), abs=0.08)
    assert "clusters of" in found.basis


def test_the_behavior_itself_has_no_lift():
    world = shop(500)
    found = op.evaluate(world.log.drop("choice"), "behavior_prob", columns=GROUP, features="x")
    assert found.value == approx(world.log["reward"].mean()) and found.lift.value == approx(0)


def test_a_target_that_explores_and_whose_choice_no_row_shows():
    """Every ratio is then 0.05, as alike as the behavior's own."""
    rng, items = np.random.default_rng(0), 500
    item = rng.integers(1, items, size=1500)
    log = {"action": item, "group": item % 5, "reward": rng.normal(1.0 * (item % 5 == 0), 0.3)}
    catalog = {"action": np.arange(items), "group": np.arange(items) % 5}
    target = 0.05 / items + 0.95 * (np.arange(items) == 0)
    found = op.evaluate(log, target, f"uniform:{items}", columns=GROUP, items=catalog)
    assert found.value == approx(0.95 + 0.05 / 5, abs=0.05) and found.verdict == "unreliable"


def test_a_feature_from_after_the_action_sets_the_model_aside():
    world = shop()
    log = world.log.drop("choice").with_columns(dwell=pl.col("reward") + pl.col("x") / 100)
    found = op.evaluate(log, op.by_row(world.target), columns=GROUP, features="dwell")
    assert found.model.share == 0 and "recorded after" in found.model.reasons[0]
    assert found.interval[0] < world.value < found.interval[1]


@pytest.mark.parametrize("target", ["choice:choice", "uniform:3000", "chance"])
@pytest.mark.parametrize("most_rows", [100_000, 700])
def test_engines_agree_with_segments_clusters_and_metrics(target, most_rows, monkeypatch):
    monkeypatch.setattr(sources, "BATCH_ROWS", 400)
    monkeypatch.setattr(item_pass, "MOST_FITTED_ROWS", most_rows)
    log = shop(1500, own=0.5).log.with_columns(
        action="sku" + pl.col("action").cast(str),
        choice="sku" + pl.col("choice").cast(str),
        chance=pl.col("behavior_prob") * (0.5 + pl.col("group") % 2),
        cluster=pl.int_range(1500) // 5,
        side=pl.col("x") > 0.5,
        spend=2 * pl.col("reward"),
    )
    roles = GROUP | {"reward": ["reward", "spend"]}
    held, streamed = (
        op.evaluate(log, target, columns=roles, features="x", by="side", engine=each, one_step=True)
        for each in ("memory", "stream")
    )
    for ours, theirs in ((held, streamed), (held.segments[1], streamed.segments[1])):
        assert (ours.value, *ours.interval) == approx((theirs.value, *theirs.interval))
        assert ours.model.interval == approx(theirs.model.interval)
    assert held.metrics["spend"].value == approx(2 * held.value, rel=1e-6)
    if target == "choice:choice":  # Every logged item is known, in the sample or not.
        unseen = ~log["choice"].is_in(log["action"].implode())
        assert streamed.item_weights.unknown == approx(unseen.mean())


def test_compare_tells_targets_apart_by_the_model(tmp_path):
    world = shop(items=1600)
    log = world.log.with_columns(other=pl.col("choice") + 2)
    targets = {"other": "choice:other", "liked": "choice:choice"}
    found = op.compare(log, targets, columns=GROUP, items=world.catalog, one_step=True)
    (pair,) = found.differences
    assert pair.better == "liked" and pair.value == approx(1, abs=0.1) and pair.told_apart_by_model
    assert pickle.loads(pickle.dumps(found))["liked"].item_weights == found["liked"].item_weights
    assert "groups by" in found["liked"].report(tmp_path / "page.html").read_text("utf-8")


def test_memory_does_not_grow_as_rows_times_items():
    rng, rows, items = np.random.default_rng(0), 20_000, 20_000
    item = rng.integers(items, size=rows)
    log = pl.DataFrame({"action": item, "group": item % 1000, "reward": rng.random(rows)})
    log = log.with_columns(behavior_prob=1 / items, choice=rng.integers(items, size=rows))
    tracemalloc.start()
    op.compare(log, ["uniform", "choice:choice"], columns=GROUP, one_step=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows * items / 8


def test_items_that_are_unseen_by_chance_are_not_taken_for_rounding():
    chances = np.repeat([0.0001, 0.0003], 2500)
    item = np.random.default_rng(0).choice(5000, 15_000, p=chances)
    found = op.audit({"action": item, "reward": item % 2, "behavior_prob": chances[item]})
    assert found.passed and "decimals" not in str(found)


def test_from_the_command_line(tmp_path):
    world = shop(1000)
    world.log.write_csv(path := tmp_path / "log.csv")
    words = ["evaluate", str(path), "--target", "choice:choice", "--column", "item_group=group"]
    found = json.loads(CliRunner().invoke(main, [*words, "--json"]).stdout)
    assert found["value"] == approx(by_choice(world.log).value)
    assert found["item_weights"]["groups"] == 8 and found["model"]["kind"] == "item"


@pytest.mark.parametrize("rows", [1, 2, 7, 40])
@pytest.mark.parametrize("reward", [0.0, pl.col("reward")])
def test_tiny_logs_are_not_reliable(rows, reward):
    log = shop(rows, items=32).log.with_columns(reward=reward)
    for columns in (GROUP, {"item_features": ["group", "x"]}):
        assert by_choice(log, columns).verdict != "reliable"


SMALL = shop(300, items=48)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"columns": None, "estimators": "mips"}, "--column item_group=NAME"),
        ({}, {"columns": None, "items": SMALL.catalog}, "for --items"),
        ({}, {"features": ["x", "group"]}, "cannot also be the log's feature"),
        ({}, {"columns": {"item_group": "reward", "reward": "reward"}}, "also be the log's reward"),
        ({}, {"by": "group"}, "what the behavior chose"),
        ({}, {"columns": GROUP | {"behavior_prob": None}, "features": "x"}, "need the behavior's"),
        ({"n": 2}, {"columns": GROUP | {"count": "n"}}, "a row for each"),
        ({"group": pl.col("group").shift(1)}, {}, "row 1, column 'group'"),
        ({}, {"items": SMALL.catalog.drop("group")}, "no column 'group'"),
        ({}, {"items": SMALL.catalog.with_columns(pl.col("action") + 99)}, "none of the log's"),
        ({}, {"items": SMALL.catalog.with_columns(pl.col("group") + 1)}, "most items differ"),
    ],
)
def test_refusals(change, options, message):
    with pytest.raises(op.InputError, match=message):
        by_choice(SMALL.log.with_columns(**change), **options)


def test_episodes_of_several_steps_are_refused():
    log = SMALL.log.with_columns(episode=pl.int_range(300) // 3, step=pl.int_range(300) % 3)
    with pytest.raises(op.InputError, match=r"up to 3 steps.*--one-step"):
        op.evaluate(log, "choice:choice", columns=GROUP)
