"""A model's data sets in their own units, beside the whitened terms that stand for them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from hiergibbs.model import Model
from hiergibbs.noise.gaussian import GaussianNoise, Weighting
from hiergibbs.system import System, Term
from hiergibbs.validation import Array


@dataclass(frozen=True, eq=False)
class DataSet:
    """One data set. Vectors run along the last axis and are zero where it is missing."""

    name: str
    dims: tuple[str, ...]
    y: Array  # on its grid
    term: str
    weighting: Weighting
    noise: GaussianNoise

    @property
    def df(self) -> float | None:
        """The degrees of freedom of Student noise."""
        return getattr(self.noise, "df", None)

    @property
    def seen(self) -> np.ndarray:
        return self.weighting.weights > 0

    def whiten(self, values: Array) -> Array:
        whitener = self.weighting.whitener
        return values * self.seen if whitener is None else values @ whitener.T

    def unwhiten(self, values: Array) -> Array:
        whitener, seen = self.weighting.whitener, self.seen
        if whitener is None:
            return values * seen
        raw = np.zeros(values.shape)
        block = whitener[np.ix_(seen, seen)]
        raw[..., seen] = linalg.solve_triangular(block, values[..., seen].T, lower=True).T
        return raw

    def signal(self, term: Term, z: Array) -> Array:
        """Return the noise-free data, NaN where missing, for one z or for each row."""
        return self.y.ravel() + self.unwhiten((term.matrix @ z.T).T - term.target)

    def draw_noise(self, precisions: Array, rng: np.random.Generator) -> Array:
        """Return one row of errors for each noise precision."""
        weights = np.where(self.seen, self.weighting.weights, 1.0)
        standard = standard_noise(self.df, (len(precisions), len(weights)), rng)
        return self.unwhiten(standard / np.sqrt(precisions[:, None] * weights))

    def log_likelihood(self, signal: Array, precisions: Array) -> Array:
        """Return log p(yᵢ | x, λ, the other data) for the observed data, a row for each draw."""
        errors = np.where(self.seen, self.y.ravel() - signal, 0.0)
        whitener, weights = self.weighting.whitener, self.weighting.weights[self.seen]
        if whitener is None:
            errors = errors[:, self.seen]
        else:
            weights = np.square(whitener).sum(axis=0)[self.seen]
            errors = (errors @ whitener.T @ whitener)[:, self.seen] / weights
        scaled = precisions[:, None] * weights
        if self.df is None:
            return (np.log(scaled / (2 * np.pi)) - scaled * errors**2) / 2
        power, scaled = (self.df + 1) / 2, scaled / self.df
        constant = math.lgamma(power) - math.lgamma(self.df / 2)
        return constant + np.log(scaled / np.pi) / 2 - power * np.log1p(scaled * errors**2)


def standard_noise(df: float | None, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Return Gaussian errors of unit scale, or Student ones."""
    return rng.standard_normal(shape) if df is None else rng.standard_t(df, shape)


def data_sets(model: Model) -> list[DataSet]:
    """Return the data sets in the order of the system's first terms."""
    noises = model.noise.values() if isinstance(model.noise, dict) else [model.noise]
    found = []
    for (name, (dims, y)), noise, term in zip(
        model.observed.items(), noises, model.system.terms, strict=False
    ):
        missing = np.isnan(y).ravel()
        weighting = noise.weighting(y.shape, missing if missing.any() else None)
        found.append(DataSet(name, dims, y, term.name, weighting, noise))
    return found


def signals(sets: Sequence[DataSet], system: System, z: Array) -> dict[str, Array]:
    """Return the noise-free values of each data set."""
    return {d.name: d.signal(term, z) for d, term in zip(sets, system.terms, strict=False)}
