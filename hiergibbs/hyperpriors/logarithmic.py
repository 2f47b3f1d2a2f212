"""Priors that are normal or flat in the logarithm of the precision."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from hiergibbs.hyperpriors.base import PositiveFamily, centre_of, log_range, tail_of
from hiergibbs.hyperpriors.conditionals import draw_generalised_inverse_gaussian
from hiergibbs.validation import Array, number


@dataclass(frozen=True)
class LogNormal(PositiveFamily):
    """A log-normal prior on the precision: log τ ~ N(mu, sigma²).

    Parameters
    ----------
    mu, sigma : float

    Examples
    --------
    >>> noise = hg.GaussianNoise(precision=hg.LogNormal(np.log(100), 1))  # σ is about 0.1
    """

    mu: float
    sigma: float

    def __post_init__(self) -> None:
        self._store_positive("sigma")
        object.__setattr__(self, "mu", number(self.mu, "LogNormal's mu"))

    @classmethod
    def from_range(
        cls, lower: float, upper: float, probability: float = 0.95, *, on: str = "precision"
    ) -> Self:
        """Return the prior with this central interval of the "precision", "variance" or "sd"."""
        low, high = log_range(lower, upper, on, "precision")
        return cls((low + high) / 2, (low - high) / 2 / NormalDist().inv_cdf(tail_of(probability)))

    def log_density(self, log_precision: Array) -> Array:
        standard = (log_precision - self.mu) / self.sigma
        return -(standard**2) / 2 - math.log(self.sigma * math.sqrt(2 * math.pi))

    @property
    def log_centre(self) -> float:
        return self.mu

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return rng.normal(self.mu, self.sigma, count)


class FlatInLogarithm(PositiveFamily):
    """p(τ) ∝ 1/τ between two bounds, of which the lower may be 0 and the upper infinite."""

    lower: float
    upper: float

    def __post_init__(self) -> None:
        self._store_bounds()
        if not self.lower < self.upper:
            raise ValueError(f"lower must be below upper; got {self!r}")

    def _store_bounds(self) -> None:
        self._store_positive("lower", "upper")

    @classmethod
    def from_range(
        cls, lower: float, upper: float, probability: float = 0.95, *, on: str = "precision"
    ) -> Self:
        """Return the prior with this central interval of the "precision", "variance" or "sd"."""
        low, high = log_range(lower, upper, on, "precision")
        margin = (high - low) * tail_of(probability) / probability
        return cls(math.exp(low - margin), math.exp(high + margin))  # type: ignore[call-arg]

    @property
    def log_support(self) -> tuple[float, float]:
        return math.log(self.lower) if self.lower else -math.inf, math.log(self.upper)

    @property
    def is_proper(self) -> bool:
        return self.lower > 0 and self.upper < math.inf

    @property
    def log_centre(self) -> float:
        return centre_of(*self.log_support)

    def log_density(self, log_precision: Array) -> Array:
        low, high = self.log_support
        height = -math.log(high - low) if self.is_proper else 0.0
        return np.where((log_precision >= low) & (log_precision <= high), height, -np.inf)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        if not self.is_proper:
            raise ValueError(f"{self!r} is improper, so it has no draws; give it both bounds")
        return rng.uniform(*self.log_support, count)

    def update(
        self, precision: float, rank: float, energy: float, rng: np.random.Generator
    ) -> float:
        return draw_generalised_inverse_gaussian(rank / 2, energy / 2, 0.0, rng, self.log_support)


@dataclass(frozen=True)
class LogUniform(FlatInLogarithm):
    """A prior on the precision with log τ uniform between log(lower) and log(upper).

    Parameters
    ----------
    lower, upper : float

    Examples
    --------
    >>> noise = hg.GaussianNoise(precision=hg.LogUniform(1, 1e4))  # σ from 0.01 to 1
    """

    lower: float
    upper: float


@dataclass(frozen=True)
class Jeffreys(FlatInLogarithm):
    """The scale-invariant prior p(τ) ∝ 1/τ, optionally between bounds on the precision.

    Parameters
    ----------
    lower, upper : float
        Without `upper` the posterior is proper only for the noise, and only with more data than
        unknowns. Without both there is no evidence, and there are no prior draws.

    Examples
    --------
    >>> noise = hg.GaussianNoise(precision=hg.Jeffreys(upper=1e6))  # σ ≥ 0.001
    """

    lower: float = 0.0
    upper: float = math.inf

    def _store_bounds(self) -> None:
        for name, unbounded in (("lower", 0.0), ("upper", math.inf)):
            value = getattr(self, name)
            if value is None or np.array_equal(value, unbounded):
                object.__setattr__(self, name, unbounded)
            else:
                self._store_positive(name)
