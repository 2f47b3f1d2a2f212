import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, sparse, stats

import hiergibbs as hg
from hiergibbs.conjugate import MultivariateNormal

FORMS = ["covariance", "precision"]


def random_covariance(rng, size):
    root = rng.normal(size=(size, size + 2))
    return root @ root.T


def normal(form, mean, covariance):
    matrix = covariance if form == "covariance" else np.linalg.inv(covariance)
    return MultivariateNormal(mean, **{form: matrix})


@pytest.mark.parametrize("form", FORMS)
@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    seed=st.integers(0, 999), size=st.integers(1, 4), rows=st.integers(1, 12), full=st.booleans()
)
def test_update_and_evidence_equal_the_textbook_formulas(form, seed, size, rows, full):
    rng = np.random.default_rng(seed)
    mean, C, A = rng.normal(size=size), random_covariance(rng, size), rng.normal(size=(rows, size))
    R = random_covariance(rng, rows) if full else np.diag(rng.uniform(0.1, 2, rows))
    y, offset = rng.normal(size=(2, rows))
    prior, S = normal(form, mean, C), A @ C @ A.T + R
    gain = C @ A.T @ np.linalg.inv(S)
    for noise in (
        {"noise_covariance": R} if full else {"noise_sd": np.sqrt(np.diag(R))},
        {"noise_precision": np.linalg.inv(R) if full else 1 / np.diag(R)},
    ):
        posterior = prior.update(y, A, offset=offset, **noise)
        assert_allclose(posterior.mean(), mean + gain @ (y - A @ mean - offset), atol=1e-9)
        assert_allclose(posterior.covariance, C - gain @ A @ C, atol=1e-9)
        assert_allclose(posterior.precision @ posterior.covariance, np.eye(size), atol=1e-9)
        evidence = stats.multivariate_normal(A @ mean + offset, S).logpdf(y)
        assert_allclose(prior.log_evidence(y, A, offset=offset, **noise), evidence)
        assert_allclose(prior.predictive(A, offset=offset, **noise).logpdf(y), evidence)


@pytest.mark.parametrize("form", FORMS)
def test_update_marginal_and_conditional_agree_with_quadrature(form):
    C, axis = np.array([[2, 0.8], [0.8, 1]]), np.linspace(-11, 11, 221)
    x = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1)
    density, prior = stats.multivariate_normal([1, 0], C).pdf(x), normal(form, [1, 0], C)
    joint = density * stats.norm.pdf(2, x @ [1, -2] + 0.5, 0.7) * 0.1**2
    known = {"A": sparse.csr_array([[1.0, -2]]), "offset": 0.5, "noise_sd": 0.7}
    assert_allclose(prior.log_evidence(2, **known), np.log(joint.sum()))
    assert_allclose(prior.update(2, **known).mean(), np.tensordot(joint, x) / joint.sum())
    margin = integrate.trapezoid(density, axis, axis=0)
    assert_allclose(prior.marginal(1).distribution.pdf(axis), margin, atol=1e-10)
    conditional = prior.conditional([1], axis[120]).distribution
    assert_allclose(conditional.pdf(axis), density[:, 120] / margin[120], atol=1e-10)


@pytest.mark.parametrize("form", FORMS)
def test_two_updates_equal_one_and_nan_is_missing(form):
    rng = np.random.default_rng(0)
    prior, A, y = (
        normal(form, np.ones(3), random_covariance(rng, 3)),
        rng.normal(size=(9, 3)),
        rng.normal(size=9),
    )
    half = prior.update(np.where(np.arange(9) < 2, y, np.nan), A, noise_sd=0.3)
    once, twice = prior.update(y, A, noise_sd=0.3), half.update(y[2:], A[2:], noise_sd=0.3)
    assert_allclose(twice.mean(), once.mean())
    assert_allclose(twice.covariance, once.covariance)


@pytest.mark.parametrize("route", FORMS)
@pytest.mark.parametrize("units", [1, 1e-9, 1e9])
def test_a_flat_prior_gives_least_squares_once_the_data_determine_it(route, units):
    t = np.array([2000.0, 2000, 2001, 2003, 2007])
    A, y = np.c_[np.ones(5), t * units], np.array([1.0, 2, 2, 5, 7])
    state = MultivariateNormal([0, 0], precision=0)
    state = state.transform() if route == "covariance" else state
    for count, (row, value) in enumerate(zip(A, y, strict=True)):
        if count < 3:
            with pytest.raises(hg.ImproperPosteriorError):
                state.log_evidence(value, row, noise_sd=1)
        if count == 2:  # the line is unknown, but its value at the repeated time is not
            assert_allclose(state.predictive(A[0], noise_sd=1).cov, 1.5)
        state = state.update(value, row, noise_sd=1)
    slope, intercept = np.polyfit(t, y, 1)
    assert_allclose(state.mean(), [intercept, slope / units])
    assert_allclose(state.sd[1] * units, (5 * t.var()) ** -0.5)


def test_singular_covariance_and_exact_data():
    line = MultivariateNormal([0, 1], np.ones((2, 2)))
    assert_allclose(line.conditional(0, 2).mean(), 3)
    assert_allclose(line.update([2, 3], noise_sd=0).sd, 0, atol=1e-14)
    with pytest.raises(ValueError, match="contradict"):
        line.update([2, 4], noise_sd=0)
    with pytest.raises(ValueError, match="no density"):
        line.log_evidence([2, 3], noise_sd=0)


@pytest.mark.parametrize("form", FORMS)
def test_precise_data_and_mixed_units_lose_no_digits(form):
    prior = normal(form, [0, 0], np.diag([1e12, 1e-12]))
    assert_allclose(prior.update([1, 0], noise_sd=[1e-4, 1e-6]).sd, [1e-4, 1e-6 / 2**0.5], 1e-5)
    assert_allclose(prior.distribution.logpdf([0, 0]), -np.log(2 * np.pi))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MultivariateNormal([0, 0]), "exactly one"),
        (lambda: MultivariateNormal([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: MultivariateNormal([0, 0], np.eye(3)), "shape"),
        (lambda: MultivariateNormal([0, 0], 1).update([1, 2]), "noise_sd"),
        (lambda: MultivariateNormal([0, 0], 1).update([1], noise_sd=1), "2 values"),
        (lambda: MultivariateNormal([0, 0], 1).update([1], np.ones(3), noise_sd=1), "2 columns"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
