"""First differences of (1 + ℓ²Δ) x, the square root of the `Smooth` prior's structure."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy import sparse

from hiergibbs.linalg.dissection import Stencil
from hiergibbs.operators.differences import GridDifferences, GridPenalty
from hiergibbs.operators.grids import Shape, Steps
from hiergibbs.operators.linear_map import Matrix
from hiergibbs.validation import Array


class SmoothedDifferences(GridPenalty):
    """D (1 + ℓ²Δ), where Δ = DᵀD is the grid Laplacian. So L = Δ (1 + ℓ²Δ)²."""

    def __init__(
        self, grid_shape: Shape, length: float, boundary: str, steps: Steps = None
    ) -> None:
        self.grid_shape, self.length, self.boundary = grid_shape, length, boundary
        self.differences, self.steps = first_differences(grid_shape, boundary, steps), steps
        rows, columns = self.differences.shape
        super().__init__(rows, columns, grid_shape)
        self.is_stationary, self.transforms = True, self.differences.transforms

    def _smoothed(self, columns: Array) -> Array:
        steps = self.differences
        return columns + self.length**2 * steps._rmatmat(steps._matmat(columns))

    def _matmat(self, columns: Array) -> Array:
        return self.differences._matmat(self._smoothed(columns))

    def _rmatmat(self, columns: Array) -> Array:
        return self._smoothed(self.differences._rmatmat(columns))

    def _matvec(self, x: Array) -> Array:
        steps, grid = self.differences, x.astype(np.promote_types(x.dtype, "f")).ravel()
        return steps._matvec(steps.add_adjoint(steps._matvec(grid), self.length**2, grid))

    def _rmatvec(self, x: Array) -> Array:
        steps = self.differences
        grid = steps._rmatvec(x)
        return steps.add_adjoint(steps._matvec(grid), self.length**2, grid)

    def explicit(self) -> Matrix:
        both = first_and_third(self.grid_shape, self.boundary, self.steps)
        values = both.data.real + self.length**2 * both.data.imag
        return sparse.csr_array((values, both.indices.copy(), both.indptr.copy()), both.shape)

    def stored_entries(self) -> int:
        return int(self.shape[0] * 4 * len(self.grid_shape))

    def stencil(self, grid: Shape) -> Stencil | None:
        first = self.differences.stencil(grid)
        return first and replace(first, reach=tuple(min(3, n - 1) for n in grid))

    def of_laplacian(self, eigenvalues: Array) -> Array:
        """Return the eigenvalues of L, given those of Δ."""
        return eigenvalues * np.square(1 + self.length**2 * eigenvalues)

    def eigenvalues(self) -> Array:
        return self.of_laplacian(self.differences.eigenvalues())

    def symbol(self) -> Array:
        return self.of_laplacian(self.differences.eigenvalues(halved=self.boundary == "periodic"))

    def periodic_symbol(self, periods: Shape) -> Array:
        return self.of_laplacian(
            first_differences(tuple(periods), "periodic", self.steps).eigenvalues(halved=True)
        )


@lru_cache(16)
def first_differences(shape: Shape, boundary: str, steps: Steps = None) -> GridDifferences:
    return GridDifferences(shape, 1, boundary, steps)


@lru_cache(2)
def first_and_third(shape: Shape, boundary: str, steps: Steps = None) -> sparse.csr_array:
    """D + i·DΔ, which holds both matrices on one pattern."""
    first = first_differences(shape, boundary, steps).explicit()
    return sparse.csr_array(first + 1j * (first @ (first.T @ first))).sorted_indices()
