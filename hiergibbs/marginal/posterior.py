"""The posterior of (λ, γ) with x integrated out, by nested quadrature (Fox and Norton 2016).

With u = log λ, v = log γ and k = (m + r - n)/2, its log density is

    k·u + (r/2)·v - g(v)/2 - eᵘ·f(v)/2 + log p_λ(u) + log p_δ(u + v).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from hiergibbs.hyperpriors.base import Hyperprior, Precision, capped_exp
from hiergibbs.marginal.breaks import Window, find_breaks
from hiergibbs.marginal.density import out_of_reach
from hiergibbs.marginal.rows import UNIT_WEIGHTS, JointDensity, NoiseRows
from hiergibbs.marginal.tables import (
    QuantileTable,
    gauss_rule,
    pick,
    simpson_nodes,
    simpson_weights,
)
from hiergibbs.solvers.base import CurveSource
from hiergibbs.validation import Array

_PANEL_WIDTH = 3.0  # in log γ; the moments of x are analytic within π of the real axis
_CONDENSED_ERROR = 1e-6


class RatioNode(NamedTuple):
    """One value of log γ in a short rule, with the distribution of λ that goes with it."""

    log_ratio: float
    weight: float
    log_noise_precision: Array
    noise_weights: Array  # sum to one


class Marginal:
    """The posterior of the two precisions under any hyperpriors.

    Attributes
    ----------
    log_mass
        The log evidence, less the system's `log_constant`.
    log_ratio, log_noise_precision, weights
        Quadrature nodes of shapes (k,) and (k, j), with weights that sum to one.
    component_weights
        Posterior weights of the mixtures' parts, noise by prior.
    window
        The interval of log γ that holds the mass. Given that of a similar problem, a search on
        costly curves looks no further than the mass reaches from there.
    """

    def __init__(
        self,
        solver: CurveSource,
        noise_precision: Precision | None = None,
        prior_precision: Precision | None = None,
        window: Window | None = None,
    ) -> None:
        data, prior = solver.system.terms
        noise_parts = _components(data.precision if noise_precision is None else noise_precision)
        prior_parts = _components(prior.precision if prior_precision is None else prior_precision)
        self._parts = [
            _Part(JointDensity(solver, noise, prior), window)
            for _, noise in noise_parts
            for _, prior in prior_parts
        ]
        odds = np.outer(
            [weight for weight, _ in noise_parts], [weight for weight, _ in prior_parts]
        )
        with np.errstate(divide="ignore"):
            log_masses = np.log(odds.ravel()) + [part.log_mass for part in self._parts]
        self.log_mass = float(np.logaddexp.reduce(log_masses))
        self._shares = np.exp(log_masses - log_masses.max())
        self._shares /= self._shares.sum()
        self.component_weights = self._shares.reshape(odds.shape)
        self.log_ratio = np.concatenate([part.log_ratio for part in self._parts])
        self.window = float(self.log_ratio.min()), float(self.log_ratio.max())

    @cached_property
    def log_noise_precision(self) -> Array:
        return np.concatenate([part.rows.log_noise_precision for part in self._parts])

    @cached_property
    def weights(self) -> Array:
        return np.concatenate(
            [
                share * part.row_weights[:, None] * _noise_weights(part.rows)
                for share, part in zip(self._shares, self._parts, strict=True)
            ]
        )

    @cached_property
    def log_precisions(self) -> Array:
        """log λ and log δ at the nodes, flattened as `weights.ravel()` is."""
        u = self.log_noise_precision
        return np.stack([u, u + self.log_ratio[:, None]]).reshape(2, -1)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Return independent draws of log λ and of log γ, a row each."""
        return self.transform(rng.random((2, count)))

    def transform(self, uniform: Array) -> Array:
        """Map columns of the unit square to log λ and log γ."""
        return pick(self._shares, [part.transform for part in self._parts], uniform)[1]

    def condensed(self, total: float = 1.0) -> list[RatioNode]:
        """Return a rule with as few values of γ as the moments of x need, of this total weight."""
        variances = capped_exp(-self.log_precisions) @ self.weights.ravel()
        return [
            node
            for share, part in zip(self._shares, self._parts, strict=True)
            for node in part.condensed(total * share, variances)
        ]


class _Part:
    """The posterior under one pair of hyperpriors that are not mixtures."""

    def __init__(self, density: JointDensity, window: Window | None) -> None:
        self._density = density
        low, high = density.ratio_support
        if low == high:
            self.log_ratio, widths = np.array([low]), np.ones(1)
        else:
            breaks, heavy = find_breaks(density, window)
            first, last = np.flatnonzero(heavy)[[0, -1]]
            self.log_ratio = simpson_nodes(breaks[first : last + 2])
            widths = simpson_weights(self.log_ratio)
        self.rows = density.rows(self.log_ratio)
        peak = self.rows.log_mass.max()
        if not np.isfinite(peak):
            raise out_of_reach(self.log_ratio[self.rows.log_mass.argmax()])
        mass = widths * np.exp(self.rows.log_mass - peak)
        self.log_mass = peak + np.log(mass.sum())
        self.row_weights = mass / mass.sum()

    @cached_property
    def _ratio_table(self) -> QuantileTable:
        return QuantileTable(self.log_ratio[None], self.rows.log_mass[None])

    @cached_property
    def _noise_table(self) -> QuantileTable:
        return QuantileTable(self.rows.log_noise_precision, self.rows.log_density)

    def transform(self, uniform: Array) -> Array:
        (for_ratio, for_noise), count = uniform, uniform.shape[1]
        if len(self.log_ratio) == 1:
            return np.array([self.rows.log_noise_precision[0], self.log_ratio]).repeat(count, 1)
        v, row = self._ratio_table.quantile(np.zeros(count, int), for_ratio)
        if self.rows.log_density.shape[1] == 1:
            return np.array([self._density.pinned_noise(v), v])
        # Between two rows, interpolating quantiles keeps the location, the scale and the support.
        (left, right), _ = self._noise_table.quantile(np.stack([row, row + 1]), for_noise)
        start, end = self.log_ratio[row], self.log_ratio[row + 1]
        return np.array([left + (right - left) * (v - start) / (end - start), v])

    def condensed(self, share: float, variances: Array) -> list[RatioNode]:
        weights = share * self.row_weights
        # A row matters by its mass, or by its part of 1/λ or 1/δ: a light tail can hold most.
        u = self.rows.log_noise_precision
        own = _noise_weights(self.rows) * capped_exp(-np.stack([u, u + self.log_ratio[:, None]]))
        importance = weights * np.maximum(1, (own.sum(axis=2).T / variances).max(axis=1))
        panels = np.round((self.log_ratio - self.row_weights @ self.log_ratio) / _PANEL_WIDTH)
        rules = []
        for panel in np.unique(panels):
            inside = panels == panel
            nodes, stake = self.log_ratio[inside], importance[inside].sum()
            if stake > _CONDENSED_ERROR:
                variance = np.cov(nodes, aweights=weights[inside], ddof=0) if len(nodes) > 1 else 0
                gain_per_node = np.clip(variance / 4, 1e-30, 0.1)
                count = np.ceil(np.log(_CONDENSED_ERROR / stake) / np.log(gain_per_node))
                rules.append(gauss_rule(nodes, weights[inside], max(int(count), 2)))
        if not rules:
            return []
        nodes, weights = (np.concatenate(column) for column in zip(*rules, strict=True))
        rows = self._density.rows(nodes)
        return list(map(RatioNode, nodes, weights, rows.log_noise_precision, _noise_weights(rows)))


def _components(precision: Precision) -> list[tuple[float, Precision]]:
    return [*precision.components] if isinstance(precision, Hyperprior) else [(1.0, precision)]


def _noise_weights(rows: NoiseRows) -> Array:
    """Return weights along each row that sum to one."""
    if rows.log_density.shape[1] == 1:
        return np.ones_like(rows.log_density)
    logs = np.maximum(rows.log_density, -1e300)
    weights = np.exp(logs - logs.max(axis=1, keepdims=True)) * UNIT_WEIGHTS
    return weights / weights.sum(axis=1, keepdims=True)
