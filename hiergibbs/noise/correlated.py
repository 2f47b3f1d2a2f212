"""Normal errors that neighbours share, as after resampling, demosaicing or compression."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import stats
from scipy.sparse.linalg import LinearOperator

from hiergibbs.errors import ConditioningError
from hiergibbs.hyperpriors import LogUniform
from hiergibbs.noise.likelihood import Likelihood
from hiergibbs.operators.conjugate_gradient import solve_to_tolerance
from hiergibbs.operators.linear_map import LinearMap
from hiergibbs.operators.parameter import as_parameter
from hiergibbs.operators.transforms import analyse, diagonal, synthesise
from hiergibbs.validation import Array

# Errors that could be smoother than this would pass for the signal.
WIDEST = 1.5
# Each parameter's prior, and its start.
_PRIORS = {
    "correlation_width": (LogUniform(0.03, WIDEST), 0.3),
    "correlation_shape": (stats.uniform(0, 1), 0.5),
    "correlation_floor": (LogUniform(1e-6, 1), 0.03),
}


class Correlated(Likelihood):
    """Errors of spectrum ∏ over axes (1 - b·sin²(ω/2))^(4w²/b) + c, scaled to a mean of one.

    The width w is that of the kernel which would so smooth white noise, in samples; b is the shape
    and c the floor. The modes are the frame's cosines, so that opposite edges share nothing. The
    errors of missing data are latent variables, `filled` in.
    """

    is_independent, sweeps = False, 2

    def __init__(self, y: Array, weights: Array) -> None:
        super().__init__(y, weights)
        for name, (prior, start) in _PRIORS.items():
            self._add(name, as_parameter(prior, name), start)
        self.gaps = np.flatnonzero(~self.seen)
        self.filled = np.zeros(len(self.gaps))
        self._cache: tuple[Any, dict[Any, Array]] = None, {}

    def spectrum(self, dtype: Any = float) -> Array:
        """Return the variance of each cosine."""
        if self._cache[0] is not self.values:
            width, shape, floor = self.values.values()
            sines = (np.sin(np.pi / 2 * np.arange(n) / n) ** 2 for n in self.shape)
            axes = [np.exp(4 * width**2 / shape * np.log1p(-shape * sine)) for sine in sines]
            mean = math.prod(axis.mean() for axis in axes) + floor
            spectrum = reduce(np.multiply.outer, axes[1:], axes[0] / mean) + floor / mean
            self._cache = self.values, {np.dtype(float): spectrum}
        known = self._cache[1]
        if (dtype := np.dtype(dtype)) not in known:
            known[dtype] = known[np.dtype(float)].astype(dtype)
        return known[dtype]

    def energy(self, residuals: Array, precision: float) -> float:
        return self.energy_given(residuals)(self, precision)

    def energy_given(self, residuals: Array) -> Callable[[Any, float], float]:
        whole = residuals.copy()
        whole[self.gaps] = self.filled
        powers = analyse(whole.reshape(self.shape), self.shape, "reflect") ** 2
        return lambda factor, precision: factor._spectral_energy(powers, precision)

    def _spectral_energy(self, powers: Array, precision: float) -> float:
        volume = powers.size * self.log_volume(powers) - len(self.gaps) * math.log(precision)
        return (precision * float((powers / self.spectrum()).sum()) + volume) / 2

    def log_volume(self, residuals: Array) -> float:
        return float(np.log(self.spectrum()).mean())

    def gradient(self, residuals: Array, precision: float, step: float = 1e-6) -> float:
        residuals[self.gaps] = self.filled
        slopes = self._filter(residuals, -1)
        slopes *= precision
        slope, residuals[:] = float(slopes @ residuals) - len(self.gaps), slopes
        return slope / 2

    def stiff_rows(self, matrix: LinearMap, weights: Array) -> tuple[LinearMap, Array]:
        roots = np.sqrt(weights)
        whitened = LinearOperator(
            matrix.shape,
            lambda z: self._filter(roots * (matrix @ z.ravel()), -0.5),
            lambda rows: matrix.T @ (roots * self._filter(rows.ravel(), -0.5)),
            dtype=float,
        )
        return whitened, np.ones(len(weights))

    def fill(self, residuals: Array, precision: float, rng: np.random.Generator | None) -> Array:
        forces = -self._filter(np.where(self.seen, residuals, 0.0), -1)
        if rng is not None:
            forces += self._filter(rng.standard_normal(len(forces)), -0.5) / math.sqrt(precision)
        multiply, inverse = (partial(self._within_gaps, power=power) for power in (-1, 0.5))
        # The error is then far below the spread of a draw, however large the forces.
        tolerance = 1e-4 * math.sqrt(len(self.gaps) / precision)
        residual = forces[self.gaps] - multiply(self.filled)
        descent = solve_to_tolerance(multiply, inverse, residual, tolerance, 10_000)
        if not descent.error <= tolerance:
            raise ConditioningError("the correlated errors of the missing data cannot be filled in")
        return self.filled + descent.solution

    def _scores(self, signal: Array, sd: Array, rng: np.random.Generator) -> Array:
        return self._filter(self._completed(signal, sd, rng), -0.5)

    def log_likelihoods(self, signal: Array, sd: Array) -> Array:
        # Beside a gap this also conditions on the errors filled in, as it does on x.
        errors = self._completed(signal, sd, np.random.default_rng(0))
        precisions = diagonal(1 / self.spectrum(), self.shape, "reflect")
        squares = self._filter(errors, -1) ** 2 / precisions
        return (np.log(precisions / (2 * np.pi * sd**2)) - squares) / 2

    def draw(self, signal: Array, sd: Array, rng: np.random.Generator) -> Array:
        return signal + sd * self._filter(rng.standard_normal(len(signal)), 0.5)

    def _completed(self, signal: Array, sd: Array, rng: np.random.Generator | None = None) -> Array:
        errors = (self.y - signal) / sd
        if len(self.gaps):
            errors[self.gaps] = self.fill(errors, 1.0, rng)
        return errors

    def _filter(self, values: Array, power: float) -> Array:
        """Multiply by a power of the correlation matrix."""
        coefficients = analyse(values.reshape(self.shape), self.shape, "reflect")
        if power == -1:
            coefficients /= self.spectrum(values.dtype)
        else:
            coefficients *= self.spectrum(values.dtype) ** power
        return synthesise(coefficients, self.shape, "reflect").ravel()

    def _within_gaps(self, values: Array, power: float) -> Array:
        whole = np.zeros(len(self.y))
        whole[self.gaps] = values
        return self._filter(whole, power)[self.gaps]
