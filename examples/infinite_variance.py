"""An estimate that never settles: Sutton and Barto's figure 5.4.

The target always goes left and is worth 1. Its longest episodes are rare under the behavior and
weigh so much that ordinary importance sampling has infinite variance.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import offpolicy as op

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--small", action="store_true", help="a quick run")
parser.add_argument("--out", default="infinite_variance.png", metavar="FILE.png")
arguments = parser.parse_args()
episodes = 10_000 if arguments.small else 1_000_000

world = op.worlds.one_state()
counts = np.unique(np.geomspace(1, episodes, 600).round().astype(int))
figure = Figure(figsize=(6.4, 3.8), layout="constrained")
ax = figure.subplots()
results = []
for seed in range(10):
    log = op.read_log(world.log(episodes, seed))
    starts = op.weights(log, world.target).filter(step=0)
    running = (starts["weight_to_go"] * starts["return"]).cum_sum().to_numpy()[counts - 1] / counts
    ax.semilogx(counts, running, c="#D55E00", lw=0.8, alpha=0.7)

    result = op.evaluate(log, world.target, estimators=["ois", "wis"])
    results.append(result)
    low, high = result.interval
    print(
        f"run {seed}: ordinary {result.value:.3f} ({low:.3f} to {high:.3f}, {result.verdict}), "
        f"weighted {result.estimates['wis'].value:.3f}"
    )

ax.lines[0].set_label("ordinary, ten runs")
ax.axhline(world.value(), c="#0072B2", lw=2, ls="--", label="weighted, and the exact value")
ax.set(xlabel="episodes", ylabel="estimate", xlim=(1, episodes), ylim=(0, 3))
ax.set_title("One state, infinite variance")
ax.spines[["top", "right"]].set_visible(False)
ax.legend(frameon=False, loc="upper right")
figure.savefig(arguments.out, dpi=110)
