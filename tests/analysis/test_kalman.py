import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats
from statsmodels.datasets import nile

import hiergibbs as hg
from hiergibbs.conjugate import MultivariateNormal

FLOWS = nile.load().data["volume"].to_numpy()
TREND = {"transition": [[1, 1], [0, 1]], "A": [1, 0]}


@pytest.mark.parametrize("units", [1, 1e-9, 1e9])
@pytest.mark.parametrize("order", [1, 2])
def test_the_nile_smoother_equals_the_gmrf_posterior(order, units):
    y = FLOWS * units
    y[[0, 20, 21, 22]] = np.nan if order == 2 else y[[0, 20, 21, 22]]
    noise, process = 15099 * units**2, 1469.1 * units**2
    motion = (
        {"process_covariance": process}
        if order == 1
        else {"process_covariance": [0, process], **TREND}
    )
    smoothed = hg.kalman(y, noise_covariance=noise, **motion).smoothed
    prior = hg.GMRF(100, order, precision=1 / process)
    field = hg.estimate(hg.Model(None, y, prior, hg.GaussianNoise(precision=1 / noise)))
    assert_allclose(smoothed.mean[:, 0], field["x_mean"], rtol=1e-9)
    assert_allclose(smoothed.sd[:, 0], field["x_sd"], rtol=1e-9)


def test_the_nile_likelihood_peaks_at_the_published_variances():
    def loss(logs):
        noise, process = np.exp(logs)
        return -hg.kalman(FLOWS, noise_covariance=noise, process_covariance=process).log_likelihood

    best = optimize.minimize(loss, np.log([1e4, 1e3]))
    assert_allclose(np.exp(best.x), [15099, 1469.1], rtol=2e-4)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(seed=st.integers(0, 999), size=st.integers(1, 3), width=st.integers(1, 8))
def test_filter_smoother_and_likelihood_equal_conditioning_the_joint_normal(seed, size, width):
    rng, steps = np.random.default_rng(seed), 5
    F, A = rng.normal(size=(steps, size, size)), rng.normal(size=(steps, width, size))
    kick, root = rng.normal(size=(size, 1)), rng.normal(size=(width, width + 1))
    drift, offset, first = rng.normal(size=size), rng.normal(size=width), rng.normal(size=size)
    y = np.where(rng.random((steps, width)) < 0.2, np.nan, rng.normal(size=(steps, width)))
    y[0, 0] = 1
    means, roots = [first], [np.eye(size, size + steps)]
    for t in range(steps - 1):
        means.append(F[t] @ means[-1] + drift)
        roots.append(F[t] @ roots[-1] + kick * np.eye(size + steps)[size + t])
    mean, C, H = np.concatenate(means), np.vstack(roots) @ np.vstack(roots).T, linalg.block_diag(*A)
    S = H @ C @ H.T + np.kron(np.eye(steps), root @ root.T)
    residual = (y - offset).ravel() - H @ mean

    track = hg.kalman(
        y,
        transition=F,
        A=A,
        process_covariance=kick @ kick.T,
        noise_covariance=root @ root.T,
        start=MultivariateNormal(first, 1.0),
        drift=drift,
        offset=offset,
    )
    for last, states, shown in ((3, track.filtered, [2]), (steps, track.smoothed, slice(None))):
        seen = np.flatnonzero(~np.isnan(residual[: last * width]))
        gain = C @ H[seen].T @ np.linalg.inv(S[np.ix_(seen, seen)])
        expected = (mean + gain @ residual[seen]).reshape(steps, size)
        variance = np.diag(C - gain @ H[seen] @ C).reshape(steps, size)
        assert_allclose(states.mean[shown], expected[shown], atol=1e-7)
        assert_allclose(states.sd[shown] ** 2, variance[shown], atol=1e-7)
    joint = stats.multivariate_normal(cov=S[np.ix_(seen, seen)])
    assert_allclose(track.log_likelihood, joint.logpdf(residual[seen]))


def test_prediction_equals_filtering_missing_data():
    settings = {"process_covariance": [0.1, 0.01], "noise_covariance": 2, "drift": [0, 1], **TREND}
    track = hg.kalman(FLOWS[:9], **settings)
    padded = hg.kalman(np.append(FLOWS[:9], [np.nan] * 3), **settings)
    assert_allclose(track.predict(3).mean, padded.smoothed.mean[9:])
    assert_allclose(track.predict(3)[-1].covariance, padded.filtered[-1].covariance)
    assert track.diffuse_steps == 2
    assert_allclose(track.filtered.mean[0], [FLOWS[0], np.nan])


def test_an_entry_that_is_never_seen_stays_undetermined_and_harms_nothing():
    alone = hg.kalman(FLOWS, process_covariance=1e3, noise_covariance=1e4)
    both = hg.kalman(FLOWS, A=[1, 0], process_covariance=1e3, noise_covariance=1e4)
    assert np.isinf(both.smoothed.sd[:, 1]).all()
    assert_allclose(both.smoothed.mean[:, 0], alone.smoothed.mean[:, 0])
    assert_allclose(both.log_likelihood, alone.log_likelihood)


def test_a_seasonal_model_from_a_flat_start_equals_regression():
    t, angle = np.arange(40), 2 * np.pi / 12
    turn = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    track = hg.kalman(
        FLOWS[:40],
        transition=linalg.block_diag(TREND["transition"], turn),
        A=[1, 0, 1, 0],
        process_covariance=0,
        noise_covariance=1,
    )
    design = np.c_[t**0, t, np.cos(angle * t), np.sin(angle * t)]
    assert_allclose(track.smoothed.mean[0], np.linalg.lstsq(design, FLOWS[:40])[0], rtol=1e-8)
    assert_allclose(track.smoothed[0].covariance, np.linalg.inv(design.T @ design), atol=1e-10)


def test_an_offset_changes_nothing_else_though_the_first_days_barely_show_the_season():
    angles = 2 * np.pi * np.arange(1, 4) / 365
    turns = [[[np.cos(a), np.sin(a)], [-np.sin(a), np.cos(a)]] for a in angles]
    options = {
        "transition": linalg.block_diag(TREND["transition"], *turns),
        "A": [1, 0] * 4,
        "process_covariance": 1e-6,
        "noise_covariance": 1,
    }
    y = np.random.default_rng(0).normal(size=400)
    plain, shifted = (hg.kalman(y + offset, **options).smoothed for offset in (0, 1e4))
    assert_allclose((shifted.mean - plain.mean - 1e4 * np.eye(8)[0]) / plain.sd, 0, atol=1e-6)


@pytest.mark.parametrize("precision", [0, 1])
def test_smoothing_a_decay_without_process_noise_is_stable(precision):
    F, y = np.array([[0.5, 0.3], [0.1, 0.95]]), FLOWS / 1000
    start = MultivariateNormal([0, 0], precision=precision)
    track = hg.kalman(
        y, transition=F, A=[1, 1], process_covariance=0, noise_covariance=1, start=start
    )
    design = np.array([np.linalg.matrix_power(F, t).sum(axis=0) for t in range(len(y))])
    covariance = np.linalg.inv(precision * np.eye(2) + design.T @ design)
    assert_allclose(track.smoothed[0].covariance, covariance)
    assert_allclose(track.smoothed.mean[0], covariance @ design.T @ y)


def test_a_flat_entry_that_the_motion_forgets_stays_flat_only_at_the_start():
    track = hg.kalman([np.nan, 1, 2], transition=0, process_covariance=1, noise_covariance=1)
    assert_allclose(track.smoothed.sd[:, 0], [np.inf, 0.5**0.5, 0.5**0.5])
    assert_allclose(track.log_likelihood, stats.norm.logpdf([1, 2], 0, 2**0.5).sum())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transition": np.eye(2)}, "transition must have shape"),
        ({"A": np.ones((3, 1, 1))}, "each of 100 steps"),
        ({"process_covariance": -1}, "process_covariance must be at least 0"),
        ({"start": MultivariateNormal([0, 0], 1)}, "start must have 1"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        hg.kalman(FLOWS, **{"process_covariance": 1, "noise_covariance": 1} | changes)
