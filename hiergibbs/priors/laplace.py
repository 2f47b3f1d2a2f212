"""Laplace differences: the total-variation prior."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from hiergibbs.factor import Factor
from hiergibbs.linalg.compiling import jit, kernel
from hiergibbs.priors.local_scales import VARIANCE_FLOOR, LocalScalePrior
from hiergibbs.validation import Array


@jit
def draw_laplace_weights(residuals: Array, floor: float, rng: np.random.Generator) -> Array:
    """Draw each w from the inverse Gaussian with mean 1/|u| and shape 1, given 1/w ≥ floor."""
    weights = np.empty(len(residuals))
    for i in range(len(residuals)):
        size, variance = abs(residuals[i]), 0.0
        while variance < floor:
            # The two roots of (v - |u|)²/v = χ², in a form that holds at u = 0.
            half = rng.standard_normal() ** 2 / 2
            variance = size + half + np.sqrt(half * (half + 2 * size))
            if rng.random() * (variance + size) > variance:
                variance = size * size / variance
        weights[i] = 1 / variance
    return weights


@kernel
def _rounded_signs(residuals: Array, scale: float, width: float) -> float:
    """Overwrite r by scale · sign(r), rounded off within `width`; return its product with r."""
    real = residuals.dtype.type
    one, inverse, half, total = real(1), real(1 / width), real(scale / 2), 0.0
    for i in range(len(residuals)):
        t = min(max(residuals[i] * inverse, -one), one)
        slope = half * t * (real(3) - t * t)
        total += slope * residuals[i]
        residuals[i] = slope
    return total


@dataclass(frozen=True)
class LaplaceMixing(Factor):
    """u | w ~ N(0, 1/w), with 1/w exponential of mean 2 and no less than `floor`."""

    has_local_weights = is_log_concave = True
    floor: float = VARIANCE_FLOOR

    def energy(self, residuals: Array, precision: float) -> float:
        sizes, floor = math.sqrt(precision) * np.abs(residuals), self.floor
        near = sizes[sizes < 9 * math.sqrt(floor)]
        sides = ndtr((np.array([near, -near]) - floor) / math.sqrt(floor))
        return float(sizes.sum() - np.log(sides[0] + np.exp(2 * near) * sides[1]).sum())

    def gradient(self, residuals: Array, precision: float, step: float = 1e-6) -> float:
        scale = math.sqrt(precision)
        return _rounded_signs(residuals, scale, step / scale) / 2

    def curvature(self, residuals: Array, precision: float) -> float:
        return 2 * precision  # twice the density of u at its kink, which is about 1

    def draw_weights(self, residuals: Array, weights: Array, rng: np.random.Generator) -> Array:
        return draw_laplace_weights(residuals, self.floor, rng)


class Laplace(LocalScalePrior):
    """Laplace differences: p(x | δ) ∝ δ^(r/2) exp(-√δ ‖D(x - mean)‖₁).

    It keeps edges better than a `GMRF`, and its posterior at given precisions has one mode.
    `prior_sd` = δ^-½ is the Laplace scale. As a mixture of normals, its local variances are no less
    than 1e-6/δ.

    Parameters
    ----------
    shape, order, boundary, mean, precision, spacing, nonnegative
        As for `GMRF`; ``order=0`` favours sparse x.

    Examples
    --------
    >>> edges = hg.Laplace((64, 64))
    """

    factor = LaplaceMixing()
