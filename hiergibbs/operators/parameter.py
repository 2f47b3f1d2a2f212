"""Unknown parameters, each moved along a coordinate u that has no bounds to speak of."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hiergibbs.hyperpriors import Hyperprior, as_positive_parameter
from hiergibbs.hyperpriors.distribution import refuse_discrete
from hiergibbs.validation import Array, real_array

_FARTHEST = 200.0


class Parameter(ABC):
    """The prior of one real parameter θ = value(u)."""

    @abstractmethod
    def value(self, position: Array) -> Array:
        """Return θ."""

    @abstractmethod
    def position(self, value: Any) -> Array:
        """Return u."""

    @abstractmethod
    def log_density(self, position: Array) -> Array:
        """Return the normalised log density of u."""

    @abstractmethod
    def log_density_of_value(self, value: Array) -> Array:
        """Return the normalised log density of θ."""

    @abstractmethod
    def quantiles(self, probabilities: Array) -> Array:
        """Return quantiles of u, to place a search."""

    @property
    def support(self) -> tuple[float, float]:
        """The interval of u outside which the density is zero."""
        return -np.inf, np.inf

    @property
    @abstractmethod
    def centre(self) -> float:
        """A value of u in the bulk of the prior."""


@dataclass(frozen=True)
class PositiveParameter(Parameter):
    """θ = exp(u) under a hyperprior family."""

    prior: Hyperprior

    def value(self, position: Array) -> Array:
        return np.exp(position)

    def position(self, value: Any) -> Array:
        return np.log(value)

    def log_density(self, position: Array) -> Array:
        return self.prior.log_density(position)

    def log_density_of_value(self, value: Array) -> Array:
        return self.prior.log_density(np.log(value)) - np.log(value)

    def quantiles(self, probabilities: Array) -> Array:
        # Draws show where the density lies; its sum reaches further into the tails than they do.
        draws = np.clip(self.prior.draw(np.random.default_rng(0), 256), -_FARTHEST, _FARTHEST)
        low, high, room = draws.min(), draws.max(), np.ptp(draws)
        edges = np.linspace(
            max(low - room, self.support[0]), min(high + room, self.support[1]), 4097
        )
        with np.errstate(over="ignore"):
            levels = self.prior.log_density((edges[1:] + edges[:-1]) / 2)
        return np.interp(probabilities, np.r_[0, np.cumsum(special.softmax(levels))], edges)

    @property
    def support(self) -> tuple[float, float]:
        return self.prior.log_support

    @property
    def centre(self) -> float:
        return self.prior.log_centre


class SignedParameter(Parameter):
    """θ = median + spread · sinh(u) under a SciPy distribution, which tames heavy tails."""

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution
        lower, self._median, upper = self._inverse(special.ndtr(np.array([-1.0, 0.0, 1.0])))
        self._spread = (upper - lower) / 2

    def __repr__(self) -> str:
        return f"SignedParameter(median={self._median:g}, spread={self._spread:g})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SignedParameter) and other.distribution is self.distribution

    def _inverse(self, probabilities: Array) -> Array:
        return (getattr(self.distribution, "ppf", None) or self.distribution.icdf)(probabilities)

    def position(self, value: Any) -> Array:
        return np.arcsinh((np.asarray(value, dtype=float) - self._median) / self._spread)

    def value(self, position: Array) -> Array:
        return self._median + self._spread * np.sinh(position)

    def log_density(self, position: Array) -> Array:
        log_slope = np.logaddexp(position, -position) + math.log(self._spread / 2)
        return self.log_density_of_value(self.value(position)) + log_slope

    def log_density_of_value(self, value: Array) -> Array:
        return self.distribution.logpdf(value)

    def quantiles(self, probabilities: Array) -> Array:
        return self.position(self._inverse(probabilities))

    @property
    def support(self) -> tuple[float, float]:
        lower, upper = self.position(self.distribution.support())
        return float(lower), float(upper)

    @property
    def centre(self) -> float:
        return 0.0


def as_parameter(value: Any, name: str) -> float | Parameter:
    """Return a fixed number, or the prior of an unknown one."""
    if isinstance(value, Parameter):
        return value
    refuse_discrete(value, name)
    if hasattr(value, "logpdf") and hasattr(value, "support"):
        try:
            is_signed = bool(value.support()[0] < 0)
        except (TypeError, ValueError):  # not one frozen distribution; reported below
            is_signed = False
        if is_signed:
            return SignedParameter(value)
    elif not isinstance(value, Hyperprior) and not hasattr(value, "support"):
        number = real_array(value, name)
        if number.ndim:
            raise ValueError(f"{name} must be a number or a prior on one; got {value!r}")
        return float(number)
    prior = as_positive_parameter(value, name)
    assert isinstance(prior, Hyperprior)
    return PositiveParameter(prior)


def value_of(parameter: float | Parameter, given: float | None) -> float:
    """Return the fixed value, else the given one, else the one at the prior's centre."""
    if not isinstance(parameter, Parameter):
        return parameter
    return float(parameter.value(np.array(parameter.centre)) if given is None else given)
