"""The Gamma algebra that the public families share with the hyperpriors and their kernels."""

import math

from numba.extending import register_jitable


@register_jitable
def normal_precision_update(
    shape: float, rate: float, count: float, sum_of_squares: float
) -> tuple[float, float]:
    """Return the Gamma parameters of τ after the factor τ^(count/2) · exp(-τ · sum_of_squares/2).

    A plain function in Python, which Numba kernels can call too.
    """
    return shape + 0.5 * count, rate + 0.5 * sum_of_squares


def log_gamma_integral(shape: float, rate: float) -> float:
    """Return log ∫ τ^(shape-1) exp(-rate τ) dτ, or NaN where it diverges."""
    return math.lgamma(shape) - shape * math.log(rate) if min(shape, rate) > 0 else math.nan
