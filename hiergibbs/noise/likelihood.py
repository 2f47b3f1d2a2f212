"""Factors that hold their data, and may have unknown parameters of their own."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from scipy import special

from hiergibbs.errors import DegenerateDataError
from hiergibbs.factor import Factor
from hiergibbs.operators.parameter import Parameter
from hiergibbs.validation import Array

Rows = np.ndarray | slice
ALL = slice(None)
_NUDGE = 1e-4  # in standard deviations, and in log θ


class Likelihood(Factor):
    """The density of data y given the signal Ax, which the residuals √w·(Ax - y) determine.

    This base takes the errors to be independent, and a datum at or above `saturation` to be
    censored (Tobin 1958). In its methods `sd` is (θw)^-½, and `rows` says which data are meant.
    """

    sets_level = False  # whether it gives `noise_sd` itself, with no precision
    sweeps = 1  # over its parameters in each step

    def __init__(self, y: Array, weights: Array, saturation: float | None = None) -> None:
        self.shape, self.seen = y.shape, weights > 0
        self.count, self.y = int(self.seen.sum()), np.where(self.seen, y.ravel(), 0.0)
        self.bars = np.where(self.seen, weights, 1.0) ** -0.5
        self.saturation = math.inf if saturation is None else saturation
        self.measured = self.seen & (self.y < self.saturation)
        if not self.measured.any():
            raise DegenerateDataError(f"all data are at or above saturation={saturation:g}")
        self.censored = np.flatnonzero(self.seen & ~self.measured)
        self.parameters: dict[str, Parameter] = {}  # the priors of those that are unknown
        self.values: dict[str, float] = {}  # of all; for the unknown ones, where a chain starts
        self.filled = np.zeros(0)

    def at(self, values: Mapping[str, float], filled: Array | None = None) -> Self:
        """Return the factor at other values of its parameters, and of any latent errors."""
        other = copy.copy(self)
        other.values = self.values | dict(values)
        other.filled = self.filled if filled is None else filled
        return other

    def at_positions(self, positions: Array, filled: Array | None = None) -> Self:
        """As `at`, given the coordinate of each unknown parameter."""
        pairs = zip(self.parameters.items(), positions, strict=True)
        return self.at({name: float(prior.value(u)) for (name, prior), u in pairs}, filled)

    def energy_given(self, residuals: Array) -> Callable[[Any, float], float]:
        """Return the energy of these residuals as a function of such a factor and of θ."""
        return lambda factor, precision: factor.energy(residuals, precision)

    def fill(self, residuals: Array, precision: float, rng: np.random.Generator | None) -> Array:
        """Draw the latent residuals given the others; without a generator, return their mean."""
        return self.filled

    def data_weights(self, residuals: Array, precision: float) -> Array:
        """Return how much each datum counts, if the factor `weighs_data`."""
        return np.ones(len(residuals))

    def signal(self, residuals: Array, rows: Rows = ALL) -> Array:
        """Return Ax."""
        return self.y[rows] + self.bars[rows] * residuals[rows]

    def log_likelihoods(self, signal: Array, sd: Array) -> Array:
        """Return log p(yᵢ | Ax, the other data); it has no meaning where yᵢ is missing."""
        values, rows = self._log_densities(signal, sd), self.censored
        if len(rows):
            values[rows] = self._log_survivals(signal[rows], sd[rows])
        return values

    def energy(self, residuals: Array, precision: float) -> float:
        values = self.log_likelihoods(self.signal(residuals), self.bars * precision**-0.5)
        return self.count * math.log(precision) / 2 - float(values.sum(where=self.seen))

    def gradient(self, residuals: Array, precision: float, step: float = 1e-6) -> float:
        if not len(rows := self.censored):
            return self._gradient(residuals, precision)
        signal, sd = self.signal(residuals, rows), self.bars[rows] * precision**-0.5
        slope, nudge = self._gradient(residuals, precision), _NUDGE * self.spread(signal, sd)
        base = self._log_survivals(signal, sd)
        residuals[rows] = (base - self._log_survivals(signal + nudge, sd)) * self.bars[rows] / nudge
        tighter = self._log_survivals(signal, sd * math.exp(-_NUDGE / 2))
        return slope + float((base - tighter).sum()) / _NUDGE + len(rows) / 2

    def curvature(self, residuals: Array, precision: float) -> Array | float:
        return (self.bars / self.spread(self.signal(residuals), self.bars * precision**-0.5)) ** 2

    def stiff_rows(self, matrix: Any, weights: Array) -> tuple[Any, Array]:
        return matrix, weights * self.measured  # most saturated data lie far below the signal

    def spread(self, signal: Array, sd: Array) -> Array:
        """Return the standard deviation of each datum, outliers aside."""
        return sd

    def standardised(self, signal: Array, sd: Array) -> Array:
        """Return errors that have unit variance, outliers aside."""
        return (self.y - signal) / self.spread(signal, sd)

    def scores(self, signal: Array, sd: Array, rng: np.random.Generator) -> Array:
        """Return errors that are independent and standard normal under the model."""
        scores, rows = self._scores(signal, sd, rng), self.censored
        if len(rows):
            tails = self._log_survivals(signal[rows], sd[rows]) - rng.exponential(size=len(rows))
            scores[rows] = -special.ndtri_exp(tails)
        return scores

    def log_volume(self, residuals: Array) -> float:
        """Return the mean log variance at θ = 1, which the data determine better than θ itself."""
        return 0.0

    def draw(self, signal: Array, sd: Array, rng: np.random.Generator) -> Array:
        """Return data, before they saturate. If independent, they may be at any other rows."""
        raise NotImplementedError

    def _scores(self, signal: Array, sd: Array, rng: np.random.Generator) -> Array:
        return self.standardised(signal, sd)

    def _log_densities(self, signal: Array, sd: Array) -> Array:
        """Return the normalised log density of each datum."""
        raise NotImplementedError

    def _log_survivals(self, signal: Array, sd: Array) -> Array:
        """Return the log probability of saturating."""
        raise NotImplementedError

    def _gradient(self, residuals: Array, precision: float) -> float:
        """As `gradient`, for the `measured` data; the slope in each other residual is zero."""
        raise NotImplementedError

    def _add(self, name: str, given: float | Parameter, guess: float) -> None:
        """Declare a parameter. If unknown, it starts as near the guess as its prior allows."""
        if isinstance(given, Parameter):
            self.parameters[name] = given
            given = float(np.clip(guess, *given.value(given.quantiles(np.array([0.01, 0.99])))))
        self.values[name] = given
