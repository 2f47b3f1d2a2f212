"""CUQIpy's hierarchical Gibbs sampler, with `LinearRTO` for x."""

from typing import Any

import cuqi
import numpy as np
import scipy.sparse as sp

from benchmarks.peers.chains import time_boxed
from benchmarks.problems import GAMMA_RATE, GAMMA_SHAPE, PROBLEMS, REFERENCE

# About the fewest inner iterations that leave no visible bias. On ct64, 25 put δ a third of a
# standard deviation too high; CUQIpy's default of 10 is far off.
ITERATIONS = {"ct64": 40}
CONVERGED = 500


def sample(
    name: str, seconds: float, x: np.ndarray, iterations: int = 0, **_: Any
) -> dict[str, Any]:
    """Run from `x`, with at most `iterations` in each solve if that is given."""
    iterations = iterations or ITERATIONS.get(name, CONVERGED)
    problem = PROBLEMS[name](0)
    np.random.seed(0)  # noqa: NPY002 (CUQIpy draws from the global generator)
    grid = cuqi.geometry.Image2D(problem.shape) if len(problem.shape) == 2 else x.size
    start = x
    # CUQIpy reads the names of the random variables from these Python names.
    noise = cuqi.distribution.Gamma(GAMMA_SHAPE, GAMMA_RATE)
    prior = cuqi.distribution.Gamma(GAMMA_SHAPE, GAMMA_RATE)
    x = cuqi.distribution.GMRF(np.zeros(start.size), lambda prior: prior, geometry=grid)
    matrix, transpose = sp.csr_matrix(problem.A), sp.csr_matrix(problem.A.T)
    A = cuqi.model.LinearModel(
        lambda x: matrix @ x.ravel(),
        lambda y: (transpose @ y).reshape(problem.shape),
        range_geometry=problem.y.size,
        domain_geometry=grid,
    )
    y = cuqi.distribution.Gaussian(A @ x, prec=lambda noise: noise)
    posterior = cuqi.distribution.JointDistribution(noise, prior, x, y)(y=problem.y)
    lam, delta = (np.array([float(mean)]) for mean, _ in REFERENCE[name].values())
    sampler = cuqi.sampler.HybridGibbs(
        posterior,
        {
            "x": cuqi.sampler.LinearRTO(maxit=iterations, initial_point=start),
            "noise": cuqi.sampler.Conjugate(initial_point=lam),
            "prior": cuqi.sampler.Conjugate(initial_point=delta),
        },
    )

    def sweep():
        sampler.step()
        now = sampler.current_samples
        return (
            np.asarray(now["noise"]).item(),
            np.asarray(now["prior"]).item(),
            np.asarray(now["x"]),
        )

    return time_boxed(sweep, seconds)
