"""H + γL at single values of γ: its factors, and the fit to one data set."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsmr

from hiergibbs.linalg.rounding import EPSILON
from hiergibbs.operators.linear_map import LinearMap
from hiergibbs.solvers.cholesky.equations import ROUNDING_LIMIT, Factor, NormalEquations
from hiergibbs.system import System
from hiergibbs.validation import Array

DATA, PRIOR = 0, 1


class Factors:
    """The most recently used factors of H + γL, by log γ. Threads and data sets share them."""

    def __init__(self, equations: NormalEquations, budget: int, at_least: int) -> None:
        self.equations, self._limits = equations, (budget, at_least)
        self.capacity = max(budget // (8 * int(equations.layout.start[-1]) + 4096), at_least)
        self.at = lru_cache(self.capacity)(partial(_factorize, equations))

    def __reduce__(self) -> tuple[Any, ...]:
        return Factors, (self.equations, *self._limits)


def _factorize(equations: NormalEquations, log_ratio: float) -> Factor | None:
    return equations.factorize(_precisions(log_ratio)) if abs(log_ratio) < 650 else None


def _precisions(log_ratio: float) -> Array:
    return np.array([1.0, np.exp(log_ratio)])


class Fit(NamedTuple):
    """The minimiser of ‖Az - y‖²_W + γ zᵀLz, less `Data.trend` and in the layout's order."""

    deviation: Array
    minimum: float
    error: float  # of the log density, from rounding in the minimum


class Data:
    """One data set, less its fit by the directions that the prior leaves flat.

    That fit is the same at every γ. Left in, rounding would let γ zᵀLz see it.
    """

    def __init__(self, equations: NormalEquations, system: System) -> None:
        self.equations = equations
        data, prior = system.terms
        self.count = max(data.rank, 1)
        weights = equations.weights[DATA]
        self.trend, target = np.zeros(system.size), data.target
        # The second pass removes what rounding left of a large trend.
        for _ in range(2 if system.null_space.shape[1] else 0):
            self.trend += _flat_fit(equations, system.null_space, target)
            target = data.target - equations.multiply(DATA, equations.permuted(self.trend))
        self.is_flat = weights @ target**2 <= (4 * EPSILON) ** 2 * (weights @ data.target**2)
        if self.is_flat:
            target = np.zeros(len(target))
        self._targets = [target, np.broadcast_to(0.0, len(prior.target))]
        self._side = equations.adjoint(DATA, weights * target)

    def fit(self, factor: Factor | None, log_ratio: float) -> Fit | None:
        """Return the fit from the factor at this ratio, or None if rounding spoils either."""
        if factor is None:
            return None
        start = factor.backward(factor.forward(self._side.copy()))
        weights = self.equations.row_weights(_precisions(log_ratio))
        deviation, minimum, error = self.equations.minimize(factor, weights, self._targets, start)
        minimum = max(minimum, np.finfo(float).tiny)
        error = self.count * error / minimum if error < minimum else np.inf
        return Fit(deviation, minimum, error) if error < ROUNDING_LIMIT else None


def _flat_fit(equations: NormalEquations, flat: LinearMap, target: Array) -> Array:
    roots = np.sqrt(equations.weights[DATA])
    seen = LinearOperator(
        (len(roots), flat.shape[1]),
        lambda a: roots * equations.multiply(DATA, equations.permuted(flat @ a)),
        lambda y: flat.T @ equations.adjoint(DATA, roots * y)[equations.position],
        dtype=float,
    )
    # Any coefficients give the same posterior, so a few iterations are enough.
    scale, steps = np.abs(roots * target).max() or 1.0, min(flat.shape[1] + 2, 30)
    return scale * (flat @ lsmr(seen, roots * target / scale, 0, 1e-14, 1e-14, maxiter=steps)[0])
