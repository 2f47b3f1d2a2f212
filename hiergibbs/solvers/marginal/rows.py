"""The inner integral: for each v = log γ, a row of nodes in u = log λ that holds its mass."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hiergibbs.errors import ImproperPosteriorError
from hiergibbs.hyperpriors.base import Hyperprior, Precision
from hiergibbs.solvers.base import RatioSolver
from hiergibbs.solvers.marginal.tables import simpson_weights
from hiergibbs.validation import Array

_GRID = np.linspace(0, 1, 97)
UNIT_WEIGHTS = simpson_weights(_GRID)
_DEPTH = 24.0  # log units below its peak at which a row is cut off
_RESOLVED_CELLS = 56
_REACH = 80.0  # beyond the likelihood's and the hyperpriors' centres
_LARGEST_LOG = 700.0


class Rows(NamedTuple):
    log_noise_precision: Array  # (rows, nodes); one node when a precision is fixed
    log_density: Array  # along each row, up to a constant
    log_mass: Array  # of each row; NaN where the solver cannot be relied on


@dataclass(frozen=True)
class JointDensity:
    """The density of (u, v) under one pair of hyperpriors, neither of them a mixture."""

    solver: RatioSolver
    noise: Precision
    prior: Precision

    @property
    def ratio_support(self) -> tuple[float, float]:
        """The interval of v that the hyperpriors allow."""
        noise, prior = _log_support(self.noise), _log_support(self.prior)
        return prior[0] - noise[1], prior[1] - noise[0]

    def rows(self, log_ratio: Array) -> Rows:
        """Integrate over u at each v."""
        return self._integrate(log_ratio, *self.solver.curves(log_ratio))

    def upper_bound(self, beyond: Array, edge: float, inner: float) -> float:
        """Bound the log mass of the rows `beyond` an edge, without asking the solver about them.

        g is convex in v, so it lies above its last secant; f rises with γ, and f/γ falls.
        """
        (f, _), (g, inner_g) = self.solver.curves(np.array([edge, inner]))
        least_f = f * np.exp(np.minimum(beyond - edge, 0))
        least_g = g + (g - inner_g) / (edge - inner) * (beyond - edge)
        return float(self._integrate(beyond, least_f, least_g).log_mass.max())

    def _integrate(self, log_ratio: Array, misfit: Array, log_determinant: Array) -> Rows:
        system = self.solver.system
        data, prior = system.terms
        power = (data.rank + prior.rank - system.size) / 2
        constant = (prior.rank * log_ratio - log_determinant) / 2
        constant[np.isnan(misfit)] = np.nan
        half_misfit = np.nan_to_num(misfit, nan=1.0)[:, None] / 2
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            if isinstance(self.noise, Hyperprior) and isinstance(self.prior, Hyperprior):
                nodes, density = self._locate(log_ratio[:, None], power, half_misfit)
                peak = np.maximum(density.max(axis=1), -1e300)
                mass = np.exp(density - peak[:, None]) @ UNIT_WEIGHTS
                log_mass = peak + np.log(mass * (nodes[:, -1] - nodes[:, 0]))
            else:
                nodes = self.pinned_noise(log_ratio)[:, None]
                density = self._log_density(nodes, log_ratio[:, None], power, half_misfit)
                log_mass = density[:, 0]
        return Rows(nodes, density, log_mass + constant)

    def pinned_noise(self, log_ratio: Array) -> Array:
        """Return the u that goes with each v when a precision is fixed."""
        if isinstance(self.noise, Hyperprior):
            return _log_support(self.prior)[0] - log_ratio
        return np.full(log_ratio.shape, np.log(self.noise))

    def _log_density(self, u: Array, v: Array, power: float, half_misfit: Array) -> Array:
        density = power * u - np.exp(np.minimum(u, _LARGEST_LOG)) * half_misfit
        for hyperprior, at in ((self.noise, u), (self.prior, u + v)):
            if isinstance(hyperprior, Hyperprior):
                # Callers stay within the support; only rounding can step outside it.
                low, high = hyperprior.log_support
                inside = np.clip(at, max(low, -_LARGEST_LOG), min(high, _LARGEST_LOG))
                density += hyperprior.log_density(inside)
        return density

    def _locate(self, v: Array, power: float, half_misfit: Array) -> tuple[Array, Array]:
        """Start from the likelihood's own window; widen or narrow it until it fits the mass."""
        assert isinstance(self.noise, Hyperprior) and isinstance(self.prior, Hyperprior)  # noqa: PT018
        shape = power + 1
        peak = np.where(half_misfit > 0, np.log(shape / half_misfit), self.noise.log_centre)
        centres = np.hstack(
            [peak, np.full_like(v, self.noise.log_centre), self.prior.log_centre - v]
        )
        (noise_low, noise_high), (prior_low, prior_high) = map(
            _log_support, (self.noise, self.prior)
        )
        support_low = np.maximum(noise_low, prior_low - v[:, 0])
        support_high = np.maximum(np.minimum(noise_high, prior_high - v[:, 0]), support_low)
        floor = np.clip(centres.min(axis=1) - _REACH, support_low, support_high)
        ceiling = np.clip(centres.max(axis=1) + _REACH, support_low, support_high)
        spread = 9 / np.sqrt(shape)
        low = np.clip(peak[:, 0] - spread - 24 / shape, floor, ceiling)
        high = np.clip(peak[:, 0] + np.log1p(spread + spread**2 / 3), floor, ceiling)

        nodes, density = np.empty((2, len(v), len(_GRID)))
        last_node = len(_GRID) - 1
        todo = np.arange(len(v))
        for _ in range(12):
            u = low[todo, None] + (high - low)[todo, None] * _GRID
            level = self._log_density(u, v[todo], power, half_misfit[todo])
            nodes[todo], density[todo] = u, level
            heavy = level >= level.max(axis=1, keepdims=True) - _DEPTH
            first, last = heavy.argmax(axis=1), last_node - heavy[:, ::-1].argmax(axis=1)
            spills_down = heavy[:, 0] & (low[todo] > floor[todo])
            spills_up = heavy[:, -1] & (high[todo] < ceiling[todo])
            row = np.arange(len(todo))
            low[todo] = np.where(spills_down, floor[todo], u[row, np.maximum(first - 2, 0)])
            high[todo] = np.where(spills_up, ceiling[todo], u[row, np.minimum(last + 2, last_node)])
            # A window narrower than rounding can resolve belongs to a row without mass.
            narrow = (last - first < _RESOLVED_CELLS) & (u[:, -1] - u[:, 0] > 1e-9)
            todo = todo[spills_down | spills_up | narrow]
            if not len(todo):
                break
        unbounded = (density[:, -1] > density[:, -2]) & (nodes[:, -1] >= ceiling)
        if (unbounded & (ceiling < support_high) & (half_misfit[:, 0] == 0)).any():
            raise ImproperPosteriorError(
                "the prior's mean and flat directions fit y exactly, so the posterior of the "
                "noise precision has infinite mass; fix the precisions or bound their hyperpriors"
            )
        return nodes, density


def _log_support(precision: Precision) -> tuple[float, float]:
    if isinstance(precision, Hyperprior):
        return precision.log_support
    return np.log(precision), np.log(precision)
