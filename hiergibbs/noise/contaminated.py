"""Normal errors whose variance may grow with the signal, and among which may be outliers."""

import math
from typing import Any

import numpy as np
from scipy import ndimage, special, stats

from hiergibbs.errors import DegenerateDataError
from hiergibbs.hyperpriors import HalfCauchy
from hiergibbs.linalg.compiling import kernel
from hiergibbs.noise.likelihood import Likelihood
from hiergibbs.operators.parameter import as_parameter
from hiergibbs.validation import Array

# Where the relative variance bends away from zero. At zero the likelihood would have no bound.
KNEE = 0.05
_GROSS = 10.0  # a spike, in standard deviations of the data
_SHARE = stats.beta(1, 20)


class Contaminated(Likelihood):
    """y ~ (1 - π) · N(Ax, sd² · (1 + γ · (Ax - mean y))) + π · Cauchy, with growth γ and share π.

    The Cauchy density spans the data and ignores Ax, so that an outlier pulls on nothing (Box and
    Tiao 1968; Hogg, Bovy and Lang 2010).
    """

    def __init__(
        self, y: Array, weights: Array, saturation: float | None, growth: Any, outliers: Any
    ) -> None:
        super().__init__(y, weights, saturation)
        self.weighs_data = outliers is not False
        typical = _median_filtered(y) if self.weighs_data else self.y
        self.level, self.width = level_and_width(typical[self.seen])
        excess = self.seen * (self.y - typical)
        self.spikes = np.where(np.abs(excess) > _GROSS * self.width, excess, 0.0)
        if self.width == 0 and (growth is True or self.weighs_data):
            raise DegenerateDataError("growth and outliers take a scale from y, which is constant")
        if growth is True:
            growth = as_parameter(HalfCauchy(1 / self.width), "growth")
        self._add("growth", growth or 0.0, 0.0)
        share = as_parameter(_SHARE, "outliers") if outliers is True else outliers
        self._add("outlier_share", share or 0.0, 0.01)
        self._offsets = (self.y - self.level) / (self.width or 1.0)
        self._broad = 1 / (math.pi * (self.width or 1.0) * (1 + self._offsets**2))
        columns = self.measured, self._offsets, self.bars, self._broad * self.bars
        self._columns = np.array(columns, np.float32)

    def spread(self, signal: Array, sd: Array) -> Array:
        return sd * np.sqrt(self._variances(signal)) if self.values["growth"] else sd

    def log_volume(self, residuals: Array) -> float:
        return float(np.log(self._variances(self.signal(residuals))).mean(where=self.seen))

    def data_weights(self, residuals: Array, precision: float) -> Array:
        return 1 - self._outlier_probabilities(self.signal(residuals), self.bars * precision**-0.5)

    def _outlier_probabilities(self, signal: Array, sd: Array) -> Array:
        broad = np.where(self.measured, self._broad, self._broad_survival())
        return self.values["outlier_share"] * broad * np.exp(-self.log_likelihoods(signal, sd))

    def scores(self, signal: Array, sd: Array, rng: np.random.Generator) -> Array:
        scores = Likelihood.scores(self.at({"outlier_share": 0.0}), signal, sd, rng)
        if self.weighs_data:
            stray = rng.random(len(sd)) < self._outlier_probabilities(signal, sd)
            scores[stray] = rng.standard_normal(stray.sum())
        return scores

    def draw(self, signal: Array, sd: Array, rng: np.random.Generator) -> Array:
        y = rng.normal(signal, self.spread(signal, sd))
        stray = rng.random(len(y)) < self.values["outlier_share"]
        y[stray] = self.level + self.width * rng.standard_cauchy(stray.sum())
        return y

    def _variances(self, signal: Array) -> Array:
        if not self.values["growth"]:
            return np.ones(len(signal))
        line = 1 + self.values["growth"] * (signal - self.level)
        larger = (np.abs(line) + np.sqrt(line**2 + 4 * KNEE**2)) / 2
        return np.where(line > 0, larger, KNEE**2 / larger)

    def _log_densities(self, signal: Array, sd: Array) -> Array:
        spread, share = self.spread(signal, sd), self.values["outlier_share"]
        exponents = np.square((self.y - signal) / spread) / -2
        heights = (1 - share) / math.sqrt(2 * math.pi) / spread
        if not share:
            return exponents + np.log(heights)
        return np.log(heights * np.exp(np.maximum(exponents, -200)) + share * self._broad)

    def _broad_survival(self) -> float:
        return math.atan2(self.width, self.saturation - self.level) / math.pi

    def _log_survivals(self, signal: Array, sd: Array) -> Array:
        excess = (signal - self.saturation) / self.spread(signal, sd)
        if not (share := self.values["outlier_share"]):
            return special.log_ndtr(excess)
        return np.log((1 - share) * special.ndtr(excess) + share * self._broad_survival())

    def _gradient(self, residuals: Array, precision: float) -> float:
        growth, share = self.values["growth"], self.values["outlier_share"]
        odds = share / (1 - share) * math.sqrt(2 * math.pi / precision)
        return _slopes(residuals, *self._columns, precision**0.5, growth, self.width, odds)


def _median_filtered(y: Array) -> Array:
    """Return the flat data without isolated spikes, unless they hold nothing else."""
    whole = np.where(np.isnan(y), np.nanmedian(y), y)
    smooth = ndimage.median_filter(whole, 3, mode="mirror")
    return (smooth if np.ptp(smooth[~np.isnan(y)]) else whole).ravel()


def level_and_width(values: Array) -> tuple[float, float]:
    """Return the mean and the standard deviation."""
    return float(values.mean()), float(values.std())


@kernel
def _slopes(
    residuals: Array,
    used: Array,
    offsets: Array,
    bars: Array,
    broad: Array,
    scale: float,
    growth: float,
    width: float,
    odds: float,
) -> float:
    real = residuals.dtype.type
    one, half, knee, total = real(1), real(0.5), real(KNEE if growth else 0), 0.0
    root, rate, tilt, ratio = real(scale), real(growth), real(growth * width), real(odds)
    farthest = real(160)
    for i in range(len(residuals)):
        r = residuals[i]
        middle = half * (one + tilt * offsets[i] + rate * bars[i] * r)
        radius = np.sqrt(middle * middle + knee * knee)
        variance = radius + middle if middle > 0 else knee * knee / (radius - middle)
        rise = half * rate * bars[i] * variance / radius
        square = (root * r) ** 2 / variance
        is_stray = (square > farthest) & (ratio > 0)
        r, square = (real(0), one) if is_stray else (r, square)
        # exp(square/2) by squaring, which vectorises.
        t = min(square, farthest) * real(1 / 512)
        power = one + t * (one + t * (half + t * real(1 / 6)))
        for _ in range(8):
            power *= power
        inlier = used[i] / (one + ratio * broad[i] * np.sqrt(variance) * power)
        residuals[i] = inlier * (root * (root * r) + half * rise * (one - square)) / variance
        total += half * (inlier * (square - one) + used[i])
    return total
