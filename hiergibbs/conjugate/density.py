"""A SciPy distribution from any log density on an interval, whatever its scale."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats
from scipy.optimize import elementwise

from hiergibbs.validation import Array

NODES, WEIGHTS = special.roots_legendre(8)
# The most that the density of u may be at the last representable points of a proper distribution.
END_DENSITY = 1e-6


@dataclass(frozen=True)
class Interval:
    """An interval of x, and a coordinate u on the whole line in which power laws are straight."""

    lower: float
    upper: float
    centre: float = 0.0  # these two place the coordinate if both ends are infinite
    scale: float = 1.0

    @classmethod
    def of(cls, support: Any) -> "Interval":
        """Check a user's pair of bounds."""
        try:
            lower, upper = map(float, support)
        except (TypeError, ValueError):
            lower = upper = np.nan
        if not lower < upper:
            raise ValueError(f"support must be (lower, upper) with lower < upper; got {support!r}")
        return cls(lower, upper)

    @property
    def limits(self) -> tuple[float, float]:
        """The range of u over which x is finite and differs from the bounds."""
        ends = [
            end + side * max(4 * np.spacing(abs(end)), 1e-150)
            if np.isfinite(end)
            else -side * 1e150
            for end, side in ((self.lower, 1), (self.upper, -1))
        ]
        low, high = self.to_line(np.array(ends))
        return low, high

    def to_line(self, x: Array) -> Array:
        """Return u."""
        if np.isinf(self.lower) and np.isinf(self.upper):
            return np.arcsinh((x - self.centre) / self.scale)
        with np.errstate(divide="ignore"):
            above = np.log(x - self.lower) if np.isfinite(self.lower) else 0.0
            return np.asarray(above - (np.log(self.upper - x) if np.isfinite(self.upper) else 0.0))

    def from_line(self, u: Array) -> tuple[Array, Array]:
        """Return x and log dx/du."""
        if np.isinf(self.lower) and np.isinf(self.upper):
            return self.centre + self.scale * np.sinh(u), np.log(self.scale * np.cosh(u))
        if np.isinf(self.upper):
            return self.lower + np.exp(u), u
        if np.isinf(self.lower):
            return self.upper - np.exp(-u), -u
        width = self.upper - self.lower
        gap = width * special.expit(-np.abs(u))
        slope = np.log(width) + special.log_expit(u) + special.log_expit(-u)
        return np.where(u < 0, self.lower + gap, self.upper - gap), slope

    def rule(self, left: Array, right: Array) -> tuple[Array, Array]:
        """Return Gauss-Legendre nodes in x and log weights, along a last axis, for cells of u."""
        half = (right - left)[..., None] / 2
        x, log_slope = self.from_line(left[..., None] + half * (1 + NODES))
        with np.errstate(divide="ignore"):
            return x, log_slope + np.log(half * WEIGHTS)

    def log_mass(self, log_density: Callable[[Array], Array], left: Array, right: Array) -> Array:
        """Return the logarithm of the integral over each cell of u."""
        x, log_weights = self.rule(left, right)
        return np.logaddexp.reduce(log_density(x) + log_weights, axis=-1)

    def refine(self, log_density: Callable[[Array], Array], edges: Array) -> Array:
        """Halve cells of u until each integral is within 1e-12 of the total."""
        for _ in range(40):
            middle = (edges[:-1] + edges[1:]) / 2
            whole = self.log_mass(log_density, edges[:-1], edges[1:])
            halves = np.logaddexp(
                self.log_mass(log_density, edges[:-1], middle),
                self.log_mass(log_density, middle, edges[1:]),
            )
            total = special.logsumexp(np.maximum(whole, halves))
            rough = np.abs(np.exp(whole - total) - np.exp(halves - total)) > 1e-12
            if not rough.any() or len(edges) > 4000:
                break
            edges = np.union1d(edges, middle[rough])
        return edges


class Density(stats.rv_continuous):
    """The distribution ∝ exp(log_density), used like a frozen SciPy distribution.

    `edges` are cells of u that span the interval's limits and do not hide a peak.
    """

    def __init__(self, log_density: Callable[[Array], Array], interval: Interval, edges: Array):
        super().__init__(a=interval.lower, b=interval.upper, name="density")
        self._log_density, self._interval = log_density, interval
        self._edges = edges = interval.refine(log_density, edges)
        log_cells = interval.log_mass(log_density, edges[:-1], edges[1:])
        self._log_total = special.logsumexp(log_cells)
        cells = np.exp(log_cells - self._log_total)
        self._below = np.concatenate([[0], np.cumsum(cells)])
        self._above = np.concatenate([np.cumsum(cells[::-1])[::-1], [0]])

    @property
    def is_proper(self) -> bool:
        """Whether the mass is finite: it has died away by the ends of the representable range."""
        x, log_slope = self._interval.from_line(self._edges[[0, -1]])
        return bool((self._logpdf(x) + log_slope < np.log(END_DENSITY)).all())

    def _logpdf(self, x: Array) -> Array:
        return self._log_density(x) - self._log_total

    def _pdf(self, x: Array) -> Array:
        return np.exp(self._logpdf(x))

    def _tail(self, u: Array, upper: bool) -> Array:
        edges = self._edges
        u = np.clip(u, edges[0], edges[-1])
        cell = np.clip(np.searchsorted(edges, u) - 1, 0, len(edges) - 2)
        part = (u, edges[cell + 1]) if upper else (edges[cell], u)
        whole = self._above[cell + 1] if upper else self._below[cell]
        return whole + np.exp(self._interval.log_mass(self._logpdf, *part))

    def _quantile(self, q: Array, upper: bool) -> Array:
        after = np.searchsorted(-self._above, -q) if upper else np.searchsorted(self._below, q)
        after = np.clip(after, 1, len(self._edges) - 1)
        low, high = self._edges[after - 1], self._edges[after]
        found = elementwise.find_root(
            lambda u, q: self._tail(u, upper) / q - 1,
            (low, high),
            args=(q,),
            tolerances={"xatol": 1e-15, "fatol": 1e-13},
        )
        # The bracket fails only where q is within rounding of one of its ends.
        nearer = np.where(np.abs(found.f_bracket[0]) < np.abs(found.f_bracket[1]), low, high)
        return self._interval.from_line(np.where(found.success, found.x, nearer))[0]

    def _cdf(self, x: Array) -> Array:
        return self._tail(self._interval.to_line(x), upper=False)

    def _sf(self, x: Array) -> Array:
        return self._tail(self._interval.to_line(x), upper=True)

    def _ppf(self, q: Array) -> Array:
        return self._quantile(q, upper=False)

    def _isf(self, q: Array) -> Array:
        return self._quantile(q, upper=True)

    def _expect(self, function: Callable[[Array], Array]) -> float:
        """Return an expectation on this distribution's own nodes; NaN if it diverges."""
        x, log_weights = self._interval.rule(self._edges[:-1], self._edges[1:])
        weights = np.exp(self._logpdf(x) + log_weights)
        with np.errstate(over="ignore", invalid="ignore"):
            terms = np.where(weights > 0, weights * function(x), 0)
            size = np.abs(terms).sum(axis=1)
            settled = size[[0, -1]].max() <= END_DENSITY * size.sum() < np.inf
            return terms.sum() if settled else np.nan

    def _munp(self, order: int) -> float:
        return self._expect(lambda x: x**order)

    def _stats(self) -> tuple[float, float, None, None]:
        mean = self._munp(1)
        return mean, self._expect(lambda x: (x - mean) ** 2), None, None

    def _entropy(self) -> float:
        return -self._expect(self._logpdf)

    def freeze(self) -> "Density":
        """Return this distribution, which has no parameters left to fix."""
        return self

    def __repr__(self) -> str:
        quartiles = self.ppf([0.25, 0.5, 0.75]).tolist()
        return f"Density(support=({self.a}, {self.b}), quartiles={quartiles})"
