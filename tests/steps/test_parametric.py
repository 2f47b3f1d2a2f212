"""Unknown parameters of the operator, against quadrature."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage, stats

import hiergibbs as hg
from hiergibbs.marginal import target
from hiergibbs.operators.linear_map import dense
from hiergibbs.steps.choice import build_sampler
from tests.exact import DensePosterior, assert_matches, half_cauchy_density
from tests.model.quadrature import data_term, gamma_nodes, legendre_nodes, prior_term, quadrature
from tests.models import first_order

NOISE, PRIOR = (20, 0.2), (20, 5.0)
OPTIONS = {"draws": 300, "chains": 4, "seed": 0, "cores": 1, "progress": False}


def bell(width, shift=0.0, taps=7):
    psf = np.exp(-0.5 * ((np.arange(taps) - taps // 2 - shift) / width) ** 2)
    return psf / psf.sum()


def smear(weight):
    """Neither symmetric nor of a constant sum."""
    return np.array([[1.0, weight], [0.3, weight**2]])


def model_of(A, y, shape, **prior):
    noise = hg.GaussianNoise(precision=hg.Gamma(*NOISE))
    return hg.Model(A, y, hg.GMRF(shape, precision=hg.Gamma(*PRIOR), **prior), noise)


def line_problem(boundary):
    rng = np.random.default_rng(0)
    y = ndimage.convolve(np.cumsum(rng.normal(0, 0.5, 16)), bell(1), mode="wrap")
    y += rng.normal(0, 0.1, 16)
    psf = hg.Parametric(bell, width=hg.LogUniform(0.4, 2.5))
    model = model_of(hg.Convolution(psf, 16, boundary), y, 16)
    root = dense(model.system.terms[1].matrix)

    def terms(width):
        blur = hg.Convolution(bell(width), 16, boundary)
        return [data_term(dense(blur), y), prior_term(root.T @ root)]

    nodes = [gamma_nodes(*NOISE), gamma_nodes(*PRIOR)]
    frame = np.eye(root.shape[1])[model.A.frame]
    return model, quadrature(terms, nodes, legendre_nodes(stats.loguniform(0.4, 2.5)), frame)


@pytest.mark.parametrize(("boundary", "solver"), [("periodic", "spectral"), ("open", "cholesky")])
def test_the_width_of_a_psf(boundary, solver):
    model, exact = line_problem(boundary)
    result = hg.sample(model, solver=solver, **OPTIONS)
    exact.check(result, ["x"], ["noise", "prior"], "width")


def test_the_check_catches_a_dropped_determinant(monkeypatch):
    model, exact = line_problem("periodic")
    fit_at = target.fit_at

    def faulty(*arguments):
        fit, conditional = fit_at(*arguments)
        log_volume = fit.log_volume + 0.1 * conditional.log_determinant() / 2
        return fit._replace(log_volume=log_volume), conditional

    monkeypatch.setattr(target, "fit_at", faulty)
    with pytest.raises(AssertionError, match="standard errors"):
        exact.check(hg.sample(model, **OPTIONS), ["x"], ["noise", "prior"], "width")


def test_an_open_image_with_a_hole_and_error_bars_on_the_embedded_route():
    mean = np.arange(20.0).reshape(4, 5) % 3 / 4
    rng = np.random.default_rng(0)
    y = rng.normal(size=(4, 5)).cumsum(0).cumsum(1) / 2
    y[1, 2] = np.nan
    sd = rng.uniform(1, 1.5, y.shape)
    prior = stats.uniform(0.1, 0.9)
    blur = hg.Convolution(hg.Parametric(smear, weight=prior), y.shape, margin=0)
    noise = hg.GaussianNoise(sd, hg.Gamma(*NOISE))
    model = hg.Model(blur, y, hg.GMRF(y.shape, mean=mean, precision=hg.Gamma(*PRIOR)), noise)
    root = dense(model.system.terms[1].matrix)
    basis = dense(model.system.readout.basis)
    centre = np.pad(mean, [(0, 1), (0, 1)], "edge").ravel()

    def terms(weight):
        A = dense(blur.with_psf(smear(weight))) / sd.reshape(-1, 1)
        return [data_term(A @ basis, y / sd), prior_term(root.T @ root, mean=np.r_[centre, 0, 0])]

    nodes = [gamma_nodes(*NOISE, 11), gamma_nodes(*PRIOR, 11)]
    exact = quadrature(terms, nodes, legendre_nodes(prior), basis[model.system.readout.kept])
    result = hg.sample(model, solver="embedded", **OPTIONS | {"draws": 150})
    exact.check(result, ["x"], ["noise", "prior"], "weight")


def test_a_signed_delay_in_a_matrix_with_two_modes():
    t = np.linspace(0, 3, 12)

    def matrix(delay):
        return np.column_stack([np.cos(2 * (t - delay**2 - 0.1 * delay)), np.exp(-t)])

    y = matrix(0.7) @ [1, 0.5] + np.random.default_rng(0).normal(0, 0.1, 12)
    prior = stats.norm(0, 0.4)
    model = model_of(hg.Parametric(matrix, delay=prior), y, 2, order=0)
    exact = quadrature(
        lambda delay: [data_term(matrix(delay), y), prior_term(np.eye(2))],
        [gamma_nodes(*NOISE), gamma_nodes(*PRIOR)],
        legendre_nodes(prior, 300),
    )
    assert 0.1 < exact.weights @ (exact.parameter < 0) < 0.9
    exact.check(hg.sample(model, **OPTIONS), ["x"], ["noise", "prior"], "delay")


def test_default_hyperpriors_on_pure_noise():
    y = np.random.default_rng(0).normal(size=12)
    model = first_order(
        hg.Convolution(hg.Parametric(bell, width=hg.LogUniform(0.5, 1.2)), 12, "zero"), y
    )
    L = 2 * np.eye(12) - np.eye(12, k=1) - np.eye(12, k=-1)
    hyperpriors = [half_cauchy_density(model.scales[name]) for name in ("noise", "prior")]
    widths, log_masses = np.transpose(legendre_nodes(stats.loguniform(0.5, 1.2), 8))
    parts = [DensePosterior(dense(model.A.with_psf(bell(w))), y, L, *hyperpriors) for w in widths]
    weights = np.exp(log_masses + [part.log_evidence for part in parts])
    with pytest.warns(UserWarning, match="do not determine"):
        posterior = hg.sample(model, **OPTIONS)["posterior"]
    for draws, moments in [
        (posterior["width"], [(width, 0) for width in widths]),
        (np.log(posterior["prior_precision"]), [part.log_prior_precision for part in parts]),
        (np.log(posterior["noise_precision"]), [part.log_noise_precision for part in parts]),
    ]:
        means, sds = np.transpose(moments)
        mean = np.average(means, weights=weights)
        variance = np.average((means - mean) ** 2 + sds**2, weights=weights)
        assert_matches(draws.values, mean, np.sqrt(variance))


def test_deconvolve_recovers_a_width_from_a_wide_prior():
    def psf(width):
        return np.outer(bell(width, taps=15), bell(width, taps=15))

    rng = np.random.default_rng(0)
    # A draw from the first-order prior, which an interval has to assume in order to cover.
    laplacian = np.add.outer(*[4 * np.sin(np.pi * np.arange(48) / 48) ** 2] * 2)
    laplacian[0, 0] = np.inf
    scene = np.fft.ifft2(np.fft.fft2(rng.normal(size=(48, 48))) / np.sqrt(laplacian)).real
    y = ndimage.convolve(scene, psf(1.7), mode="wrap") + rng.normal(0, 0.01, scene.shape)
    family = hg.Parametric(psf, width=hg.HalfCauchy(10))
    options = OPTIONS | {"draws": 20, "chains": 1}
    width = hg.deconvolve(y, family, "periodic", **options)["posterior"]["width"]
    assert width.median().item() == pytest.approx(1.7, rel=0.1)
    options = OPTIONS | {"draws": 100, "prior": hg.GMRF(y.shape)}
    width = hg.deconvolve(y, family, "periodic", **options)["posterior"]["width"]
    lower, upper = np.quantile(width, [0.005, 0.995])
    assert 1.55 < lower < 1.7 < upper < 1.85


def test_a_pickled_sampler_repeats_its_draws():
    sampler = build_sampler(line_problem("open")[0])
    blocks = []
    for copy in (sampler, pickle.loads(pickle.dumps(sampler))):
        rng = np.random.default_rng(0)
        blocks.append(copy.advance(copy.start(rng, 0), rng, 5)[1])
    assert_array_equal(blocks[0].x, blocks[1].x)


def test_a_new_block_does_not_rebuild_the_last_point():
    widths = []
    psf = hg.Parametric(lambda w: widths.append(w) or bell(w), w=hg.LogUniform(0.4, 2.5))
    sampler = build_sampler(model_of(hg.Convolution(psf, 16), line_problem("open")[0].y, 16))
    rng = np.random.default_rng(0)
    state, stays = sampler.start(rng, 0), 0
    widths.clear()
    for _ in range(20):
        state, block = sampler.advance(state, rng, 1)
        stays += block.stats["acceptance_rate"][0] == 0
    assert stays < 10
    assert len(widths) <= 20 * sampler.steps[0].moves + stays


def test_a_function_that_fails_where_the_posterior_has_mass_is_reported():
    psf = hg.Parametric(lambda width: bell(width) * (width < 1.1), width=hg.LogUniform(0.4, 2.5))
    model = model_of(hg.Convolution(psf, 16), line_problem("open")[0].y, 16)
    with pytest.raises(ValueError, match="psf must"):
        hg.sample(model, **OPTIONS)


def test_a_route_without_determinants_is_refused_with_the_reason():
    blur = hg.Convolution(hg.Parametric(bell, width=hg.HalfNormal(2), shift=0.5), 16)
    with pytest.raises(hg.UnsupportedModelError, match="no determinant"):
        hg.sample(first_order(blur, np.arange(16.0) % 5), solver="iterative")
