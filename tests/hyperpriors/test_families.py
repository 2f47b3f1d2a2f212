"""Densities, draws and updates of every family against SciPy and quadrature."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import cumulative_trapezoid

import hiergibbs as hg
from hiergibbs.hyperpriors import as_positive_parameter, as_precision, check_proper, kernel
from hiergibbs.hyperpriors.conditionals import draw_generalised_inverse_gaussian
from hiergibbs.hyperpriors.slice import slice_step
from tests.hyperpriors.families import NAMES, families

FAMILIES = families(5.0)
GRID = np.linspace(-45, 45, 45_001)


def cumulative(log_density, grid=GRID):
    mass = cumulative_trapezoid(np.exp(log_density - log_density.max()), grid, initial=0)
    return mass / mass[-1]


def assert_distributed(draws, log_density, grid=GRID):
    levels = np.interp(draws, grid, cumulative(log_density, grid))
    assert stats.kstest(levels, "uniform").pvalue > 1e-4


@pytest.mark.parametrize("name", NAMES)
def test_density_and_draws(name):
    prior, reference = FAMILIES[name]
    u = np.linspace(-12, 12, 97)
    np.testing.assert_allclose(prior.log_density(u), reference(u), rtol=1e-10, atol=1e-10)
    assert_distributed(prior.draw(np.random.default_rng(0), 4000), reference(GRID))
    assert prior.log_density(np.asarray(prior.log_centre)) > reference(u).max() - 3


@pytest.mark.parametrize("centre", [1e-20, 1.0, 1e20])
@pytest.mark.parametrize("name", NAMES)
def test_density_never_overflows(name, centre):
    prior, _ = families(centre)[name]
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        values = prior.log_density(np.linspace(-700, 700, 57).reshape(3, 19))
    assert values.shape == (3, 19)
    assert (values < 5).all()


@pytest.mark.parametrize(("rank", "energy"), [(1, 0.1), (40, 30.0)])
@pytest.mark.parametrize("name", NAMES)
def test_update_keeps_the_conditional_and_moves(name, rank, energy):
    prior, reference = FAMILIES[name]
    rng = np.random.default_rng(1)
    target = reference(GRID) + rank * GRID / 2 - energy * np.exp(GRID) / 2
    count = 200 if name in ("scipy", "Mixture") else 1500
    before = np.interp(rng.random(count), cumulative(target), GRID)
    after = np.log([prior.update(np.exp(u), rank, energy, rng) for u in before])
    assert_distributed(after, target)
    assert stats.spearmanr(before, after).statistic < 0.7


@pytest.mark.parametrize("name", ["Gamma", "InverseGamma", "HalfCauchy", "HalfStudentT"])
def test_kernels_equal_the_python_path(name):
    prior, _ = FAMILIES[name]
    parameters = kernel.kernel_parameters(prior)
    compiled = kernel.update_precision(parameters, 2.0, 7.0, 3.0, np.random.default_rng(0))
    assert compiled == pytest.approx(prior.update(2.0, 7.0, 3.0, np.random.default_rng(0)))
    u = np.linspace(-8, 8, 9)
    assert np.ptp([kernel.log_density(parameters, v) for v in u] - prior.log_density(u)) < 1e-9


def test_kernel_leaves_a_fixed_precision():
    fixed = kernel.kernel_parameters(3.0)
    assert kernel.update_precision(fixed, 3.0, 7.0, 3.0, np.random.default_rng(0)) == 3.0
    assert kernel.kernel_parameters(hg.PC(1.0)) is None


@pytest.mark.parametrize(
    ("shape", "rate", "inverse_rate", "bounds", "window"),
    [
        (0.0, 1e-6, 1e-6, (-np.inf, np.inf), (-20, 20)),
        (-0.5, 0.0, 2.0, (-np.inf, np.inf), (-5, 60)),
        (5e5, 5e5, 0.0, (1.0, 2.0), (1.0, 1.00003)),  # the bound is 1000 sd above the mode
        (2.0, 0.0, 0.0, (-np.inf, 3.0), (-10, 3)),
    ],
)
def test_exact_draws_in_hard_corners(shape, rate, inverse_rate, bounds, window):
    rng, grid = np.random.default_rng(2), np.linspace(*window, 20_001)
    draws = [
        draw_generalised_inverse_gaussian(shape, rate, inverse_rate, rng, bounds)
        for _ in range(3000)
    ]
    target = shape * grid - rate * np.exp(grid) - inverse_rate * np.exp(-grid)
    assert_distributed(np.log(draws), target, grid)


@pytest.mark.parametrize("width", [0.02, 1.0, 100.0])
def test_slice_step_keeps_a_bounded_density(width):
    rng, target = np.random.default_rng(3), stats.truncnorm(0.5, 3)
    moved = [
        slice_step(lambda v: -v * v / 2, start, rng, width=width, bounds=(0.5, 3))[0]
        for start in target.rvs(3000, random_state=rng)
    ]
    assert stats.kstest(moved, target.cdf).pvalue > 1e-4


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.floats(-20, 20), st.floats(0.2, 8), st.sampled_from(["precision", "variance", "sd"]))
def test_from_range_sets_the_tails(log_lower, log_width, on):
    ends = np.array([log_lower, log_lower + log_width])
    u = np.sort(ends / {"precision": 1, "variance": -1, "sd": -0.5}[on])
    grid = np.linspace(u[0] - 60, u[1] + 60, 150_001)
    for family in (hg.Gamma, hg.InverseGamma, hg.LogNormal, hg.Mixture):
        prior = family.from_range(*np.exp(ends), 0.9, on=on)
        levels = np.interp(u, grid, cumulative(prior.log_density(grid), grid))
        np.testing.assert_allclose(levels, [0.05, 0.95], atol=1e-3)
    for family in (hg.LogUniform, hg.Jeffreys):
        low, high = family.from_range(*np.exp(ends), 0.9, on=on).log_support
        np.testing.assert_allclose((u - low) / (high - low), [0.05, 0.95])
    for family in (hg.HalfCauchy, hg.HalfNormal, hg.HalfStudentT, hg.PC):
        prior = family.from_range(*np.exp(ends), on=on)
        below, up_to = np.interp(u, grid, cumulative(prior.log_density(grid), grid))
        assert below == pytest.approx(1 - up_to, rel=1e-3)


@pytest.mark.parametrize("name", NAMES)
def test_immutable_picklable_and_named_stably(name):
    prior, _ = FAMILIES[name]
    copy = pickle.loads(pickle.dumps(prior))
    assert repr(copy) == repr(prior) == repr(families(5.0)[name][0])
    assert "0x" not in repr(prior)
    np.testing.assert_array_equal(copy.log_density(GRID[::999]), prior.log_density(GRID[::999]))
    with pytest.raises(AttributeError):
        prior.scale = 2.0


def test_on_another_parameter_a_family_describes_that_parameter():
    u = np.linspace(-5, 3, 17)
    prior = as_positive_parameter(hg.Mixture([hg.HalfNormal(2), hg.InverseGamma(3, 2)]), "length")
    density = (stats.halfnorm(scale=2).pdf(np.exp(u)) + stats.invgamma(3, 0, 2).pdf(np.exp(u))) / 2
    np.testing.assert_allclose(prior.log_density(u), np.log(density) + u)
    assert_distributed(prior.draw(np.random.default_rng(4), 3000), prior.log_density(GRID))
    with pytest.raises(hg.ImproperPosteriorError, match="length needs a proper prior"):
        as_positive_parameter(hg.Jeffreys(), "length")


def test_scipy_random_variables_are_accepted():
    prior = as_precision(stats.Uniform(a=1.0, b=3.0), "precision")
    assert prior.log_density(np.log(2.0)) == pytest.approx(0)
    assert 0 < prior.log_centre < np.log(3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hg.Gamma(0, 1), "Gamma's shape must be a positive"),
        (lambda: hg.HalfCauchy(np.inf), "HalfCauchy's scale must be finite"),
        (lambda: hg.PC(1, 1), "between 0 and 1"),
        (lambda: hg.LogUniform(2, 1), "lower must be below upper"),
        (lambda: hg.Gamma.from_range(2, 1), "lower must be below upper"),
        (lambda: hg.Gamma.from_range(1, 2, on="std"), "on must be one of"),
        (lambda: hg.Mixture([hg.Jeffreys(), hg.PC(1)]), "must be proper"),
        (lambda: hg.Mixture([hg.PC(1)], [1, 2]), "weights must be 1 positive"),
        (lambda: as_precision(-1, "precision"), "precision must be a positive"),
        (lambda: as_precision(hg.Gamma, "precision"), "a hyperprior such as"),
        (lambda: as_precision(stats.poisson(3), "precision"), "continuous"),
        (lambda: as_precision(stats.gamma, "precision"), "parameters given"),
        (lambda: as_precision(stats.gamma(-1), "precision"), "invalid parameters"),
        (lambda: as_precision(stats.norm(5, 1), "precision"), "truncate it at zero"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_improper_posteriors_are_refused_with_the_bounded_form():
    check_proper(hg.Jeffreys(), "noise_precision", is_data=True, rank=11, unknowns=10)
    check_proper(hg.Jeffreys(upper=9), "prior_precision", is_data=False, rank=10, unknowns=10)
    for is_data, rank in ((True, 10), (False, 11)):
        with pytest.raises(hg.ImproperPosteriorError, match=r"levels off.*Jeffreys\(lower, upper"):
            check_proper(hg.Jeffreys(lower=1), "precision", is_data=is_data, rank=rank, unknowns=10)
