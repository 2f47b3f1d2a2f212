"""What samplers and quadrature need from a prior on a precision."""

from abc import ABC, abstractmethod

import numpy as np

from hiergibbs.validation import Array


class Hyperprior(ABC):
    """A distribution of a precision τ, handled through u = log τ."""

    @abstractmethod
    def log_density(self, log_precision: Array) -> Array:
        """Return the normalised log density of u (Jacobian included), -inf off the support."""

    @property
    @abstractmethod
    def log_centre(self) -> float:
        """A value of u in the bulk of the distribution, where a search should look."""

    @property
    def log_support(self) -> tuple[float, float]:
        """The closed interval of u outside which the density is zero."""
        return -np.inf, np.inf

    @property
    def components(self) -> list[tuple[float, "Hyperprior"]]:
        """The weights and parts of a mixture; quadrature treats each part apart."""
        return [(1.0, self)]

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Return `count` draws of u."""

    @abstractmethod
    def update(
        self, precision: float, rank: float, energy: float, rng: np.random.Generator
    ) -> float:
        """Move τ, leaving p(τ) · τ^(rank/2) · exp(-τ · energy/2) invariant."""


# A number fixes a precision; a hyperprior makes it unknown.
Precision = float | Hyperprior
