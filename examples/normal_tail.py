"""A rare event by plain importance sampling: P(X > 4) for a standard normal X.

Direct sampling sees it once in 31,574 draws. Half of the draws from a normal centered on 4 land in
the tail, and the weights p/q scale them back down.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import norm

import offpolicy as op

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--small", action="store_true", help="a quick run")
parser.add_argument("--out", default="normal_tail.png", metavar="FILE.png")
arguments = parser.parse_args()
sizes = np.geomspace(100, 10_000 if arguments.small else 1_000_000, 17).round().astype(int)

p, q = norm(), norm(4)
exact = p.sf(4)
rng = np.random.default_rng(1)
x, direct = (each.rvs(sizes[-1], random_state=rng) for each in (q, p))
results = [
    op.expectation(x[:n] > 4, log_p=p, log_q=q, samples=x[:n], self_normalize=False) for n in sizes
]
print(results[-1], f"\nExact {exact:.4g}; direct sampling {np.mean(direct > 4):.4g}")

figure = Figure(figsize=(10, 3.8), layout="constrained")
left, right = figure.subplots(1, 2)
op.plot.densities(p, q, left).axvspan(4, 8, color="#E69F00", alpha=0.15, lw=0, zorder=0)
figure.axes[-1].set(ylim=(1e-9, 1e9), yscale="log")  # The weight's axis.
left.text(5.3, 0.37, "X > 4")
intervals = np.transpose([each.interval for each in results])
right.fill_between(sizes, *intervals / exact, color="#0072B2", alpha=0.2, lw=0)
right.plot(
    sizes,
    [each.value / exact for each in results],
    c="#0072B2",
    label="importance sampling, 95% interval",
)
right.plot(
    sizes,
    [np.mean(direct[:n] > 4) / exact for n in sizes],
    "s-",
    c="#D55E00",
    ms=3,
    lw=1,
    label="direct sampling",
)
right.axhline(1, c="gray", lw=0.8, ls="--")
right.set(xscale="log", xlabel="samples", ylabel="estimate / exact value")
right.spines[["top", "right"]].set_visible(False)
right.legend(frameon=False, fontsize="small", ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
figure.savefig(arguments.out, dpi=100)
