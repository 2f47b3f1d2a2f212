"""Every closed form against quadrature or simulation, and the laws that all families obey."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import hiergibbs as hg
from hiergibbs import conjugate as cj

COUNTS = np.array([3, 1, 4, 1, 5, 2.0])
REALS = np.array([0.3, -1.2, 2.2, 0.9, 1.4, -0.1])
ROWS = np.random.default_rng(0).normal(size=(6, 2)) @ [[1, 0.5], [0, 2]]
SCALE = np.array([[0.5, 0.1], [0.1, 0.2]])
POINTS = np.array([0.2, 0.5, 0.7])


def binomial(y, p):
    return stats.binom.logpmf(y, 6, p)


# A family, its data, and independent statements of its prior and likelihood.
SCALAR = {
    "binomial": (cj.Beta(2, 3, trials=6), COUNTS, stats.beta(2, 3).pdf, binomial),
    "geometric": (cj.Beta(2, 3, "geometric"), COUNTS, stats.beta(2, 3).pdf, stats.geom.logpmf),
    "poisson": (
        cj.Gamma(3, 2, exposure=1.5),
        COUNTS,
        stats.gamma(3, scale=0.5).pdf,
        lambda y, rate: stats.poisson.logpmf(y, 1.5 * rate),
    ),
    "precision": (
        cj.Gamma(3, 2, "normal", mean=0.5),
        REALS,
        stats.gamma(3, scale=0.5).pdf,
        lambda y, precision: stats.norm.logpdf(y, 0.5, precision**-0.5),
    ),
    "mean": (
        cj.Normal(1, 2, 0.7),
        REALS,
        stats.norm(1, 2).pdf,
        lambda y, m: stats.norm.logpdf(y, m, 0.7),
    ),
    "mixture": (
        cj.Mixture([cj.Beta(2, 9, trials=6), cj.Beta(8, 3, trials=6)], [1, 3]),
        COUNTS,
        lambda p: 0.25 * stats.beta.pdf(p, 2, 9) + 0.75 * stats.beta.pdf(p, 8, 3),
        binomial,
    ),
}
ALL = {name: case[:2] for name, case in SCALAR.items()} | {
    "normal-gamma": (cj.NormalGamma(1, 0.5, 2, 3), REALS),
    "wishart": (cj.Wishart(4, SCALE), ROWS),
    "dirichlet": (cj.Dirichlet([1, 2, 0.5]), np.arange(18).reshape(6, 3) % 5),
    "grid": (cj.Grid(binomial, POINTS, [1, 2, 1]), COUNTS),
    "grid and beta": (cj.Mixture([cj.Grid(binomial, POINTS), cj.Beta(1, 1, trials=6)]), COUNTS),
}


def log_density(distribution, y):
    return (getattr(distribution, "logpdf", None) or distribution.logpmf)(y)


@pytest.mark.parametrize("name", SCALAR)
def test_one_parameter_closed_forms_agree_with_quadrature(name):
    family, data, prior, likelihood = SCALAR[name]
    theta = np.linspace(*np.clip(family.distribution.support(), -15, 25), 20001)[1:-1]
    joint = prior(theta) * np.exp(likelihood(data[:, None], theta).sum(axis=0))
    evidence = integrate.simpson(joint, x=theta)
    posterior = family.update(data)
    assert_allclose(family.log_evidence(data), np.log(evidence), rtol=1e-8)
    assert_allclose(posterior.mean(), integrate.simpson(theta * joint, x=theta) / evidence)
    assert_allclose(posterior.distribution.pdf(theta[::500]), joint[::500] / evidence, atol=1e-7)
    ahead = integrate.simpson(np.exp(likelihood(2, theta)) * joint, x=theta) / evidence
    assert_allclose(log_density(posterior.predictive(), 2), np.log(ahead), rtol=1e-7)


def test_normal_gamma_agrees_with_quadrature():
    mean, precision = np.linspace(-14, 15, 901)[:, None], np.linspace(0, 6, 401)[1:]
    joint = stats.gamma.pdf(precision, 2, scale=1 / 3)
    joint = joint * stats.norm.pdf(mean, 1, (0.5 * precision) ** -0.5)
    joint *= stats.norm.pdf(REALS[:, None, None], mean, precision**-0.5).prod(axis=0)
    joint *= (mean[1] - mean[0]) * precision[0]
    prior, weights = cj.NormalGamma(1, 0.5, 2, 3), joint / joint.sum()
    posterior = prior.update(REALS)
    assert_allclose(prior.log_evidence(REALS), np.log(joint.sum()), rtol=1e-7)
    expected = [np.sum(weights * mean), np.sum(weights * precision)]
    assert_allclose(posterior.mean(), expected, rtol=1e-6)
    ahead = np.sum(weights * stats.norm.pdf(2, mean, precision**-0.5))
    assert_allclose(posterior.predictive().pdf(2), ahead, rtol=1e-6)
    spread = np.sum(weights * (mean - expected[0]) ** 2)
    assert_allclose(posterior.marginal("mean").var(), spread, rtol=1e-5)
    assert_allclose(posterior.distribution.mean()[1], np.sum(weights / precision), rtol=1e-5)


def assert_weighted_mean(value, draws, weights):
    """Within 4.5 standard errors of the self-normalised importance estimate."""
    weights = weights / weights.sum()
    estimate = np.tensordot(weights, draws, 1)
    error = np.sqrt(np.tensordot(weights**2, (draws - estimate) ** 2, 1))
    assert (np.abs(value - estimate) < 4.5 * error).all()


def test_wishart_agrees_with_simulation():
    draws = stats.wishart(4, SCALE).rvs(100_000, random_state=1)

    def density(y):
        return np.sqrt(np.linalg.det(draws)) / (2 * np.pi) * np.exp(-0.5 * y @ draws @ y)

    prior, data = cj.Wishart(4, SCALE, mean=[1, 0]), ROWS[:3]
    weights = np.prod([density(row - [1, 0]) for row in data], axis=0)
    assert_weighted_mean(np.exp(prior.log_evidence(data)), weights, np.ones(len(draws)))
    assert_weighted_mean(prior.update(data).mean(), draws, weights)
    ahead = prior.update(data).predictive().pdf([1.5, -1])
    assert_weighted_mean(ahead, density(np.array([0.5, -1])), weights)


def test_dirichlet_agrees_with_simulation():
    prior, counts = cj.Dirichlet([1, 2, 0.5]), [3, 0, 2]
    draws = np.random.default_rng(2).dirichlet([1, 2, 0.5], 100_000)
    weights = 10 * draws[:, 0] ** 3 * draws[:, 2] ** 2
    assert_weighted_mean(np.exp(prior.log_evidence(counts)), weights, np.ones(len(draws)))
    assert_weighted_mean(prior.update(counts).mean(), draws, weights)
    ahead = prior.update(counts).predictive(trials=2).pmf([1, 1, 0])
    assert_weighted_mean(ahead, 2 * draws[:, 0] * draws[:, 1], weights)


def test_an_unseen_allele_keeps_its_pseudocount():
    posterior = hg.conjugate.Dirichlet(np.full(9, 0.5)).update([1, 0, 5, 89, 143, 9, 3, 0, 2])
    assert_allclose(posterior.mean()[1], 0.5 / 256.5)
    assert_allclose(posterior.predictive().pmf(np.eye(9)[1]), 0.5 / 256.5)


@pytest.mark.parametrize("name", ALL)
@settings(derandomize=True, max_examples=6, deadline=None)
@given(order=st.permutations(range(6)), cut=st.integers(0, 6))
def test_two_updates_equal_one(name, order, cut):
    prior, data = ALL[name]
    first, second = np.split(data[order], [cut])
    half = prior.update(first)
    assert_allclose(half.update(second).mean(), prior.update(data).mean(), rtol=1e-12)
    assert_allclose(prior.log_evidence(first) + half.log_evidence(second), prior.log_evidence(data))


@pytest.mark.parametrize("name", ALL)
def test_missing_data_are_left_out_and_the_prior_is_unchanged(name):
    prior, data = ALL[name]
    before = prior.mean()
    gappy = np.insert(data.astype(float), 2, np.nan, axis=0)
    assert_allclose(prior.log_evidence(gappy), prior.log_evidence(data))
    assert_allclose(
        pickle.loads(pickle.dumps(prior.update(gappy))).mean(), prior.update(data).mean()
    )
    assert_allclose(prior.mean(), before, rtol=0)


@pytest.mark.parametrize(
    ("prior", "data", "mean"),
    [
        (cj.Beta(0, 0), [1, 0, 1], 2 / 3),
        (cj.Gamma(0, 0), COUNTS, COUNTS.mean()),
        (cj.Gamma(0, 0, "normal"), REALS, 1 / np.mean(REALS**2)),
        (cj.Normal(5, np.inf, 1), REALS, REALS.mean()),
        (cj.NormalGamma(0, 0, -0.5, 0), REALS, [REALS.mean(), 1 / REALS.var(ddof=1)]),
        (cj.Dirichlet([0, 0]), [3, 1], [0.75, 0.25]),
        (cj.Wishart(0, inverse_scale=np.zeros((2, 2))), ROWS, np.linalg.inv(ROWS.T @ ROWS / 6)),
    ],
)
def test_improper_limits_update_but_have_no_evidence(prior, data, mean):
    assert_allclose(prior.update(data).mean(), mean)
    for refused in (lambda: prior.log_evidence(data), prior.mean, lambda: cj.Mixture([prior])):
        with pytest.raises(hg.ImproperPosteriorError, match="improper"):
            refused()


def test_known_values_may_differ_by_datum_and_data_may_have_any_units():
    assert cj.Beta(1, 1).update([[2], [np.nan], [1]], trials=[5, 9, 3]).b == 6
    expected = cj.NormalGamma(1, 0.5, 2, 3).log_evidence(REALS)
    assert_allclose(cj.NormalGamma(1 + 1e8, 0.5, 2, 3).log_evidence(REALS + 1e8), expected)
    tiny = cj.NormalGamma(1e-9, 0.5, 2, 3e-18).log_evidence(REALS * 1e-9)
    assert_allclose(tiny + 6 * np.log(1e-9), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cj.Beta(-1, 1), "a must be"),
        (lambda: cj.Beta(1, 1).update(7), "exceed trials"),
        (lambda: cj.Beta(1, 1, "geometric").update(0), "at least 1"),
        (lambda: cj.Gamma(1, 1).update([0.5]), "whole numbers"),
        (lambda: cj.Gamma(1, 1).update([1], mean=2), "exposure"),
        (lambda: cj.Normal(0, 1).update([1]), "noise_sd"),
        (lambda: cj.Normal(0, 1, 1).update([np.inf]), "finite"),
        (lambda: cj.Dirichlet([1, 1]).update([1, 2, 3]), "shape"),
        (lambda: cj.Wishart(3, [[1, 2], [2, 1]]), "semidefinite"),
        (lambda: cj.beta_mixture([1, 2], [0, 1, 2]), "edges"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_mixture_recovers_a_component_whose_weight_underflowed():
    coins = cj.Mixture([cj.Grid(stats.bernoulli.logpmf, [p]) for p in (0.1, 0.9)])
    assert_allclose(coins.update(np.ones(1000)).update(np.zeros(1000)).weights, 0.5)


def test_mixed_distributions_have_quantiles_moments_and_draws():
    mixture = SCALAR["mixture"][0]
    q = np.array([0.01, 0.3, 0.6, 0.99])
    assert_allclose(mixture.distribution.cdf(mixture.distribution.ppf(q)), q)
    predictive, k = mixture.predictive(), np.arange(7)
    assert_allclose(predictive.ppf(q), np.searchsorted(np.cumsum(predictive.pmf(k)), q), rtol=0)
    assert_allclose(predictive.var(), predictive.pmf(k) @ (k - predictive.mean()) ** 2)
    draws = predictive.rvs(20_000, random_state=0)
    assert_weighted_mean(predictive.mean(), draws, np.ones(len(draws)))
    vectors = cj.Mixture([cj.MultivariateNormal([c, 0], 1.0) for c in (-1, 3)], [3, 1])
    assert_weighted_mean(vectors.mean(), vectors.distribution.rvs(5000, 0), np.ones(5000))


def test_a_beta_mixture_is_recovered_from_its_histogram():
    a, b, weights = np.array([3, 40, 60]), np.array([30, 40, 6]), np.array([0.7, 0.05, 0.25])
    edges = np.linspace(0, 1, 41) ** 1.2
    fitted = cj.beta_mixture(
        weights @ np.diff(special.betainc(a[:, None], b[:, None], edges)), edges
    )
    assert_allclose(fitted.weights, weights, atol=1e-3)
    assert_allclose([(c.a, c.b) for c in fitted.components], np.c_[a, b], rtol=0.02)


def test_a_wrong_keyword_is_told_the_right_ones():
    with pytest.raises(TypeError, match=r"Beta takes the keywords \['trials'\] here; got \['n'\]"):
        cj.Beta(1, 1).update(3, n=10)
