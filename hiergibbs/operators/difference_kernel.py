"""Differences along one axis of a grid seen as (before, along, after), without temporaries.

Unsigned offsets let the loops vectorise; slices of short lines would cost more than their sums.
"""

import numpy as np

from hiergibbs.linalg.compiling import kernel
from hiergibbs.validation import Array


@kernel
def differences(grid: Array, shape: np.ndarray, wraps: bool, rows: Array) -> None:
    """Write D·grid into `rows`, for a periodic or a free boundary."""
    size = np.uintp(len(grid))
    row, after = np.uintp(0), size
    for along in shape:
        span, after = after, after // np.uintp(along)
        inside = span - after
        for start in range(np.uintp(0), size, span):
            for i in range(inside):
                rows[row + i] = grid[start + after + i] - grid[start + i]
            if wraps:
                for i in range(after):
                    rows[row + inside + i] = grid[start + i] - grid[start + inside + i]
            row += span if wraps else inside


@kernel
def add_adjoint(rows: Array, shape: np.ndarray, wraps: bool, factor: float, grid: Array) -> None:
    """Add factor · Dᵀ·rows to the grid."""
    size, factor = np.uintp(len(grid)), grid.dtype.type(factor)
    row, after = np.uintp(0), size
    for along in shape:
        span, after = after, after // np.uintp(along)
        inside = span - after
        for start in range(np.uintp(0), size, span):
            for i in range(inside - after):
                grid[start + after + i] += factor * (rows[row + i] - rows[row + after + i])
            for i in range(after):
                around = rows[row + inside + i] if wraps else grid.dtype.type(0)
                grid[start + i] += factor * (around - rows[row + i])
                grid[start + inside + i] += factor * (rows[row + inside - after + i] - around)
            row += span if wraps else inside
