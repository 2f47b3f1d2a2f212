"""`estimate` and `evidence` on the default route, against an SVD, for random small models.

Set HIERGIBBS_RANDOM_MODELS to try more of them.
"""

import os
from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
from scipy import fft, ndimage, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import aslinearoperator

import hiergibbs as hg
from tests.matrices import blur_matrix, structure_matrix
from tests.svd_reference import reference, split_structure

COUNT = int(os.environ.get("HIERGIBBS_RANDOM_MODELS", 100))
BOUNDARIES = ["zero", "periodic", "reflect"]


class Problem(NamedTuple):
    """An operator and a prior as the package takes them, and again as plain matrices."""

    A: object
    prior: hg.GMRF
    matrix: np.ndarray
    flat: np.ndarray
    white: np.ndarray
    readout: np.ndarray | None = None


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_psf(rng, shape):
    taps = [rng.integers(2, 6) for _ in shape]
    if rng.random() < 0.5:
        return rng.random(taps) + 0.05
    if rng.random() < 0.3:
        return np.ones(taps)  # its transfer function has zeros
    squares = sum(np.ix_(*(np.arange(-(n // 2), n // 2 + 1) ** 2 for n in taps)))
    return np.exp(-squares / rng.uniform(0.5, 6))


def random_matrix(rng, size):
    rows, kind = rng.integers(12, 60), rng.integers(5)
    matrix = rng.standard_normal((rows, size))
    if kind == 1:  # of low rank
        rank = rng.integers(7, 12)
        matrix = matrix[:, :rank] @ rng.standard_normal((rank, size))
    elif kind == 2:  # points, some of them observed twice
        points = rng.choice(size, min(rows, size), replace=False)
        matrix = np.eye(size)[np.r_[points, points[: rng.integers(1, 5)]]]
    elif kind == 3:  # a smooth kernel, singular to rounding
        lags = np.subtract.outer(np.linspace(0, 1, rows), np.linspace(0, 1, size))
        matrix = np.exp(-((lags / rng.uniform(0.05, 0.2)) ** 2))
    elif kind == 4:  # sparse, with rows that are empty or sums of others
        matrix = np.abs(matrix) * (rng.random(matrix.shape) < 0.2)
        matrix = np.vstack([matrix, matrix[:2] + matrix[2:4], np.zeros(size)])
    return matrix * 10.0 ** rng.integers(-3, 4)


def random_operator(rng, shape):
    size, kind = np.prod(shape), rng.random()
    if kind < 0.1:
        return None, np.eye(size)
    if kind < 0.45:
        psf, boundary = random_psf(rng, shape), pick(rng, BOUNDARIES)
        return hg.Convolution(psf, shape, boundary), blur_matrix(psf, shape, boundary)
    if kind < 0.6 and len(shape) == 2:
        factors = [rng.standard_normal((rng.integers(4, 8), n)) for n in shape]
        factors[0][-1] = factors[0][pick(rng, [0, -1])]
        return hg.Kronecker(*factors), np.kron(*factors)
    matrix = random_matrix(rng, size)
    return pick(rng, [np.array, sparse.csr_array, aslinearoperator])(matrix), matrix


def grid_prior(shape, order, boundary):
    nullity = 0 if order == 0 or boundary == "zero" else 1
    nullity += len(shape) * (order == 2 and boundary == "free")
    return split_structure(structure_matrix(shape, order, boundary), nullity)


def random_prior(rng, shape, boundary):
    size, kind = np.prod(shape), rng.integers(8)
    proper = np.zeros((size, 0))
    if kind == 0:
        root = rng.standard_normal((size, rng.integers(5, size + 1)))
        return hg.GaussianPrior(covariance=root @ root.T, shape=shape), proper, root
    if kind == 1:
        nullity = rng.integers(3)
        root = np.linalg.qr(rng.standard_normal((size, size)))[0][nullity:]
        structure = root.T * rng.uniform(0.1, 10, len(root)) @ root
        return hg.GaussianPrior(structure, shape=shape), *split_structure(structure, nullity)
    if kind == 2:
        points, length = rng.uniform(0, 10, size), rng.uniform(0.3, 3)
        covariance = np.exp(-np.abs(np.subtract.outer(points, points)) / length)
        return hg.Matern(points, 0.5, length), proper, np.linalg.cholesky(covariance)
    if kind == 3:
        edges = np.diag(rng.uniform(0.5, 2, size - 1), 1)
        edges[size // 2, size // 2 + 1] = pick(rng, [0, 1])
        edges += edges.T
        nullity = csgraph.connected_components(edges)[0]
        return hg.GMRF.from_graph(edges), *split_structure(csgraph.laplacian(edges), nullity)
    order, boundary = int(rng.integers(3)), pick(rng, [boundary, *BOUNDARIES, "free"])
    return hg.GMRF(shape, order, boundary), *grid_prior(shape, order, boundary)


def open_blur(rng, shape):
    """The scene goes on: freely on a line, and as a periodic field with free ramps in a plane."""
    psf, order = random_psf(rng, shape), int(rng.integers(3))
    domain = tuple(np.add(shape, psf.shape) - 1)
    if len(shape) > 1:
        domain = tuple(fft.next_fast_len(n, True) for n in domain + np.array(shape) // 2)
    starts = [taps - 1 - taps // 2 for taps in psf.shape]
    frame = tuple(slice(start, start + n) for start, n in zip(starts, shape, strict=True))
    flat, white = grid_prior(domain, order, "periodic" if len(shape) > 1 else "free")
    if order and len(shape) > 1:
        ramps = np.array(list(product(*map(range, domain))), float)
        ramps -= ramps.mean(axis=0)
        flat = np.hstack([flat, ramps / np.linalg.norm(ramps, axis=0)])
    units = np.eye(len(flat)).reshape(-1, *domain)
    matrix = np.array([ndimage.convolve(e, psf)[frame].ravel() for e in units]).T
    readout = np.array([e[frame].ravel() for e in units]).T
    return Problem(hg.Convolution(psf, shape), hg.GMRF(shape, order), matrix, flat, white, readout)


def random_problem(rng):
    shape = pick(rng, [(int(rng.integers(16, 60)),), tuple(map(int, rng.integers(5, 8, 2)))])
    if rng.random() < 0.15:
        return open_blur(rng, shape)
    A, matrix = random_operator(rng, shape)
    prior, flat, white = random_prior(rng, shape, getattr(A, "boundary", "free"))
    return Problem(A, prior, matrix, flat, white)


def random_case(seed):
    """Return a model, and its posterior from the SVD."""
    rng = np.random.default_rng(seed)
    A, prior, matrix, flat, white, readout = random_problem(rng)
    clean = matrix @ (white @ rng.normal(size=white.shape[1]) + flat.sum(axis=1))
    bars = 10 ** -rng.uniform(0, pick(rng, [0, 0, 1, 3]), len(clean))
    noise_sd = 10 ** -rng.uniform(0, 8) * clean.std()
    y = clean + noise_sd * bars * rng.standard_normal(len(clean))
    y[rng.permutation(len(y))[: pick(rng, [0, 0, 1, len(y) // 4])]] = np.nan
    fixed = (pick(rng, [None, None, noise_sd**-2]), pick(rng, [None, None, None, 1.0]))
    model = hg.Model(A, y, prior, hg.GaussianNoise(bars, fixed[0]))
    model = model.with_precisions(prior_precision=fixed[1])
    scales = model.scales["noise"], model.scales["prior"]
    return model, reference(matrix, y, bars, flat, white, scales, fixed, readout)


def errors(model, exact):
    """In nats, in posterior standard deviations, and as two logarithms of ratios."""
    estimate = hg.estimate(model)
    mean, sd = estimate["x_mean"].values.ravel(), estimate["x_sd"].values.ravel()
    noise_sd = float(estimate.get("noise_sd_median", exact.noise_sd))
    return {
        "evidence": abs(hg.evidence(model).log_evidence - exact.log_evidence),
        "mean": np.abs((mean - exact.mean) / exact.sd).max(),
        # With three data to spare or fewer, a tail of no mass to speak of adds to the variance.
        "sd": np.abs(np.log(np.clip(sd, exact.bulk_sd, exact.sd) / sd)).max(),
        "noise_sd": abs(np.log(noise_sd / exact.noise_sd)),
    }


def assert_agrees(model, exact):
    found = errors(model, exact)
    assert max(found.values()) < 0.02, found


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_model_agrees_with_the_svd(seed):
    assert_agrees(*random_case(seed))


def test_points_observed_twice_at_low_noise():
    rng = np.random.default_rng(0)
    points = rng.choice(100, 30, replace=False)
    A = np.eye(100)[np.r_[points, points[:3]]]
    y = A @ np.sin(np.arange(100) / 10) + 1e-4 * rng.standard_normal(33)
    model = hg.Model(A, y, hg.GMRF(100, 2))
    prior = grid_prior((100,), 2, "free")
    assert_agrees(model, reference(A, y, 1.0, *prior, list(model.scales.values())))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", [(60, 30), (30, 60)])
def test_error_bars_over_six_decades(shape, seed):
    rng = np.random.default_rng(seed)
    A, bars = rng.standard_normal(shape), np.logspace(-12, -6, shape[0])
    y = A @ rng.standard_normal(shape[1]) + bars * rng.standard_normal(shape[0])
    model = hg.Model(A, y, hg.GMRF(shape[1], 0), hg.GaussianNoise(bars, precision=1))
    prior = grid_prior(shape[1:], 0, "free")
    assert_agrees(model, reference(A, y, bars, *prior, list(model.scales.values()), (1, None)))


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("noise_sd", [1e-6, 1e-8])
def test_a_gap_under_a_blur_adds_variance_far_away_at_low_noise(order, noise_sd):
    rng, psf = np.random.default_rng(0), [0.1, 0.8, 0.1]
    A = blur_matrix(psf, (40,), "zero")
    y = A @ rng.standard_normal(40) + noise_sd * rng.standard_normal(40)
    y[3], fixed = np.nan, (noise_sd**-2, 1.0)
    model = hg.Model(A, y, hg.GMRF(40, order, precision=1), hg.GaussianNoise(precision=fixed[0]))
    assert_agrees(model, reference(A, y, 1.0, *grid_prior((40,), order, "free"), (1, 1), fixed))


def test_points_beside_a_few_data_on_a_long_smooth_line():
    rng = np.random.default_rng(0)
    A = sparse.eye_array(10_000, format="csr")[rng.choice(10_000, 200, replace=False)]
    noise = hg.GaussianNoise(precision=1e8)
    model = hg.Model(A, rng.standard_normal(200), hg.GMRF(10_000, 2, precision=1e6), noise)
    dense, factored = (hg.estimate(model, solver=name)["x_sd"] for name in ("spectral", "cholesky"))
    np.testing.assert_allclose(dense, factored, rtol=0.01)


@pytest.mark.parametrize("score", [5.25, 5.75, 6.0])
def test_a_far_mode_of_little_mass_counts_in_the_variance(score):
    """The last datum is an unlikely error, or else x is thousands of times larger."""
    A, y = np.diag([1, 1, 1, 1e-5]), np.array([1, 1, 1, score / 100])
    model = hg.Model(A, y, hg.GMRF(4, 0), hg.GaussianNoise(precision=1e4))
    prior, scales = grid_prior((4,), 0, "free"), list(model.scales.values())
    exact = reference(A, y, 1.0, *prior, scales, (1e4, None))
    np.testing.assert_allclose(hg.estimate(model)["x_sd"], exact.sd, rtol=0.03)
