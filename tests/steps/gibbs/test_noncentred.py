import arviz as az
import numpy as np
import pylops
import pytest
from scipy.sparse.linalg import aslinearoperator

import hiergibbs as hg
from hiergibbs.marginal.start import likely_precisions
from hiergibbs.solvers.iterative import plan
from hiergibbs.steps.gibbs.noncentred import NonCentred
from tests.exact import (
    DensePosterior,
    assert_matches,
    assert_posterior,
    gamma_density,
    half_cauchy_density,
)
from tests.models import first_order

SIZE = 24
SMOOTHING = pylops.Smoothing1D(5, SIZE)


def scanned_precisions(solver):
    return likely_precisions(solver)[0]


def differences(order, size=SIZE):
    D = np.diff(np.eye(size), order, axis=0)
    return D.T @ D


def line(A, size=SIZE, noise_sd=0.1):
    noise = noise_sd * np.random.default_rng(0).standard_normal(A.shape[0])
    return A @ (3 + np.sin(np.arange(size) / 4)) + noise


def gamma_model(A, y, order=1, noise=(1, 1e-2), prior=(1, 1e-2)):
    """Return a model and its exact posterior; a precision is a number or a Gamma's parameters."""
    given = [hg.Gamma(*p) if isinstance(p, tuple) else p for p in (noise, prior)]
    densities = [gamma_density(*p) if isinstance(p, tuple) else p for p in (noise, prior)]
    size = A.shape[1]
    model = hg.Model(
        A, y, hg.GMRF(size, order, precision=given[1]), hg.GaussianNoise(precision=given[0])
    )
    return model, DensePosterior(A @ np.eye(size), y, differences(order, size), *densities)


def assert_scan_lands(model, exact):
    found = np.log(scanned_precisions(plan(model.system).build()))
    mean, sd = np.transpose([exact.log_noise_precision, exact.log_prior_precision])
    assert (np.abs(found - mean) <= 4 * sd + 1e-9).all()


@pytest.mark.parametrize("order", [1, 2])
def test_the_move_alone_explores_the_exact_posterior(order):
    # Only this step changes δ, so a wrong Jacobian cannot hide behind the conjugate update.
    A = aslinearoperator(np.random.default_rng(1).random((10, SIZE)) / 5)
    model, exact = gamma_model(A, line(A), order, noise=100.0, prior=(0.5, 1e-3))
    solver = plan(model.system).build()
    step = NonCentred(solver)
    rng, state, draws = np.random.default_rng(0), {"precisions": scanned_precisions(solver)}, []
    state["tuning"] = 0
    step.start(state, rng)
    for _ in range(800):
        state["z"] = solver.conditional(state["precisions"]).draw(rng)
        step(state, rng)
        draws.append((np.log(state["precisions"][1]), model.system.readout(state["z"])))
    assert_matches([[log for log, _ in draws]], *exact.log_prior_precision)
    assert_matches([[z for _, z in draws]], *exact.x)


@pytest.mark.parametrize(
    "A", [SMOOTHING, aslinearoperator(SMOOTHING.todense()[::2])], ids=["pylops", "scipy"]
)
def test_sampling_an_operator_matches_quadrature(A):
    model, exact = gamma_model(A, line(A))
    result = hg.sample(model, draws=350, chains=2, warmup=50, seed=0, solver="iterative", cores=1)
    assert_posterior(result, exact)


def test_the_prior_precision_mixes_on_a_fine_grid():
    # The plain sweep needs about 100 sweeps for each effective draw here.
    bell = np.exp(-0.5 * (np.arange(-60, 61) / 15) ** 2)
    A = hg.Convolution(bell / bell.sum(), 2000, "periodic")
    rng = np.random.default_rng(0)
    y = A @ np.sin(np.arange(2000) * np.pi / 200) + 0.1 * rng.standard_normal(2000)
    result = hg.sample(
        first_order(A, y), draws=300, chains=1, warmup=10, seed=0, solver="iterative"
    )
    assert az.ess(result["posterior"]["prior_precision"].values) > 75


@pytest.mark.parametrize(
    ("noise", "prior"), [((1, 1e-4), (1, 1e-4)), (100.0, (1, 1e-4)), ((1, 1e-4), 30.0)]
)
@pytest.mark.parametrize("units", [1.0, 1e6])
def test_the_scan_lands_in_the_posterior(noise, prior, units):
    A = aslinearoperator(pylops.Smoothing1D(5, 80).todense())
    noise, prior = (p if isinstance(p, tuple) else p / units**2 for p in (noise, prior))
    model, exact = gamma_model(A, units * line(A, 80), noise=noise, prior=prior)
    assert_scan_lands(model, exact)


def test_the_scan_prefers_the_season_to_calling_it_noise():
    time = np.arange(150)
    y = time / 5 + 3 * np.sin(time / 3) + 0.1 * np.random.default_rng(0).standard_normal(150)
    model, exact = gamma_model(np.eye(150), y, order=2, noise=(1, 1e-4), prior=(1, 1e-7))
    found = np.log(scanned_precisions(plan(model.system).build()))
    assert abs(found[0] - exact.log_noise_precision[0]) < 1


def test_the_scan_respects_a_bounded_hyperprior():
    prior = hg.GMRF(SIZE, precision=hg.LogUniform(1e8, 1e9))
    solver = plan(hg.Model(SMOOTHING, line(SMOOTHING), prior).system).build()
    assert 1e8 <= scanned_precisions(solver)[1] <= 1e9


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["no noise", "no signal"])
def test_the_scan_does_not_run_along_a_plateau(kind, seed):
    white = np.random.default_rng(seed).standard_normal(60)
    A, y = np.eye(120)[::2], white.cumsum().cumsum() if kind == "no noise" else white
    model = hg.Model(aslinearoperator(A), y, hg.GMRF(120))
    densities = (half_cauchy_density(model.scales[name]) for name in ("noise", "prior"))
    assert_scan_lands(model, DensePosterior(A, y, differences(1, 120), *densities))
