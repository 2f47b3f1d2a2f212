"""Horseshoe differences (Uribe, Dong and Hansen, arXiv:2207.09147)."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import exp1

from hiergibbs.factor import Factor
from hiergibbs.linalg.compiling import jit
from hiergibbs.priors.local_scales import VARIANCE_FLOOR, LocalScalePrior
from hiergibbs.validation import Array


@jit
def draw_horseshoe_weights(residuals: Array, floor: float, rng: np.random.Generator) -> Array:
    """Draw each w exactly from exp(-w u²/2) / (1 + w) on (0, 1/floor].

    The envelope is 1/(1 + w) up to a knee near 2/u², and exponential beyond it. An exact draw
    mixes faster than the usual pair of conjugate updates with an auxiliary variable.
    """
    weights = np.empty(len(residuals))
    for i in range(len(residuals)):
        rate = max(residuals[i] ** 2 / 2, 1e-100)
        knee = min(max(1 / rate - 1, 0.0), 1 / floor)
        inside = -np.expm1(-rate * (1 / floor - knee))
        head, tail = np.log1p(knee), np.exp(-rate * knee) * inside / (rate * (1 + knee))
        weight, accepted = 0.0, False
        while not accepted:
            choice = rng.random() * (head + tail)
            if choice < head:
                weight = np.expm1(choice)
                accepted = rng.standard_exponential() > rate * weight
            else:
                weight = knee - np.log1p(-inside * rng.random()) / rate
                accepted = rng.random() * (1 + weight) < 1 + knee
        weights[i] = weight
    return weights


def _density(rates: Array, floor: float) -> Array:
    """Return ∫ exp(-w·rate) / (1 + w) dw over (0, 1/floor]."""
    near, far = rates.clip(1e-300, 500), rates.clip(500)
    exact = np.exp(near) * (exp1(near) - exp1(near * (1 + 1 / floor)))
    return np.where(rates < 500, exact, 1 / (far + 1 - 1 / (far + 3)))


@cache
def _mean_weights(floor: float) -> tuple[Array, Array]:
    """Tabulate log E[w | u] against log(u²/2)."""
    log_rates = np.arange(math.log(floor) - 8, 60, 0.02)
    slopes = np.gradient(np.log(_density(np.exp(log_rates), floor)), log_rates, edge_order=2)
    return log_rates, np.log(-slopes) - log_rates


@dataclass(frozen=True)
class HorseshoeMixing(Factor):
    """u | w ~ N(0, 1/w), with w^-½ half-Cauchy and 1/w no less than `floor`."""

    has_local_weights = True
    stiffness = VARIANCE_FLOOR**-0.5
    floor: float = VARIANCE_FLOOR

    def energy(self, residuals: Array, precision: float) -> float:
        return -float(np.log(_density(precision * residuals**2 / 2, self.floor)).sum())

    def curvature(self, residuals: Array, precision: float, width: float = 0.3) -> Array:
        """Return θ times the mean local weights, with the pole at zero rounded over `width`."""
        log_rates = np.log((precision * residuals**2 + width**2) / 2)
        return precision * np.exp(np.interp(log_rates, *_mean_weights(self.floor)))

    def gradient(self, residuals: Array, precision: float, step: float = 1e-6) -> float:
        slopes = self.curvature(residuals, precision, step / 2) * residuals
        slope, residuals[:] = float(slopes @ residuals) / 2, slopes
        return slope

    def draw_weights(self, residuals: Array, weights: Array, rng: np.random.Generator) -> Array:
        """Draw the local weights given the scaled differences u."""
        return draw_horseshoe_weights(residuals, self.floor, rng)


class Horseshoe(LocalScalePrior):
    """Horseshoe differences: (D(x - mean))ᵢ ~ N(0, sᵢ²/δ), with each sᵢ standard half-Cauchy.

    It shrinks most differences almost to zero and leaves large ones alone, which suits
    piecewise-constant x (``order=1``), piecewise-linear x (``order=2``) and spikes (``order=0``).
    `prior_sd` = δ^-½ is the global scale, and the local variances sᵢ² are no less than 1e-6.

    Parameters
    ----------
    shape, order, boundary, mean, precision, spacing, nonnegative
        As for `GMRF`.

    Examples
    --------
    >>> spikes = hg.Horseshoe(100, order=0)
    """

    factor = HorseshoeMixing()
