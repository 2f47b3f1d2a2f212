"""Posteriors on a grid and by quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import hiergibbs as hg
from hiergibbs import conjugate as cj

GOALS = np.repeat(np.arange(12), [92, 231, 297, 234, 164, 72, 32, 8, 7, 1, 1, 1])
RATE, DISPERSION = stats.gamma(25, scale=0.1), stats.gamma(1, scale=0.1)


def negative_binomial(y, rate, dispersion):
    dispersion = np.maximum(dispersion, 1e-7)  # SciPy's formula cancels nearer the Poisson limit
    return stats.nbinom.logpmf(y, 1 / dispersion, 1 / (1 + dispersion * rate))


def normal(y, mean, sd=1.0):
    return -0.5 * ((y - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


@pytest.mark.parametrize("method", ["grid", "quadrature"])
def test_the_goals_are_probably_poisson(method):
    priors = {"rate": RATE, "dispersion": DISPERSION}
    if method == "grid":
        axes = {"rate": np.linspace(2.2, 2.8, 41), "dispersion": np.linspace(0, 0.15, 151)}
        other = cj.Grid(negative_binomial, axes, priors)
    else:
        other = cj.Quadrature(negative_binomial, priors)
    logs = [cj.Gamma(25, 10).log_evidence(GOALS), other.log_evidence(GOALS)]
    assert_allclose(logs, [-2105.5004, -2106.3818], atol=1e-3 if method == "grid" else 1e-4, rtol=0)
    assert special.softmax(logs)[0] == pytest.approx(0.7071, abs=2e-4)


def test_evidences_can_be_compared():
    poisson = cj.Quadrature(stats.poisson.logpmf, RATE).evidence(GOALS)
    table = hg.compare({"poisson": poisson, "narrow": cj.Gamma(250, 100).evidence(GOALS)})
    expected = special.expit(float(poisson) - cj.Gamma(250, 100).log_evidence(GOALS))
    assert_allclose(table.loc["poisson", "probability"], expected)


@pytest.mark.parametrize(
    ("prior", "tolerance"),
    [
        (cj.Quadrature(stats.poisson.logpmf, RATE), 1e-6),
        (cj.Grid(stats.poisson.logpmf, np.linspace(0.5, 6, 1001), RATE), 1e-4),
    ],
)
def test_one_parameter_matches_the_closed_form(prior, tolerance):
    data = GOALS[::40]
    exact, posterior = cj.Gamma(25, 10).update(data), prior.update(data[:9]).update(data[9:])
    assert_allclose(prior.log_evidence(data), cj.Gamma(25, 10).log_evidence(data), tolerance)
    assert_allclose(posterior.mean(), exact.mean(), tolerance)
    assert_allclose(posterior.log_evidence([1, 7]), exact.log_evidence([1, 7]), tolerance)
    k, q = np.arange(9), [0.025, 0.5, 0.975]
    assert_allclose(posterior.predictive().pmf(k), exact.predictive().pmf(k), 10 * tolerance)
    assert_allclose(posterior.distribution.ppf(q), exact.distribution.ppf(q), 1e-4)


@pytest.mark.parametrize(("units", "vagueness"), [(1, 1), (1e-9, 1e7), (1e9, 1e3)])
def test_quadrature_finds_a_narrow_peak_in_any_units(units, vagueness):
    data = units * np.random.default_rng(0).normal(3, 1, 200)
    prior = cj.Quadrature(lambda y, m: normal(y, m, units), stats.norm(0, units * vagueness))
    exact = cj.Normal(0, units * vagueness, units)
    assert_allclose(prior.log_evidence(data), exact.log_evidence(data), atol=1e-6, rtol=0)
    assert_allclose(prior.predictive().logpdf(data[0]), exact.predictive().logpdf(data[0]), 1e-5)


@pytest.mark.parametrize("size", [2, 3, 4])
def test_quadrature_follows_a_thin_ridge(size):
    t = np.linspace(20, 22, 8)
    A, names = t[:, None] ** np.arange(size), "abcd"[:size]
    y = np.sin(t)

    def line(y, **coefficients):
        return normal(y, sum(c * t**k for k, c in enumerate(coefficients.values())), 0.1)

    prior = cj.Quadrature(line, dict.fromkeys(names, stats.norm(0, 10)))
    exact = cj.MultivariateNormal(np.zeros(size), 100.0)
    assert_allclose(prior.log_evidence(y), exact.log_evidence(y, A, noise_sd=0.1), atol=1e-4)
    if size < 4:
        posterior, exact = prior.update(y), exact.update(y, A, noise_sd=0.1)
        assert_allclose(posterior.mean() / exact.sd, exact.mean() / exact.sd, atol=1e-4)
        assert_allclose(posterior.marginal("b").std(), exact.sd[1], 1e-3)


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda y, m: normal(y, m**2, 0.05),
        lambda y, m: stats.uniform.logpdf(y, 0, m),
        stats.laplace.logpdf,
    ],
    ids=["two modes", "a cliff", "kinks"],
)
def test_quadrature_of_awkward_posteriors_matches_a_fine_grid(likelihood):
    data, prior = np.array([1.9, 2.0, 2.05]), stats.norm(0.5, 2)
    axis = np.linspace(-9, 11, 200_001) + 5e-5
    with np.errstate(all="ignore"):
        joint = np.nan_to_num(np.exp(likelihood(data[:, None], axis).sum(axis=0))) * prior.pdf(axis)
    quadrature = cj.Quadrature(likelihood, prior)
    assert_allclose(quadrature.log_evidence(data), np.log(joint.sum() * 1e-4), atol=3e-4)
    assert_allclose(quadrature.update(data).mean(), joint @ axis / joint.sum(), atol=3e-4)


def test_a_grid_in_tiles_equals_the_whole_array_also_for_dependent_data():
    y = np.random.default_rng(1).normal(size=300)
    slope, sd = np.linspace(-1, 1, 71), np.linspace(0.5, 2, 53)
    grid = cj.Grid(
        lambda y, slope, sd: normal(y[1:], slope * y[:-1], sd), {"slope": slope, "sd": sd}
    )
    whole = normal(y[1:], slope[:, None, None] * y[:-1], sd[:, None]).sum(axis=-1)
    assert_allclose(grid.update(y).weights, special.softmax(whole), atol=1e-12)
    assert_allclose(grid.log_evidence(y), special.logsumexp(whole) - np.log(whole.size))
    assert_allclose(grid.update(y).marginal("sd").mean(), special.softmax(whole).sum(0) @ sd)


def test_quadrature_of_a_funnel():
    prior = cj.Quadrature(normal, {"mean": stats.norm(0, 100), "sd": stats.halfcauchy()})
    expected = stats.halfcauchy.expect(lambda sd: stats.norm.pdf(3, 0, np.hypot(100, sd)))
    assert_allclose(prior.log_evidence(3), np.log(expected), atol=1e-3)


def test_data_in_a_column_and_a_likelihood_already_summed():
    y, points = np.arange(9.0), np.linspace(0, 9, 9)
    expected = cj.Grid(normal, points).update(y).weights
    assert_allclose(cj.Grid(normal, points).update(y[:, None]).weights, expected)
    assert_allclose(cj.Grid(lambda y, m: normal(y, m).sum(-1), points).update(y).weights, expected)


def test_known_values_follow_their_data():
    grid = cj.Grid(
        lambda y, p, trials: stats.binom.logpmf(y, trials, p),
        np.linspace(0, 1, 2001),
        stats.beta(0.5, 0.5),
    )
    exact = cj.Beta(0.5, 0.5).log_evidence([0, 0], trials=[4, 6])
    assert_allclose(grid.log_evidence([0, np.nan, 0], trials=[4, 5, 6]), exact, atol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cj.Grid(normal, dict.fromkeys("abcdef", np.arange(100))), "6 dimensions"),
        (lambda: cj.Quadrature(normal, dict.fromkeys("abcde", RATE)), "5 dimensions"),
        (lambda: cj.Grid(normal, np.linspace(1, 2.5, 200), RATE).update(GOALS), "cuts off"),
        (lambda: cj.Grid(normal, np.linspace(0, 9, 30), RATE).update(GOALS), "too coarse"),
        (lambda: cj.Grid(stats.poisson.logpmf, [-1, 1]).update([2]), r"nan at the point \[-1"),
        (lambda: cj.Grid(stats.poisson.logpmf, [1, 2]).update([-2]), "impossible"),
        (lambda: cj.Grid(lambda y, p: np.sum(y * p), [1, 2]).update([1, 2, 3]), "broadcast"),
        (lambda: cj.Quadrature(normal, stats.norm()).update([500.0]), "tail of the prior"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_component_that_the_data_rule_out_gets_no_weight():
    two_headed, tosses = cj.Grid(stats.bernoulli.logpmf, [1.0]), [1, 1, 0]
    either = cj.Mixture([cj.Mixture([two_headed]), cj.Beta(1, 1)])
    assert_allclose(either.update(tosses).weights, [0, 1])
    assert_allclose(either.update(tosses).update([1]).predictive().pmf(1), 4 / 6)
    assert_allclose(either.log_evidence(tosses), np.log(1 / 24))
    rivals = {"two heads": two_headed.evidence(tosses), "any": cj.Beta(1, 1).evidence(tosses)}
    assert hg.compare(rivals)["probability"].to_dict() == {"any": 1, "two heads": 0}
    with pytest.raises(ValueError, match="impossible under every model"):
        hg.compare({"two heads": rivals["two heads"]})
    with pytest.raises(ValueError, match="impossible"):
        cj.Mixture([two_headed]).update(tosses)
