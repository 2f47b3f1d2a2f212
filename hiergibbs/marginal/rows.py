"""The inner integral: for each v = log γ, a row of nodes in u = log λ that holds its mass."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hiergibbs.errors import ImproperPosteriorError
from hiergibbs.hyperpriors.base import Hyperprior, Precision
from hiergibbs.hyperpriors.conditionals import LARGEST_LOG
from hiergibbs.linalg.compiling import jit
from hiergibbs.marginal.density import Fit, fit_on_curves, log_support
from hiergibbs.marginal.tables import simpson_weights
from hiergibbs.solvers.base import CurveSource
from hiergibbs.validation import Array

_GRID = np.linspace(0, 1, 97)
UNIT_WEIGHTS = simpson_weights(_GRID)
_DEPTH = 24.0  # log units below its peak at which a row is cut off
_RESOLVED_CELLS = 56
_REACH = 80.0  # beyond the likelihood's and the hyperpriors' centres


class NoiseRows(NamedTuple):
    log_noise_precision: Array  # (rows, nodes); one node when a precision is fixed
    log_density: Array  # along each row, up to a constant
    log_mass: Array  # of each row; NaN where the solver cannot be relied on


@dataclass(frozen=True)
class JointDensity:
    """The density of (u, v) under one pair of hyperpriors, neither of them a mixture."""

    solver: CurveSource
    noise: Precision
    prior: Precision

    @property
    def ratio_support(self) -> tuple[float, float]:
        """The interval of v that the hyperpriors allow."""
        noise, prior = log_support(self.noise), log_support(self.prior)
        return prior[0] - noise[1], prior[1] - noise[0]

    def rows(self, log_ratio: Array) -> NoiseRows:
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

    def _integrate(self, log_ratio: Array, misfit: Array, log_determinant: Array) -> NoiseRows:
        fit = fit_on_curves(self.solver.system, log_ratio, misfit, log_determinant)
        constant = np.where(np.isnan(misfit), np.nan, fit.log_volume)
        fit = Fit(0.0, np.where(np.isnan(misfit), 1.0, misfit)[:, None], fit.freedom)
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            if isinstance(self.noise, Hyperprior) and isinstance(self.prior, Hyperprior):
                nodes, density = self._locate(log_ratio[:, None], fit)
                highest = density.max(axis=1)
                peak = np.maximum(highest, -1e300)
                mass = np.exp(np.maximum(density - peak[:, None], -LARGEST_LOG)) @ UNIT_WEIGHTS
                log_mass = highest + np.log(mass * (nodes[:, -1] - nodes[:, 0]))
            else:
                nodes = self.pinned_noise(log_ratio)[:, None]
                density = self._log_density(nodes, log_ratio[:, None], fit)
                log_mass = density[:, 0]
        return NoiseRows(nodes, density, log_mass + constant)

    def pinned_noise(self, log_ratio: Array) -> Array:
        """Return the u that goes with each v when a precision is fixed."""
        if isinstance(self.noise, Hyperprior):
            return log_support(self.prior)[0] - log_ratio
        return np.full(log_ratio.shape, np.log(self.noise))

    def _log_density(self, u: Array, v: Array, fit: Fit) -> Array:
        density = fit.log_likelihood(u)
        for hyperprior, at in ((self.noise, u), (self.prior, u + v)):
            if isinstance(hyperprior, Hyperprior):
                # Callers stay within the support; only rounding can step outside it.
                low, high = hyperprior.log_support
                inside = at.clip(max(low, -LARGEST_LOG), min(high, LARGEST_LOG))
                density += hyperprior.log_density(inside)
        return density

    def _locate(self, v: Array, fit: Fit) -> tuple[Array, Array]:
        """Start from the likelihood's own window; widen or narrow it until it fits the mass."""
        assert isinstance(self.noise, Hyperprior) and isinstance(self.prior, Hyperprior)  # noqa: PT018
        shape, half_misfit = fit.freedom / 2 + 1, fit.energy / 2
        peak = np.where(half_misfit > 0, np.log(shape / half_misfit), self.noise.log_centre)[:, 0]
        centres = self.noise.log_centre, self.prior.log_centre
        supports = np.array([self.noise.log_support, self.prior.log_support])
        windows = _first_windows(v[:, 0], peak, shape, np.array(centres), supports)
        low, high, _, ceiling, support_high = windows

        nodes = low[:, None] + (high - low)[:, None] * _GRID
        density = self._log_density(nodes, v, fit)
        todo = np.arange(len(v))
        for _ in range(11):
            todo = _move_windows(windows, nodes, density, todo)
            if not len(todo):
                break
            unsettled = fit._replace(energy=fit.energy[todo])
            density[todo] = self._log_density(nodes[todo], v[todo], unsettled)
        unbounded = (density[:, -1] > density[:, -2]) & (nodes[:, -1] >= ceiling)
        if (unbounded & (ceiling < support_high) & (half_misfit[:, 0] == 0)).any():
            raise ImproperPosteriorError(
                "the prior's mean and flat directions fit y exactly, so the posterior of the "
                "noise precision has infinite mass; fix the precisions or bound their hyperpriors"
            )
        return nodes, density


@jit
def _first_windows(v: Array, peak: Array, shape: float, centres: Array, supports: Array) -> Array:
    """Return each row's window, how far it may widen either way, and the top of its support."""
    windows, spread = np.empty((5, len(v))), 9 / np.sqrt(shape)
    for k in range(len(v)):
        bottom = max(supports[0, 0], supports[1, 0] - v[k])
        top = max(min(supports[0, 1], supports[1, 1] - v[k]), bottom)
        floor = min(max(min(peak[k], centres[0], centres[1] - v[k]) - _REACH, bottom), top)
        ceiling = min(max(max(peak[k], centres[0], centres[1] - v[k]) + _REACH, bottom), top)
        windows[0, k] = min(max(peak[k] - spread - 24 / shape, floor), ceiling)
        windows[1, k] = min(max(peak[k] + np.log1p(spread + spread**2 / 3), floor), ceiling)
        windows[2, k], windows[3, k], windows[4, k] = floor, ceiling, top
    return windows


@jit
def _move_windows(windows: Array, nodes: Array, density: Array, todo: np.ndarray) -> np.ndarray:
    """Give new nodes to the rows whose mass spills out or fills too few cells, and list them."""
    moved, count, end = np.empty_like(todo), 0, len(_GRID) - 1
    for k in todo:
        cut, first, last = -np.inf, 0, end
        for value in density[k]:
            cut = max(cut, value - _DEPTH)
        while first < end and density[k, first] < cut:
            first += 1
        while last > 0 and density[k, last] < cut:
            last -= 1
        spills_down = first == 0 and windows[0, k] > windows[2, k]
        spills_up = last == end and windows[1, k] < windows[3, k]
        # A window narrower than rounding can resolve belongs to a row without mass.
        narrow = last - first < _RESOLVED_CELLS and nodes[k, end] - nodes[k, 0] > 1e-9
        if spills_down or spills_up or narrow:
            low = windows[0, k] = windows[2, k] if spills_down else nodes[k, max(first - 2, 0)]
            high = windows[1, k] = windows[3, k] if spills_up else nodes[k, min(last + 2, end)]
            for j in range(end + 1):
                nodes[k, j] = low + (high - low) * _GRID[j]
            moved[count], count = k, count + 1
    return moved[:count]
