"""Every method × solver × prior × boundary, against dense quadrature."""

from functools import cache

import numpy as np
import pytest
from scipy.linalg import block_diag

import hiergibbs as hg
from tests.exact import DensePosterior, assert_matches, assert_posterior, gamma_density
from tests.matrices import blur_matrix, structure_matrix

SHAPE = (5, 4)
SIZE = 20
PSF = np.outer([0.15, 0.7, 0.15], [0.2, 0.6, 0.2])
PRIORS = ("order 0", "order 1", "order 2", "graph", "structure", "covariance")
BOUNDARIES = ("zero", "periodic", "reflect", "open")
NOISE, SMOOTHNESS = (6, 0.5), (6, 4)
ROUTES = [
    (method, solver)
    for method in ("collapsed", "gibbs")
    for solver in ("spectral", "cholesky", "embedded", "iterative")
    if (method, solver) != ("collapsed", "iterative")
]


@cache
def problem(kind, boundary):
    """Return a model, its exact posterior, and where the reported x lies in the exact one."""
    rng = np.random.default_rng([PRIORS.index(kind), BOUNDARIES.index(boundary)])
    blur = hg.Convolution(PSF, SHAPE, boundary)
    domain = blur.domain_shape
    size = int(np.prod(domain))
    frame = np.arange(size).reshape(domain)[blur.frame].ravel()
    grid_boundary = "periodic" if boundary == "open" else boundary
    A = blur_matrix(PSF, domain, grid_boundary)[frame]
    y = (A @ rng.standard_normal(size) + 0.3 * rng.standard_normal(SIZE) + 1).reshape(SHAPE)
    precision, mean = hg.Gamma(*SMOOTHNESS), 0
    if kind.startswith("order"):
        order = int(kind[-1])
        prior = hg.GMRF(SHAPE, order, precision=precision)
        L = structure_matrix(domain, order, grid_boundary)
        if boundary == "open" and order:
            ramps = L @ np.indices(domain).reshape(2, -1).T
            L = L - ramps @ np.linalg.solve(np.indices(domain).reshape(2, -1) @ ramps, ramps.T)
    elif kind == "graph":
        L = block_diag(*(structure_matrix((n,), 1, "periodic") for n in (8, size - 8)))
        prior = hg.GMRF.from_graph(np.diag(np.diag(L)) - L, precision=precision)
    elif kind == "structure":
        L, mean = structure_matrix(domain, 2, "free"), rng.standard_normal(size)
        prior = hg.GaussianPrior(structure=L, mean=mean, precision=precision)
    else:
        covariance = 0.6 ** np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
        L, prior = (
            np.linalg.inv(covariance),
            hg.GaussianPrior(covariance=covariance, precision=precision),
        )
    sd = None
    if not kind.startswith("order"):
        sd, y[1, 2] = rng.uniform(0.7, 1.4, SHAPE), np.nan
    model = hg.Model(blur, y, prior, hg.GaussianNoise(sd, precision=hg.Gamma(*NOISE)))
    weights = None if sd is None else sd**-2
    exact = DensePosterior(
        A, y, L, gamma_density(*NOISE), gamma_density(*SMOOTHNESS), weights, mean
    )
    return model, exact, frame


def cases():
    for method, solver in ROUTES:
        for kind in PRIORS:
            for boundary in BOUNDARIES:
                is_circulant = kind.startswith("order") and boundary in ("periodic", "open")
                if solver != "embedded" or is_circulant:
                    yield method, solver, kind, boundary


@pytest.mark.parametrize(("method", "solver", "kind", "boundary"), list(cases()))
def test_draws_match_quadrature(method, solver, kind, boundary):
    model, exact, frame = problem(kind, boundary)
    draws = 500 if solver in ("iterative", "embedded") else 1000
    result = hg.sample(
        model, draws, chains=2, warmup=25, seed=0, method=method, solver=solver, cores=1
    )
    assert (result.attrs["method"], result.attrs["solver"]) == (method, solver)
    assert_posterior(result, exact, frame)


@pytest.mark.parametrize("solver", ["spectral", "cholesky"])
@pytest.mark.parametrize("kind", PRIORS)
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_estimate_matches_quadrature(solver, kind, boundary):
    model, exact, frame = problem(kind, boundary)
    estimate = hg.estimate(model, solver=solver)
    mean, sd = (values[frame] for values in exact.x)
    np.testing.assert_allclose((estimate["x_mean"].values.ravel() - mean) / sd, 0, atol=1e-3)
    np.testing.assert_allclose(estimate["x_sd"].values.ravel(), sd, rtol=1e-3)
    for end, probability in (("x_lower", 0.025), ("x_upper", 0.975)):
        value = estimate[end].values.flat[7]
        assert exact.probability_below(frame[7], value) == pytest.approx(probability, abs=2e-4)


@pytest.mark.parametrize(("shift", "scale"), [(0.15, 1), (0, 1.1), (0, 0.9)])
def test_the_comparison_can_fail(shift, scale):
    draws = np.random.default_rng(0).standard_normal((2, 750, 20))
    assert_matches(draws, 0, 1)
    with pytest.raises(AssertionError, match="standard errors"):
        assert_matches(shift + scale * draws, 0, 1)
