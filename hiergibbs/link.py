"""The map from a latent field to a nonnegative x, under which a prior expects zeros."""

from dataclasses import dataclass

import numpy as np

from hiergibbs.validation import Array

# Where the data cannot see an entry of x, the prior alone must hold it at zero. Under the square,
# the long lifetimes of a decay take about one standard deviation from a free background.
SPARSE_POWER = 6


@dataclass(frozen=True)
class Link:
    """x = (s/p)·(u/s)^p on the first `size` entries, where p is even and s gives u the unit of x.

    It gives a prior on u a spike at x = 0. Under the square, counts tell about as much about u
    everywhere.
    """

    size: int
    scale: float
    power: int = 2

    def __call__(self, latent: Array) -> tuple[Array, Array]:
        """Return z, and the slope of x in u."""
        slopes, values = latent[: self.size] * (1 / self.scale), latent.copy()
        if self.power > 2:
            slopes *= np.square(slopes) ** (self.power // 2 - 1)
        values[: self.size] *= slopes / self.power
        return values, slopes

    def inverse(self, values: Array) -> Array:
        """Return the latent values with u > 0, raising x that is all but zero."""
        latent, ratios = values.copy(), np.maximum(values[: self.size] / self.scale, 1e-3)
        latent[: self.size] = self.scale * (self.power * ratios) ** (1 / self.power)
        return latent
