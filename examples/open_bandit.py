"""Real traffic: predict random recommendations' click rate from a Thompson sampling log.

The site also ran the random policy, so each prediction can be checked. The data are a sample of the
Open Bandit Dataset, by ZOZO Technologies (Saito, Aihara, Matsutani and Narita, arXiv:2008.07146),
and come with their Apache-2.0 package:

    pip install --no-deps obp==0.4.1
"""

import argparse
from importlib.metadata import distribution

from matplotlib.figure import Figure

import offpolicy as op

ITEMS = {"all": 80, "men": 34, "women": 46}

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--small", action="store_true", help="a quick run")
parser.add_argument("--out", default="open_bandit.png", metavar="FILE.png")
arguments = parser.parse_args()
campaigns = ["all", "women"] if arguments.small else list(ITEMS)

data = distribution("obp").locate_file("obp/dataset/obd")
reading = {"columns": {"action": "item_id", "reward": "click"}, "one_step": True}
figure = Figure(figsize=(3.7 * len(campaigns), 5), layout="constrained")
panels = figure.subplots(2, len(campaigns), height_ratios=(1, 2)).T
results, observed = {}, {}
for campaign, (above, below) in zip(campaigns, panels, strict=True):
    logs = (data / policy / campaign / f"{campaign}.csv" for policy in ("bts", "random"))
    result, check = (op.evaluate(log, f"uniform:{ITEMS[campaign]}", **reading) for log in logs)
    results[campaign], observed[campaign] = result, check.logged.value
    print(f"\n{campaign.upper()}: the random policy's own log shows {check.logged.value:.4f}\n")
    print(result)

    op.plot.answer(result, above).set_title(f"{campaign}: {result.verdict}")
    above.plot(check.logged.value, 0, "k|", ms=18, mew=2, label="the random policy's own log")
    above.set(xlim=(1e-4, 1), xscale="log", xlabel="click rate, 95% interval")
    above.xaxis.set_major_formatter(lambda rate, _: f"{100 * rate:g}%")
    op.plot.concentration(result, below)

figure.legend(handles=above.lines[-1:], frameon=False, loc="outside upper left", markerscale=0.7)
figure.savefig(arguments.out, dpi=95)
