import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats
from scipy.sparse.linalg import cg

import hiergibbs as hg
from hiergibbs.marginal.density import fit_at
from hiergibbs.operators.linear_map import dense
from hiergibbs.priors import matern_kernel
from hiergibbs.solvers.dense import DenseSolver
from hiergibbs.steps.choice import build_sampler
from tests.model.quadrature import data_term, gamma_nodes, legendre_nodes, prior_term, quadrature

OPTIONS = {"draws": 300, "chains": 4, "seed": 0, "cores": 1, "progress": False}


def matern(distance, nu):
    if np.isinf(nu):
        return np.exp(-0.5 * distance**2)
    s = np.maximum(np.sqrt(2 * nu) * distance, 1e-30)
    return 2 ** (1 - nu) / special.gamma(nu) * s**nu * special.kv(nu, s)


def between(points):
    return np.linalg.norm(points[:, None] - points, axis=2)


def grid_points(shape, spacing=1.0):
    return np.indices(shape).reshape(len(shape), -1).T * spacing


def prior_covariance(model):
    system = model.system
    rows = system.readout.linear(linalg.inv(dense(system.terms[1].matrix)).T)
    return rows.T @ rows


@pytest.mark.parametrize("nu", [0.3, 0.5, 1.0, 1.5, 2.5, np.inf])
def test_points_and_small_grids_have_the_exact_covariance(nu):
    rng = np.random.default_rng(0)
    points, spacing = rng.random((20, 3)), np.array([0.3, 0.2])
    points[1] = points[0]
    on_grid = hg.Matern((4, 5), nu, 0.7, spacing=spacing)
    for A, prior, where in [
        (None, hg.Matern(points, nu, 0.7), points),
        (None, on_grid, grid_points((4, 5), spacing)),
        (hg.Convolution(rng.random((2, 3)), (4, 5)), on_grid, grid_points((4, 5), spacing)),
    ]:
        expected = matern(between(where) / 0.7, nu)
        assert_allclose(prior_covariance(hg.Model(A, rng.random(20), prior)), expected, atol=1e-11)
        assert_allclose(prior.covariance(), expected, atol=1e-11)


def test_a_large_nu_nears_the_squared_exponential():
    distances = np.r_[0, np.logspace(-6, 1, 30)]
    assert_allclose(
        matern_kernel.correlation(distances, 2000), matern(distances, np.inf), atol=2e-4
    )


@pytest.mark.parametrize("nu", [0.5, 1.2, 4.0, np.inf])
@pytest.mark.parametrize("length", [0.05, 0.6, 2.0])
def test_periodic_and_reflecting_fields_sum_their_images(nu, length):
    shape, y = (6, 5), np.arange(30.0)
    points = grid_points(shape)
    shifts = (grid_points((25, 25)) - 12)[:, None, None] * shape
    wrapped = matern(np.linalg.norm(points[:, None] - points + shifts, axis=3) / length, nu).sum(0)
    model = hg.Model(None, y, hg.Matern(shape, nu, length, boundary="periodic"))
    assert_allclose(prior_covariance(model), wrapped, atol=1e-6)
    penalty = dense(model.system.terms[1].matrix)
    expected = np.linalg.slogdet(penalty)[1] - 15 * np.log(2 * np.pi)
    assert model.system.log_constant() == pytest.approx(expected, abs=1e-5)

    i, shifts = np.arange(6.0)[:, None], 12 * np.arange(-12, 13)[:, None, None]
    mirrored = sum(matern(abs(i - j + shifts) / length, nu).sum(0) for j in (i.T, -1 - i.T))
    model = hg.Model(None, y[:6], hg.Matern(6, nu, length, boundary="reflect"))
    assert_allclose(prior_covariance(model), mirrored, atol=1e-6)


@pytest.mark.parametrize("boundary", [None, "zero"])
def test_a_large_grid_keeps_its_covariance_out_to_the_far_corner(boundary):
    shape = (90, 100)
    A = boundary and hg.Convolution(np.ones((3, 3)), shape, boundary)
    y = np.random.default_rng(0).random(shape)
    system = hg.Model(A, y, hg.Matern(shape, 0.5, 6.0)).system
    D, readout = system.terms[1].matrix, system.readout
    corner = np.zeros(system.size if readout.basis is None else readout.basis.shape[0])
    corner[0] = 1
    corner = corner if readout.basis is None else readout.basis.T @ corner
    row = readout.linear(cg(D.T @ D, corner, rtol=1e-8)[0])
    assert_allclose(row, matern(np.linalg.norm(grid_points(shape), axis=1) / 6, 0.5), atol=0.011)


def test_the_default_scale_matches_the_predicted_variance_on_a_torus():
    rng = np.random.default_rng(0)
    blur = hg.Convolution(rng.random((3, 2)), (20, 21), "periodic")
    model = hg.Model(blur, rng.random((20, 21)), hg.Matern((20, 21), 1.5, 1.5))
    variance = np.trace(dense(blur) @ prior_covariance(model) @ dense(blur).T)
    assert model.scales["prior"] ** 2 * variance == pytest.approx(np.sum(model.y**2))


@pytest.mark.parametrize(
    ("boundary", "solver"), [(None, "auto"), ("periodic", "spectral"), ("periodic", "embedded")]
)
def test_an_unknown_length(boundary, solver):
    t = np.arange(14.0)
    y = np.sin(t / 14 * 2 * np.pi) + np.random.default_rng(0).normal(0, 0.2, 14)
    y[4] = np.nan if solver != "spectral" else y[4]
    images = 14 * np.arange(-9, 10)[:, None, None] if boundary else np.zeros((1, 1, 1))

    def terms(length):
        covariance = matern(abs(t[:, None] - t + images) / length, 1.5).sum(axis=0)
        return [data_term(np.eye(14), y), prior_term(linalg.inv(covariance))]

    nodes = [gamma_nodes(10, 0.4), gamma_nodes(10, 8)]
    exact = quadrature(terms, nodes, legendre_nodes(stats.loguniform(1, 6)))
    prior = hg.Matern(14, 1.5, hg.LogUniform(1, 6), boundary=boundary, precision=hg.Gamma(10, 8))
    model = hg.Model(None, y, prior, hg.GaussianNoise(precision=hg.Gamma(10, 0.4)))
    exact.check(hg.sample(model, solver=solver, **OPTIONS), ["x"], ["noise", "prior"], "length")


def test_each_component_has_its_own_length():
    t = np.arange(9.0)
    model = hg.Model(
        None, t**2, hg.Matern(t), components={"fast": hg.Component(None, hg.Matern(t))}
    )
    assert list(model.parameters) == ["length", "fast_length"]
    factors = model.system_at({"fast_length": 0.01}).terms[0].matrix.blocks
    assert_allclose(factors[0] @ factors[0].T, hg.Matern(t).covariance(), atol=1e-12)
    assert_allclose(factors[1] @ factors[1].T, np.eye(9), atol=1e-12)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hg.Matern(5, nu=-1), "nu must be"),
        (lambda: hg.Matern(5, length=0), "length must be a positive"),
        (lambda: hg.Matern(5, length=stats.norm()), "no mass below zero"),
        (lambda: hg.Matern((5, 5), spacing=[1, 2, 3]), "spacing must be"),
        (lambda: hg.Matern([0.0, np.nan]), "points must be finite"),
        (lambda: hg.Matern([1.0, 1.0]), "coincide"),
        (lambda: hg.Matern(np.arange(9000.0)), "on a grid"),
        (lambda: hg.Model(None, np.ones((99, 99)), hg.Matern((99, 99), 1, 500)), "margin"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_the_margin_grows_until_it_covers_the_posterior_length():
    rng = np.random.default_rng(0)
    field = linalg.cholesky(matern(between(grid_points((600,))) / 25, 1.5), lower=True)
    y = field @ rng.standard_normal(600) + rng.normal(0, 0.1, 600)
    model = hg.Model(None, y, hg.Matern(600))
    sampler = build_sampler(model, solver="embedded")
    lengths = sampler.advance(sampler.start(rng, 0), rng, 20)[1].variables["length"]
    margins = [m.system.size - 600 for m in (model, sampler)]
    before, after = matern(np.array(margins) / np.median(lengths), 1.5)
    assert after < 0.005 < before


@pytest.mark.parametrize(("method", "draws"), [("auto", 2000), ("hamiltonian", 400)])
def test_a_nonnegative_field_is_the_truncated_gaussian(method, draws):
    prior = hg.Matern(np.array([0.0, 0.5, 2.0, 2.2]), length=1.0, precision=1.0)
    y, noise = np.array([0.8, -0.3, 0.1, -0.5]), hg.GaussianNoise(precision=4.0)
    covariance = np.linalg.inv(np.linalg.inv(prior.covariance()) + 4 * np.eye(4))
    free = np.random.default_rng(0).multivariate_normal(covariance @ (4 * y), covariance, 400_000)
    exact = free[(free >= 0).all(axis=1)]
    model = hg.Model(None, y, prior, noise, nonnegative=True)
    x = hg.sample(model, draws, chains=2, seed=0, method=method)["posterior"]["x"].values
    x = x.reshape(-1, 4)
    batches = x.reshape(40, -1, 4).mean(axis=1)
    error = np.sqrt(batches.var(axis=0, ddof=1) / 40 + exact.var(axis=0) / len(exact))
    assert x.min() >= 0
    assert (np.abs(x.mean(axis=0) - exact.mean(axis=0)) < 4.5 * error).all()


LINE = linalg.toeplitz(0.7 ** np.arange(5))


@pytest.mark.parametrize(
    ("prior", "values", "tolerance"),
    [
        (hg.Matern((5, 4)), {"length": 2.0}, 1e-8),
        (hg.Matern((5, 4), np.inf, 1.0), {}, 1e-8),
        (hg.Matern(450, 0.5), {"length": 3.0}, 1e-3),  # a window on a periodic field
        (hg.GaussianPrior(covariance=hg.Kronecker(LINE, LINE[1:, 1:])), {}, 1e-8),
        (hg.GaussianPrior(covariance=np.kron(LINE, LINE), shape=(5, 5)), {}, 1e-8),
    ],
)
def test_a_covariance_restated_on_x_keeps_its_posterior_and_evidence(prior, values, tolerance):
    y = np.random.default_rng(0).standard_normal(prior.shape)
    model, found = hg.Model(None, y, prior, nonnegative=True), []
    for system in (model.system_at(values), model.stated_on_x().system_at(values)):
        fit, conditional = fit_at(DenseSolver(system), np.log([2.0, 3.0]))
        evidence = fit.log_likelihood() + system.log_constant()
        found.append(np.r_[evidence, system.readout(conditional.mean())])
    assert_allclose(*found, atol=tolerance)
    assert set(dense(system.nonnegative).ravel()) == {0, 1}


def test_a_large_nonnegative_field_is_recovered():
    rng = np.random.default_rng(0)
    truth = np.abs(np.sin(np.arange(60) / 5) * np.cos(np.arange(60) / 7)[:, None])
    y = rng.normal(truth, 0.2)
    model = hg.Model(None, y, hg.Matern(y.shape, length=6), nonnegative=True)
    result = hg.sample(model, 20, chains=1, seed=0)
    assert result["posterior"]["x"].min() >= 0
    assert np.std(result["estimate"]["x_mean"].values - truth) < 0.1
