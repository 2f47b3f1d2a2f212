"""Plain Gibbs samplers as a careful user would write them, on LAPACK, FFTs or CHOLMOD."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy import fft
from scipy.linalg import blas, lapack

from benchmarks.peers.chains import time_boxed
from benchmarks.problems import GAMMA_RATE, GAMMA_SHAPE, PROBLEMS, REFERENCE, Problem

# Given λ, δ and a generator, returns a draw of x with ‖Ax - y‖² and ‖Dx‖².
FieldDraw = Callable[[float, float, np.random.Generator], tuple[np.ndarray, float, float]]


def scipy_gibbs(name: str, seconds: float, **_: Any) -> dict[str, Any]:
    """Run on FFTs where the problem is periodic, else on banded or dense Cholesky."""
    problem = PROBLEMS[name](0)
    route = (
        _fourier if problem.boundary == "periodic" else _dense if problem.psf is None else _banded
    )
    return _run(name, problem, route(problem), seconds)


def cholmod_gibbs(name: str, seconds: float, **_: Any) -> dict[str, Any]:
    """Run on CHOLMOD, with the pattern analysed once."""
    from sksparse import cholmod

    problem = PROBLEMS[name](0)
    H, L, b = _normal_equations(problem)
    # The real and imaginary parts put H and L on one pattern.
    both = sp.csc_matrix(sp.tril(H + 1j * L))
    h, laplacian, Q = both.data.real.copy(), both.data.imag.copy(), both.real.copy()
    factor = cholmod.analyze(Q, mode="supernodal")

    def draw(lam, delta, rng):
        Q.data[:] = lam * h + delta * laplacian
        factor.cholesky_inplace(Q)
        half = factor.solve_L(factor.apply_P(lam * b), False) + rng.standard_normal(b.size)
        return _with_energies(problem, factor.apply_Pt(factor.solve_Lt(half, False)))

    return _run(name, problem, draw, seconds)


def _run(name: str, problem: Problem, draw: FieldDraw, seconds: float) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    lam, delta = (mean for mean, _ in REFERENCE[name].values())

    def sweep():
        nonlocal lam, delta
        x, misfit, roughness = draw(lam, delta, rng)
        lam = rng.gamma(GAMMA_SHAPE + problem.y.size / 2) / (GAMMA_RATE + misfit / 2)
        delta = rng.gamma(GAMMA_SHAPE + problem.rank / 2) / (GAMMA_RATE + roughness / 2)
        return lam, delta, x

    return time_boxed(sweep, seconds)


def _normal_equations(problem: Problem) -> tuple[sp.sparray, sp.sparray, np.ndarray]:
    return problem.A.T @ problem.A, problem.D.T @ problem.D, problem.A.T @ problem.y


def _with_energies(problem: Problem, x: np.ndarray) -> tuple[np.ndarray, float, float]:
    residual, steps = problem.A @ x - problem.y, problem.D @ x
    return x, residual @ residual, steps @ steps


def _banded(problem: Problem) -> FieldDraw:
    H, L, b = _normal_equations(problem)
    H, L = sp.tril(H, format="coo"), sp.tril(L, format="coo")
    width = int(max((H.row - H.col).max(), (L.row - L.col).max()))
    band = np.zeros((width + 1, b.size), order="F")
    band[H.row - H.col, H.col] = H.data
    Q = np.empty_like(band)
    entries, prior_entries = Q.T.ravel(), L.col * (width + 1) + L.row - L.col

    def draw(lam, delta, rng):
        np.multiply(band, lam, out=Q)
        entries[prior_entries] += delta * L.data
        factor, _ = lapack.dpbtrf(Q, lower=1, overwrite_ab=1)
        half = blas.dtbsv(width, factor, lam * b, lower=1) + rng.standard_normal(b.size)
        return _with_energies(problem, blas.dtbsv(width, factor, half, lower=1, trans=1))

    return draw


def _dense(problem: Problem) -> FieldDraw:
    H, L, b = _normal_equations(problem)
    H, L = H.toarray(order="F"), L.tocoo()
    Q = np.empty_like(H)

    def draw(lam, delta, rng):
        np.multiply(H, lam, out=Q)
        Q[L.row, L.col] += delta * L.data
        factor, _ = lapack.dpotrf(Q, lower=1, overwrite_a=1, clean=0)
        half = blas.dtrsv(factor, lam * b, lower=1) + rng.standard_normal(b.size)
        return _with_energies(problem, blas.dtrsv(factor, half, lower=1, trans=1))

    return draw


def periodic_symbols(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Return the `rfftn` symbols of A and of DᵀD."""
    impulse = np.eye(1, problem.truth.size)[0]
    blur, laplacian = problem.A @ impulse, problem.D.T @ (problem.D @ impulse)
    return fft.rfftn(blur.reshape(problem.shape)), np.abs(
        fft.rfftn(laplacian.reshape(problem.shape))
    )


def _fourier(problem: Problem) -> FieldDraw:
    transfer, laplacian = periodic_symbols(problem)
    y = fft.rfftn(problem.data, norm="ortho")
    h, b = np.abs(transfer) ** 2, transfer.conj() * y
    # Each column stands for its mirror image too, except the first and (at an even size) the last.
    counts = np.r_[1, np.full(y.shape[-1] - 2, 2), 1 + problem.shape[-1] % 2]
    roots, prior_roots = np.sqrt(counts), np.sqrt(counts * laplacian)

    def draw(lam, delta, rng):
        variance = 1 / (lam * h + delta * laplacian)
        white = fft.rfftn(rng.standard_normal(problem.shape), norm="ortho")
        x = (lam * variance) * b + np.sqrt(variance) * white
        residual, steps = roots * (transfer * x - y), prior_roots * x
        field = fft.irfftn(x, problem.shape, norm="ortho").ravel()
        return field, np.vdot(residual, residual).real, np.vdot(steps, steps).real

    return draw
