"""The losses' gradients under JAX and PyTorch, against derivatives worked out by hand."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from offpolicy.learning import losses


def with_jax(function, point):
    jax = pytest.importorskip("jax")
    value, slope = jax.jit(jax.value_and_grad(function))(point)
    return float(value), np.asarray(slope)


def with_torch(function, point):
    torch = pytest.importorskip("torch")
    point = torch.tensor(point, requires_grad=True)
    value = function(point)
    if not value.requires_grad:
        return value.item(), np.zeros(point.shape)
    value.backward()
    return value.item(), point.grad.numpy()


@pytest.fixture(params=[with_jax, with_torch])
def differentiate(request):
    return lambda function, point: request.param(function, np.asarray(point, dtype=np.float32))


def close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-7, equal_nan=False)


LOG_RATIO = np.log([0.5, 2, 0.5, 2, 1])
ADVANTAGE = np.array([1, 1, -1, -1, 3.0])
ZEROS = np.zeros(5)


@pytest.mark.parametrize(
    ("clip", "slopes"), [(0.2, [0.5, 0, 0, -2, 3]), (None, [0.5, 2, -0.5, -2, 3])]
)
def test_gradient_is_ratio_times_advantage_unless_clipped(differentiate, clip, slopes):
    _, slope = differentiate(lambda logp: losses.surrogate(logp, ZEROS, ADVANTAGE, clip), LOG_RATIO)
    close(slope, np.divide(slopes, 5))


def test_old_logp_advantage_and_weight_are_constants(differentiate):
    _, slope = differentiate(lambda x: losses.surrogate(x, x, x, weight=x), ADVANTAGE)
    close(slope, ADVANTAGE**2 / 5)


@pytest.mark.parametrize(("per", "each"), [("product", 16), ("geometric", 4 / 2)])
def test_sequence_gradient_reaches_real_steps_only(differentiate, per, each):
    def objective(logp):
        return losses.surrogate(logp, [[0, 0, math.nan]], [3], None, [[1, 1, 0]], per=per)

    _, slope = differentiate(objective, np.log([[2, 8, math.nan]]))
    close(slope, [[3 * each, 3 * each, 0]])


@pytest.mark.parametrize("per", ["step", "product", "geometric"])
@pytest.mark.parametrize("clip", [0.2, None])
def test_extreme_log_ratios_stay_finite_in_float32(differentiate, clip, per):
    log_ratios = np.repeat([-math.inf, -1e4, -100, 39, 100, 1e4], 3)[:, None] * np.ones(2)
    advantage = np.tile([-1, 0, 1], 6)

    def objective(logp):
        return losses.surrogate(logp, np.zeros((18, 2)), advantage, clip, per=per)

    value, slope = differentiate(objective, log_ratios)
    assert math.isfinite(value)
    assert math.isfinite(np.square(slope).sum())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: losses.truncated_weight(x, ZEROS),
        lambda x: losses.masked_weight(x, ZEROS),
        lambda x: losses.diagnostics(x, ZEROS).kl,
        lambda x: losses.gae(x, x, x, terminated=False),
        lambda x: sum(losses.vtrace(x, ZEROS, x, x, x, terminated=False)),
        lambda x: losses.retrace(x, ZEROS, x, x, x, terminated=False),
    ],
)
def test_weights_and_targets_carry_no_gradient(differentiate, function):
    _, slope = differentiate(lambda x: function(x).sum(), LOG_RATIO)
    close(slope, ZEROS)


def test_targets_can_be_differentiated_on_request(differentiate):
    ends = {"terminated": [0, 0, 0, 1, 0], "gamma": 0.5, "lam": 1, "differentiable": True}
    for first_target, slopes in [
        (lambda x: losses.gae(x, ZEROS, ZEROS, **ends)[0], [1, 1 / 2, 1 / 4, 1 / 8, 0]),
        (
            lambda x: losses.vtrace(LOG_RATIO, ZEROS, x, ZEROS, ZEROS, **ends).target[0],
            [1 / 2, 1 / 4, 1 / 16, 1 / 32, 0],
        ),
        (
            lambda x: losses.retrace(LOG_RATIO, ZEROS, x, ZEROS, ZEROS, **ends)[0],
            [1, 1 / 2, 1 / 8, 1 / 16, 0],
        ),
    ]:
        close(differentiate(first_target, ZEROS)[1], slopes)
