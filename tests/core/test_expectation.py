import numpy as np
import pytest
from pytest import approx
from scipy import stats

import offpolicy as op

X = np.random.default_rng(0).normal(size=20_000)
P, Q = stats.norm(0.5), stats.norm()


def test_both_formulas():
    logs = {"log_p": np.log([2, 0.5]), "log_q": [0, 0]}
    assert op.expectation([1, 0], **logs, self_normalize=False).value == approx(1)
    assert op.expectation([1, 0], **logs, self_normalize=True).value == approx(0.8)


def test_a_good_rare_event_proposal_is_trusted_despite_its_weights():
    truth, covered = stats.norm.sf(5), 0
    for seed in range(100):
        x = np.random.default_rng(seed).normal(5, size=10_000)
        result = op.expectation(
            x > 5, samples=x, log_p=Q, log_q=stats.norm(5), self_normalize=False
        )
        assert result.diagnostics.ess < 100 and result.verdict == "reliable"
        assert np.ptp(result.interval) < 0.12 * truth
        covered += result.interval[0] < truth < result.interval[1]
    assert covered >= 90


def test_a_proposal_that_never_sees_the_event_is_not():
    result = op.expectation(X > 5, samples=X, log_p=Q, log_q=Q, self_normalize=False)
    assert result.verdict == "unreliable"


@pytest.mark.parametrize("sign", [1, -1])
def test_an_ordinary_interval_allows_for_the_weight_that_a_heavy_tail_hides(sign):
    p, covered = stats.t(4.4), []
    for seed in range(200):
        x = np.random.default_rng(seed).normal(size=5000)
        if np.abs(x).max() < 3.6:  # The fifth of samples that show least of the tail.
            result = op.expectation(sign * x**2, samples=x, log_p=p, log_q=Q, self_normalize=False)
            covered.append(result.interval[0] < sign * p.var() < result.interval[1])
    assert np.mean(covered) > 0.85


def test_a_self_normalized_interval_reaches_further_since_its_mean_weight_shows_nothing():
    logs = {"log_p": stats.t(4.4).logpdf(X), "log_q": Q.logpdf(X)}
    result = op.expectation(X**2, **logs, self_normalize=True)
    scaled = op.evaluate(
        {"reward": X**2, "target_logp": logs["log_p"], "behavior_logp": logs["log_q"]}
    )
    assert scaled.diagnostics.missing_share < 0.001
    assert np.ptp(result.interval) > 1.1 * np.ptp(scaled.interval)


def test_a_proposal_may_leave_out_where_f_is_zero():
    q = stats.truncnorm(-1, np.inf)
    x = q.rvs(5000, random_state=0)
    result = op.expectation(x > 0, samples=x, log_p=Q, log_q=q, self_normalize=False)
    assert result.diagnostics.mean_weight == approx(Q.sf(-1))
    assert result.interval == approx((0.5, 0.5), abs=0.03)


def test_a_proposal_far_from_p_is_not_reliable():
    result = op.expectation(X, samples=X, log_p=stats.norm(4), log_q=Q, self_normalize=True)
    assert result.verdict == "unreliable" and "effective sample size" in result.reasons[0]


@pytest.mark.parametrize("offset", [-1e5, 0, 1e5])
def test_self_normalizing_ignores_a_constant(offset):
    f = np.column_stack([X, X**2])
    result = op.expectation(f, log_p=P.logpdf(X) + offset, log_q=Q.logpdf(X), self_normalize=True)
    assert result.value == approx(np.average(f, axis=0, weights=P.pdf(X) / Q.pdf(X)))
    assert np.all((result.interval[0] < [0.5, 1.25]) & (result.interval[1] > [0.5, 1.25]))
    assert result.verdict == "reliable" and "E[f][1]" in repr(result)


def test_discrete_distributions_and_zero_density():
    x = np.random.default_rng(0).poisson(3, 20_000)
    result = op.expectation(
        lambda x: x,
        samples=x,
        log_p=stats.binom(4, 0.5),
        log_q=stats.poisson(3),
        self_normalize=False,
    )
    assert result.value == approx(2, abs=0.03)
    assert op.expectation([1.0], log_p=[-np.inf], log_q=[0], self_normalize=True).value is None


def test_truncation_caps_weights():
    weights = np.array([1.0, 1, 1, 97])
    result = op.expectation(
        [0, 0, 0, 1], log_p=np.log(weights), log_q=0, self_normalize=False, smooth="truncate"
    )
    assert result.value == approx(2 * 25 / 4)


def test_pareto_smoothing_lowers_the_error_of_heavy_weights():
    errors = {None: [], "pareto": []}
    for seed in range(150):
        x = np.random.default_rng(seed).exponential(1 / 3, 1000)
        for smooth, found in errors.items():
            logs = {"log_p": -x, "log_q": np.log(3) - 3 * x}
            found.append(
                op.expectation(x * 0 + 1, **logs, self_normalize=False, smooth=smooth).value - 1
            )
    assert np.mean(np.square(errors["pareto"])) < 0.7 * np.mean(np.square(errors[None]))


def test_resampling_follows_the_weights():
    drawn = op.resample(["a", "b", "c"], log_p=np.log([0.5, 0.3, 0.2]), log_q=0, size=100)
    assert np.unique(drawn, return_counts=True)[1] == approx([50, 30, 20], abs=1)
    assert op.resample(X, log_p=P, log_q=Q).mean() == approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"values": [1, np.nan]}, r"values\[1\]"),
        ({"values": [1]}, "2 samples"),
        ({"log_q": [0, -np.inf]}, "log_q is -inf at sample 1"),
        ({"log_p": [0, 0, 0]}, "shape"),
        ({"log_p": P}, "samples="),
        ({"smooth": "psis"}, "must be one of"),
    ],
)
def test_bad_input(changed, message):
    given = {"values": [1, 2], "log_p": [0, 0], "log_q": [0, 0], **changed}
    with pytest.raises(op.InputError, match=message):
        op.expectation(**given, self_normalize=True)


@pytest.mark.parametrize(("log_p", "verdict"), [(1.0, "unreliable"), (-0.7, "uncertain")])
def test_an_ordinary_estimate_needs_a_mean_weight_of_one(log_p, verdict):
    result = op.expectation(X**2, log_p=0 * X + log_p, log_q=0, self_normalize=False)
    assert result.verdict == verdict and "self_normalize=True" in result.reasons[0]


@pytest.mark.parametrize(
    ("p", "q", "mean"),
    [
        (stats.dirichlet([3, 2, 2]), stats.dirichlet([2, 2, 2]), np.array([3, 2, 2]) / 7),
        (stats.wishart(5, np.eye(2)), stats.wishart(5, 1.2 * np.eye(2)), 5 * np.eye(2)),
    ],
)
def test_distributions_that_take_samples_last(p, q, mean):
    x = q.rvs(3000, random_state=0)
    result = op.expectation(x, samples=x, log_p=p, log_q=q, self_normalize=False)
    assert result.value == approx(mean, abs=0.05 * mean.max())


def test_a_kernel_density_in_two_dimensions():
    q = stats.gaussian_kde(1.5 * X[:200].reshape(2, -1))
    p, x = stats.multivariate_normal([0.5, 0]), q.resample(3000, seed=0)
    result = op.expectation(x.T, samples=x.T, log_p=p, log_q=q, self_normalize=True)
    assert result.value == approx([0.5, 0], abs=0.1)
    with pytest.raises(op.InputError, match="transpose"):
        op.expectation(x[0], samples=x, log_p=q, log_q=q, self_normalize=True)
