"""NumPyro's NUTS on (log λ, log δ, x)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from numpyro.infer import MCMC, NUTS
from scipy import fft

from benchmarks.harness import timed, watched_entries
from benchmarks.peers.chains import recorded, time_boxed
from benchmarks.problems import GAMMA_RATE, GAMMA_SHAPE, PROBLEMS, REFERENCE, Problem

STEP_SIZE_WARMUP = 50
COLD_WARMUP, COLD_DRAWS = 300, 1000
DENSE_LIMIT = 500


def from_cold(name: str, seconds: float, **_: Any) -> dict[str, Any]:
    """Run one chain from x = 0 with NumPyro's own warm-up, which is timed, as is compiling."""
    potential, centres = _potential(name)
    size = PROBLEMS[name](0).truth.size
    chain = MCMC(
        NUTS(potential_fn=potential),
        num_warmup=COLD_WARMUP,
        num_samples=COLD_DRAWS,
        progress_bar=False,
    )

    def run():
        chain.run(jax.random.key(0), init_params=jnp.zeros(2 + size))
        return np.asarray(chain.get_samples())

    draws, elapsed = timed(run)
    return recorded(
        *(centres * np.exp(draws[:, :2])).T, draws[:, 2 + watched_entries(size)], elapsed
    )


def from_posterior(name: str, seconds: float, x: np.ndarray, x_sd: np.ndarray) -> dict[str, Any]:
    """Run from `x`, given the diagonal mass matrix that an endless warm-up would find."""
    potential, centres = _potential(name)
    spreads = [sd / mean for mean, sd in REFERENCE[name].values()]
    kernel = NUTS(
        potential_fn=potential,
        step_size=0.02,
        inverse_mass_matrix=jnp.asarray(np.r_[spreads, x_sd] ** 2),
        adapt_mass_matrix=False,
    )
    state = kernel.init(jax.random.key(0), STEP_SIZE_WARMUP, jnp.asarray(np.r_[0, 0, x]))
    step = jax.jit(lambda state: kernel.sample(state, (), {}))
    for _ in range(STEP_SIZE_WARMUP):
        state = step(state)

    def sweep():
        nonlocal state
        state = step(state)
        position = np.asarray(state.z)
        return *(centres * np.exp(position[:2])), position[2:]

    return time_boxed(sweep, seconds)


def _potential(name: str) -> tuple[Callable[[jax.Array], jax.Array], np.ndarray]:
    """Return minus the log posterior, and the λ and δ that its logarithms are relative to.

    That centring keeps the sum small enough for single precision, which is the faster.
    """
    problem = PROBLEMS[name](0)
    misfit = _misfit(problem)
    centres = np.array([float(mean) for mean, _ in REFERENCE[name].values()])
    shapes = GAMMA_SHAPE + np.array([problem.y.size, problem.rank]) / 2

    def potential(position):
        logs, field = position[:2], position[2:].reshape(problem.shape)
        energies = jnp.stack([misfit(field), _roughness(field, problem.boundary)])
        return jnp.sum(centres * jnp.exp(logs) * (GAMMA_RATE + energies / 2) - shapes * (1 + logs))

    return potential, centres


def _roughness(field: jax.Array, boundary: str) -> jax.Array:
    total = 0.0
    for axis in range(field.ndim):
        if boundary == "periodic":
            steps = jnp.roll(field, 1, axis) - field
        else:
            steps = jnp.diff(field, axis=axis, prepend=0.0, append=0.0)
        total += jnp.sum(steps**2)
    return total


def _misfit(problem: Problem) -> Callable[[jax.Array], jax.Array]:
    """Return x -> ‖Ax - y‖², by a dense product, an FFT or a gather, whichever is fastest."""
    if problem.truth.size <= DENSE_LIMIT:
        A = jnp.asarray(problem.A.toarray())
        return lambda field: jnp.sum((A @ field - problem.y) ** 2)
    if problem.psf is None:
        forward, adjoint = _gather(problem.A), _gather(problem.A.T.tocsr())
    else:
        forward, adjoint = _convolution(problem)
    y = problem.y if problem.psf is None else np.nan_to_num(problem.data)

    # The hand-written gradient avoids the scatters and complex FFTs of automatic differentiation.
    @jax.custom_vjp
    def misfit(field):
        return with_residual(field)[0]

    def with_residual(field):
        residual = forward(field) - y
        return jnp.sum(residual**2), residual

    misfit.defvjp(with_residual, lambda r, g: (2 * g * adjoint(r).reshape(problem.shape),))
    return misfit


def _gather(matrix: sp.csr_array) -> Callable[[jax.Array], jax.Array]:
    """Return the product with a sparse matrix, its rows padded to one length."""
    counts = np.diff(matrix.indptr)
    filled = np.arange(counts.max()) < counts[:, None]
    columns, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape, np.float32)
    columns[filled], values[filled] = matrix.indices, matrix.data
    return lambda v: jnp.sum(v.ravel().at[columns].get(mode="promise_in_bounds") * values, axis=1)


def _convolution(problem: Problem) -> tuple[Callable, Callable]:
    reach = np.array(problem.psf.shape) // 2
    padded = problem.shape
    if problem.boundary == "zero":
        padded = tuple(fft.next_fast_len(int(k), real=True) for k in problem.shape + reach)
    kernel = np.zeros(padded)
    kernel[tuple(map(slice, problem.psf.shape))] = problem.psf
    transfer = fft.rfftn(np.roll(kernel, -reach, range(kernel.ndim)))
    frame, seen = tuple(map(slice, problem.shape)), ~np.isnan(problem.data)

    def filtered(v, symbol):
        return jnp.fft.irfftn(jnp.fft.rfftn(v, padded) * symbol, padded)[frame]

    return lambda v: seen * filtered(v, transfer), lambda r: filtered(r, transfer.conj())
