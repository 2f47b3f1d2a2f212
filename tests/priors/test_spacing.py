"""Grids whose steps differ between the axes."""

from functools import reduce

import numpy as np
import pytest
import xarray as xr

import hiergibbs as hg
from hiergibbs.operators.domain import Domain
from hiergibbs.operators.linear_map import dense
from tests.exact import DensePosterior, assert_posterior, gamma_density
from tests.matrices import blur_matrix, structure_matrix

pytestmark = pytest.mark.filterwarnings("ignore:The data do not determine")

SHAPE, SPACING, STEPS = (4, 1, 5, 3), (0.9, 0.1, 0.3, 0.6), (3, 1, 1, 2)
PSF = np.outer([0.15, 0.7, 0.15], [0.2, 0.6, 0.2])


def laplacian(shape, steps, boundary):
    return sum(
        reduce(np.kron, [line if a == axis else np.eye(n) for a, n in enumerate(shape)])
        for axis, step in enumerate(steps)
        for line in [structure_matrix((shape[axis],), 1, boundary) / step**2]
    )


def structure(kind, boundary):
    first = laplacian(SHAPE, STEPS, boundary)
    if kind == "smooth":
        return first @ np.linalg.matrix_power(np.eye(60) + 0.7**2 * first, 2)
    if (kind, boundary) != (2, "free"):
        return np.linalg.matrix_power(first, kind)
    units, axes = np.eye(60).reshape(60, *SHAPE), list(enumerate(STEPS, 1))
    blocks = [np.diff(np.diff(units, axis=i), axis=j) / a / b for i, a in axes for j, b in axes]
    return sum(block.reshape(60, -1) @ block.reshape(60, -1).T for block in blocks)


@pytest.mark.parametrize("boundary", ["zero", "periodic", "reflect", "free"])
@pytest.mark.parametrize("kind", [0, 1, 2, "smooth"])
def test_products_entries_and_determinant_are_those_of_the_stated_structure(kind, boundary):
    options = {"boundary": boundary, "spacing": SPACING}
    prior = (
        hg.Smooth(SHAPE, 0.7, **options) if kind == "smooth" else hg.GMRF(SHAPE, kind, **options)
    )
    penalty, L = prior.penalty(Domain(SHAPE, True)), structure(kind, boundary)
    D, values = penalty.matrix, np.linalg.eigvalsh(L)
    np.testing.assert_allclose(dense(D).T @ dense(D), L, atol=1e-10)
    np.testing.assert_allclose(D.T @ (D @ np.eye(60)), L, atol=1e-10)
    x = np.random.default_rng(0).standard_normal(60).astype(np.float32)
    np.testing.assert_allclose(D.T @ (D @ x), L @ x, atol=1e-5 * np.abs(L @ x).max())
    assert penalty.log_pseudo_determinant == pytest.approx(np.log(values[-penalty.rank :]).sum())
    assert penalty.trace == pytest.approx(
        np.trace(structure(1, boundary) if kind == "smooth" else L)
    )


@pytest.mark.parametrize("boundary", ["free", "periodic"])
@pytest.mark.parametrize("shape", [(12, 14), (10, 1, 12, 11)], ids=str)
def test_flat_regions_of_adaptive_have_the_energy_of_smooth(shape, boundary):
    prior = hg.Adaptive(shape, 0.7, boundary=boundary, spacing=SPACING[: len(shape)])
    x = np.zeros(shape)
    x[tuple(slice(n // 2 - 1, n // 2 + 1) for n in shape)].flat = [1, -2, 3, 1, 0, 2, -1, 4]
    term = hg.Model(None, x, prior).system.terms[1]
    residuals = 1e-4 * term.residuals(x.ravel())
    energy = term.factor.energy(residuals, 1.0) - term.factor.energy(0 * residuals, 1.0)
    assert energy == pytest.approx(residuals @ residuals / 2, rel=1e-3)


@pytest.mark.parametrize(
    ("boundary", "method", "solver"),
    [
        ("periodic", "collapsed", "spectral"),
        ("reflect", "collapsed", "spectral"),
        ("zero", "collapsed", "spectral"),
        ("reflect", "collapsed", "cholesky"),
        ("periodic", "collapsed", "embedded"),
        ("periodic", "gibbs", "iterative"),
        ("reflect", "hamiltonian", "auto"),
    ],
)
def test_every_route_matches_quadrature(boundary, method, solver):
    rng, shape = np.random.default_rng(0), (5, 4)
    A = blur_matrix(PSF, shape, boundary)
    y = (A @ rng.standard_normal(20) + 0.3 * rng.standard_normal(20)).reshape(shape)
    if solver == "embedded":
        y[1, 2] = np.nan
    prior, noise = hg.GMRF(shape, precision=hg.Gamma(6, 4)), hg.GaussianNoise(None, hg.Gamma(6, 1))
    model = hg.Model(hg.Convolution(PSF, shape, boundary), y, prior, noise, spacing=(0.1, 0.4))
    L = laplacian(shape, (1, 4), boundary)
    exact = DensePosterior(A, y, L, gamma_density(6, 1), gamma_density(6, 4))
    result = hg.sample(model, 300, chains=2, seed=0, method=method, solver=solver, cores=1)
    assert_posterior(result, exact, np.arange(20))


def labelled(names, steps, units):
    axes = zip(names, (6, 5), steps, units, strict=True)
    coords = {k: (k, 7 + h * np.arange(n), {"units": u} if u else {}) for k, n, h, u in axes}
    return xr.DataArray(np.random.default_rng(0).standard_normal((6, 5)), coords, list(names))


@pytest.mark.parametrize(
    ("names", "steps", "units", "expected"),
    [
        ("ab", (0.3, -0.1), ("µm", "µm"), (3, 1)),
        ("ab", (300, 0.1), ("nm", "um"), (3, 1)),
        ("ab", (1, 2), ("arcsec", "arcsec"), (1, 2)),
        ("zx", (0.3, 0.1), (None, None), (3, 1)),
        ("zx", (0.1, 0.1), ("m", "m"), None),
        ("ab", (0.3, 0.1), (None, None), None),
        ("zx", (0.3, 0.1), ("s", "m"), None),
    ],
)
def test_coordinates_give_the_spacing_where_their_units_agree(names, steps, units, expected):
    image = labelled(names, steps, units)
    assert hg.Model(None, image).prior.spacing == expected
    assert hg.Model(None, image.values, coords=dict(image.coords)).prior.spacing == expected
    assert hg.Model(None, image, hg.Laplace((6, 5), spacing=1)).prior.spacing is None


def test_deconvolve_gives_the_same_answer_in_any_unit():
    image = labelled("zx", (300, 100), ("nm", "nm"))
    options = {"prior": hg.GMRF((6, 5)), "noise": hg.GaussianNoise(), "draws": 20, "seed": 0}
    read, given, ignored = (
        hg.deconvolve(image, PSF, "reflect", spacing=spacing, **options)["estimate"]["x_mean"]
        for spacing in (None, (3e-7, 1e-7), 1)
    )
    np.testing.assert_array_equal(read, given)
    assert np.abs(read - ignored).max() > 0.01


@pytest.mark.parametrize(("unit", "expected"), [("nm", [3, 1]), ("s", None)])
def test_each_channel_keeps_the_units_of_the_coordinates(unit, expected):
    stack = xr.concat([labelled("zx", (300, 0.1), (unit, "µm"))] * 2, "colour")
    options = {"prior": hg.GMRF((6, 5)), "noise": hg.GaussianNoise(), "quick": True}
    mean = hg.deconvolve(stack, PSF, "reflect", 0, **options)["estimate"]["x_mean"]
    assert mean.attrs.get("spacing") == expected


@pytest.mark.parametrize("spacing", [0, (1, -1), (1, 2, 3), (1, np.nan), "1 µm"])
def test_a_bad_spacing_is_refused(spacing):
    with pytest.raises((ValueError, TypeError), match="spacing"):
        hg.Smooth((6, 5), spacing=spacing)


@pytest.mark.parametrize("prior", [hg.Matern((6, 5)), hg.GMRF((6, 5), spacing=(1, 2))])
def test_a_spacing_is_never_dropped(prior):
    with pytest.raises(ValueError, match="none of its own"):
        hg.Model(None, np.eye(6, 5), prior, spacing=(1, 3))
