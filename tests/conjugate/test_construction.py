"""Maximum-entropy and Jeffreys priors against the distributions they should be."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import hiergibbs as hg

LINE, POSITIVE = (-np.inf, np.inf), (0, np.inf)
LEVELS = np.array([1e-4, 0.1, 0.5, 0.9, 0.9999])


def assert_same(found, expected, tolerance=1e-6):
    x = expected.ppf(LEVELS)
    assert_allclose(found.logpdf(x), expected.logpdf(x), atol=tolerance, rtol=0)
    assert_allclose(found.cdf(x), LEVELS, atol=tolerance)
    assert_allclose(expected.cdf(found.ppf(LEVELS)), LEVELS, atol=tolerance)
    assert_allclose(expected.sf(found.isf(LEVELS)), LEVELS, atol=tolerance)


@pytest.mark.parametrize(
    ("support", "constraints", "expected"),
    [
        ((2, 5), {}, stats.uniform(2, 3)),
        ((2, 5), {"mean": 3.5}, stats.uniform(2, 3)),
        (POSITIVE, {"mean": 3}, stats.expon(0, 3)),
        (POSITIVE, {"moments": {1: 3e-12}}, stats.expon(0, 3e-12)),
        ((7, np.inf), {"mean": 7.01}, stats.expon(7, 0.01)),
        ((0, 1e12), {"mean": 2}, stats.expon(0, 2)),
        (POSITIVE, {"mean": 2, "variance": 4}, stats.expon(0, 2)),
        (LINE, {"mean": 1, "variance": 4}, stats.norm(1, 2)),
        (POSITIVE, {"mean": 1e6, "variance": 1}, stats.norm(1e6, 1)),
        (LINE, {"moments": {1: 1, 2: 5, 3: 13}}, stats.norm(1, 2)),
        (LINE, {"moments": {2: 1e18}}, stats.norm(0, 1e9)),
        (LINE, {"moments": {np.abs: 2}}, stats.laplace(0, 2)),
        (LINE, {"moments": {lambda x: np.log1p(x**2): np.log(4)}}, stats.cauchy()),
        (POSITIVE, {"mean": 0.3, "moments": {np.log: special.digamma(0.3)}}, stats.gamma(0.3)),
        (POSITIVE, {"moments": {-1: 3, np.log: -special.digamma(3)}}, stats.invgamma(3)),
        (
            POSITIVE,
            {"moments": {np.log: 20, lambda x: (np.log(x) - 20) ** 2: 4}},
            stats.lognorm(2, scale=np.exp(20)),
        ),
    ],
)
def test_maximum_entropy_gives_the_known_distributions(support, constraints, expected):
    assert_same(hg.maximum_entropy(support, **constraints), expected)


@settings(derandomize=True, max_examples=10, deadline=None)
@given(mean=st.floats(0.02, 0.98), share=st.floats(0.001, 0.95), exponent=st.integers(-9, 9))
def test_maximum_entropy_meets_its_constraints(mean, share, exponent):
    units, variance = 10.0**exponent, share * mean * (1 - mean)
    found = hg.maximum_entropy((0, units), mean=mean * units, variance=variance * units**2)
    x, weights = special.roots_sh_legendre(400)
    weights = weights * found.pdf(x * units) * units
    assert_allclose(
        [weights.sum(), weights @ x, weights @ (x - mean) ** 2], [1, mean, variance], 1e-6
    )
    assert_allclose([found.mean() / units, found.var() / units**2], [mean, variance], 1e-6)


def test_maximum_entropy_on_discrete_values():
    faces = np.arange(1, 7)
    assert_allclose(hg.maximum_entropy(range(1, 7)).pmf(faces), 1 / 6)
    die = hg.maximum_entropy(faces, mean=4.5).pmf(faces)
    assert_allclose(die @ faces, 4.5)
    assert_allclose(np.diff(np.log(die), 2), 0, atol=1e-12)
    assert_allclose(
        hg.maximum_entropy(range(2000), mean=3).pmf(faces), stats.geom.pmf(faces + 1, 0.25)
    )
    assert_allclose(hg.maximum_entropy({0, 1}, mean=0.2).pmf(1), 0.2)


@pytest.mark.parametrize(
    ("support", "constraints", "message"),
    [
        (POSITIVE, {}, "no distribution"),
        (LINE, {"mean": 1}, "no distribution"),
        (POSITIVE, {"mean": 1, "variance": 4}, "no distribution"),
        ((0, 1), {"mean": 0.5, "variance": 0.3}, "no distribution"),
        (range(6), {"mean": 7}, "no distribution"),
        ((0, 1), {"mean": 2}, "inside the support"),
        ((1, 0), {}, "lower < upper"),
        ([0, 1], {}, "ambiguous"),
        (LINE, {"variance": 1}, "needs mean"),
    ],
)
def test_maximum_entropy_refuses_what_has_no_solution(support, constraints, message):
    with pytest.raises(ValueError, match=message):
        hg.maximum_entropy(support, **constraints)


@pytest.mark.parametrize(
    ("likelihood", "support", "expected"),
    [
        (stats.bernoulli, (0, 1), stats.beta(0.5, 0.5)),
        (lambda p: stats.binom(12, p), (0, 1), stats.beta(0.5, 0.5)),
        (lambda sd: stats.norm(0, sd), (1e-9, 1e9), stats.loguniform(1e-9, 1e9)),
        (lambda mean: stats.laplace(mean), (-1, 3), stats.uniform(-1, 4)),
        (stats.poisson, (0, 50), stats.powerlaw(0.5, scale=50)),
        (lambda logit: stats.bernoulli(special.expit(logit)), LINE, stats.hypsecant(0, 2)),
    ],
)
def test_proper_jeffreys_priors(likelihood, support, expected):
    assert_same(hg.jeffreys_prior(likelihood, support), expected, 1e-4)


def test_jeffreys_prior_of_a_scale_is_improper_one_over_sigma():
    prior, sd = (
        hg.jeffreys_prior(lambda sd: stats.norm(0, sd), POSITIVE),
        np.geomspace(1e-9, 1e9, 5),
    )
    assert_allclose(prior.pdf(sd), np.sqrt(2) / sd, 1e-6)
    with pytest.raises(hg.ImproperPosteriorError, match="narrower"):
        prior.rvs()
    with pytest.raises(hg.ImproperPosteriorError):
        hg.Model(None, np.arange(9) % 4, hg.GMRF(9, precision=prior))


def test_jeffreys_priors_of_several_parameters():
    t = np.linspace(0, 5, 7)
    line = hg.jeffreys_prior(lambda a, b: stats.norm(a + b * t, 2), {"a": LINE, "b": LINE})
    A = np.c_[np.ones(7), t] / 2
    assert_allclose(line.pdf([0, 1e-30, 40], b=[0, 3, -1e3]), np.sqrt(np.linalg.det(A.T @ A)), 1e-6)
    both = hg.jeffreys_prior(lambda mean, sd: stats.norm(mean, sd), {"mean": LINE, "sd": POSITIVE})
    assert_allclose(both.pdf(1, np.array([0.1, 3])), np.sqrt(2) / np.array([0.1, 3]) ** 2, 1e-6)
    gamma = hg.jeffreys_prior(lambda a, s: stats.gamma(a, scale=s), {"a": POSITIVE, "s": POSITIVE})
    assert_allclose(gamma.pdf(2.5, 3), np.sqrt(2.5 * special.polygamma(1, 2.5) - 1) / 3, 1e-6)
    axes = {"mean": [0, 1], "sd": [1, 2]}
    grid = hg.conjugate.Grid(lambda y, mean, sd: stats.norm.logpdf(y, mean, sd), axes, both)
    assert_allclose(grid.weights, [[0.4, 0.1]] * 2, 1e-6)


def test_jeffreys_prior_from_a_formula_and_of_an_irregular_likelihood():
    coin = hg.jeffreys_prior(information=lambda p: 1 / (p * (1 - p)), support=(0, 1))
    assert_same(coin, stats.beta(0.5, 0.5), 1e-5)
    with pytest.raises(ValueError, match="range of the data"):
        hg.jeffreys_prior(lambda end: stats.uniform(0, end), (1, 2))
    with pytest.raises(ValueError, match="not defined on all"):
        hg.jeffreys_prior(stats.bernoulli, (0, 2))


def test_jeffreys_priors_with_a_zero_and_with_a_fading_dependence():
    square = hg.jeffreys_prior(lambda a: stats.norm(a**2), (-1, 1))
    assert_allclose(square.cdf([-0.5, 0.2]), [0.375, 0.52], atol=1e-5)
    df = np.array([1.5, 4, 30])
    information = special.polygamma(1, df / 2) - special.polygamma(1, (df + 1) / 2)
    information -= 2 * (df + 5) / (df * (df + 1) * (df + 3))
    ratio = hg.jeffreys_prior(stats.t, (1, np.inf)).pdf(df) / np.sqrt(information)
    assert_allclose(ratio, ratio[0], 1e-4)


def test_constructed_priors_serve_as_hyperpriors():
    y = np.sin(np.arange(30) / 4) + np.random.default_rng(0).normal(0, 0.2, 30)
    pairs = [
        (hg.maximum_entropy(POSITIVE, mean=20), hg.Gamma(1, 1 / 20)),
        (
            hg.jeffreys_prior(lambda tau: stats.norm(0, tau**-0.5), (0.01, 1e4)),
            hg.LogUniform(0.01, 1e4),
        ),
    ]
    for constructed, named in pairs:
        found, expected = (
            hg.estimate(hg.Model(None, y, noise=hg.GaussianNoise(precision=precision)))
            for precision in (pickle.loads(pickle.dumps(constructed)), named)
        )
        assert_allclose(found["x_mean"], expected["x_mean"], atol=1e-6)
        assert_allclose(found["x_sd"], expected["x_sd"], 1e-5)
