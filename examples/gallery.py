"""Every plot in `offpolicy.plot`, each under its name.

Needs the `ppo` extra.
"""

import argparse

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from scipy.stats import norm

import offpolicy as op

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--small", action="store_true", help="a quick run")
parser.add_argument("--out", default="gallery.png", metavar="FILE.png")
arguments = parser.parse_args()
episodes, steps = (300, 2048) if arguments.small else (20_000, 40_000)

p, q = norm(1, 0.6), norm(0, 1.2)
x = q.rvs(200, random_state=np.random.default_rng(0))

world = op.worlds.random_mdp(horizon=12, mismatch=0.4)
log = world.log(episodes)
sites = pl.Series(["north", "south", "west"]).gather(log["episode"] % 3)
result = op.evaluate(log.with_columns(site=sites), world.target, by="site")
cautious = (world.target + world.behavior) / 2
compared = op.compare(log, {"bold": world.target, "cautious": cautious, "uniform": "uniform"})

lake = op.control("FrozenLake-v1", episodes, gamma=0.99)
lake_values = op.state_values(op.collect("FrozenLake-v1", lake.policy, episodes), lake.policy)
training = op.ppo.train("CartPole-v1", steps)

drawn = {
    "densities": ((p, q), {}),
    "samples": ((x, p, q), {}),
    "answer": ((result,), {}),
    "estimates": ((result,), {}),
    "segments": ((result,), {}),
    "comparison": ((compared,), {}),
    "differences": ((compared,), {}),
    "convergence": ((result,), {}),
    "mixing": ((result,), {}),
    "weights": ((result,), {}),
    "concentration": ((result,), {}),
    "ess_by_step": ((result,), {}),
    "values": ((lake_values,), {"shape": (4, 4)}),
    "policy": ((world.target,), {}),
    "learning_curve": ((training,), {}),
    "ratios": ((training,), {}),
}
figure = Figure(figsize=(17, 12.5), layout="constrained")
panels = figure.subfigures(4, 4, wspace=0.06, hspace=0.06).flat
for panel, (name, (given, options)) in zip(panels, drawn.items(), strict=True):
    getattr(op.plot, name)(*given, ax=panel.subplots(), **options)
    panel.suptitle(name, x=0.02, ha="left", family="monospace", weight="bold", size="x-large")
figure.savefig(arguments.out, dpi=85)
