"""A prior on a line whose points are uneven, unsorted or repeated.

The unknowns are the values at sorted nodes, and x interpolates them. Points that are far closer
together than the data can resolve share their nodes, since their differences would be rounding.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from hiergibbs.operators.nodes import (
    divided_differences,
    interpolation,
    log_volume,
    polynomials,
    thinned,
)
from hiergibbs.priors.base import Penalty
from hiergibbs.validation import Array

# By the order of the prior: how many nodes any posterior allows in double precision, and how many
# are put within the bandwidth of the smoother where that gives more.
SAFE_NODES = {1: 1e9, 2: 1e4, 3: 250.0, 4: 100.0}
_NODES_IN_BANDWIDTH = {2: 1000, 3: 30, 4: 30}
_PILOT_NODES = 8  # within a bandwidth
_DECISIVE = 10.0  # a gain in log evidence
_GRID_POINTS, _GRID_FACTOR = 4000, 8  # a regular grid has that many, or this times the data


class Observed(NamedTuple):
    """Data that lie directly on x."""

    values: Array
    weights: Array  # zero where a value is missing


@dataclass(frozen=True, eq=False)
class Nodes:
    """Sorted positions, and the matrix that takes the values there to x."""

    positions: Array  # in steps of a regular grid, or else in mean gaps
    basis: sparse.csr_array
    gap: float | None = None  # to which they were thinned; None for a regular grid

    @cached_property
    def first_order(self) -> Penalty:
        """The penalty on the slope."""
        return derivative_penalty(self.positions, 1)

    @cached_property
    def _first_and_third(self) -> tuple[sparse.csr_array, sparse.csr_array, Array]:
        """D, DΔ and the bands of D M⁻¹Dᵀ, where Δ = M⁻¹DᵀD (Lindgren and Rue 2008)."""
        first = divided_differences(self.positions, 1)
        masses = np.convolve(np.diff(self.positions), [0.5, 0.5])
        square = first @ sparse.diags_array(1 / masses) @ first.T
        bands = np.array([square.diagonal(), np.append(square.diagonal(1), 0)])
        return first, sparse.csr_array(square @ first), bands

    def smoothed(self, length: float) -> tuple[sparse.csr_array, float]:
        """Return D (1 + ℓ²Δ) and log det(1 + ℓ²Δ)."""
        first, third, bands = self._first_and_third
        root = linalg.cholesky_banded(length**2 * bands + [[1], [0]], lower=True)
        return (first + length**2 * third).sorted_indices(), 2 * float(np.log(root[0]).sum())


def on_places(places: np.ndarray) -> Nodes:
    """Return a regular grid, of which each point of the series is one."""
    grid = np.arange(places.max() + 1.0)
    return Nodes(grid, interpolation(grid, places.astype(float), 1))


def on_fine_grid(points: Array, degree: int, density: int) -> Nodes:
    """Return a regular grid with `density` points to a typical gap, for samplers that need one."""
    distinct, span = np.unique(points), points.max()
    most = max(_GRID_POINTS, _GRID_FACTOR * len(distinct))
    grid = np.arange(round(min(density * span / np.median(np.diff(distinct)), most)) + 1.0)
    return Nodes(grid, interpolation(grid, points / span * grid[-1], degree))


def on_own_points(points: Array, gap: float, degree: int, margin: Array | None = None) -> Nodes:
    """Return the thinned points themselves, and further nodes at these distances past each end."""
    nodes = thinned(np.unique(points), gap)
    if margin is not None:
        nodes = np.concatenate([-margin[::-1], nodes, nodes[-1] + margin])
    return Nodes(nodes, interpolation(nodes, points, degree), gap)


def node_gap(points: Array, order: int, data: Observed | None) -> float:
    """Return a gap that the posterior cannot resolve, but that keeps rounding in hand."""
    distinct, span = np.unique(points), points.max()
    safe, gaps = span / SAFE_NODES[order], np.diff(distinct)
    if order == 1 or gaps.min() >= safe:
        return safe
    if data is None or len(np.unique(points[data.weights > 0])) <= order + 1:
        return min(safe, 0.5)
    finest = max(min(np.median(gaps), 1) / 2, span / SAFE_NODES[1])
    widths = span / 2 ** np.arange(math.log2(span / finest))
    scores = np.array([_log_evidence(points, distinct, order, data, width) for width in widths])
    plausible = widths[scores >= scores.max() - _DECISIVE]
    return min(safe, plausible[0] / _NODES_IN_BANDWIDTH[order], plausible[-1] / _PILOT_NODES)


def _log_evidence(
    points: Array, distinct: Array, order: int, data: Observed, width: float
) -> float:
    """That of the smoother with this bandwidth (Silverman 1984), at the best noise level."""
    nodes, seen = thinned(distinct, width / _PILOT_NODES), data.weights > 0
    if len(nodes) <= order:
        return -math.inf
    roots = np.sqrt(data.weights[seen] / data.weights.sum())
    target = roots * (data.values[seen] - np.median(data.values[seen]))
    rows = sparse.diags_array(roots) @ interpolation(nodes, points[seen], 3)
    differences = divided_differences(nodes, order) * (width**order / math.sqrt(distinct[-1]))
    normal = rows.T @ rows + differences.T @ differences
    bands = [np.pad(normal.diagonal(k), (0, k)) for k in range(min(5, len(nodes)))]
    try:
        root = linalg.cholesky_banded(bands, lower=True)
    except linalg.LinAlgError:
        return -math.inf
    z = linalg.cho_solve_banded((root, True), rows.T @ target)
    misfit = math.hypot(linalg.norm(target - rows @ z), linalg.norm(differences @ z)) or 1.0
    freedom = len(target) - order
    return log_volume(nodes, differences) - np.log(root[0]).sum() - freedom * math.log(misfit)


def derivative_penalty(nodes: Array, order: int) -> Penalty:
    """Return the penalty on the derivative of this order, which leaves lower degrees free."""
    if len(nodes) <= order:
        raise ValueError(
            f"a series with {len(nodes)} distinct position(s) is too short for differences of "
            f"order {order}; use a lower order, or Flat()"
        )
    matrix, (null_space, scale) = divided_differences(nodes, order), polynomials(nodes, order)
    # As at unit steps, so that close pairs do not set the scale of the default hyperprior.
    trace = math.comb(2 * order, order) * matrix.shape[0]
    return Penalty(
        matrix, null_space, trace, partial(float, 2 * (log_volume(nodes, matrix) + scale))
    )
