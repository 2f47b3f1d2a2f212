"""Exact solves on one slab of the margin, the main part of the preconditioner.

A slab is periodic along every axis but one. An FFT along those leaves, for each frequency, a
Hermitian Toeplitz matrix S + iA across the slab. With J the reversal, U = (I + iJ)/√2 makes it
real: Uᴴ(S + iA)U = S - AJ.
"""

import numpy as np
from numba import njit
from scipy import fft

from hiergibbs.validation import Array

WIDEST_SLAB = 320  # the work grows as the square of the width; a wider margin counts as a hole
_ENTRIES_AT_ONCE = 2**20
RIDGE = 1e-14  # keeps the factorisation going; a preconditioner need not be exact


class SlabSolve:
    """The inverse of a circulant's block on `width` consecutive planes across `axis`.

    Parameters
    ----------
    symbol
        The circulant's eigenvalues, laid out as `rfftn` does.
    positions
        Where the slab's points stand in a vector of unknowns; planes first.
    """

    def __init__(
        self, symbol: Array, shape: tuple[int, ...], axis: int, positions: np.ndarray
    ) -> None:
        self.positions = positions if len(shape) > 1 else positions[:, None]
        self._axes = tuple(range(1, self.positions.ndim))
        width = len(positions)
        columns = _toeplitz_columns(symbol, shape, axis, width)
        row, column = np.tril_indices(width)
        lag = np.subtract.outer(np.arange(width), np.arange(width))
        # Rounding a factor G of the inverse GᵀG costs only the root of the condition number.
        self._factors = np.empty((len(row), len(columns)), np.float32)
        step = max(_ENTRIES_AT_ONCE // width**2, 1)
        for start in range(0, len(columns), step):
            part = columns[start : start + step]
            matrices = part.real[:, abs(lag)] - (part.imag[:, abs(lag)] * np.sign(lag))[..., ::-1]
            matrices += RIDGE * width * part.real[:, :1, None] * np.eye(width)
            inverses = np.linalg.inv(np.linalg.cholesky(matrices))
            self._factors[:, start : start + step] = inverses[:, row, column].T

    def add(self, residual: np.ndarray, out: np.ndarray) -> None:
        """Add the slab's solution for its part of `residual` to `out`."""
        spectrum = fft.rfftn(residual.take(self.positions), axes=self._axes)
        _solve(self._factors, spectrum.reshape(len(spectrum), -1))
        values = fft.irfftn(spectrum, self.positions.shape[1:], self._axes, overwrite_x=True)
        _scatter(values.reshape(-1), self.positions.reshape(-1), out)


def _toeplitz_columns(symbol: Array, shape: tuple[int, ...], axis: int, width: int) -> np.ndarray:
    """Return the first column of each frequency's matrix, one to a row."""
    kernel = np.moveaxis(fft.irfftn(symbol, shape), axis, 0)[:width]
    if len(shape) == 1:
        return kernel[None]
    return fft.rfftn(kernel, axes=range(1, len(shape))).reshape(width, -1).T


@njit(cache=True, nogil=True, fastmath=True)
def _solve(factors: np.ndarray, spectrum: np.ndarray) -> None:
    """Apply U GᵀG Uᴴ in place, with the frequencies along the vector lanes."""
    width, count = spectrum.shape
    given = np.empty((2, width, count), spectrum.real.dtype)
    solved = np.zeros_like(given)
    for i in range(width):
        for k in range(count):
            near, mirror = spectrum[i, k], spectrum[width - 1 - i, k]
            given[0, i, k], given[1, i, k] = near.real + mirror.imag, near.imag - mirror.real
    inner = np.empty(count, given.dtype)
    for i in range(width):
        first = i * (i + 1) // 2
        for part in range(2):
            inner[:] = 0
            for j in range(i + 1):
                factor, values = factors[first + j], given[part, j]
                for k in range(count):
                    inner[k] += factor[k] * values[k]
            for j in range(i + 1):
                factor, values = factors[first + j], solved[part, j]
                for k in range(count):
                    values[k] += factor[k] * inner[k]
    for i in range(width):
        far = width - 1 - i
        for k in range(count):
            real, imaginary = (
                solved[0, i, k] - solved[1, far, k],
                solved[1, i, k] + solved[0, far, k],
            )
            spectrum[i, k] = complex(real / 2, imaginary / 2)


@njit(cache=True, nogil=True)
def _scatter(values: np.ndarray, positions: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(values)):
        out[positions[i]] += values[i]
