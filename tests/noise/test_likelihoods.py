"""The likelihoods' gradients, densities, simulations and refusals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import fft, special, stats

import hiergibbs as hg
from hiergibbs.model.observations import data_sets
from hiergibbs.noise import contaminated
from hiergibbs.noise.poisson import SHIFTED_FROM
from tests.exact import assert_matches

SIZE = 4000
SIGNAL = np.geomspace(0.05, 60, SIZE)
BARS = np.linspace(0.7, 1.4, SIZE)
BLUR = hg.Convolution([0.25, 0.5, 0.25], SIZE, "reflect")
NOISES = {
    "counts": hg.PoissonNoise(saturation=40),
    "faint read noise": hg.PoissonNoise(2, 10, 1),
    "read noise": hg.PoissonNoise(0.5, 10, 3, saturation=50),
    "unknown gain": hg.PoissonNoise(hg.LogUniform(0.5, 0.6), 10, 3),
    "spiked": hg.GaussianNoise(BARS, saturation=40, growth=0.1, outliers=0.02),
    "Student": hg.StudentNoise(4, BARS, saturation=40),
    "correlated": hg.GaussianNoise(BARS, correlation=True),
}


def simulated(name):
    """Return a model of data that its own noise made of `SIGNAL`, and the noise's parameters."""
    noise, y = NOISES[name], np.ceil(SIGNAL) + getattr(NOISES[name], "offset", 0)
    y[5::100] = np.nan
    model = hg.Model(BLUR, y, hg.GMRF(SIZE), noise)
    (data,) = data_sets(model)
    draws = {f"noise_{key}": np.array([value]) for key, value in data.factor.values.items()}
    y = data.simulate(SIGNAL[None], np.ones(1), np.random.default_rng(1), draws)[0]
    return model.with_data(y), draws


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", NOISES)
def test_the_gradient_is_that_of_the_energy(name, dtype):
    factor = simulated(name)[0].system.terms[0].factor
    residuals = factor.seen * (SIGNAL - factor.y) / factor.bars
    direction = 1e-5 * factor.seen * np.random.default_rng(0).standard_normal(SIZE)
    slopes = residuals.astype(dtype)
    by_precision = factor.gradient(slopes, 1.0)
    change = factor.energy(residuals + direction, 1.0) - factor.energy(residuals - direction, 1.0)
    assert change / 2 == pytest.approx(slopes @ direction, abs=1e-8 * float(np.linalg.norm(slopes)))
    if not NOISES[name].is_counts:
        above, below = (factor.energy(residuals, np.exp(step)) for step in (1e-5, -1e-5))
        assert by_precision == pytest.approx((above - below) / 2e-5, rel=1e-3)


@pytest.mark.parametrize("name", NOISES)
def test_simulated_data_have_normal_scores(name, monkeypatch):
    monkeypatch.setattr(contaminated, "level_and_width", lambda *_: (8.0, 12.0))
    model, draws = simulated(name)
    scores = data_sets(model)[0].scores(SIGNAL[None], np.ones(1), draws)[0]
    assert np.array_equal(np.isnan(scores), np.isnan(model.y))
    assert stats.kstest(scores[~np.isnan(scores)], "norm").pvalue > 1e-4
    assert abs(np.nanmean(scores[1:] * scores[:-1])) < 4 / np.sqrt(SIZE)


def convolved(y, rate, read_sd):
    n = np.arange(1500)[:, None]
    return special.logsumexp(stats.poisson.logpmf(n, rate) + stats.norm.logpdf(y, n, read_sd), 0)


@pytest.mark.parametrize("read_sd", [0.05, 0.5, 2, 6, 30])
@pytest.mark.parametrize("rate", [1e-3, 0.5, 20, 400])
def test_the_density_is_the_convolution(rate, read_sd):
    y = rate + np.sqrt(rate + read_sd**2) * np.linspace(-4, 12, 50)
    y = y[y > -4 * read_sd]
    (data,) = data_sets(hg.Model(None, y, noise=hg.PoissonNoise(read_sd=read_sd)))
    found = data.log_likelihood(np.full((1, len(y)), rate), np.ones(1))[0]
    assert_allclose(found, convolved(y, rate, read_sd), atol=2e-4)


@pytest.mark.parametrize("read_sd", [SHIFTED_FROM, 3])
@pytest.mark.parametrize("rate", [0.1, 1, 10])
def test_the_shifted_poisson_is_near_the_convolution(rate, read_sd):
    """Under a flat prior on the common rate of 200 data that are spread as the model says."""
    fine = rate + np.sqrt(rate + read_sd**2) * np.linspace(-7, 12, 2000)
    cumulative = np.cumsum(special.softmax(convolved(fine, rate, read_sd)))
    y = np.interp((np.arange(200) + 0.5) / 200, cumulative, fine)
    factor = hg.Model(None, y, noise=hg.PoissonNoise(read_sd=read_sd)).system.terms[0].factor
    rates = rate + np.sqrt((rate + read_sd**2) / 200) * np.linspace(-5, 5, 41)
    rates, moments = rates[rates > 0], []
    for log_density in (
        lambda m: -factor.energy(m - y, 1),
        lambda m: convolved(y, m, read_sd).sum(),
    ):
        weights = special.softmax([log_density(m) for m in rates])
        moments.append((mean := weights @ rates, np.sqrt(weights @ (rates - mean) ** 2)))
    (mean, sd), (exact_mean, exact_sd) = moments
    assert abs(mean - exact_mean) < 0.1 * exact_sd
    assert sd == pytest.approx(exact_sd, rel=0.1)


def test_correlated_errors_have_their_dense_covariance():
    rng, gaps = np.random.default_rng(0), [0, 6, 7, 11]
    y, errors = rng.standard_normal((5, 4)), rng.standard_normal(20)
    y.flat[gaps] = np.nan
    blur = hg.Convolution(np.ones((3, 3)), y.shape)
    factor = hg.Model(blur, y, noise=hg.GaussianNoise(correlation=True)).system.terms[0].factor
    cosines = np.kron(*(fft.dct(np.eye(n), axis=0, norm="ortho") for n in y.shape))
    constants, seen = [], factor.seen
    for *values, precision in [(0.1, 0.2, 0.5, 3), (1.2, 0.5, 1e-2, 1), (0.6, 0.9, 1e-3, 0.2)]:
        width, shape, floor = values
        sines = (np.sin(np.pi / 2 * np.arange(n) / n) ** 2 for n in y.shape)
        spectrum = np.kron(*((1 - shape * s) ** (4 * width**2 / shape) for s in sines)) + floor
        covariance = cosines.T * spectrum @ cosines / spectrum.mean() / precision
        moved = factor.at(dict(zip(factor.parameters, values, strict=True)), errors[gaps])
        own = factor.count / 2 * np.log(precision) - moved.energy(errors * seen, precision)
        constants.append(own - stats.multivariate_normal.logpdf(errors, cov=covariance))
    assert_allclose(constants, 10 * np.log(2 * np.pi))

    inverse = np.linalg.inv(covariance)
    given = np.linalg.inv(inverse[np.ix_(gaps, gaps)])
    draws = [moved.fill(errors * seen, precision, rng) for _ in range(500)]
    assert_matches([draws], -given @ inverse[gaps] @ (errors * seen), given.diagonal() ** 0.5)


@pytest.mark.parametrize("size", [5, 1e8])
def test_spikes_of_any_size_are_left_out(size):
    blur, rng = hg.Convolution(np.hanning(9) / 4, 500, "periodic"), np.random.default_rng(0)
    y = rng.normal(blur @ np.sin(np.arange(500) * np.pi / 50), 0.1)
    y[[7, 300]] += size, -3
    model = hg.Model(blur, y, hg.GMRF(500), hg.GaussianNoise(outliers=True))
    found = hg.sample(model, 20, chains=1, warmup=20, seed=0)["estimate"]
    assert list(np.flatnonzero(found["noise_weight_mean"] < 0.1)) == [7, 300]
    assert found["noise_sd_median"] == pytest.approx(0.1, rel=0.2)


def test_counts_keep_their_total_and_serve_the_analyses():
    rng, blur = np.random.default_rng(0), hg.Convolution(np.hanning(9) / 4, 300, "periodic")
    y = rng.poisson(blur @ (3 + 2 * np.sin(np.arange(300) * np.pi / 50)))
    model = hg.Model(blur, y, hg.GMRF(300), hg.PoissonNoise())
    result = hg.with_groups(hg.sample(model, 60, chains=1, warmup=40, seed=0), model, seed=0)
    x = result["posterior"]["x"].values[0]
    assert abs(x.sum(axis=1).mean() - y.sum()) < np.sqrt(y.sum())
    assert_allclose(result["posterior"]["noise_sd"][0], np.sqrt(x.mean(axis=1)))
    assert result["estimate"]["noise_sd_median"] == pytest.approx(np.sqrt(y.mean()), rel=0.05)
    assert_allclose(result["log_likelihood"]["y"][0], stats.poisson.logpmf(y, (blur @ x.T).T))
    new = hg.predict(result, model, np.ones((1, 300)), seed=0)
    assert not (new["y"] % 1).any()
    assert float((new["y"] - new["signal"]).std()) == pytest.approx(np.sqrt(y.sum()), rel=0.4)


@pytest.mark.parametrize(
    ("y", "noise", "message"),
    [
        ([3, -1, 2], hg.PoissonNoise(), "as low as -1"),
        ([103, 60, 99], hg.PoissonNoise(1, 100, 2), "as low as 60"),
        ([3, 1.5, 2], hg.PoissonNoise(), "1.5 is no whole number"),
        ([0, 0, 0, 0, 3, 6], hg.PoissonNoise(hg.LogUniform(1, 9)), "single photons"),
        ([3, 4, 5], hg.GaussianNoise(saturation=3), "all data are at or above"),
        ([3, 4, 5], hg.GaussianNoise(correlation=True), "without a blur"),
    ],
)
def test_impossible_data_are_refused(y, noise, message):
    with pytest.raises(ValueError, match=message):
        hg.Model(None, y, noise=noise)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hg.PoissonNoise(0), "gain must be a positive"),
        (lambda: hg.PoissonNoise(read_sd=stats.norm()), "read_sd must be positive"),
        (lambda: hg.GaussianNoise(outliers=1.0), "below 1"),
        (lambda: hg.GaussianNoise(saturation=[1, 2]), "one number"),
        (lambda: hg.GaussianNoise(correlation=True, growth=True), "does not combine with growth"),
        (lambda: hg.GaussianNoise(covariance=np.eye(2), saturation=0), "does not combine"),
        (lambda: hg.sample(simulated("counts")[0], method="gibbs"), "no conjugate sweep"),
    ],
)
def test_bad_settings_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_growing_variance_cannot_vanish_on_the_darkest_datum():
    """A fit that put no variance on one datum would have unbounded density, and hold a chain."""
    y = np.array([100.0, 110, 130, 180, 480])
    factor = hg.GaussianNoise(growth=1 / (y.mean() - y[0])).likelihood(y, np.ones(len(y)))
    spreads = np.array([factor.spread(y + shift, np.ones(5))[0] for shift in range(-10, 11)])
    assert (np.diff(spreads) > 0).all()
    assert 0.1 < spreads[0] < spreads[-1] < 3 * spreads[0]
