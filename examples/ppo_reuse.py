"""What reusing data buys, and why the ratios are clipped.

Three learners see the same number of Pendulum steps. One pass over each rollout wastes most of it.
Many passes move the policy so far that the rollout no longer describes it, unless they are clipped.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import offpolicy as op

SHARED = {"envs": 8, "rollout": 256, "lr": 1e-3, "gamma": 0.95, "gae_lambda": 0.9, "anneal": True}
LEARNERS = {
    "1 pass": ({"epochs": 1, "clip": None}, "#0072B2"),
    "10 passes, unclipped": ({"epochs": 10, "clip": None}, "#D55E00"),
    "10 passes, clipped": ({"epochs": 10, "clip": 0.2}, "#009E73"),
}

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--small", action="store_true", help="a quick run, too short to show much")
parser.add_argument("--out", default="ppo_reuse.png", metavar="FILE.png")
arguments = parser.parse_args()
steps, seeds = (4096, 1) if arguments.small else (100_000, 5)

figure = Figure(figsize=(10, 3.8), layout="constrained")
earned, drifted = figure.subplots(1, 2)
for name, (settings, color) in LEARNERS.items():
    runs = [op.ppo.train("Pendulum-v1", steps, seed, **SHARED, **settings) for seed in range(seeds)]
    taken = [update.steps for update in runs[0].history]
    returns = np.array([[update.mean_return for update in run.history] for run in runs])
    ess = np.array([[update.ess for update in run.history] for run in runs])
    share = ess / runs[0].settings.steps_per_update
    for axes, curves in ((earned, returns), (drifted, share)):
        axes.plot(taken, np.median(curves, axis=0), color=color, label=name)
        axes.fill_between(taken, curves.min(axis=0), curves.max(axis=0), fc=color, alpha=0.15)
    print(
        f"{name}: last training return {np.median(returns[:, -1]):.0f}, "
        f"lowest effective share {np.median(share.min(axis=1)):.2f} (medians)"
    )

earned.set(xlabel="environment steps", ylabel="training return")
drifted.set(xlabel="environment steps", ylabel="effective share of the rollout", ylim=(0, 1.02))
figure.legend(handles=earned.lines, frameon=False, loc="outside lower center", ncols=3)
figure.suptitle(f"Pendulum-v1: median and range of {seeds} seeds")
figure.savefig(arguments.out, dpi=110)
