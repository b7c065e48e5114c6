"""The error grows as the behavior policy moves away from the target.

The target stays the same. The behavior goes from being the target to favoring what it avoids, and
each log of 1,000 ten-step episodes is worth ever fewer of them.
"""

import argparse
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

import offpolicy as op

LOOKS = {
    "ois": {"c": "#D55E00", "marker": "s"},
    "pdis": {"c": "#E69F00", "marker": "v"},
    "wis": {"c": "#56B4E9", "marker": "^"},
    "wpdis": {"c": "#0072B2", "marker": "o"},
}

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--small", action="store_true", help="a quick run")
parser.add_argument("--out", default="mismatch.png", metavar="FILE.png")
arguments = parser.parse_args()
runs, distances = (12, np.linspace(0, 0.6, 3)) if arguments.small else (200, np.linspace(0, 0.6, 7))

world = op.worlds.random_mdp(horizon=10)
contrary = np.eye(3)[world.target.argmin(axis=1)]
errors, sizes = {name: [] for name in LOOKS}, []
for distance in distances:
    moved = replace(world, behavior=(1 - distance) * world.target + distance * contrary)
    logs = (moved.log(1000, seed) for seed in range(runs))
    results = [op.evaluate(log, world.target, estimators=list(LOOKS)) for log in logs]
    for name, found in errors.items():
        misses = np.array([each.estimates[name].value for each in results]) - world.value()
        found.append(np.sqrt(np.mean(misses**2)))
    sizes.append(np.median([each.diagnostics.ess for each in results]))
    listed = ", ".join(f"{name} {found[-1]:.3f}" for name, found in errors.items())
    print(f"distance {distance:.1f}: effective sample size {sizes[-1]:.0f}; error of {listed}")

figure = Figure(figsize=(10, 3.8), layout="constrained")
left, right = figure.subplots(1, 2)
for name, look in LOOKS.items():
    left.semilogy(distances, errors[name], label=name, ms=4, **look)
right.semilogy(distances, sizes, "o-", c="#5C6570", ms=4)
for ax, label in ((left, "root-mean-square error"), (right, "effective sample size (median)")):
    ax.set(xlabel="share of the behavior on the target's least likely action", ylabel=label)
    ax.spines[["top", "right"]].set_visible(False)
left.legend(frameon=False)
figure.savefig(arguments.out, dpi=100)
