"""The Cholesky factor of one sparse symmetric matrix, for callers outside compiled code."""

import numpy as np
from scipy import sparse

from hiergibbs.linalg import factor
from hiergibbs.linalg.inversion import inverse_diagonal
from hiergibbs.linalg.layout import aligned_zeros, diagonal_positions, inverse_permutation
from hiergibbs.linalg.ordering import choose_ordering
from hiergibbs.linalg.rounding import magnification
from hiergibbs.linalg.tiles import TILE
from hiergibbs.validation import Array


class SparseCholesky:
    """S = RᵀR, where R is triangular once its columns are permuted.

    Raises `numpy.linalg.LinAlgError` unless S is positive definite.
    """

    def __init__(self, matrix: sparse.sparray) -> None:
        lower = sparse.tril(sparse.csr_array(matrix), format="coo")
        self.size = lower.shape[0]
        ends = np.column_stack([lower.col, lower.row])
        edges = sparse.csr_array(
            (np.ones(ends.size, bool), ends.ravel(), 2 * np.arange(lower.nnz + 1)),
            (lower.nnz, self.size),
        )
        self._layout = layout = choose_ordering(edges).layout()
        self._position = inverse_permutation(layout.order)
        column, row = np.sort(self._position[ends], axis=1).T
        panel = layout.panel_of[column]

        # Look each entry's row up among the rows of all panels, listed one panel after another.
        listed_from = np.cumsum(layout.height) - layout.height
        owner = np.repeat(np.arange(len(layout.height)), layout.height)
        listed = layout.rows[(layout.row_start - listed_from)[owner] + np.arange(len(owner))]
        padded = len(layout.panel_of)
        place = np.searchsorted(owner * padded + listed, panel * padded + row) - listed_from[panel]
        top = layout.start[panel] + (column - layout.first[panel]) * layout.height[panel]

        self._values, on_diagonal = aligned_zeros(layout.start[-1]), diagonal_positions(layout)
        np.add.at(self._values, top + place, lower.data)
        self._values[on_diagonal[self.size :]] = 1
        self._diagonal = self._values[on_diagonal]
        if not factor.factorize(layout, self._values):
            raise np.linalg.LinAlgError("the matrix is not positive definite")

    def log_determinant(self) -> float:
        """Return log det S."""
        return float(factor.log_determinant(self._layout, self._values))

    def magnification(self) -> float:
        """Estimate Σᵢ Sᵢᵢ (S⁻¹)ᵢᵢ, by which the factor magnifies rounding errors."""
        return float(magnification(self._layout, self._values, self._diagonal))

    def inverse_diagonal(self) -> Array:
        """Return the diagonal of S⁻¹."""
        return inverse_diagonal(self._layout, self._values)[self._position]

    def solve_transposed(self, columns: Array) -> Array:
        """Return R⁻ᵀ times a vector or matrix."""
        return self._substitute(columns[self._layout.order], transposed=False)

    def solve_root(self, columns: Array) -> Array:
        """Return R⁻¹ times a vector or matrix; white noise becomes a draw from N(0, S⁻¹)."""
        return self._substitute(columns, transposed=True)[self._position]

    def _substitute(self, columns: Array, *, transposed: bool) -> Array:
        count = columns.size // self.size
        block = aligned_zeros(len(self._diagonal), max(count + -count % TILE, TILE))
        block[: self.size, :count] = columns.reshape(self.size, count)
        factor.substitute_block(self._layout, self._values, block, transposed)
        return block[: self.size, :count].reshape(columns.shape)
