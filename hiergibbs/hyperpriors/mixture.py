"""A weighted mixture of hyperpriors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hiergibbs.hyperpriors.arguments import as_precision
from hiergibbs.hyperpriors.base import Hyperprior, Move, log_likelihood
from hiergibbs.hyperpriors.gamma import Gamma, GammaOnPrecision
from hiergibbs.hyperpriors.logarithmic import LogNormal
from hiergibbs.validation import Array, real_array


@dataclass(frozen=True, init=False, repr=False)
class Mixture(Hyperprior):
    """The prior p(τ) = Σₖ weightsₖ · pₖ(τ), for rival opinions on one precision.

    Parameters
    ----------
    components : sequence of hyperpriors or frozen SciPy distributions
    weights : sequence of positive numbers, optional
        Scaled to sum to one; equal by default.

    Examples
    --------
    >>> either = hg.Mixture([hg.HalfNormal(0.1), hg.HalfCauchy(10)], weights=[0.9, 0.1])
    """

    parts: tuple[Hyperprior, ...]
    weights: tuple[float, ...]

    def __init__(self, components: Sequence[Any], weights: Sequence[float] | None = None) -> None:
        if not isinstance(components, Sequence) or not components:
            raise ValueError(f"components must be a list of hyperpriors; got {components!r}")
        parts = tuple(as_precision(part, "a Mixture's component") for part in components)
        for part in parts:
            if not isinstance(part, Hyperprior) or not part.is_proper:
                raise ValueError(f"a Mixture's components must be proper hyperpriors; got {part!r}")
        given = real_array(np.ones(len(parts)) if weights is None else weights, "weights")
        if given.shape != (len(parts),) or (given <= 0).any():
            raise ValueError(f"weights must be {len(parts)} positive numbers; got {weights!r}")
        object.__setattr__(self, "parts", parts)
        object.__setattr__(self, "weights", tuple((given / given.sum()).tolist()))

    def __repr__(self) -> str:
        return f"Mixture({list(self.parts)!r}, weights={list(self.weights)!r})"

    @classmethod
    def from_range(
        cls, lower: float, upper: float, probability: float = 0.95, *, on: str = "precision"
    ) -> Self:
        """Return an even mixture of the Gamma and the LogNormal with this central interval."""
        gamma = Gamma.from_range(lower, upper, probability, on=on)
        return cls([gamma, LogNormal.from_range(lower, upper, probability, on=on)])

    def posterior_weights(self, precisions: Any) -> Array:
        """Return each component's posterior probability, from posterior draws of the precision.

        It is the mean over the draws of weightsₖ · pₖ(τ) / p(τ).
        """
        draws = real_array(precisions, "precisions").ravel()
        if not draws.size or (draws <= 0).any():
            raise ValueError("precisions must be posterior draws of the precision, all positive")
        joint = self._log_joint(np.log(draws))
        return np.exp(joint - np.logaddexp.reduce(joint)).mean(axis=1)

    def _log_joint(self, log_precision: Array) -> Array:
        pairs = zip(self.weights, self.parts, strict=True)
        return np.array([math.log(w) + part.log_density(log_precision) for w, part in pairs])

    def log_density(self, log_precision: Array) -> Array:
        return np.logaddexp.reduce(self._log_joint(log_precision))

    @property
    def log_centre(self) -> float:
        return self.parts[int(np.argmax(self.weights))].log_centre

    @property
    def log_support(self) -> tuple[float, float]:
        lows, highs = zip(*(part.log_support for part in self.parts), strict=True)
        return min(lows), max(highs)

    @property
    def components(self) -> list[tuple[float, Hyperprior]]:
        return [
            (weight * inner_weight, inner)
            for weight, part in zip(self.weights, self.parts, strict=True)
            for inner_weight, inner in part.components
        ]

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        labels = rng.choice(len(self.parts), size=count, p=self.weights)
        draws = np.empty(count)
        for label, part in enumerate(self.parts):
            draws[labels == label] = part.draw(rng, int(np.sum(labels == label)))
        return draws

    def update(
        self, precision: float, rank: float, energy: float, rng: np.random.Generator
    ) -> float:
        gammas = [part for part in self.parts if isinstance(part, GammaOnPrecision)]
        if len(gammas) == len(self.parts):
            log_odds = np.log(self.weights) + [part.log_marginal(rank, energy) for part in gammas]
            chosen = gammas[int(np.argmax(log_odds + rng.gumbel(size=len(gammas))))]
            return chosen.update(precision, rank, energy, rng)
        return super().update(precision, rank, energy, rng)

    def _moves(self) -> list[Move]:
        return [self._propose_from_prior, *super()._moves()]

    def _propose_from_prior(
        self, position: float, rank: float, energy: float, rng: np.random.Generator
    ) -> float:
        """Cross the gaps between components, which a slice cannot."""
        proposal = float(self.draw(rng, 1)[0])
        level = log_likelihood(position, rank, energy) - rng.standard_exponential()
        return proposal if log_likelihood(proposal, rank, energy) > level else position
