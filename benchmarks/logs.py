"""Synthetic logs in many shapes, for timing."""

import numpy as np
import polars as pl

ACTIONS = 4
CLASSIC = ["wis", "ois", "pdis", "wpdis"]


def clean(rows, steps=100, states=1000, successors=None, seed=0):
    """Flat columns and a policy table. A pair leads to any state, or to one of `successors`."""
    rng = np.random.default_rng(seed)
    states, episodes = max(min(states, rows // 10), 2), rows // steps
    action = rng.integers(ACTIONS, size=(episodes, steps))
    state = rng.integers(states, size=(episodes, steps))
    if successors:
        leads_to = rng.integers(states, size=(states, ACTIONS, successors))
        for t in range(1, steps):
            state[:, t] = leads_to[state[:, t - 1], action[:, t - 1], state[:, t] % successors]
    log = {
        "episode": np.repeat(np.arange(episodes), steps),
        "step": np.tile(np.arange(steps), episodes),
        "state": state.ravel(),
        "action": action.ravel(),
        "reward": rng.random(rows),
        "behavior_prob": np.full(rows, 1 / ACTIONS),
    }
    return log, 0.9 / ACTIONS + 0.1 * rng.dirichlet(np.ones(ACTIONS), states)


def long_form(policy):
    state, action = np.indices(policy.shape).reshape(2, -1)
    return pl.DataFrame({"state": state, "action": action, "prob": policy.ravel()})


def shapes(rows, folder):
    """(name, log, target, what Polars needs to sort, encode or read it)."""
    log, policy = clean(rows, successors=8)
    frame = pl.DataFrame(log)
    yield "clean", frame, policy, None

    named = [pl.format("state-{}", "state").alias("state")]
    text = frame.with_columns(*named, episode=pl.format("user-{}", "episode"))
    encoded = pl.col("state", "episode").cast(pl.Categorical)
    table = long_form(policy).with_columns(named)
    yield "text states and ids", text, table, lambda: text.select(encoded)

    shuffled = frame.sample(fraction=1, shuffle=True, seed=0)
    yield "shuffled rows", shuffled, policy, lambda: shuffled.sort("episode", "step")
    yield "one-step log", frame.drop("episode", "step"), policy, None

    row, long = pl.int_range(pl.len()), pl.col("episode") < rows // 1000
    one_long = frame.with_columns(
        episode=pl.when(long).then(0).otherwise("episode"),
        step=pl.when(long).then(row).otherwise("step"),
    )
    yield "one episode of a tenth of the rows", one_long, policy, None

    wide, wide_policy = clean(rows, states=1_000_000)
    yield "a state for every ten rows", pl.DataFrame(wide), wide_policy, None

    chances = np.log(policy)[log["state"], log["action"]]
    logs = frame.with_columns(behavior_logp=pl.col("behavior_prob").log(), target_logp=chances)
    yield "log probabilities", logs.drop("behavior_prob"), None, None
    yield (
        "float32 and int32",
        frame.cast({pl.Float64: pl.Float32, pl.Int64: pl.Int32}),
        policy,
        None,
    )
    yield "pandas", frame.to_pandas(), policy, None
    yield "clusters", frame.with_columns(cluster=pl.col("episode") // 10), policy, None

    frame.write_csv(path := folder / "shape.csv")
    yield "CSV", path, policy, lambda: pl.read_csv(path)
