"""The losses' values, against formulas written out by hand, in each framework."""

import math
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from offpolicy import InputError
from offpolicy.learning import losses

NAN, INF = math.nan, math.inf


@pytest.fixture(params=["numpy", "jax.numpy", "torch"])
def array(request):
    """Makes float32 arrays of one framework."""
    module = pytest.importorskip(request.param)
    return lambda values: module.asarray(np.asarray(values, dtype=np.float32))


def close(actual, expected):
    assert_allclose(np.asarray(actual), expected, rtol=1e-5, atol=1e-5, equal_nan=False)


def test_importing_loads_no_framework():
    code = (
        "import sys, offpolicy.learning.losses;"
        "sys.exit(bool({'jax', 'torch', 'numba', 'polars'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("clip", "terms"),
    [
        (0.2, [0.5, 1.2, -0.8, -2, 3.3]),
        ((0.1, 0.5), [0.5, 1.5, -0.9, -2, 3.3]),
        (0, [0.5, 1, -1, -2, 3]),
        (None, [0.5, 2, -0.5, -2, 3.3]),
    ],
)
def test_surrogate_clips_only_where_moving_further_would_pay(array, clip, terms):
    logp = array(np.log([0.5, 2, 0.5, 2, 1.1]) - 3)
    result = losses.surrogate(logp, array([-3] * 5), array([1, 1, -1, -1, 3]), clip)
    assert isinstance(result, type(logp) | np.float32)
    close(result, np.mean(terms))


def test_unclipped_surrogate_is_the_new_policys_expected_advantage():
    # A batch in exactly the behavior's proportions: 3/4 and 1/4.
    behavior, target, advantage = np.array([[0.75, 0.25], [0.1, 0.9], [2.0, -5.0]])
    taken = [0, 0, 0, 1]
    result = losses.surrogate(
        np.log(target[taken]), np.log(behavior[taken]), advantage[taken], clip=None
    )
    assert result == pytest.approx(target @ advantage, rel=1e-14)


RATIOS = [[2, 8, NAN], [0.5, 0.25, 1], [NAN, INF, 0]]
MASK = [[1, 1, 0], [1, 1, 1], [0, 0, 0]]
ZEROS = np.zeros((3, 3))


@pytest.fixture
def padded(array):
    with np.errstate(divide="ignore"):
        return array(np.log(RATIOS))


@pytest.mark.parametrize(
    ("per", "ratios", "truncated", "masked"),
    [
        ("step", [[2, 8, 1], [0.5, 0.25, 1], [1, 1, 1]], [[2, 5, 0], [0.5, 0.25, 1], [0, 0, 0]],
         [[2, 0, 0], [0.5, 0, 1], [0, 0, 0]]),
        ("product", [16, 0.125, 1], [5, 0.125, 0], [0, 0, 0]),
        ("geometric", [4, 0.5, 1], [4, 0.5, 0], [4, 0.5, 0]),
    ],
)  # fmt: skip
def test_ratios_and_corrections_ignore_padding(padded, per, ratios, truncated, masked):
    options = {"per": per, "mask": MASK}
    close(losses.ratio(padded, ZEROS, **options), ratios)
    close(losses.log_ratio(padded, ZEROS, **options), np.log(ratios))
    close(losses.truncated_weight(padded, ZEROS, cap=5, **options), truncated)
    close(losses.masked_weight(padded, ZEROS, low=0.3, high=5, **options), masked)


@pytest.mark.parametrize(
    ("per", "weight", "expected"),
    [
        ("step", None, (2 + 8 - 2 * (0.5 + 0.25 + 1)) / 5),
        ("step", [3, 0, NAN], 3 * (2 + 8) / 5),
        ("product", None, (16 - 2 * 0.125) / 2),
        ("geometric", None, (4 - 2 * 0.5) / 2),
    ],
)
def test_surrogate_with_one_advantage_per_sequence(padded, per, weight, expected):
    for advantage in ([1, -2, NAN], [[1], [-2], [NAN]]):
        result = losses.surrogate(padded, ZEROS, advantage, None, MASK, per=per, weight=weight)
        close(result, expected)


def test_a_batch_with_no_real_step_gives_zeros(padded):
    close(losses.surrogate(padded, ZEROS, 1.0, mask=ZEROS), 0)
    close(losses.diagnostics(padded, ZEROS, mask=ZEROS), [0, 0, 0])


def test_a_nan_at_a_real_step_is_not_hidden(padded):
    assert math.isnan(losses.surrogate(padded[0], ZEROS[0], 1.0))


@pytest.mark.parametrize(("per", "r"), [("step", [2, 8, 0.5, 0.25, 1]), ("product", [16, 0.125])])
def test_diagnostics_use_raw_ratios(padded, per, r):
    r = np.array(r)
    expected = [r.sum() ** 2 / (r**2).sum(), np.mean(r - 1 - np.log(r)), np.mean(r != 1)]
    close(losses.diagnostics(padded, ZEROS, mask=MASK, per=per), expected)


@pytest.mark.parametrize("offset", [-1000, 1000])
def test_effective_size_survives_any_offset(array, offset):
    drift = losses.diagnostics(array([offset, offset, offset - 500]), array([0, 0, 0]))
    close(drift.ess, 2)
    assert math.isfinite(drift.kl)


def test_a_tiny_kl_keeps_its_digits(array):
    drift = losses.diagnostics(array([1e-4, -1e-4]), array([0, 0]))
    assert float(drift.kl) == pytest.approx(1e-8 / 2, rel=0.01)


def test_an_action_that_the_new_policy_never_takes_has_ratio_zero(array):
    logp, old_logp = array([-INF, -INF, 0]), array([-1, -INF, -INF])
    close(losses.ratio(logp, old_logp)[:2], [0, 0])
    close(losses.ratio(logp, old_logp, per="product"), 0)


def test_plain_numbers_join_a_double_precision_batch_unrounded():
    torch = pytest.importorskip("torch")
    logp = torch.zeros(2, dtype=torch.float64)
    result = losses.surrogate(logp, np.array([0.1, 0.1])[::-1], 0.1, clip=None)
    assert result.item() == pytest.approx(0.1 * math.exp(-0.1), rel=1e-14)


def test_half_precision_is_widened():
    assert losses.ratio(np.float16([20]), np.float16([0])) == pytest.approx(math.exp(20))


def random_steps(length):
    rng = np.random.default_rng(length)
    names = ["logp", "old_logp", "reward", "value", "next_value"]
    numbers = dict(zip(names, rng.normal(size=(5, 3, length)), strict=True))
    terminated, truncated, hidden = rng.random((3, 3, length)) < 0.08
    return numbers, {"terminated": terminated, "truncated": truncated, "mask": ~hidden}


def written_out(numbers, flags, gamma, factor):
    """Σ_k γ^(k-t) factor(r_t..r_k) δ_k over the rest of each episode, term by term."""
    r = np.exp(numbers["logp"] - numbers["old_logp"])
    future = gamma * numbers["next_value"] * ~flags["terminated"]
    error = numbers["reward"] + future - numbers["value"]
    sums = np.zeros_like(r)
    for row, t in np.ndindex(r.shape):
        for k in range(t, r.shape[1]):
            if not flags["mask"][row, k]:
                break
            sums[row, t] += gamma ** (k - t) * factor(r[row, t : k + 1]) * error[row, k]
            if flags["terminated"][row, k] or flags["truncated"][row, k]:
                break
    return sums


@pytest.mark.parametrize("length", [1, 9])
def test_targets_equal_their_sums_written_out(array, length):
    numbers, flags = random_steps(length)
    gamma, lam, cap = 0.9, 0.8, 1.5
    given = {name: np.where(flags["mask"], column, NAN) for name, column in numbers.items()}
    given["next_value"][flags["terminated"]] = NAN
    given = [array(column) for column in given.values()]
    options = {"gamma": gamma, "lam": lam, **flags}
    value = numbers["value"] * flags["mask"]

    def sums(factor):
        return written_out(numbers, flags, gamma, lambda r: lam ** (len(r) - 1) * factor(r))

    def traced(r):
        return np.minimum(r, 1).prod()

    def vtraced(r):
        return traced(r[:-1]) * min(r[-1], cap)

    close(losses.gae(*given[2:], **options), sums(lambda r: 1))
    close(losses.retrace(*given, **options), value + sums(lambda r: traced(r[1:])))
    vtrace = losses.vtrace(*given, cap=cap, **options)
    close(vtrace.target, value + sums(vtraced))
    close(vtrace.advantage, sums(lambda r: min(r[0], cap) * (vtraced(r[1:]) if len(r) > 1 else 1)))


def test_on_policy_vtrace_and_retrace_are_gae():
    numbers, flags = random_steps(1000)
    numbers["old_logp"] = numbers["logp"]
    given, options = list(numbers.values()), {"lam": 0.95, **flags}
    advantage = losses.gae(*given[2:], **options)
    target = advantage + numbers["value"] * flags["mask"]
    close(losses.vtrace(*given, **options), [target, advantage])
    close(losses.retrace(*given, **options), target)


def test_gae_bootstraps_at_a_time_limit_but_not_at_a_true_ending():
    advantage = losses.gae(
        [1, 1, 1, 1], [0, 0, 0, 0], [0, 100, 0, 100],
        terminated=[0, 1, 0, 0], truncated=[0, 0, 0, 1], gamma=0.5, lam=1,
    )  # fmt: skip
    close(advantage, [1.5, 1, 26.5, 51])


ONES = np.ones(4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: losses.surrogate(ONES, ONES, ONES[:, None]), r"advantage has shape \(4, 1\)"),
        (lambda: losses.surrogate(ONES, ONES[:3], ONES), "old_logp has shape"),
        (lambda: losses.surrogate(ONES, ONES, ONES, mask=[1]), "mask has shape"),
        (lambda: losses.surrogate(ONES, ONES, ONES, clip=-0.2), "clip must be at least 0"),
        (lambda: losses.surrogate(ONES, ONES, ONES, clip=(1, 2, 3)), "a pair"),
        (lambda: losses.ratio(ONES, ONES, per="token"), "per must be one of"),
        (lambda: losses.ratio(0.0, 0.0), "not one number"),
        (lambda: losses.diagnostics([], []), "empty"),
        (lambda: losses.masked_weight(ONES, ONES, low=2, high=1), "high must be at least 2"),
        (lambda: losses.gae(ONES, ONES, ONES, terminated=ONES, gamma=1.5), "gamma must be between"),
        (lambda: losses.gae(ONES, ONES, ONES, terminated=True), "terminated has shape"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
