"""Worlds whose state is measurements, each with a behavior and several targets.

Every world steps many episodes at once, so that a true value can come from 100,000 of them. The
four from Gymnasium follow its equations, and `check_against_gymnasium` shows that they do.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit, softmax
from study_worlds import sepsis_dynamics

import offpolicy as op


@dataclass(frozen=True)
class Gaussian:
    """What a policy gives for continuous actions. Others give probabilities [row, action]."""

    mean: np.ndarray
    spread: float

    def draw(self, rng):
        return self.mean + self.spread * rng.normal(size=len(self.mean))

    def log_density(self, action):
        z = (action - self.mean) / self.spread
        return -z * z / 2 - np.log(self.spread * np.sqrt(2 * np.pi))


def draw(choice, rng):
    if isinstance(choice, Gaussian):
        return choice.draw(rng)
    return (rng.random((len(choice), 1)) > choice.cumsum(axis=1)[:, :-1]).sum(axis=1)


@dataclass(frozen=True)
class World:
    name: str
    start: Callable
    """From a count and a generator to states [episode, part]."""
    step: Callable
    """From states, actions, the step and a generator to next states, rewards and endings."""
    behavior: Callable
    targets: dict
    episodes: int
    limit: int
    gamma: float = 1.0
    show: Callable = lambda state, rng: state
    """From states to their features: an array, or columns by name."""
    whole: bool = True
    unfinished: float = 0.0
    """The share of episodes that the log cuts short."""
    exact: Callable | None = None

    def rows(self, policy, episodes, rng):
        """For each step: the running episodes, their states and choices, and what came of them."""
        episode, state = np.arange(episodes), self.start(episodes, rng)
        for step in range(self.limit):
            choice = policy(state)
            action = draw(choice, rng)
            following, reward, ended = self.step(state, action, step, rng)
            ended = np.broadcast_to(ended, len(state))
            yield step, episode, state, choice, action, reward, ended
            episode, state = episode[~ended], following[~ended]
            if not len(episode):
                return

    def value(self, name, episodes=100_000):
        if self.exact:
            return self.exact(name)
        rows = self.rows(self.targets[name], episodes, np.random.default_rng(2**40))
        return sum(self.gamma**step * reward.sum() for step, *_, reward, _ in rows) / episodes

    def log(self, seed, episodes=None):
        """With features `x_*`, and for each target the columns that `target` names."""
        rng, episodes = np.random.default_rng(seed), episodes or self.episodes
        frames, states = [], []
        for step, episode, state, choice, action, reward, ended in self.rows(
            self.behavior, episodes, rng
        ):
            columns = {"episode": episode, "step": step, "action": action, "reward": reward * 1.0}
            columns |= {"terminated": ended, "truncated": ~ended & (step == self.limit - 1)}
            if isinstance(choice, Gaussian):
                columns["behavior_logp"] = choice.log_density(action)
            else:
                columns["behavior_prob"] = choice[np.arange(len(action)), action]
            frames.append(pl.DataFrame(columns))
            states.append(state)
        log, state = pl.concat(frames), np.concatenate(states)
        shown = self.show(state, rng)
        shown = shown if isinstance(shown, dict) else dict(enumerate(shown.T))
        columns = {f"x_{name}": values for name, values in shown.items()}
        for number, target in enumerate(self.targets.values()):
            choice = target(state)
            if isinstance(choice, Gaussian):
                columns[f"target{number}"] = choice.draw(rng)
            else:
                columns |= {f"target{number}_{a}": probs for a, probs in enumerate(choice.T)}
        log = log.hstack(pl.DataFrame(columns)).sort("episode", "step")
        is_cut = rng.random(episodes) < self.unfinished
        cut_at = np.where(is_cut, rng.geometric(episodes / len(log), episodes), self.limit)
        return log.filter(log["step"].to_numpy() < cut_at[log["episode"]])

    @property
    def continuous(self):
        return isinstance(self.behavior(self.start(1, np.random.default_rng(0))), Gaussian)

    def target(self, name):
        number = list(self.targets).index(name)
        return f"choice:target{number}" if self.continuous else f"columns:target{number}_"


def always(rule, actions):
    return lambda state: np.eye(actions)[np.asarray(rule(state), int)]


def even(actions):
    return lambda state: np.full((len(state), actions), 1 / actions)


def mix(share, first, second):
    return lambda state: share * first(state) + (1 - share) * second(state)


def path(behavior, goal):
    """From near the behavior to a deterministic policy."""
    return {"near": mix(0.15, goal, behavior), "half": mix(0.5, goal, behavior), "goal": goal}


# Gymnasium


def cartpole_step(state, action, step, rng):
    _, speed, angle, spin = state.T
    push = (20.0 * action - 10 + 0.05 * spin**2 * np.sin(angle)) / 1.1
    turning = (9.8 * np.sin(angle) - np.cos(angle) * push) / (
        0.5 * (4 / 3 - 0.1 * np.cos(angle) ** 2 / 1.1)
    )
    change = np.column_stack([speed, push - 0.05 * turning * np.cos(angle) / 1.1, spin, turning])
    state = state + 0.02 * change
    fell = (np.abs(state[:, 0]) > 2.4) | (np.abs(state[:, 2]) > np.radians(12))
    return state, np.ones(len(state)), fell


def cartpole():
    def controller(*gains):
        return always(lambda state: state @ gains > 0, 2)

    good = controller(0.1, 0.3, 3, 1)
    behavior = mix(0.3, good, even(2))
    targets = path(behavior, good) | {
        "angle only": controller(0, 0, 1, 0),
        "spin only": controller(0, 0, 0, 1),
        "drifts": controller(0, -0.5, 3, 1),
    }

    def start(count, rng):
        return rng.uniform(-0.05, 0.05, (count, 4))

    return World("CartPole", start, cartpole_step, behavior, targets, 600, 500, 0.99)


def acrobot_step(state, action, step, rng):
    def change(state):
        first, second, spin, second_spin = state.T
        inertia, coupling = 3.5 + np.cos(second), 1.25 + 0.5 * np.cos(second)
        hanging = 4.9 * np.sin(first + second)
        swinging = 0.5 * np.sin(second)
        pull = 14.7 * np.sin(first) + hanging - swinging * second_spin * (second_spin + 2 * spin)
        torque = action - 1.0 + coupling / inertia * pull - swinging * spin**2 - hanging
        turning = torque / (1.25 - coupling**2 / inertia)
        return np.column_stack([spin, second_spin, -(coupling * turning + pull) / inertia, turning])

    k1 = change(state)
    k2 = change(state + 0.1 * k1)
    k3 = change(state + 0.1 * k2)
    state = state + 0.2 / 6 * (k1 + 2 * k2 + 2 * k3 + change(state + 0.2 * k3))
    fastest = np.pi * np.array([4, 9])
    state = np.column_stack([wrapped(state[:, :2]), state[:, 2:].clip(-fastest, fastest)])
    is_up = -np.cos(state[:, 0]) - np.cos(state[:, 0] + state[:, 1]) > 1
    return state, is_up - 1.0, is_up


def wrapped(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


def acrobot():
    pump = always(lambda state: 2 * (state[:, 3] > 0), 3)
    behavior = mix(0.5, pump, even(3))
    targets = path(behavior, pump) | {
        "against the first link": always(lambda state: 2 * (state[:, 2] < 0), 3),
        "more random": mix(0.25, pump, even(3)),
    }

    def start(count, rng):
        return rng.uniform(-0.1, 0.1, (count, 4))

    def show(state, rng):
        first, second = state[:, 0], state[:, 1]
        sides = np.cos(first), np.sin(first), np.cos(second), np.sin(second)
        return np.column_stack([*sides, state[:, 2:]])

    return World("Acrobot", start, acrobot_step, behavior, targets, 300, 500, 0.99, show)


def pendulum_step(state, torque, step, rng):
    angle, spin, torque = *state.T, torque.clip(-2, 2)
    cost = wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
    spin = (spin + 0.05 * (15 * np.sin(angle) + 3 * torque)).clip(-8, 8)
    return np.column_stack([angle + 0.05 * spin, spin]), -cost, False


def swing_up(state, gain=1.0):
    angle, spin = wrapped(state[:, 0]), state[:, 1]
    energy = spin**2 / 2 + 15 * (np.cos(angle) - 1)
    torque = np.where(np.cos(angle) > 0.85, -10 * angle - 2 * spin, -0.5 * energy * spin)
    return gain * torque.clip(-2, 2)


def pendulum(torques=None):
    def start(count, rng):
        return rng.uniform([-np.pi, -1], [np.pi, 1], (count, 2))

    def show(state, rng):
        return np.column_stack([np.cos(state[:, 0]), np.sin(state[:, 0]), state[:, 1]])

    def noisy(gain, spread):
        return lambda state: Gaussian(swing_up(state, gain), spread)

    if torques is None:
        targets = {"near": noisy(0.6, 0.9), "half": noisy(0.75, 0.5), "goal": noisy(1, 0)}
        targets["weak"] = noisy(0.3, 0)
        behavior = noisy(0.5, 1)
        return World("Pendulum", start, pendulum_step, behavior, targets, 200, 200, 0.99, show)

    def step(state, action, *rest):
        return pendulum_step(state, torques[action], *rest)

    def nearest(rule):
        return always(lambda s: np.abs(rule(s)[:, None] - torques).argmin(axis=1), len(torques))

    behavior = mix(0.5, nearest(swing_up), even(len(torques)))
    targets = path(behavior, nearest(swing_up)) | {"brakes": nearest(lambda s: -s[:, 1])}
    return World("Pendulum, five torques", start, step, behavior, targets, 200, 200, 0.98, show)


def mountain_car_step(state, action, step, rng):
    place, speed = state.T
    speed = (speed + 0.001 * (action - 1) - 0.0025 * np.cos(3 * place)).clip(-0.07, 0.07)
    place = (place + speed).clip(-1.2, 0.6)
    speed = np.where((place == -1.2) & (speed < 0), 0, speed)
    return np.column_stack([place, speed]), np.full(len(state), -1.0), (place >= 0.5) & (speed >= 0)


def mountain_car():
    def start(count, rng):
        return np.column_stack([rng.uniform(-0.6, -0.4, count), np.zeros(count)])

    pump = always(lambda state: 2 * (state[:, 1] >= 0), 3)
    behavior = mix(0.55, pump, even(3))
    targets = path(behavior, pump) | {"more random": mix(0.35, pump, even(3))}
    return World("MountainCar", start, mountain_car_step, behavior, targets, 200, 600, 0.995)


def check_against_gymnasium():
    import gymnasium

    rng = np.random.default_rng(0)
    steps = {"CartPole-v1": cartpole_step, "Acrobot-v1": acrobot_step, "Pendulum-v1": pendulum_step}
    steps["MountainCar-v0"] = mountain_car_step
    for name, step in steps.items():
        env = gymnasium.make(name).unwrapped
        for seed in range(20):
            env.reset(seed=seed)
            env.action_space.seed(seed)
            for _ in range(100):
                before, action = np.array([env.state], float), env.action_space.sample()
                ours = step(before, np.reshape(action, 1), 0, rng)
                _, reward, ended, *_ = env.step(action)
                for own, theirs in zip(ours, (env.state, reward, ended), strict=True):
                    np.testing.assert_allclose(np.ravel(own), theirs, atol=1e-5)
                if ended:
                    break


# Stock, customers, fish and machines


def stock_keeping():
    """Stock, what is on its way, and the level of demand. An order is of 0, 3, ... 12 units."""

    def start(count, rng):
        return np.column_stack([rng.uniform(0, 15, count), np.zeros(count), rng.normal(size=count)])

    def step(state, action, step, rng):
        stock, coming, level = state.T
        sold = np.minimum(stock, rng.gamma(6, np.exp(0.3 * level) * 5 / 6))
        reward = 3 * sold - 1.2 * 3 * action - 1.5 * (action > 0) - 0.15 * (stock - sold)
        level = 0.8 * level + 0.6 * rng.normal(size=len(level))
        stock = np.minimum(stock - sold + coming, 40)
        return np.column_stack([stock, 3.0 * action, level]), reward, False

    def wanted(state, up_to):
        return (up_to + 3 * state[:, 2] - state[:, 0] - state[:, 1]) / 3

    def order(up_to):
        return always(lambda state: wanted(state, up_to).round().clip(0, 4), 5)

    def cautious(state):
        return softmax(-0.4 * (np.arange(5) - wanted(state, 7).clip(0, 4)[:, None]) ** 2, axis=1)

    behavior = mix(0.85, cautious, even(5))
    targets = path(behavior, order(17)) | {"lean": order(10), "full": order(26)}
    return World("stock keeping", start, step, behavior, targets, 1000, 40)


def notifications(whole=True):
    """Interest, tiredness and the hour. Each message tires, and tired users seldom click."""

    def start(count, rng):
        return np.column_stack([rng.normal(size=count), np.zeros(count), rng.random(count)])

    def step(state, action, step, rng):
        interest, tired, hour = state.T
        chance = expit(0.9 * interest - 1.1 * tired + np.sin(2 * np.pi * hour) + 0.7 * action - 0.5)
        clicked = (action > 0) * (rng.random(len(state)) < chance)
        interest = 0.9 * interest + 0.44 * rng.normal(size=len(state))
        tired = 0.85 * tired + 0.35 * action**1.5
        return np.column_stack([interest, tired, rng.random(len(state))]), clicked, False

    def behavior(state):
        return softmax(np.outer(0.3 * state[:, 0] - 0.3, [0, 1, 2]), axis=1)

    timely = always(lambda state: state[:, 0] + np.sin(2 * np.pi * state[:, 2]) > -0.3, 3)
    targets = path(behavior, timely) | {
        "loud": mix(0.5, always(lambda s: s[:, 0] * 0 + 2, 3), behavior)
    }
    if whole:
        return World("notifications", start, step, behavior, targets, 2000, 20)
    name, hide = "notifications, tiredness hidden", lambda state, rng: state[:, [0, 2]]
    return World(name, start, step, behavior, targets, 2000, 20, show=hide, whole=False)


def fishery():
    """Fish, the sea's warmth and the price. A season takes 0, 10, 25 or 45% of the fish. A small
    stock may collapse, and a fleet may move on in any season."""

    def start(count, rng):
        return np.column_stack([rng.uniform(0.3, 1, count), rng.normal(size=(count, 2))])

    def step(state, action, step, rng):
        fish, warmth, price = state.T
        caught = fish * np.array([0, 0.1, 0.25, 0.45])[action]
        reward = 10 * caught * np.exp(0.3 * price) - 0.1 * action
        fish = fish - caught
        growth = (0.7 - 0.15 * warmth) * (1 - fish) + 0.1 * rng.normal(size=len(state))
        weather = 0.7 * state[:, 1:] + 0.7 * rng.normal(size=(len(state), 2))
        ended = rng.random(len(state)) < 0.03 + 0.5 * expit(4 - 25 * fish)
        return np.column_stack([fish * np.exp(growth), weather]), reward, ended

    def behavior(state):
        return softmax(np.outer(state[:, 0] - 0.9, [0, 1, 2, 3]), axis=1)

    def leaving(least):
        return always(lambda s: np.digitize(s[:, 0] + 0.05 * s[:, 2] - least, [0, 0.1, 0.25]), 4)

    targets = path(behavior, leaving(0.5)) | {"greedy": leaving(0.15), "sparing": leaving(0.85)}
    return World("fishery", start, step, behavior, targets, 1500, 2000, 0.98)


def offers():
    """Loyalty, spending and a mood that is new at every visit. The staff see the mood and make
    offers to those who would buy anyway, but it is not logged."""

    def start(count, rng):
        return rng.normal(size=(count, 3))

    def step(state, action, step, rng):
        loyalty, spending, mood = state.T
        bought = rng.random(len(state)) < expit(0.6 * loyalty + mood + 0.4 * action - 0.5)
        reward = bought * (2 + 0.3 * spending - 0.5 * action)
        loyalty = 0.8 * loyalty + 0.3 * bought - 0.1 + 0.4 * rng.normal(size=len(state))
        spending = 0.9 * spending + 0.44 * rng.normal(size=len(state))
        return np.column_stack([loyalty, spending, rng.normal(size=len(state))]), reward, False

    def behavior(state):
        return softmax(np.outer(0.6 * state[:, 2] - 0.2 * state[:, 0], [0, 1]), axis=1)

    targets = path(behavior, always(lambda state: state[:, 1] > -0.7, 2))
    targets["never"] = always(lambda state: state[:, 0] * 0, 2)
    name, hide = "offers, mood hidden", lambda state, rng: state[:, :2]
    return World(name, start, step, behavior, targets, 4000, 8, show=hide, whole=False)


def machines():
    """Wear, load and a model of machine, among 12 readings of noise, with gaps. A machine runs, is
    serviced or is run slowly until it breaks or is sold, and a fifth of the records stop early."""
    makes, frailty = np.array(["Arden", "Bexley", "Corin"]), np.array([0.7, 1.0, 1.5])

    def start(count, rng):
        return np.column_stack(
            [rng.random(count), rng.normal(size=count), rng.integers(3, size=count)]
        )

    def step(state, action, step, rng):
        wear, load, make = state.T
        pace = np.array([1.0, 0.0, 0.6])[action]
        broke = rng.random(len(state)) < pace * expit(1.6 * wear + 0.4 * load - 6)
        reward = pace * (2 + 0.5 * load - 0.3 * wear) - 2.0 * (action == 1) - 10 * broke
        worn = pace**2 * frailty[make.astype(int)] * rng.gamma(4, 0.05, len(state))
        wear = np.where(action == 1, 0.3 * wear, wear + worn)
        load = 0.7 * load + 0.7 * rng.normal(size=len(state))
        return np.column_stack([wear, load, make]), reward, broke | (rng.random(len(state)) < 0.02)

    def show(state, rng):
        noise = rng.normal(size=(12, len(state)))
        noise[rng.random(noise.shape) < 0.1] = np.nan
        load = np.where(rng.random(len(state)) < 0.03, np.nan, state[:, 1])
        named = {"wear": state[:, 0], "load": load, "make": makes[state[:, 2].astype(int)]}
        return named | {f"reading{i}": values for i, values in enumerate(noise)}

    def behavior(state):
        return softmax(np.array([1, -1.2, 0]) + np.outer(state[:, 0], [0, 0.6, 0.1]), axis=1)

    def service(limit):
        return always(lambda state: state[:, 0] > limit, 3)

    targets = path(behavior, service(1.3)) | {"late": service(2.4), "early": service(0.5)}
    return World("machines", start, step, behavior, targets, 1500, 600, 0.97, show, unfinished=0.2)


# Clinics


def dosing(whole=True):
    """Severity, the drug in the blood, harm from it, and frailty. Surviving 15 days earns 1."""

    def start(count, rng):
        zeros = np.zeros(count)
        return np.column_stack([rng.uniform(1, 3, count), zeros, zeros, rng.normal(size=count)])

    def step(state, action, step, rng):
        severity, drug, harm, frailty = state.T
        drug = 0.5 * drug + 0.5 * action
        relief = 0.9 * drug / (1 + drug) - 0.35 - 0.08 * frailty
        severity = np.maximum(severity - relief + 0.25 * rng.normal(size=len(state)), 0)
        harm = 0.85 * harm + 0.35 * np.maximum(drug - 1.2, 0)
        died = rng.random(len(state)) < expit(0.9 * severity + 1.8 * harm + 0.6 * frailty - 6.2)
        is_last = step == 14
        return np.column_stack([severity, drug, harm, frailty]), is_last & ~died, died | is_last

    def behavior(state):
        wanted = 0.3 * state[:, 0] + 0.5 * state[:, 3] + 0.5
        near = softmax(-0.5 * (np.arange(4) - wanted[:, None]) ** 2, axis=1)
        return 0.9 * near + 0.025

    def dose(rule):
        return always(lambda state: np.clip(np.round(rule(state[:, 0])), 0, 3), 4)

    targets = path(behavior, dose(lambda severity: 0.8 + 0.8 * severity))
    if whole:
        targets |= {"low": dose(lambda s: 0.4 * s), "high": dose(lambda s: 2 + s)}
        return World("dosing", start, step, behavior, targets, 3000, 15)
    targets["lower"] = mix(0.4, dose(lambda s: 0.4 * s), behavior)
    name, hide = "dosing, frailty and harm hidden", lambda state, rng: state[:, :2]
    return World(name, start, step, behavior, targets, 3000, 15, show=hide, whole=False)


def icu_sepsis(noise=0.25):
    """Each row shows its state's 47 features, plus noise of this share of their spread."""
    dynamics = sepsis_dynamics()
    shares = {"0.1": 0.1, "0.25": 0.25, "0.5": 0.5, "optimal": 1.0}
    mixes = {name: op.worlds.icu_sepsis(dynamics, share) for name, share in shares.items()}
    centers, onward = dynamics["state_cluster_centers"], dynamics["tx_mat"].cumsum(axis=2)
    died, survived = 713, 714

    def start(count, rng):
        return rng.choice(len(centers), (count, 1), p=dynamics["d_0"])

    def step(state, action, step, rng):
        following = (rng.random((len(state), 1)) > onward[state[:, 0], action, :-1]).sum(axis=1)
        return following[:, None], following == survived, following >= died

    def show(state, rng):
        spread = noise * centers[:died].std(axis=0)
        return centers[state[:, 0]] + spread * rng.normal(size=(len(state), centers.shape[1]))

    def table(policy):
        return lambda state: policy[state[:, 0]]

    behavior = table(dynamics["expert_policy"])
    targets = {name: table(world.policy) for name, world in mixes.items()}
    return World(
        "ICU-Sepsis", start, step, behavior, targets, 5000, 1000, 1.0, show,
        exact=lambda name: mixes[name].value(),
    )  # fmt: skip


def glucose():
    """Blood glucose, insulin still acting and a meal, with a continuous dose every hour."""

    def start(count, rng):
        return np.column_stack([rng.normal(150, 30, count), np.zeros(count), np.zeros(count)])

    def step(state, dose, step, rng):
        level, insulin, meal = state.T
        insulin = 0.6 * insulin + np.maximum(dose, 0)
        level = 0.9 * level + 19 + meal - 0.03 * level * insulin + rng.normal(0, 4, len(state))
        meal = (rng.random(len(state)) < 0.15) * rng.uniform(20, 70, len(state))
        cost = np.log(level.clip(20) / 115) ** 2 * np.where(level < 115, 20, 8)
        return np.column_stack([level.clip(20), insulin, meal]), -cost, False

    def pump(gain, spread):
        def policy(state):
            wanted = 0.8 + 0.015 * (state[:, 0] - 115) + 0.04 * state[:, 2] - 0.1 * state[:, 1]
            return Gaussian(gain * wanted, spread)

        return policy

    targets = {"near": pump(0.6, 0.55), "half": pump(0.75, 0.3), "goal": pump(1, 0)}
    targets["timid"] = pump(0.35, 0)
    return World("glucose", start, step, pump(0.5, 0.6), targets, 1700, 24)


def used_in_design():
    physics = [cartpole(), acrobot(), pendulum(), pendulum(np.linspace(-2, 2, 5))]
    hidden = [notifications(whole=False), offers()]
    return [*physics, stock_keeping(), notifications(), dosing(), icu_sepsis(), *hidden]


def kept_aside():
    return [mountain_car(), machines(), fishery(), glucose(), dosing(whole=False)]
