"""Student-t noise, which discounts outliers."""

from typing import Any

import numpy as np
from scipy import special

from hiergibbs.factor import Factor
from hiergibbs.hyperpriors.local_gamma import GammaMixing
from hiergibbs.noise.gaussian import GaussianNoise
from hiergibbs.noise.likelihood import Likelihood
from hiergibbs.validation import Array, positive_number


class StudentNoise(GaussianNoise):
    """Independent errors with √λ eᵢ / sdᵢ ~ t(df).

    Each datum has a weight wᵢ ~ Gamma(df/2, df/2) that multiplies its precision. The result's
    ``estimate["noise_weight_mean"]`` holds their posterior means: near 1 for ordinary data, and
    near 0 for those that were discounted.

    Parameters
    ----------
    df : float
        The degrees of freedom; smaller values expect more outliers.
    sd, precision, saturation
        As for `GaussianNoise`. `noise_sd` = λ^-½ is the scale of the t distribution.

    Examples
    --------
    >>> model = hg.Model(None, [1.0, 1.2, 9.0, 1.5, 1.6], noise=hg.StudentNoise(df=3))
    """

    def __init__(
        self, df: float = 4.0, sd: Any = None, precision: Any = None, *, saturation: Any = None
    ) -> None:
        super().__init__(sd, precision, saturation=saturation)
        self.df = positive_number(df, "df")
        self.factor = GammaMixing(self.df)

    def __repr__(self) -> str:
        return f"StudentNoise({self.df:g}, precision={self.precision!r})"

    def likelihood(self, y: Array, weights: Array) -> Factor:
        return SaturatedStudent(y, weights, self) if self._saturates(y) else self.factor


def student_scores(errors: Array, df: float) -> Array:
    """Return the normal quantiles that match those of Student-t errors."""
    return -np.sign(errors) * special.ndtri(special.stdtr(df, -np.abs(errors)))


class SaturatedStudent(Likelihood):
    """Student-t errors, of data that saturate."""

    weighs_data = True

    def __init__(self, y: Array, weights: Array, noise: StudentNoise) -> None:
        super().__init__(y, weights, noise.saturation)
        self._t = GammaMixing(noise.df)
        self.stiffness = self._t.stiffness

    def data_weights(self, residuals: Array, precision: float) -> Array:
        return np.where(self.measured, self._t.curvature(residuals, precision) / precision, 1.0)

    def draw(self, signal: Array, sd: Array, rng: np.random.Generator) -> Array:
        return signal + sd * self._t.simulate(rng, signal.shape)

    def _scores(self, signal: Array, sd: Array, rng: np.random.Generator) -> Array:
        return student_scores(self.standardised(signal, sd), self._t.df)

    def _log_densities(self, signal: Array, sd: Array) -> Array:
        return self._t.log_density((self.y - signal) / sd) - np.log(sd)

    def _log_survivals(self, signal: Array, sd: Array) -> Array:
        return np.log(special.stdtr(self._t.df, (signal - self.saturation) / sd))

    def _gradient(self, residuals: Array, precision: float) -> float:
        residuals[self.censored] = 0
        return self._t.gradient(residuals, precision)
