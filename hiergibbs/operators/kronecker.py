"""Operators that act on each axis of a grid apart."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from hiergibbs.linalg.dissection import Placement, Stencil, measure_stencil
from hiergibbs.operators.grids import Shape, columns_to_grids, grids_to_columns
from hiergibbs.operators.inputs import as_matrix
from hiergibbs.operators.linear_map import Matrix, StructuredOperator
from hiergibbs.validation import Array


class Kronecker(StructuredOperator):
    """The Kronecker product A₁ ⊗ A₂ ⊗ …, which applies Aₖ along axis k of a grid.

    For an image X, ``Kronecker(A1, A2) @ X.ravel()`` is ``(A1 @ X @ A2.T).ravel()``.

    Parameters
    ----------
    *matrices : array_like or sparse matrix
        One for each axis.

    Examples
    --------
    >>> hg.Kronecker(np.ones((1, 2)), np.eye(3)) @ np.arange(6)  # sums the two rows
    array([3., 5., 7.])
    """

    def __init__(self, *matrices: Any) -> None:
        if not matrices:
            raise ValueError("Kronecker needs at least one matrix")
        self.factors = tuple(
            as_matrix(matrix, f"Kronecker factor {axis}") for axis, matrix in enumerate(matrices)
        )
        self.frame_shape = tuple(factor.shape[0] for factor in self.factors)
        self.domain_shape = tuple(factor.shape[1] for factor in self.factors)
        super().__init__(
            math.prod(self.frame_shape), math.prod(self.domain_shape), self.domain_shape
        )

    def axis_factors(self) -> list[Matrix]:
        return list(self.factors)

    def stencil(self, grid: Shape) -> Stencil | None:
        if grid != self.domain_shape:
            return None
        lines = [
            measure_stencil(sparse.csr_array(factor), Placement((n,), np.arange(n)))
            for factor, n in zip(self.factors, grid, strict=True)
        ]
        return Stencil(grid, tuple(s.reach[0] for s in lines), tuple(s.wraps[0] for s in lines))

    def _matmat(self, columns: Array) -> Array:
        return _apply(self.factors, columns)

    def _rmatmat(self, columns: Array) -> Array:
        return _apply([factor.T for factor in self.factors], columns)

    def explicit(self) -> Matrix:
        if all(isinstance(factor, np.ndarray) for factor in self.factors):
            return reduce(np.kron, self.factors)
        return reduce(
            lambda left, right: sparse.kron(left, right, format="csr"),
            map(sparse.csr_array, self.factors),
        )

    def stored_entries(self) -> int:
        return math.prod(factor.size for factor in self.factors)

    def gram_diagonal(self, weights: Array) -> Array:
        return _apply([(factor * factor).T for factor in self.factors], weights[:, None])[:, 0]


def _apply(factors: Sequence[Matrix], columns: Array) -> Array:
    grids = columns_to_grids(columns, tuple(factor.shape[1] for factor in factors))
    for factor in reversed(factors):
        # Act on the last axis and move it to the front: the axes end in their first order.
        rows = grids.reshape(-1, factor.shape[1]) @ factor.T
        grids = np.moveaxis(rows.reshape(*grids.shape[:-1], factor.shape[0]), -1, 1)
    return grids_to_columns(grids)
