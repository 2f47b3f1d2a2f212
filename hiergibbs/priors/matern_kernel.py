"""The Matérn correlation, and its spectrum on a grid.

The correlation is a mixture of squared exponentials, E exp(-r²/(2g)) with g ~ Gamma(ν, ν) and r in
units of the length. Each of those separates by axes and has a spectrum in closed form, so the
aliased spectrum comes out positive and accurate at every frequency.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import special

from hiergibbs.validation import Array

_POLYNOMIALS = {0.5: (1.0,), 1.5: (1.0, 1.0), 2.5: (1 / 3, 1.0, 1.0)}
_NEGLIGIBLE = 45.0  # e-folds
# A bell narrower than this many grid steps is white noise to rounding.
_WHITE_WIDTH = 0.1


def correlation(distance: Array, nu: float) -> Array:
    """Return 2^(1-ν)/Γ(ν) · s^ν K_ν(s) with s = √(2ν) · distance, the distance being in lengths."""
    if math.isinf(nu):
        return np.exp(-0.5 * distance**2)
    s = math.sqrt(2 * nu) * distance
    if nu in _POLYNOMIALS:
        return np.polyval(_POLYNOMIALS[nu], s) * np.exp(-s)
    with np.errstate(all="ignore"):
        logs = (1 - nu) * math.log(2) - special.gammaln(nu) + nu * np.log(s) - s
        values = np.where(s > 1e8, 0.0, np.exp(logs + np.log(special.kve(nu, s))))
    # The Bessel function overflows at short distances when ν is large.
    lost = ~np.isfinite(values)
    variances, weights = _mixture(nu)
    values[lost] = sum(
        w * np.exp(-0.5 * distance[lost] ** 2 / g) for g, w in zip(variances, weights, strict=True)
    )
    return values


@lru_cache(16)
def reach(nu: float, level: float) -> float:
    """Return the distance, in lengths, at which the correlation has fallen to `level`."""
    distances = np.arange(1, 1000) / 20
    return float(distances[np.argmax(correlation(distances, nu) <= level)])


def spectrum(frequencies: Sequence[Array], lengths: Array, nu: float) -> Array:
    """Return Σₖ c(k) exp(-i ω·k) over an infinite grid, for each combination of ω in [-π, π].

    `lengths` holds the correlation length in steps of each axis.
    """
    variances, weights = _mixture(nu)
    is_white = variances * max(lengths) ** 2 < _WHITE_WIDTH**2
    white, widths = weights[is_white].sum(), np.sqrt(variances[~is_white])
    *first, last = (
        _bell_spectra(omega, widths * length)
        for omega, length in zip(frequencies, lengths, strict=True)
    )
    product = weights[~is_white]
    for factor in first:
        product = product[..., None, :] * factor.T
    return product @ last + white


@lru_cache(16)
def _mixture(nu: float) -> tuple[Array, Array]:
    """The trapezoid rule in log g, which converges geometrically."""
    if math.isinf(nu):
        return np.ones(1), np.ones(1)
    step, bulk = min(0.3, 0.5 / math.sqrt(nu)), math.sqrt(2 * _NEGLIGIBLE / nu)
    logs = np.arange(-min(bulk + _NEGLIGIBLE / nu, 600), min(bulk, 10), step)
    levels = nu * (logs - np.expm1(logs))
    kept = (levels > -_NEGLIGIBLE) | (logs < 0)
    weights = np.exp(levels[kept])
    return np.exp(logs[kept]), weights / weights.sum()


def _bell_spectra(omega: Array, widths: Array) -> Array:
    """Return Σₖ exp(-k²/(2w²)) cos(ωk) for each width w, by whichever series is short."""
    spectra = np.empty((len(widths), len(omega)))
    narrow = widths < 0.6
    lags = np.arange(1, 6)
    bells = np.exp(-0.5 * (lags / widths[narrow, None]) ** 2)
    spectra[narrow] = 1 + 2 * bells @ np.cos(np.outer(lags, omega))
    wide = widths[~narrow, None]
    images = (np.abs(omega) + 2 * np.pi * alias for alias in (-2, -1, 0, 1))
    total = sum(np.exp(np.maximum(-0.5 * (wide * image) ** 2, -300)) for image in images)
    spectra[~narrow] = math.sqrt(2 * math.pi) * wide * total
    return spectra
