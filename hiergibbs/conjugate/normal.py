"""Conjugate priors of a normal mean, with the precision known or unknown."""

from typing import Any, Self

import numpy as np
from scipy import stats

from hiergibbs.conjugate.family import Family, positive, scalar_data
from hiergibbs.conjugate.updates import log_gamma_integral, normal_precision_update
from hiergibbs.validation import Array, number, positive_number


def _pool(loc: float, weight: float, values: Array, weights: Array) -> tuple[float, float, float]:
    """Return the weighted mean of `loc` and `values`, their weight and their sum of squares."""
    total = weight + weights.sum()
    centre = (weight * loc + weights @ values) / total if values.size else loc
    # About the new centre, so that a large offset does not cancel.
    energy = weight * (loc - centre) ** 2 + weights @ (values - centre) ** 2
    return float(centre), float(total), float(energy)


class Normal(Family):
    """The mean μ ~ N(mean, sd²) of data y ~ N(μ, noise_sd²).

    Precisions add, and the posterior mean is the precision-weighted mean.

    Parameters
    ----------
    mean, sd : float
        Kept as the attributes `loc` and `sd`. `sd=inf` is the improper flat prior.
    noise_sd : float or array_like
        One number, or one for each datum; give it here or to each method.

    Examples
    --------
    >>> print(hg.conjugate.Normal(0, 1, noise_sd=1).update([2, 4]).mean().round(2))
    2.0
    """

    _shown = ("loc", "sd")

    def __init__(self, mean: float, sd: float, noise_sd: Any = None):
        self.loc = number(mean, "mean")
        self.sd = np.inf if np.array_equal(sd, np.inf) else positive_number(sd, "sd")
        self._known = {"noise_sd": None if noise_sd is None else positive(noise_sd, "noise_sd")}

    @property
    def is_proper(self) -> bool:
        return self.sd < np.inf

    @staticmethod
    def _noise(noise_sd: Any) -> Array:
        if noise_sd is None:
            raise ValueError("noise_sd is needed; where it is unknown, use NormalGamma")
        return positive(noise_sd, "noise_sd")

    def _observe(self, data: Any, noise_sd: Any) -> tuple[Self, float]:
        values, noise = scalar_data(data, noise_sd=self._noise(noise_sd))
        loc, precision, energy = _pool(self.loc, self.sd**-2, values, noise**-2)
        sd = precision**-0.5 if precision else np.inf
        shrinkage = np.log(sd / self.sd) if self.is_proper else np.nan
        constant = -np.log(np.sqrt(2 * np.pi) * noise).sum()
        return self._with(loc=loc, sd=sd), constant + shrinkage - energy / 2

    def _predictive(self, noise_sd: Any) -> Any:
        return stats.norm(self.loc, np.hypot(self.sd, self._noise(noise_sd)))

    def _distribution(self) -> Any:
        return stats.norm(self.loc, self.sd)


class NormalGamma(Family):
    """The mean and precision of data y ~ N(μ, 1/τ).

    τ ~ Gamma(shape, rate) and μ | τ ~ N(mean, 1/(count · τ)); the predictive is Student's t.
    `mean()` is that of (μ, τ). `distribution` is SciPy's `normal_inverse_gamma`, which describes
    (μ, 1/τ); `marginal("mean")` and `marginal("precision")` describe one of μ and τ.

    Parameters
    ----------
    mean : float
        Kept as the attribute `loc`.
    count, shape, rate : float
        Improper unless all are positive. `NormalGamma(0, 0, -0.5, 0)` is the prior 1/τ.

    Examples
    --------
    >>> hg.conjugate.NormalGamma(0, 0, -0.5, 0).update([1, 3, 5]).mean().round(2)
    array([3.  , 0.25])
    """

    _shown = ("loc", "count", "shape", "rate")

    def __init__(self, mean: float, count: float, shape: float, rate: float):
        self.loc, self.count = number(mean, "mean"), number(count, "count", 0)
        self.shape, self.rate = number(shape, "shape", -0.5), number(rate, "rate", 0)

    @property
    def is_proper(self) -> bool:
        return min(self.count, self.shape, self.rate) > 0

    def marginal(self, name: str) -> Any:
        """Return the SciPy distribution of the "mean" or the "precision"."""
        self._require_proper("marginal")
        if name == "precision":
            return stats.gamma(self.shape, scale=1 / self.rate)
        if name == "mean":
            return self._student(1 / self.count)
        raise ValueError(f"name must be 'mean' or 'precision'; got {name!r}")

    def _student(self, spread: float) -> Any:
        return stats.t(2 * self.shape, self.loc, np.sqrt(spread * self.rate / self.shape))

    def _observe(self, data: Any) -> tuple[Self, float]:
        (values,) = scalar_data(data)
        loc, count, energy = _pool(self.loc, self.count, values, np.ones_like(values))
        shape, rate = normal_precision_update(self.shape, self.rate, values.size, energy)
        after = self._with(loc=loc, count=count, shape=shape, rate=rate)
        if not self.is_proper:
            return after, np.nan
        change = log_gamma_integral(shape, rate) - log_gamma_integral(self.shape, self.rate)
        return after, change + 0.5 * (np.log(self.count / count) - values.size * np.log(2 * np.pi))

    def _predictive(self) -> Any:
        return self._student(1 + 1 / self.count)

    def _mean(self) -> Array:
        return np.array([self.loc, self.shape / self.rate])

    def _distribution(self) -> Any:
        return stats.normal_inverse_gamma(self.loc, self.count, self.shape, self.rate)
