"""Sums over the Fourier modes at any γ and any length of `Smooth`, from a few thousand bins."""

import math
from typing import NamedTuple

import numpy as np

from hiergibbs.solvers.embedded import EmbeddedSolver
from hiergibbs.validation import Array

_KNEE_BIN, _LAPLACIAN_BIN = 0.1, 0.05  # in their logarithms


class Point(NamedTuple):
    """Values of the hyperparameters, with t = log(1 + ℓ²) for the length of `Smooth`."""

    log_noise_precision: float
    log_ratio: float
    t: float


class ModeBins:
    """The modes that the prior penalises, in groups of about one h/l at every length."""

    def __init__(self, solver: EmbeddedSolver, has_length: bool) -> None:
        modes, penalty = solver.modes, solver.structure.penalty
        first = penalty.differences.symbol() if has_length else modes.penalty  # type: ignore[attr-defined]
        self._multiplicity = modes.multiplicity * (first > 0).astype(np.float32)
        first = np.maximum(first, first.min(where=first > 0, initial=np.inf))
        logs = [
            np.log(np.maximum(modes.gain, 1e-40 * modes.gain.max()) / first).ravel(),
            np.log(first).ravel() if has_length else np.zeros(first.size),
        ]
        rows, columns = (
            ((own - own.min()) / width).astype(int)
            for own, width in zip(logs, (_KNEE_BIN, _LAPLACIAN_BIN), strict=True)
        )
        self._keys = rows * (columns.max() + 1) + columns
        self._used = np.flatnonzero(np.bincount(self._keys, self._multiplicity.ravel()))
        self._inverses = self.sums(1 / first)
        self._flat = float((1 / modes.gain[self._multiplicity == 0]).sum())
        self.counts = self.sums(np.ones(1))
        self.knees, self._laplacians = (
            np.exp(self.sums(own.reshape(first.shape)) / self.counts) for own in logs
        )

    def sums(self, values: np.ndarray) -> Array:
        """Sum a half spectrum over each bin."""
        sums = np.bincount(self._keys, (values * self._multiplicity).ravel())
        return sums[self._used].astype(float)

    def factors(self, t: float) -> Array:
        """Return l over its value at ℓ = 0."""
        return np.square(1 + math.expm1(t) * self._laplacians)

    def metric(self, point: Point) -> Array:
        """Return the matrix that gives squared distances from a point."""
        factors = self.factors(point.t)
        weights = self.counts * self.knees / (self.knees + math.exp(point.log_ratio) * factors)
        rates = 2 * math.exp(point.t) * self._laplacians / np.sqrt(factors)
        slopes = np.array([np.zeros_like(rates), np.ones_like(rates), rates])
        return (slopes * weights) @ slopes.T / weights.sum()

    def distance(self, point: Point, origin: Point) -> float:
        """Return the typical change of log γl, in the modes where the data lead."""
        step = np.subtract(point, origin)
        return math.sqrt(abs(step @ self.metric(origin) @ step))

    def trace(self, share: float, log_ratio: float, t: float) -> float:
        """Return that of the covariance at λ = 1, for complete data with a share of the weight."""
        precisions = share * self.knees + math.exp(log_ratio) * self.factors(t)
        return self._flat / share + float(self._inverses @ (1 / precisions))

    def groups(self, points: Array, weights: Array, count: int) -> list[list[int]]:
        """Merge weighted rows of log γ and t that give about one mean of x (Ward 1963)."""
        priors = np.array([math.exp(log_ratio) * self.factors(t) for log_ratio, t in points])
        # In these angles, the mean of a mode moves evenly against its standard deviation.
        angles = np.arctan(np.sqrt(self.knees / priors)) * np.sqrt(self.counts)
        angles -= weights @ angles
        gram, groups, weights = angles @ angles.T, [[k] for k in range(len(points))], weights.copy()
        while len(groups) > count:
            costs = np.add.outer(gram.diagonal(), gram.diagonal()) - 2 * gram
            costs /= np.add.outer(1 / weights, 1 / weights)
            np.fill_diagonal(costs, np.inf)
            kept, lost = sorted(np.unravel_index(costs.argmin(), costs.shape))
            weights[kept] += weights[lost]
            for matrix in (gram, gram.T):
                matrix[kept] += weights[lost] / weights[kept] * (matrix[lost] - matrix[kept])
            gram, weights = np.delete(np.delete(gram, lost, 0), lost, 1), np.delete(weights, lost)
            groups[kept] += groups.pop(lost)
        return groups
