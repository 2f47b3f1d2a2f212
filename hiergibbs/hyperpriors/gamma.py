"""The Gamma prior on a precision, and the same prior named by its variance."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hiergibbs.conjugate.updates import log_gamma_integral, normal_precision_update
from hiergibbs.hyperpriors.base import (
    PositiveFamily,
    capped_exp,
    draw_log_gamma,
    log_range,
    tail_of,
)
from hiergibbs.validation import Array


class GammaOnPrecision(PositiveFamily):
    """τ ~ Gamma(shape, rate), whatever the subclass calls its rate."""

    shape: float
    rate: float

    @classmethod
    def from_range(
        cls, lower: float, upper: float, probability: float = 0.95, *, on: str | None = None
    ) -> Self:
        """Return the prior with this central interval of the "precision", "variance" or "sd".

        By default that is the quantity that the family describes.
        """
        ends = log_range(lower, upper, on or cls.describes, "precision")
        return cls(*_match_quantiles(*ends, probability))  # type: ignore[call-arg]

    def log_density(self, log_precision: Array) -> Array:
        scaled = log_precision + math.log(self.rate)
        return self.shape * scaled - capped_exp(scaled) - math.lgamma(self.shape)

    @property
    def log_centre(self) -> float:
        return math.log(self.shape) - math.log(self.rate)

    @property
    def conjugate_parameters(self) -> Array:
        return np.array([self.shape, self.rate, 0.0])

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return draw_log_gamma(self.shape, rng, count) - math.log(self.rate)

    def log_marginal(self, rank: float, energy: float) -> float:
        """Return log ∫ p(τ) · τ^(rank/2) · exp(-τ · energy/2) dτ."""
        after = normal_precision_update(self.shape, self.rate, rank, energy)
        return log_gamma_integral(*after) - log_gamma_integral(self.shape, self.rate)


@dataclass(frozen=True)
class Gamma(GammaOnPrecision):
    """A Gamma prior on the precision: p(τ) ∝ τ^(shape - 1) · exp(-rate · τ).

    Parameters
    ----------
    shape : float
    rate : float
        In squared units of the quantity whose precision this is, so no rate is vague in all units.

    Examples
    --------
    >>> noise = hg.GaussianNoise(precision=hg.Gamma(2, 0.02))  # a mean precision of 100
    """

    shape: float
    rate: float


@dataclass(frozen=True)
class InverseGamma(GammaOnPrecision):
    """An inverse Gamma prior on the variance: p(v) ∝ v^(-shape - 1) · exp(-scale / v).

    Parameters
    ----------
    shape, scale : float
        As in ``Gamma(shape, rate=scale)`` on the precision, which is the same prior.

    Examples
    --------
    >>> noise = hg.GaussianNoise(precision=hg.InverseGamma(3, 0.02))  # a mean variance of 0.01
    """

    shape: float
    scale: float
    describes = "variance"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "rate", self.scale)


def _match_quantiles(log_lower: float, log_upper: float, probability: float) -> tuple[float, float]:
    from scipy.optimize import brentq
    from scipy.special import gammaincinv

    tail = tail_of(probability)

    def log_quantile(shape: float, level: float) -> float:
        leading = (math.log(level) + math.lgamma(shape + 1)) / shape  # exact as the quantile → 0
        return leading if leading < -40 else math.log(gammaincinv(shape, level))

    def excess(log_shape: float) -> float:
        shape = math.exp(log_shape)
        return log_quantile(shape, 1 - tail) - log_quantile(shape, tail) - (log_upper - log_lower)

    if excess(-20) * excess(40) > 0:
        raise ValueError("the range is too narrow for a Gamma prior; give a number to fix it")
    shape = math.exp(brentq(excess, -20, 40))
    return shape, math.exp(log_quantile(shape, 1 - tail) - log_upper)
