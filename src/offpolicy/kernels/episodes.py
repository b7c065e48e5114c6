"""Passes over whole episodes: weights and returns row by row, and their sums."""

import numpy as np

from offpolicy.kernels.compiled import kernel
from offpolicy.kernels.scaled import Level, multiply, shifted
from offpolicy.support.arrays import Array, Flags, Floats, Ints, frozen

# Columns of the sums by step, and rows of the sums by group and stage.
REWARD, ACTIVE, ENDED, CUT = range(4)
# Stage sums feed only the resampling. Capping them keeps inf and NaN out of it.
_CAP = 1e100


def walk(
    starts: Ints, ratio: Floats, levels: Ints, reward: Array, gamma: float, *, backward: bool
) -> tuple[Floats, Ints, Floats]:
    """Each row's running weight (mantissa, level) and running total, both including the row.

    Backward, these are the weight from here on and the discounted return.
    """
    out = np.empty(len(ratio)), np.empty(len(ratio), np.int64), np.empty(len(ratio))
    _walk(starts, frozen(ratio), levels, frozen(reward), float(gamma), backward, *out)
    return out


@kernel
def _walk(
    starts: Ints,
    ratio: Floats,
    levels: Ints,
    reward: Floats,
    gamma: float,
    backward: bool,
    mantissas: Floats,
    out_levels: Ints,
    totals: Floats,
) -> None:
    for count in range(len(starts) - 1):
        # Episodes go the same way as their rows, so that memory is read in one stream.
        episode = len(starts) - 2 - count if backward else count
        first, stop = starts[episode], starts[episode + 1]
        mantissa, total = 1.0, 0.0
        level: Level = np.int64(0)
        for step in range(stop - first):
            row = np.uint64(stop - 1 - step if backward else first + step)
            if len(levels):
                level += levels[row]
            mantissa, level = multiply(mantissa, level, ratio[row])
            total = reward[row] + gamma * total
            mantissas[row], out_levels[row], totals[row] = mantissa, level, total


@kernel
def sum_steps(
    starts: Ints,
    ratio: Floats,
    levels: Ints,
    reward: Floats,
    gamma: float,
    sample_weight: Floats,
    group: Ints,
    cut: Flags,
    stage_ends: Ints,
    by_step: Floats,
    step_levels: Ints,
    by_stage: Floats,
    stage_peaks: Floats,
    stage_activity: Floats,
    by_episode: Floats,
    episode_levels: Ints,
) -> None:
    """The main pass. With w the weight so far, times the episode's sample weight, it adds

    - to by_step[t], in units of step_levels[t]: w·r, w, and w again if the episode ends or is cut;
    - to by_stage[group, stage]: γ^t·w·r, w for every step of the stage, and w if it ends there;

    and writes by_episode: the last mantissa, the return, and the sum of γ^t·w·r. A ratio may be
    negative, as a pseudo-inverse weight can be.
    """
    for episode in range(len(starts) - 1):
        first, length = starts[episode], starts[episode + 1] - starts[episode]
        mantissa = sample_weight[episode]
        level: Level = np.int64(0)
        discount, total, per_decision, relative, weight = 1.0, 0.0, 0.0, 0.0, 0.0
        step, stage, own = 0, -1, np.uint64(group[episode])
        while step < length:
            stage += 1
            earned, held, peak, activity = 0.0, 0.0, stage_peaks[stage], 0.0
            stop = min(stage_ends[stage], length)
            while step < stop:
                row, t = np.uint64(first + step), np.uint64(step)
                if len(levels):
                    level += levels[row]
                mantissa, level = multiply(mantissa, level, ratio[row])
                discounted = discount * reward[row]
                if level == 0 == step_levels[t]:  # Nearly always.
                    relative = weight = mantissa
                    earned += mantissa * discounted
                else:
                    if level > step_levels[t]:
                        for column in range(4):
                            by_step[t, column] = shifted(by_step[t, column], step_levels[t] - level)
                        step_levels[t] = level
                    relative = shifted(mantissa, level - step_levels[t])
                    weight = shifted(mantissa, level)
                    earned += shifted(mantissa * discounted, level)
                by_step[t, REWARD] += relative * reward[row]
                by_step[t, ACTIVE] += relative
                total += discounted
                activity += abs(discounted)
                held += weight
                peak = weight if weight > peak else peak
                discount *= gamma
                step += 1
            discount = discount if discount > 1e-290 else 0.0  # Subnormal products are slow.
            per_decision += earned
            by_stage[own, stage, REWARD] += earned if abs(earned) < _CAP else 0.0
            held += weight * (stage_ends[stage] - stop)
            by_stage[own, stage, ACTIVE] += held if held < _CAP else _CAP
            stage_peaks[stage] = peak if peak < _CAP else _CAP
            stage_activity[0, stage] += activity
            stage_activity[1, stage] += 1.0
        by_stage[own, stage, ENDED] += weight if weight < _CAP else _CAP
        by_step[length - 1, ENDED] += relative
        if cut[episode]:
            by_step[length - 1, CUT] += relative
        by_episode[0, episode], episode_levels[episode] = mantissa, level
        by_episode[1, episode], by_episode[2, episode] = total, per_decision


@kernel
def sum_episodes(
    by_episode: Floats,
    episode_levels: Ints,
    top_level: int,
    sample_weight: Floats,
    counts: Floats,
    group: Ints,
    by_group: Floats,
    weights: Floats,
) -> tuple[float, float, float, float, float]:
    """Add to by_group: s, s·G, w·G as it stands, then w and w·G in units of `top_level`.

    Writes each w in those units, and returns the sums of w², w²·G, (w·G)², w·|G| and w·G².
    Unless `counts` is empty, each entry is that many episodes, which share its weight.
    """
    ww = wwg = wwgg = wg = wgg = 0.0
    for episode in range(len(weights)):
        mantissa, total = by_episode[0, episode], by_episode[1, episode]
        level, own = episode_levels[episode], np.uint64(group[episode])
        weight = each = shifted(mantissa, level - top_level)
        if len(counts) and counts[episode] > 0:
            each = weight / counts[episode]
        weights[episode] = each
        by_group[own, 0] += sample_weight[episode]
        by_group[own, 1] += sample_weight[episode] * total
        by_group[own, 2] += shifted(mantissa * total, level)
        by_group[own, 3] += weight
        by_group[own, 4] += weight * total
        ww += weight * each
        wwg += weight * each * total
        wwgg += (weight * total) * (each * total)
        wg += weight * abs(total)
        wgg += weight * total * total
    return ww, wwg, wwgg, wg, wgg


@kernel
def trace_back(starts: Ints, damping: Floats, totals: Floats) -> None:
    """In place, from each episode's end: totals[row] += damping[row + 1] × totals[row + 1]."""
    for episode in range(len(starts) - 1):
        for row in range(starts[episode + 1] - 2, starts[episode] - 1, -1):
            totals[row] += damping[row + 1] * totals[row + 1]
