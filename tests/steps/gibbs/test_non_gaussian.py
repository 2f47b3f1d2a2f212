"""Local scales and nonnegativity in hard cases; `test_exact_posterior.py` has the plain ones."""

import numpy as np
import pytest
from scipy import special, stats

import hiergibbs as hg
from hiergibbs.factor import Factor
from hiergibbs.steps.choice import build_sampler
from hiergibbs.steps.gibbs.conjugate import ceilings
from tests.exact import assert_matches, importance_moments

Y = np.array([0.5, 1.9, -0.1, 1.0])
pytestmark = pytest.mark.filterwarnings("ignore:The data do not determine")


class Halves(Factor):
    """An even mixture of N(0, 1) and N(0, 1/25), which the sweep has never heard of."""

    has_local_weights = True

    def draw_weights(self, residuals, weights, rng):
        narrow = special.expit(np.log(5) - 12 * residuals**2)
        return np.where(rng.random(len(residuals)) < narrow, 25.0, 1.0)


def test_a_new_factor_needs_only_to_draw_its_weights():
    prior = type("Mixture", (hg.Laplace,), {"factor": Halves()})(4, precision=hg.Gamma(3, 6))
    model = hg.Model(None, Y, prior, hg.GaussianNoise(precision=hg.Gamma(5, 5)))
    posterior = hg.sample(model, 400, chains=1, warmup=20, method="gibbs", seed=0)["posterior"]
    logs = [np.log(posterior[f"{name}_precision"]) for name in ("noise", "prior")]
    exact = importance_moments(
        lambda u: np.exp(-(u**2) / 2) + 5 * np.exp(-25 * u**2 / 2),
        np.diff(np.eye(4), axis=0),
        Y,
        count=1_000_000,
    )
    assert_matches(np.dstack([*logs, posterior["x"]]), *exact)


def test_a_factor_without_an_energy_stays_with_the_sweep_at_any_size():
    y = np.random.default_rng(0).standard_normal((200, 200))
    prior = type("Mixture", (hg.Laplace,), {"factor": Halves()})(y.shape)
    assert build_sampler(hg.Model(None, y, prior)).method == "gibbs"
    assert build_sampler(hg.Model(None, y, hg.Laplace(y.shape))).method == "hamiltonian"


def test_a_free_background_beside_a_narrow_ridge():
    """Two nearly equal columns: the walls confine x a thousand times more than the Gaussian."""
    t = np.linspace(0, 1, 30)
    A = 1e3 * np.column_stack([np.exp(-3 * t), np.exp(-3.00001 * t)])
    y = A @ [1e-3, 1e-3] - 5 + np.random.default_rng(0).standard_normal(30)
    model = hg.Model(
        A,
        y,
        hg.GMRF(2, order=0, precision=0.01),
        hg.GaussianNoise(precision=1),
        components={"background": hg.Component(1.0)},
        nonnegative=True,
    )
    result = hg.sample(model, 200, chains=1, seed=0)

    axis = (np.arange(300) + 0.5) * 6e-3 / 300
    x = np.dstack(np.meshgrid(axis, axis)).reshape(-1, 2)
    residuals = y - x @ A.T
    weights = special.softmax(-15 * residuals.var(axis=1) - 0.005 * (x**2).sum(axis=1))
    values = np.column_stack([x, residuals.mean(axis=1)])
    mean = weights @ values
    sd = np.sqrt(weights @ (values - mean) ** 2 + [0, 0, 1 / 30])
    posterior = result["posterior"]
    assert_matches(np.dstack([posterior["x"], posterior["background"]]), mean, sd)
    assert result["sample_stats"]["bounces"].mean() < 20


def test_a_covariance_prior_is_restricted_in_x():
    covariance = np.exp(-(np.subtract.outer(range(4), range(4)) ** 2) / 4)
    prior = hg.GaussianPrior(covariance=covariance, precision=1.0)
    model = hg.Model(None, Y, prior, hg.GaussianNoise(precision=1), nonnegative=True)
    result = hg.sample(model, 200, chains=1, seed=0)
    spread = np.linalg.inv(np.linalg.inv(covariance) + np.eye(4))
    x = np.random.default_rng(0).multivariate_normal(spread @ Y, spread, 200_000)
    x = x[(x >= 0).all(axis=1)]
    assert_matches(result["posterior"]["x"], x.mean(axis=0), x.std(axis=0))


def test_data_far_below_zero():
    prior, noise = hg.GMRF(3, order=0, precision=1), hg.GaussianNoise(precision=1)
    result = hg.sample(
        hg.Model(None, np.full(3, -1e6), prior, noise, nonnegative=True), 150, chains=1, seed=0
    )
    # The far tail of a Gaussian is exponential.
    assert_matches(stats.norm.ppf(stats.expon.cdf(1e6 * result["posterior"]["x"])), 0, 1)


def test_nonnegative_models_that_cannot_be_sampled_are_refused():
    y = np.random.default_rng(0).standard_normal(3000)
    with pytest.raises(hg.UnsupportedModelError, match="dense matrix"):
        hg.sample(hg.Model(None, y, hg.GMRF(3000), nonnegative=True), method="gibbs")
    with pytest.raises(hg.UnsupportedModelError, match="without nonnegativity"):
        hg.sample(hg.Model(None, y, nonnegative=True), method="gibbs")
    opposed = hg.GaussianPrior(covariance=[[1.0, -1.0], [-1.0, 1.0]])
    with pytest.raises(hg.UnsupportedModelError, match="no room"):
        hg.sample(hg.Model(None, y[:2], opposed, nonnegative=True))
    with pytest.raises(hg.UnsupportedModelError, match="rank 1"):
        hg.sample(hg.Model(None, y[:2], opposed, nonnegative=True), method="hamiltonian")


def test_a_flat_signal_keeps_its_level_under_the_horseshoe():
    """The global scale runs towards zero, and the floor keeps the data from being swamped."""
    y = 3 + np.random.default_rng(0).standard_normal(40)
    prior = hg.Horseshoe(40, precision=hg.LogUniform(1e10, 1e40))
    model = hg.Model(None, y, prior, hg.GaussianNoise(precision=1))
    result = hg.sample(model, 100, chains=1, warmup=10, seed=0)
    assert_matches(result["posterior"]["x"][..., 0], y.mean(), 40**-0.5)
    assert result["posterior"]["prior_precision"].max() < 1e3 * ceilings(model.system)[1]


def test_a_simulated_decay_gives_its_mean_lifetime():
    t, lifetimes = np.linspace(0, 30, 300), np.geomspace(0.1, 20, 40)
    decay = 6000 * np.exp(-t) + 14000 * np.exp(-t / 4)
    counts = np.random.default_rng(0).poisson(decay + 20)
    model = hg.Model(
        np.exp(-t[:, None] / lifetimes),
        counts - 100,  # too much background was subtracted
        hg.GMRF(40, order=0),
        hg.GaussianNoise(sd=np.sqrt(counts + 1)),
        components={"background": hg.Component(1.0)},
        nonnegative=True,
    )
    result = hg.sample(model, 100, chains=1, seed=0)
    x = result["posterior"]["x"].values
    assert x.min() >= 0
    assert np.mean((x @ lifetimes**2) / (x @ lifetimes)) == pytest.approx(230 / 62, abs=0.2)
    assert result["posterior"]["background"].max() < 0


def test_data_that_can_be_matched_exactly_are_refused():
    model = hg.Model(None, np.repeat([0.0, 1.0, 0.0], 20), hg.Horseshoe(60))
    with pytest.raises(hg.ImproperPosteriorError, match="noise_sd runs to zero"):
        hg.sample(model, chains=1, seed=0)
