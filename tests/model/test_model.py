import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse, stats

import hiergibbs as hg
from hiergibbs.operators.linear_map import dense

rng = np.random.default_rng(0)
A, Y, SD = rng.random((9, 6)), rng.integers(0, 200, 9).astype(float), 0.5 + rng.random(9)
STEP = np.diff(np.eye(6), axis=0)


def conditional(model, precisions=(2.0, 3.0)):
    """The mean and covariance of the reported x, and the log marginal likelihood."""
    system = model.system
    pairs = list(zip(precisions, system.terms, strict=True))
    rows = np.vstack([np.sqrt(p * t.weights)[:, None] * dense(t.matrix) for p, t in pairs])
    target = np.concatenate([np.sqrt(p * t.weights) * t.target for p, t in pairs])
    z = linalg.lstsq(rows, target)[0]
    basis = system.readout.linear(np.eye(system.size))
    log_likelihood = sum(t.rank * np.log(p) - p * t.energy(z) for p, t in pairs) / 2
    log_likelihood += system.log_constant() - np.linalg.slogdet(rows.T @ rows)[1] / 2
    return system.readout(z), basis.T @ linalg.solve(rows.T @ rows, basis), log_likelihood


def assert_same(first, second):
    for one, other in zip(conditional(first), conditional(second), strict=True):
        assert_allclose(one, other, rtol=1e-9, atol=1e-12)
    assert first.scales == pytest.approx(second.scales)


def test_error_bars_and_a_prior_mean():
    mean = np.arange(6.0) ** 2
    model = hg.Model(A, Y, hg.GMRF(6, mean=mean[:, None]), hg.GaussianNoise(sd=SD))
    Q = 2 * A.T / SD**2 @ A + 3 * STEP.T @ STEP
    x, covariance, _ = conditional(model)
    assert_allclose(x, mean + linalg.solve(Q, 2 * A.T @ ((Y - A @ mean) / SD**2)))
    assert_allclose(covariance, linalg.inv(Q))
    whitened, flat = (Y - A @ mean) / SD, (A.sum(1) / SD)[:, None]
    noise_scale = np.sqrt(linalg.lstsq(flat, whitened)[1] / (9 - 1))
    prior_scale = noise_scale * np.sqrt(np.sum(STEP**2) / np.sum((A / SD[:, None]) ** 2))
    assert model.noise.precision.scale == pytest.approx(noise_scale)
    assert model.prior.precision.scale == pytest.approx(prior_scale)


@pytest.mark.parametrize("missing", [[], [2, 5]])
def test_covariances_give_the_gaussian_marginal_likelihood(missing):
    C, N = np.cov(A[:4].T), np.cov(A) + np.diag(SD)
    y, seen = Y / 100, np.delete(np.arange(9), missing)
    y[missing] = np.nan
    model = hg.Model(A, y, hg.GaussianPrior(covariance=C, mean=2), hg.GaussianNoise(covariance=N))
    total = (A @ C @ A.T / 3 + N / 2)[np.ix_(seen, seen)]
    gain, residual = C / 3 @ A[seen].T @ linalg.inv(total), (y - 2 * A.sum(1))[seen]
    x, covariance, log_likelihood = conditional(model)
    assert_allclose(x, 2 + gain @ residual)
    assert_allclose(covariance, (C - gain @ A[seen] @ C) / 3, atol=1e-14)
    assert_allclose(log_likelihood, stats.multivariate_normal(cov=total).logpdf(residual))
    W = linalg.inv(N[np.ix_(seen, seen)])
    predicted = model.scales["prior"] ** 2 * np.trace(W @ A[seen] @ C @ A[seen].T)
    assert predicted == pytest.approx(residual @ W @ residual)


@pytest.mark.parametrize("separable", [True, False])
def test_a_kronecker_covariance(separable):
    factors = np.eye(3) + 1, np.ones((4, 4)) + np.diag([0, 0, 1, 2])
    blur = hg.Convolution([[1, 2], [2, 4 if separable else 5]], (3, 4), "zero")
    y = A.ravel()[:12]
    model = hg.Model(blur, y, hg.GaussianPrior(covariance=hg.Kronecker(*factors)))
    assert isinstance(model.system.terms[0].matrix, hg.Kronecker) == separable
    assert_same(model, hg.Model(dense(blur), y, hg.GaussianPrior(covariance=np.kron(*factors))))


def test_missing_data_equal_deleted_rows():
    gaps = np.isin(np.arange(9), [0, 4])
    deleted = hg.Model(A[~gaps], Y[~gaps], noise=hg.GaussianNoise(SD[~gaps]))
    noise = hg.GaussianNoise(np.where(gaps, np.nan, SD))
    for y in [np.where(gaps, np.nan, Y), np.ma.array(Y, mask=gaps)]:
        assert_same(hg.Model(A, y, noise=noise), deleted)
    complete = hg.Model(A, Y, noise=hg.GaussianNoise(SD))
    assert_same(complete.with_data(y, rescale=True), deleted)
    assert complete.with_data(y).noise.precision == complete.noise.precision


@pytest.mark.parametrize(
    "convert",
    [
        *(lambda y, kind=kind: y.astype(kind) for kind in ["uint8", "uint16", "float32", ">f8"]),
        lambda y: np.repeat(y, 2)[::2],
        lambda y: y[:, None],
        list,
        pd.Series,
        pd.DataFrame,
        xr.DataArray,
    ],
)
def test_forms_of_data(convert):
    assert_same(hg.Model(sparse.coo_matrix(A), convert(Y)), hg.Model(A, Y))
    assert hg.Model(None, convert(Y)).shape == (9,)


@pytest.mark.parametrize(("data", "matrix", "bars"), [(255, 1, 1), (1e-9, 1e6, 1), (1, 1, 1e-6)])
def test_default_scales_follow_the_units(data, matrix, bars):
    before = hg.Model(A, Y, noise=hg.GaussianNoise(SD)).scales
    after = hg.Model(matrix * A, data * Y, noise=hg.GaussianNoise(bars * SD)).scales
    assert after["noise"] == pytest.approx(before["noise"] * data / bars)
    assert after["prior"] == pytest.approx(before["prior"] * data / matrix)


@pytest.mark.parametrize("boundary", ["open", "periodic", "reflect"])
def test_a_large_offset_moves_into_the_readout(boundary):
    blur = hg.Convolution([[0.25, 0.25], [0.125, 0.375]], (3, 3), boundary)
    plain, moved = hg.Model(blur, Y), hg.Model(blur, Y + 2.0**40)
    assert_allclose(moved.system.terms[0].target, plain.system.terms[0].target, atol=1e-3)
    assert_allclose(conditional(moved)[0] - 2.0**40, conditional(plain)[0], atol=1e-2)


def test_an_open_boundary_recovers_a_plane_exactly():
    psf = np.random.default_rng(1).random((3, 4))
    blur = hg.Convolution(psf, (5, 6))
    i, j = np.indices(blur.domain_shape)
    plane = 3.0 + 2 * i - j
    model = hg.Model(
        blur, blur @ plane.ravel(), hg.GMRF((5, 6), precision=1), hg.GaussianNoise(1, 1)
    )
    assert_allclose(conditional(model)[0], plane[blur.frame].ravel(), atol=1e-10)
    assert model.system.terms[1].rank == plane.size - 1


@pytest.mark.parametrize("shape", [(45, 45), (7, 10), (10, 7), (1, 20), (20, 1)])
def test_the_same_shape_comes_out(shape):
    y = np.random.default_rng(0).random(shape)
    assert hg.Model(hg.Convolution(np.ones((3, 3)), shape), y).system.readout.shape == shape
    assert hg.Model(None, y.ravel(), hg.GMRF(shape)).shape == shape
    assert hg.Model(None, y, hg.GMRF(shape)).shape == shape


def test_models_are_immutable_picklable_and_hold_copies():
    matrix, y = sparse.csr_array(A), Y.copy()
    model = hg.Model(matrix, y)
    assert_array_equal(y, Y)
    y[:], matrix.data[:] = 0, 0
    assert_same(pickle.loads(pickle.dumps(model)), hg.Model(A, Y))
    for owner, name in [(model, "y"), (model, "system"), (model.prior, "precision")]:
        with pytest.raises(AttributeError):
            setattr(owner, name, None)
    with pytest.raises(ValueError, match="read-only"):
        model.y[0] = 1


def test_with_precisions_leaves_the_original():
    model = hg.Model(A, Y)
    other = model.with_precisions(noise_precision=4, prior_precision=None)
    assert other.noise.precision == other.system.terms[0].precision == 4
    assert other.with_data(2 * Y, rescale=True).noise.precision == 4
    assert other.default_precisions == {"prior"}
    assert set(model.system.hyperpriors) == model.default_precisions == {"noise", "prior"}


def test_coordinates():
    image = xr.DataArray(A, dims=("y", "lon"), coords={"y": SD, "name": ("lon", list("abcdef"))})
    model = hg.Model(None, image)
    assert model.dims == model.observed["y"][0] == ("y_axis", "lon")
    assert_array_equal(model.coords["y_axis"], SD)
    series = pd.Series(Y, pd.period_range("2001", periods=9, freq="Y", name="year"))
    assert hg.Model(None, series).coords["year"].dtype.kind == "M"
    labelled = hg.Model(A, series, coords={"depth": np.arange(6)})
    assert (labelled.dims, list(labelled.data_coords)) == (("depth",), ["year"])
    assert hg.Model(None, Y, coords={"t": pd.Series(SD)}).observed["y"][0] == ("t",)
    two = hg.Model([hg.Data(None, series), hg.Data(np.eye(9)[:4], series[:4], name="early")])
    assert [dims for dims, _ in two.observed.values()] == [("year",), ("early_year",)]


def test_building_takes_a_few_copies_of_the_data():
    y = np.random.default_rng(0).random((512, 512))
    for boundary in ["open", "periodic", "zero", "reflect"]:
        tracemalloc.start()
        hg.Model(hg.Convolution(np.ones((15, 15)), y.shape, boundary), y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < (20 if boundary == "open" else 7) * y.nbytes


TWO_PAIRS = hg.GMRF.from_graph(linalg.block_diag(*[[[0, 1], [1, 0]]] * 2))


@pytest.mark.parametrize(
    "build",
    [
        lambda: hg.Model(hg.Convolution([0.1, 0.2, -0.3], 9, "periodic"), Y),
        lambda: hg.Model(hg.Convolution([[1e9, -1e9]], (3, 3)), Y),
        lambda: hg.Model(STEP, Y[:5]),
        lambda: hg.Model(None, [1, 2, np.nan, np.nan], TWO_PAIRS),
        lambda: hg.Model(None, Y, components={"level": hg.Component(1)}),
        lambda: hg.Model(A, Y, hg.GMRF(6, precision=hg.Jeffreys())),
    ],
)
def test_improper_posteriors_are_refused(build):
    with pytest.raises(hg.ImproperPosteriorError, match="improper"):
        build()


@pytest.mark.parametrize("y", [np.zeros(9), np.full(9, 0.1), np.full(9, np.nan)])
def test_data_that_set_no_scale(y):
    with pytest.raises(hg.DegenerateDataError, match=r"constant|missing"):
        hg.Model(hg.Convolution([0.3, 0.4], 9), y)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hg.Model(A, np.r_[np.inf, Y[1:]]), "y must be finite.*inf at index 0"),
        (lambda: hg.Model(A * np.nan, Y), "A must be finite"),
        (lambda: hg.Model(sparse.csr_array(A * np.nan), Y), "of A must be finite"),
        (lambda: hg.Model(A, Y[:8]), r"y must have 9 entries.*\(8,\)"),
        (lambda: hg.Model(hg.Convolution([[1]], (6, 9)), A), r"y must have shape \(6, 9\)"),
        (lambda: hg.Model(None, A, hg.GMRF((6, 9))), r"prior must have the shape.*\(6, 9\)"),
        (lambda: hg.Model(hg.Convolution([1, 1], 9), Y, hg.GMRF(9, 1, "zero")), "domain_shape"),
        (lambda: hg.Model(A, Y, hg.GMRF(6, mean=Y)), r"mean must have shape \(6,\)"),
        (lambda: hg.Model(A, Y, noise=hg.GaussianNoise(0)), "sd must be positive"),
        (lambda: hg.Model(A, Y, noise=hg.GaussianNoise(-SD)), "sd must be positive"),
        (lambda: hg.Model(A, Y, noise=hg.GaussianNoise(SD[:3])), r"sd must have shape \(9,\)"),
        (lambda: hg.Model(A, Y, noise=hg.GaussianNoise(covariance=np.ones((9, 9)))), "definite"),
        (lambda: hg.Model(A, Y, noise=0.1), "noise must be"),
        (lambda: hg.Model(A, Y, coords={"t": [1, 2]}), "coords must label"),
        (lambda: hg.Model(A, Y, hg.GMRF(6, mean=1), nonnegative=True), "mean of zero"),
        (lambda: hg.Model(A, Y * 1e-200), "change the units"),
    ],
)
def test_bad_input_names_the_argument(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_changes_compose_in_order_at_any_parameters():
    model = hg.Model(A, Y, hg.Smooth(6))
    model = model.with_change(lambda system: replace(system, log_ratio_centre=3.0))
    model = model.with_change(lambda s: replace(s, log_ratio_centre=2 * s.log_ratio_centre))
    assert model.system.log_ratio_centre == 6
    assert model.system_at({"smoothness_length": 1.0}).log_ratio_centre == 6
