"""Estimated behavior and features: ranking ICU-Sepsis policies, coverage, and digits against obp.

python benchmarks/study_fitted.py [sepsis] [coverage] [digits]
"""

import sys
import time

import numpy as np
import peers
import polars as pl
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from study_worlds import sepsis_dynamics, trials

import offpolicy as op

MIXES = (0.5, 0.25, 0.0)


def sepsis():
    dynamics = sepsis_dynamics()
    world = op.worlds.icu_sepsis(dynamics)
    tables = {str(mix): op.worlds.icu_sepsis(dynamics, mix).policy for mix in MIXES}
    centers = pl.DataFrame(dynamics["state_cluster_centers"])
    by_features = {
        name: lambda rows, table=table: table[rows["cluster_number"]]
        for name, table in tables.items()
    }

    def from_features(log, jitter, seed):
        """The state's 47 features. Only the targets read its number."""
        features = centers[log["state"]]
        noise = np.random.default_rng(seed).normal(size=features.shape) * jitter
        features = pl.DataFrame(features.to_numpy() + noise, centers.columns)
        return log.rename({"state": "cluster_number"}).hstack(features)

    def ranked(behavior, jitter, seed):
        log = world.log(5000, seed)
        if jitter is None:
            return op.compare(log, tables, behavior).ranking
        log = from_features(log, jitter, seed)
        return op.compare(log, by_features, behavior, features=centers.columns).ranking

    rows = []
    for source, jitter, logs in (
        ("state", None, 200),
        ("47 features", 0, 10),
        ("47 features, with noise", 0.05, 10),
    ):
        for behavior in (None, "estimate"):
            start = time.perf_counter()
            right = sum(ranked(behavior, jitter, seed) == list(tables) for seed in range(logs))
            seconds = (time.perf_counter() - start) / logs
            rows.append(
                [
                    source,
                    "estimated" if behavior else "known",
                    f"{right} of {logs}",
                    f"{seconds:.2f} s",
                ]
            )
    peers.print_table(["From", "Behavior", "Ranked right", "Time a log"], rows)


def continuous_bandit(rows, seed):
    """A log and its truth. Five normal features drive both the behavior and the reward."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(2**32)
    logging, paying, aiming = fixed.normal(size=(3, 5, 3))

    def tables(x):
        pays = 1 / (1 + np.exp(-0.6 * x @ paying - np.sin(x[:, :3])))
        return (
            softmax(0.4 * x @ logging, axis=1),
            softmax(0.5 * x @ (paying + aiming), axis=1),
            pays,
        )

    _, target, pays = tables(fixed.normal(size=(400_000, 5)))
    truth = (target * pays).sum(axis=1).mean()
    x = rng.normal(size=(rows, 5))
    behavior, target, pays = tables(x)
    action = (rng.random((rows, 1)) > behavior.cumsum(axis=1)[:, :-1]).sum(axis=1)
    log = {"action": action, "reward": rng.random(rows) < pays[np.arange(rows), action]}
    log |= {f"x{i}": x[:, i] for i in range(5)} | {f"p_{a}": target[:, a] for a in range(3)}
    return log, truth


def coverage():
    def row(name, outcomes):
        covered = [r.interval[0] - 1e-9 <= truth <= r.interval[1] + 1e-9 for r, truth in outcomes]
        return name, f"{np.mean(covered):.1%}", len(covered)

    def tabular(trial):
        world, truth = trial.world, trial.world.value()
        for seed in range(trial.logs // 4):
            log = trial.log(seed)
            yield op.evaluate(log, world.policy, "estimate", gamma=world.gamma), truth

    def continuous(rows, logs):
        for seed in range(logs):
            log, truth = continuous_bandit(rows, seed)
            yield op.evaluate(log, "columns:p_", "estimate", features="x0,x1,x2,x3,x4"), truth

    # No estimate can stand in for a behavior that sees what the log does not hold.
    chosen = [t for t in trials(sepsis=sepsis_dynamics()) if "sees more" not in t.name]
    rows = [row(trial.name, tabular(trial)) for trial in chosen]
    rows += [
        row(f"bandit, continuous features, {n:,} rows", continuous(n, k))
        for n, k in ((1000, 200), (10_000, 100))
    ]
    peers.print_table(["World", "Covered", "Logs"], rows)


def digits(logs=100):
    """Each log draws 1,200 images from those that the two policies were not trained on."""
    x, label = load_digits(return_X_y=True)
    x, order = x / 16, np.random.default_rng(0).permutation(len(x))
    train, pool = order[:300], order[300:]

    def policy(images, greed):
        guess = LogisticRegression(max_iter=500).fit(x[images], label[images]).predict(x)
        return greed * np.eye(10)[guess] + (1 - greed) / 10

    linear, features = LogisticRegression(max_iter=500), [f"x{i}" for i in range(64)]
    good, better, poor = policy(train, 0.8), policy(train, 0.9), policy(train[:50], 0.8)
    settings = [
        ("one classifier", good, better, "logistic regression", linear),
        ("one classifier", good, better, "random forest", RandomForestClassifier(random_state=0)),
        ("one classifier", good, better, "boosting", HistGradientBoostingClassifier()),
        ("uniform behavior", policy(train, 0), better, "logistic regression", linear),
        ("poor behavior", poor, better, "logistic regression", linear),
        ("poor target", good, poor, "logistic regression", linear),
    ]
    rows = []
    for policies, behavior, target, name, learner in settings:
        truth = target[pool, label[pool]].mean()
        ours, theirs, times = [], [], []
        for seed in range(logs):
            rng = np.random.default_rng(seed)
            image = rng.choice(pool, 1200)
            action = (rng.random((1200, 1)) > behavior[image].cumsum(axis=1)[:, :-1]).sum(axis=1)
            log = {
                "action": action,
                "reward": (action == label[image]) * 1,
                "pscore": behavior[image, action],
            }
            found, seconds = peers.ask(
                "obp_with_features", context=x[image], target=target[image], learner=learner, **log
            )
            start = time.perf_counter()
            log |= dict(zip(features, x[image].T, strict=True))
            ours.append(op.evaluate(log, target[image], features=features, learner=learner).value)
            times.append((time.perf_counter() - start, seconds))
            theirs.append(found)
        errors = (
            pl.DataFrame(theirs).select((pl.all() - truth).pow(2).mean().sqrt()).row(0, named=True)
        )
        best, error = min(errors, key=errors.get), np.sqrt(np.mean((np.array(ours) - truth) ** 2))
        ours_time, their_time = np.median(times, axis=0)
        rows.append(
            [
                policies,
                name,
                f"{error:.4f}",
                f"{errors[best]:.4f} ({best})",
                f"{ours_time:.3f} s",
                f"{their_time:.3f} s",
            ]
        )
    peers.print_table(
        ["Policies", "Learner", "Our error", "obp's best", "Our time", "obp's time"], rows
    )


if __name__ == "__main__":
    for study in (sepsis, coverage, digits):
        if study.__name__ in (sys.argv[1:] or [study.__name__]):
            study()
