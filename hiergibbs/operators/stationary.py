"""Symmetric filters given by their spectrum."""

import math

import numpy as np
from scipy import fft

from hiergibbs.operators.differences import GridPenalty
from hiergibbs.operators.grids import Shape, columns_to_grids, grids_to_columns
from hiergibbs.operators.linear_map import Matrix, is_constant
from hiergibbs.validation import Array


class SpectralRoot(GridPenalty):
    """The symmetric square root of the matrix that has this symbol, periodic or reflecting."""

    def __init__(self, symbol: Array, grid_shape: Shape, boundary: str) -> None:
        self.grid_shape, self.boundary, self._symbol = grid_shape, boundary, symbol
        super().__init__(math.prod(grid_shape), math.prod(grid_shape))

    def symbol(self) -> Array:
        return self._symbol

    def mean_over_modes(self, values: Array) -> float:
        """Average values laid out like the symbol, counting the modes that `rfftn` leaves out."""
        n = self.grid_shape[-1]
        counts = np.ones(values.shape[-1])
        if self.boundary == "periodic":
            counts[1 : (n + 1) // 2] = 2
        return float((values @ counts).sum() / self.shape[0])

    def _matmat(self, columns: Array) -> Array:
        grids = columns_to_grids(columns, self.grid_shape)
        axes, root = tuple(range(1, grids.ndim)), np.sqrt(self._symbol)
        if self.boundary == "periodic":
            filtered = fft.irfftn(root * fft.rfftn(grids, axes=axes), self.grid_shape, axes)
        else:
            filtered = fft.idctn(root * fft.dctn(grids, axes=axes), axes=axes)
        return grids_to_columns(filtered)

    _rmatmat = _matmat

    def explicit(self) -> Matrix:
        return self._matmat(np.eye(self.shape[0]))

    def stored_entries(self) -> int:
        return int(self.shape[0]) ** 2

    def gram_diagonal(self, weights: Array) -> Array:
        if not is_constant(weights):
            return super().gram_diagonal(weights)
        if self.boundary == "periodic":
            return weights * self.mean_over_modes(self._symbol)
        diagonal = self._symbol
        for axis, n in enumerate(self.grid_shape):
            # A squared cosine is a constant and a cosine of twice the frequency.
            lines = np.moveaxis(diagonal, axis, -1)
            waves = fft.fft(lines * np.exp(-1j * np.pi * np.arange(n) / n)).real
            lines = (lines.sum(axis=-1, keepdims=True) + waves - lines[..., :1]) / n
            diagonal = np.moveaxis(lines, -1, axis)
        return weights * diagonal.ravel()
