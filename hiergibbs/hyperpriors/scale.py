"""Priors stated on the standard deviation σ = τ^-½."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from hiergibbs.hyperpriors.base import (
    PositiveFamily,
    capped_exp,
    draw_log_gamma,
    log_range,
    tail_of,
)
from hiergibbs.hyperpriors.conditionals import draw_generalised_inverse_gaussian
from hiergibbs.validation import Array


class OnStandardDeviation(PositiveFamily):
    """A family with one scale, in the units of σ."""

    scale: float
    describes = "sd"

    @property
    def log_centre(self) -> float:
        return -2 * math.log(self.scale)


class HalfT(OnStandardDeviation):
    """σ/scale ~ |t(df)|, which is τ | b ~ Gamma(df/2, b) with b ~ Gamma(½, 1/(df · scale²))."""

    df: float

    def log_density(self, log_precision: Array) -> Array:
        half = self.df / 2
        log_square = self.log_centre - math.log(self.df) - log_precision  # σ²/(df · scale²)
        log_beta = math.lgamma(half) + math.lgamma(0.5) - math.lgamma(half + 0.5)
        # log(1 + eᵗ) spelled out, since np.logaddexp is several times slower.
        softplus = np.maximum(log_square, 0) + np.log1p(np.exp(-np.minimum(abs(log_square), 40)))
        return log_square / 2 - (half + 0.5) * softplus - log_beta

    @property
    def conjugate_parameters(self) -> Array:
        return np.array([self.df / 2, 1 / (self.df * self.scale**2), 0.5])

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        log_odds = draw_log_gamma(self.df / 2, rng, count) - draw_log_gamma(0.5, rng, count)
        return self.log_centre - math.log(self.df) + log_odds


@dataclass(frozen=True)
class HalfCauchy(HalfT):
    """A half-Cauchy prior on the standard deviation: p(σ) ∝ 1 / (1 + σ²/scale²).

    Parameters
    ----------
    scale : float
        The median of σ. The tail is heavy, so one wrong by orders of magnitude yields to the data.

    Examples
    --------
    >>> prior = hg.GMRF(100, precision=hg.HalfCauchy(0.1))
    """

    scale: float
    df = 1.0

    @classmethod
    def from_range(cls, lower: float, upper: float, *, on: str = "sd") -> Self:
        """Return the prior that leaves equal probability below `lower` and above `upper`."""
        return cls(math.exp(sum(log_range(lower, upper, on, "sd")) / 2))


@dataclass(frozen=True)
class HalfStudentT(HalfT):
    """A half-t prior on the standard deviation: p(σ) ∝ (1 + σ²/(df · scale²))^(-(df + 1)/2).

    Parameters
    ----------
    df, scale : float

    Examples
    --------
    >>> prior = hg.GMRF(100, precision=hg.HalfStudentT(3, 0.1))
    """

    df: float
    scale: float

    @classmethod
    def from_range(cls, lower: float, upper: float, *, df: float = 3.0, on: str = "sd") -> Self:
        """Return the prior that leaves equal probability below `lower` and above `upper`."""
        from scipy.special import betainc, stdtr

        df = cls(df, 1.0).df
        scale = _balance_tails(
            lambda t: betainc(0.5, df / 2, t * t / (df + t * t)),
            lambda t: 2 * stdtr(df, -t),
            *log_range(lower, upper, on, "sd"),
        )
        return cls(df, scale)


@dataclass(frozen=True)
class HalfNormal(OnStandardDeviation):
    """A half-normal prior on the standard deviation: p(σ) ∝ exp(-σ² / (2 · scale²)).

    Parameters
    ----------
    scale : float

    Examples
    --------
    >>> noise = hg.GaussianNoise(precision=hg.HalfNormal(0.1))  # σ < 0.2 with probability 0.95
    """

    scale: float

    @classmethod
    def from_range(cls, lower: float, upper: float, *, on: str = "sd") -> Self:
        """Return the prior that leaves equal probability below `lower` and above `upper`."""
        ends = log_range(lower, upper, on, "sd")
        return cls(_balance_tails(math.erf, math.erfc, *ends) / math.sqrt(2))

    def log_density(self, log_precision: Array) -> Array:
        log_square = self.log_centre - log_precision
        return (log_square - capped_exp(log_square) - math.log(2 * math.pi)) / 2

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return self.log_centre - math.log(2) - draw_log_gamma(0.5, rng, count)

    def update(
        self, precision: float, rank: float, energy: float, rng: np.random.Generator
    ) -> float:
        inverse_rate = 0.5 / self.scale**2
        return draw_generalised_inverse_gaussian((rank - 1) / 2, energy / 2, inverse_rate, rng)


@dataclass(frozen=True)
class PC(OnStandardDeviation):
    """The penalised-complexity prior: σ is exponential with P(σ > sd) = probability.

    Parameters
    ----------
    sd, probability : float

    Examples
    --------
    >>> prior = hg.GMRF(100, precision=hg.PC(sd=2, probability=0.01))  # steps of sd under 2
    """

    sd: float
    probability: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        tail_of(self.probability)
        object.__setattr__(self, "scale", -self.sd / math.log(self.probability))

    @classmethod
    def from_range(cls, lower: float, upper: float, *, on: str = "sd") -> Self:
        """Return the prior that leaves equal probability below `lower` and above `upper`."""
        ends = log_range(lower, upper, on, "sd")
        scale = _balance_tails(lambda t: -math.expm1(-t), lambda t: math.exp(-t), *ends)
        sd = math.exp(ends[1])
        return cls(sd, math.exp(-sd / scale))

    def log_density(self, log_precision: Array) -> Array:
        log_scaled = (self.log_centre - log_precision) / 2
        return log_scaled - capped_exp(log_scaled) - math.log(2)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return self.log_centre - 2 * draw_log_gamma(1.0, rng, count)


def _balance_tails(
    below: Callable[[float], float],
    above: Callable[[float], float],
    log_lower: float,
    log_upper: float,
) -> float:
    """Return the scale s with below(lower/s) = above(upper/s); one scale cannot also set both."""
    from scipy.optimize import brentq

    def imbalance(log_scale: float) -> float:
        return below(math.exp(log_lower - log_scale)) - above(math.exp(log_upper - log_scale))

    return math.exp(brentq(imbalance, log_lower - 50, log_upper + 50))
