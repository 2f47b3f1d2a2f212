"""Beyond the last generalised eigenvalue of (H, L), where everything is a short series.

Let Q₁ = H + γ₁L, and let N be Q₁⁻¹ times the term that fades on this side: γ₁L as γ → 0, H as
γ → ∞. Its eigenvalues are 1 on the other term's null space, and small elsewhere: their sum is the
excess of the slope of g over its limit. With t = exp(-|log γ/γ₁|), Q is a multiple of
Q₁(I - (1 - t)N), so three values give any smooth function of t, and one factor gives all draws.
"""

from dataclasses import dataclass

import numpy as np

from hiergibbs.solvers.base import SCAN_STEP
from hiergibbs.validation import Array

# A plateau starts where the slope of g over one scan step is this close to its limit. The small
# eigenvalues then sum to less than a third of it, and the series below are good to 1e-6.
SLOPE_TOLERANCE = 4e-3
SERIES_DEGREE = 6


@dataclass(frozen=True)
class Plateau:
    """All of log γ past `edge`."""

    edge: float
    side: int  # -1 towards γ = 0, +1 towards γ = ∞
    slope: int  # the limit of dg / d log γ
    nullity: int  # of the term that remains

    @property
    def support(self) -> Array:
        """The values of log γ from which to extrapolate."""
        return self.edge - self.side * SCAN_STEP * np.arange(3)

    def covers(self, log_ratio: Array) -> np.ndarray:
        """Return where the series apply."""
        return self.side * (log_ratio - self.edge) > 0

    def fading(self, log_ratio: Array | float) -> Array:
        """Return t, which is 1 at the edge and falls to 0."""
        return np.exp(-self.side * (np.asarray(log_ratio) - self.edge))

    def extrapolate(self, log_ratio: Array | float, values: Array) -> Array:
        """Continue the rows of `values`, one for each point of the support, as quadratics in t."""
        t, (first, second, third) = self.fading(log_ratio), self.fading(self.support)
        slopes = (
            (values[1] - values[0]) / (second - first),
            (values[2] - values[1]) / (third - second),
        )
        bend = (slopes[1] - slopes[0]) / (third - first)
        return values[0] + (t - first) * (slopes[0] + (t - second) * bend)

    def variances(self, log_ratio: float, values: Array) -> Array:
        """Continue variances, which go as 1/γ in the directions that only the prior holds."""
        only_prior = self.nullity > 0 if self.side < 0 else self.nullity == 0
        scaled = values * np.exp(only_prior * (self.support[:, None] - self.edge))
        result = self.extrapolate(log_ratio, scaled) * np.exp(only_prior * (self.edge - log_ratio))
        # No variance rises with γ, or falls faster than 1/γ.
        return np.clip(result, *np.sort([values[0], values[0] * np.exp(self.edge - log_ratio)], 0))

    def spread(self, log_ratio: Array, m: Array) -> Array:
        """Return a polynomial that equals (1 + εm)^-½ on the spectrum of M = Q₁⁻¹γ₁L."""
        # Far out, the prior's spread over unseen directions would overflow.
        t, n = np.maximum(self.fading(log_ratio), 1e-300), self._fading_share(m)

        def series(share: Array | float) -> Array:
            return 1 + (1 - t) * share / 2 + 3 / 8 * ((1 - t) * share) ** 2

        root = series(n) + (self.nullity > 0) * (t**-0.5 - series(1)) * n**SERIES_DEGREE
        return root * np.sqrt(t) if self.side > 0 else root

    def shift(self, log_ratio: Array, m: Array) -> Array:
        """Return a polynomial that equals -ε / (1 + εm) on the directions that both terms see."""
        gone, n = 1 - self.fading(log_ratio), self._fading_share(m)
        return -self.side * gone * sum((gone * n) ** k for k in range(SERIES_DEGREE + 1))

    def _fading_share(self, m: Array) -> Array:
        return 1 - m if self.side > 0 else m
