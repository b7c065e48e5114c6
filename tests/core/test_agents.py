"""Policies as RL users have them: logarithms, PyTorch, and stand-ins for two libraries' agents."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import offpolicy as op
from offpolicy.engines.parts import InMemory
from offpolicy.policies.forms import parse

RNG = np.random.default_rng(0)
SEEN = RNG.normal(size=(400, 11))
ACTION, TORQUE = RNG.integers(2, size=400), RNG.uniform(-2, 2, (400, 2))
CHOICES = {"obs": SEEN, "action": ACTION, "reward": SEEN[:, 0], "pscore": np.full(400, 0.5)}
TORQUES = {"obs": SEEN, "action": TORQUE, "reward": SEEN[:, 0], "behavior_logp": np.zeros(400)}
# The policies here look at the last two numbers, which are in order only if obs_9 precedes obs_10.
LAST = SEEN[:, 9:]
SOFTMAX = np.exp(LAST) / np.exp(LAST).sum(axis=1, keepdims=True)
OF_LOGGED = SOFTMAX[np.arange(400), ACTION]


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def scored(arrays, target):
    log = op.read_log(arrays)
    return parse(target, "target", InMemory(log))[0].score(log, behavior=False)


def chances(arrays, target):
    return scored(arrays, target).probabilities(slice(None))


def last_two(rows):
    return rows.select("obs_9", "obs_10").to_torch().requires_grad_()


@pytest.mark.parametrize(
    "source",
    [
        lambda rows: np.log(SOFTMAX),
        lambda rows: np.log(OF_LOGGED),
        lambda rows: np.log(OF_LOGGED)[:, None],
        lambda rows: pl.DataFrame(np.log(SOFTMAX)[:, ::-1], ["1", "0"], orient="row"),
        np.log(SOFTMAX),
        op.by_row(np.log(OF_LOGGED)),
        pl.col("mine").log(),
    ],
)
def test_logarithms(source):
    assert chances(CHOICES | {"mine": OF_LOGGED}, op.log_prob(source)) == approx(OF_LOGGED)


@pytest.mark.parametrize(
    "arrays, target, message",
    [
        (CHOICES, lambda rows: np.log(SOFTMAX), "op.log_prob"),
        (CHOICES, lambda rows: np.log(OF_LOGGED), "op.log_prob"),
        (CHOICES, op.log_prob(lambda rows: LAST), "sum to"),
        (CHOICES, op.log_prob(lambda rows: -np.log(OF_LOGGED)), "above 0"),
        (TORQUES, op.log_prob(lambda rows: LAST), "sum it over the parts"),
    ],
)
def test_logarithms_are_never_guessed(arrays, target, message):
    with pytest.raises(op.InputError, match=message):
        scored(arrays, target)


def test_discrete_distributions(torch):
    kinds = torch.distributions
    for target in (
        lambda rows: kinds.Categorical(logits=last_two(rows)),
        lambda rows: kinds.Bernoulli(logits=last_two(rows).diff()),
        lambda rows: last_two(rows).softmax(1),
        op.log_prob(lambda rows: last_two(rows).log_softmax(1)),
    ):
        assert scored(CHOICES, target).distribution().probs == approx(SOFTMAX)
    with pytest.raises(op.InputError, match=r"without op\.rule"):
        scored(CHOICES, op.rule(lambda rows: kinds.Categorical(logits=last_two(rows))))
    with pytest.raises(op.InputError, match="--density"):
        scored(CHOICES, lambda rows: kinds.Normal(last_two(rows)[:, 0], 1.0))


def test_continuous_distributions_give_a_density_and_seeded_draws(torch):
    kinds, state = torch.distributions, torch.random.get_rng_state()
    normal, uniform = stats.norm(LAST, 0.5), stats.uniform(LAST - 1, 2)
    spread = 0.25 * torch.eye(2, dtype=torch.float64)
    for target, known in (
        (lambda rows: kinds.Normal(last_two(rows), 0.5), normal),
        (lambda rows: kinds.Independent(kinds.Normal(last_two(rows), 0.5), 1), normal),
        (lambda rows: kinds.MultivariateNormal(last_two(rows), spread), normal),
        (lambda rows: kinds.Uniform(last_two(rows) - 1, last_two(rows) + 1), uniform),
    ):
        found = scored(TORQUES, target)
        assert found.probabilities(slice(None)) == approx(known.pdf(TORQUE).prod(axis=1))
        assert (found.draws() - LAST[:, None]).std() == approx(known.std()[0, 0], rel=0.06)
        assert (found.draws() == scored(TORQUES, target).draws()).all()
    assert (torch.random.get_rng_state() == state).all()
    with pytest.raises(op.InputError, match=r"shape \(400, 1\)"):
        scored(TORQUES, lambda rows: kinds.Normal(last_two(rows)[:, 0], 1.0))


def test_a_module_is_given_the_observations_without_dropout(torch):
    layer = torch.nn.Linear(11, 2, bias=False)
    layer.weight.data = torch.eye(11)[9:]
    network = torch.nn.Sequential(torch.nn.Dropout(0.5), layer)
    assert scored(TORQUES, op.rule(network)).draws()[:, 0] == approx(LAST)
    assert network.training
    greedy = op.rule(lambda rows: layer(rows.select("^obs_.*$").to_torch().float()).argmax(1))
    assert chances(CHOICES, greedy) == approx(1.0 * (LAST.argmax(axis=1) == ACTION))
    assert chances(CHOICES, network.append(torch.nn.Softmax(1))) == approx(OF_LOGGED, rel=1e-5)


class BaselinesPolicy:
    """What is used of an actor-critic policy of Stable-Baselines3."""

    observation_space = SimpleNamespace(shape=(11,), dtype=np.float32)
    action_space = SimpleNamespace(low=np.full(2, -2.0), high=np.full(2, 2.0))

    def __init__(self, torch=None, squash_output=False):
        self.torch, self.squash_output = torch, squash_output

    def predict(self, observation, deterministic=False):
        return observation[:, 9:] + (0 if deterministic else 1), None

    def obs_to_tensor(self, observation):
        return self.torch.tensor(observation), True

    def set_training_mode(self, mode):
        assert not mode

    def get_distribution(self, observed):
        return SimpleNamespace(distribution=self.torch.distributions.Normal(observed[:, 9:], 0.5))


class BaselinesModel:
    def __init__(self, policy, normalizer=None):
        self.policy, self.normalizer = policy, normalizer

    def predict(self, observation, deterministic=False):
        return self.policy.predict(observation, deterministic)

    def get_vec_normalize_env(self):
        return self.normalizer


class D3rlpyAlgorithm:
    observation_shape = (11,)
    predict_value = None

    def predict(self, x):
        return x[:, 9:]


def test_agents_as_rules():
    model, algorithm = BaselinesModel(BaselinesPolicy()), D3rlpyAlgorithm()
    for agent in (model, model.predict, model.policy, algorithm, algorithm.predict):
        assert scored(TORQUES, op.rule(agent)).draws()[:, 0] == approx(LAST)
    for agent in (model.predict, algorithm):
        with pytest.raises(op.InputError, match=r"op\.rule"):
            scored(TORQUES, agent)
    with pytest.raises(op.InputError, match=r"observes 11 numbers.*has 2"):
        scored(TORQUES | {"obs": LAST}, op.rule(model))
    halving = BaselinesModel(model.policy, SimpleNamespace(normalize_obs=lambda seen: seen / 2))
    assert scored(TORQUES, op.rule(halving)).draws()[:, 0] == approx(LAST / 2)


def test_a_stochastic_agent_keeps_within_its_bounds(torch):
    clipped = scored(TORQUES, BaselinesModel(BaselinesPolicy(torch)))
    normal = stats.norm(LAST, 0.5)
    assert clipped.logarithms(slice(None)) == approx(normal.logpdf(TORQUE).sum(axis=1), abs=1e-4)
    assert np.abs(clipped.draws()).max() == 2

    squashed = scored(TORQUES, BaselinesModel(BaselinesPolicy(torch, squash_output=True)))
    below, above = (normal.cdf(np.arctanh((TORQUE + step) / 2)) for step in (-1e-6, 1e-6))
    slopes = ((above - below) / 2e-6).prod(axis=1)
    assert squashed.probabilities(slice(None)) == approx(slopes, rel=1e-3, abs=1e-7)
    assert np.arctanh(squashed.draws() / 2).mean(axis=1) == approx(LAST, abs=1e-5)


@pytest.fixture
def gym():
    return pytest.importorskip("gymnasium")


@pytest.mark.parametrize("rule", [op.rule(lambda rows: -3 * rows["obs_2"]), "rule:-3 * obs_2"])
def test_collecting_with_a_continuous_rule(gym, rule):
    log = op.collect("Pendulum-v1", rule, 2, max_steps=20)
    rows = log.to_polars()
    assert log.behavior is None and rows["action_0"].to_numpy() == approx(-3 * rows["obs_2"])
    angle, played = np.arctan2(rows["obs_1"], rows["obs_0"]), rows["action_0"].clip(-2, 2)
    cost = angle**2 + 0.1 * rows["obs_2"] ** 2 + 0.001 * played**2
    assert log.reward == approx(-cost.to_numpy(), abs=1e-4)
    assert (op.collect("Pendulum-v1", "always:0.5", 1, max_steps=3).action_vectors == 0.5).all()


@pytest.mark.parametrize("kind, known", [("Normal", stats.norm), ("Laplace", stats.laplace)])
def test_collecting_with_a_density(gym, torch, kind, known):
    def policy(rows):
        return getattr(torch.distributions, kind)(rows["obs_2"].to_torch(), 0.1)

    log, again = (op.collect("Pendulum-v1", policy, 1) for _ in range(2))
    noise = log.action_vectors[:, 0] - log.to_polars()["obs_2"].to_numpy()
    assert log.behavior.values == approx(known(0, 0.1).logpdf(noise))
    assert stats.kstest(noise, known(0, 0.1).cdf).pvalue > 0.01
    assert log.to_polars().equals(again.to_polars())
    assert op.weights(log, policy)["ratio"].to_numpy() == approx(1)


def test_collecting_discrete_actions(gym, torch):
    def logits(rows):
        return 9 * rows.select("obs_0", "obs_2").to_torch()

    for policy in (
        lambda rows: torch.distributions.Categorical(logits=logits(rows)),
        op.log_prob(lambda rows: logits(rows).log_softmax(1)),
    ):
        rows = op.collect("CartPole-v1", policy, 3).to_polars()
        expected = logits(rows).softmax(1).numpy()[np.arange(len(rows)), rows["action"]]
        assert rows["behavior_prob"].to_numpy() == approx(expected)
    with pytest.raises(op.InputError, match="continuous actions"):
        op.collect("Pendulum-v1", lambda rows: rows["obs_2"], 1)
