"""Finite differences on a grid: the square roots of smoothness penalties."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from hiergibbs.linalg.dissection import Stencil
from hiergibbs.operators.blocks import spans
from hiergibbs.operators.grids import (
    Shape,
    Steps,
    as_shape,
    columns_to_grids,
    grids_to_columns,
    slab,
)
from hiergibbs.operators.linear_map import Matrix, StructuredOperator
from hiergibbs.operators.transforms import TRANSFORMS
from hiergibbs.validation import Array, one_of

BOUNDARIES = ("zero", "periodic", "reflect", "free")
# How many more first differences than points a line has.
_EXTRA_STEPS = {"zero": 1, "periodic": 0, "reflect": -1, "free": -1}


class GridPenalty(StructuredOperator):
    """A matrix D on a grid whose L = DᵀD a fast transform may diagonalise."""

    grid_shape: Shape
    boundary: str

    def product_seconds(self) -> float:
        return 2e-5 + 1e-9 * sum(self.shape)


def laplacian_eigenvalues(length: int, boundary: str) -> Array:
    """Return the eigenvalues of the 1-D Laplacian, in the order of its full transform."""
    index = np.arange(length)
    if boundary == "periodic":
        return 4 * np.sin(np.pi * np.minimum(index, length - index) / length) ** 2
    if boundary == "zero":
        return 4 * np.sin(np.pi / 2 * (index + 1) / (length + 1)) ** 2
    return 4 * np.sin(np.pi / 2 * index / length) ** 2


class GridDifferences(GridPenalty):
    """The matrix D of a Markov random field on a grid, whose structure is L = DᵀD.

    Order 0 is the identity. Order 1 stacks the first differences along each axis. Order 2 is
    the Laplacian, or with a free boundary the thin plate's DᵢDᵢ and √2 DᵢDⱼ, stacked. Each
    difference is divided by its axis's entry of `steps`.
    """

    def __init__(
        self, grid_shape: int | Sequence[int], order: int, boundary: str, steps: Steps = None
    ) -> None:
        self.grid_shape, self.steps = as_shape(grid_shape), steps
        self.order = int(one_of(order, "order", (0, 1, 2)))
        self.boundary = one_of(boundary, "boundary", BOUNDARIES)
        self.is_thin_plate = order == 2 and boundary == "free"
        self.is_laplacian = order == 2 and boundary != "free"
        axes = [a for a, length in enumerate(self.grid_shape) if length > 1 or boundary == "zero"]
        # A block of rows takes one difference along each of its axes in turn.
        blocks = combinations_with_replacement(axes, 1 if self.is_laplacian else self.order)
        self._blocks = {
            block: shape for block in blocks if min(shape := self._shape_after(block)) > 0
        }
        size = math.prod(self.grid_shape)
        rows = sum(map(math.prod, self._blocks.values()))
        super().__init__(size if self.is_laplacian else rows, size, self.grid_shape)
        self.is_identity, self.is_stationary = order == 0, True
        own = () if self.is_thin_plate else ("reflect" if boundary == "free" else boundary,)
        self.transforms = (*own, *TRANSFORMS) if self.is_identity else own

    def stencil(self, grid: Shape) -> Stencil | None:
        reach = tuple(min(self.order, n - 1) for n in grid)
        wraps = (self.boundary == "periodic",) * len(grid)
        return Stencil(grid, reach, wraps) if grid == self.grid_shape else None

    def _shape_after(self, block: Shape) -> Shape:
        extra = _EXTRA_STEPS[self.boundary]
        return tuple(n + extra * block.count(axis) for axis, n in enumerate(self.grid_shape))

    def _matmat(self, columns: Array) -> Array:
        grids = columns_to_grids(columns, self.grid_shape)
        if self.is_laplacian:
            total = np.zeros_like(grids)
            for (axis,) in self._blocks:
                self._add_adjoint(self._scale((axis, axis)) * self._step(grids, axis), axis, total)
            return grids_to_columns(total)
        result = np.empty((len(grids), self.shape[0]), grids.dtype)
        for block, span in zip(self._blocks, self._spans(), strict=True):
            steps = grids_to_columns(reduce(self._step, block, grids)).T
            np.multiply(steps, self._scale(block), out=result[:, span])
        return result.T

    def _rmatmat(self, columns: Array) -> Array:
        if self.is_laplacian or not self.order:
            return self._matmat(columns)
        grids = columns_to_grids(columns, self.shape[:1])
        total = np.zeros((len(grids), *self.grid_shape), grids.dtype)
        for (block, shape), span in zip(self._blocks.items(), self._spans(), strict=True):
            steps = grids[:, span].reshape(-1, *shape)
            if len(block) == 2 or self.steps:
                steps = self._scale(block) * steps
            if len(block) == 2:
                once = np.zeros((len(grids), *self._shape_after(block[:1])), grids.dtype)
                steps = self._add_adjoint(steps, block[1], once)
            self._add_adjoint(steps, block[0], total)
        return grids_to_columns(total)

    def _matvec(self, x: Array) -> Array:
        if not self._is_compiled(x):
            return super()._matvec(x)
        from hiergibbs.operators.difference_kernel import differences

        rows = np.empty(self.shape[0], x.dtype)
        differences(x.ravel(), *self._layout, rows)
        return self._per_step(rows, rows)

    def _rmatvec(self, x: Array) -> Array:
        if not self._is_compiled(x):
            return super()._rmatvec(x)
        return self.add_adjoint(x.ravel(), 1.0, np.zeros(self.shape[1], x.dtype))

    def add_adjoint(self, rows: Array, factor: float, grid: Array) -> Array:
        """Add factor · Dᵀ·rows to a flat grid."""
        if not self._is_compiled(rows):
            grid += factor * super()._rmatvec(rows)
            return grid
        from hiergibbs.operators.difference_kernel import add_adjoint

        add_adjoint(self._per_step(rows), *self._layout, factor, grid)
        return grid

    def _per_step(self, rows: Array, out: Array | None = None) -> Array:
        if self.steps is None:
            return rows
        out = np.empty_like(rows) if out is None else out
        for block, span in zip(self._blocks, self._spans(), strict=True):
            np.multiply(rows[span], self._scale(block), out=out[span])
        return out

    def _scale(self, block: Shape) -> float:
        """A mixed difference stands for both DᵢDⱼ and DⱼDᵢ."""
        steps = math.prod(self.steps[axis] for axis in block) if self.steps else 1.0
        return math.sqrt(max(len(set(block)), 1)) / steps

    def _line_eigenvalues(self) -> list[Array]:
        return [
            self._scale((axis, axis)) * laplacian_eigenvalues(length, self.boundary)
            for axis, length in enumerate(self.grid_shape)
        ]

    def _is_compiled(self, x: Array) -> bool:
        """Single precision is the Hamiltonian step's; no other route has to load the kernels."""
        return x.dtype == np.float32 and self.order == 1 and self.boundary != "zero"

    @cached_property
    def _layout(self) -> tuple[np.ndarray, bool]:
        return np.array([n for n in self.grid_shape if n > 1]), self.boundary == "periodic"

    def _spans(self) -> list[slice]:
        return spans([math.prod(shape) for shape in self._blocks.values()])

    def _step(self, grids: Array, axis: int) -> Array:
        if self.boundary == "zero":
            zero = grids.dtype.type(0)
            return np.diff(grids, axis=axis + 1, prepend=zero, append=zero)
        if self.boundary == "periodic":
            return np.roll(grids, -1, axis + 1) - grids
        return np.diff(grids, axis=axis + 1)

    def _add_adjoint(self, steps: Array, axis: int, total: Array) -> Array:
        """Add each step to the point after it, and take it from the one before."""
        head, tail = slab(axis + 1, 0, -1), slab(axis + 1, 1, None)
        if self.boundary == "zero":
            total += steps[head] - steps[tail]
        elif self.boundary == "periodic":
            total += np.roll(steps, 1, axis + 1) - steps
        else:
            total[tail] += steps
            total[head] -= steps
        return total

    def explicit(self) -> Matrix:
        blocks = [self._block_matrix(block) for block in self._blocks]
        if not blocks:
            return sparse.csr_array(self.shape)
        matrix = blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csr")
        if self.is_laplacian:
            matrix = matrix.T.tocsr() @ matrix
        matrix.sum_duplicates()
        return matrix

    def _block_matrix(self, block: Shape) -> sparse.csr_array:
        if not block:
            return sparse.eye_array(self.shape[1], format="csr")
        matrix = _step_matrix(self.grid_shape, block[0], self.boundary)
        if len(block) == 1:
            return self._scale(block) * matrix if self.steps else matrix
        second = _step_matrix(self._shape_after(block[:1]), block[1], self.boundary)
        return self._scale(block) * (second @ matrix)

    def stored_entries(self) -> int:
        if self.is_laplacian:
            return int(self.shape[0] * (1 + 2 * len(self._blocks)))
        return sum(
            math.prod(shape) * math.prod(block.count(axis) + 1 for axis in set(block))
            for block, shape in self._blocks.items()
        )

    def periodic_symbol(self, periods: Shape) -> Array | None:
        return GridDifferences(periods, self.order, "periodic", self.steps).symbol()

    def trace(self) -> float:
        """Return the trace of L."""
        if self.is_thin_plate:
            # The squares of (1, -2, 1) add up to 6, and those of (1, -1, -1, 1) to 4.
            return sum(
                (6 if block[0] == block[1] else 4) * self._scale(block) ** 2 * math.prod(shape)
                for block, shape in self._blocks.items()
            )
        lines = self._line_eigenvalues()
        moment = sum(line.mean() for line in lines) ** self.order
        if self.order == 2:
            moment += sum(line.var() for line in lines)
        return float(self.shape[1] * moment)

    def eigenvalues(self, *, halved: bool = False) -> Array:
        """Return the eigenvalues of the Laplacian's power on the grid, or on rfftn's half of it."""
        lines = self._line_eigenvalues()
        if halved:
            lines[-1] = lines[-1][: len(lines[-1]) // 2 + 1]
        return reduce(np.add.outer, lines) ** self.order

    def symbol(self) -> Array | None:
        return None if self.is_thin_plate else self.eigenvalues(halved=self.boundary == "periodic")


def _step_matrix(shape: Shape, axis: int, boundary: str) -> sparse.csr_array:
    size = math.prod(shape)
    points: np.ndarray = np.arange(size, dtype=np.int32 if size < 2**29 else np.int64)
    points = points.reshape(shape)
    first = points[slab(axis, 0, 1)]
    if boundary == "zero":
        outside = np.full_like(first, -1)
        points = np.concatenate([outside, points, outside], axis)
    elif boundary == "periodic":
        points = np.concatenate([points, first], axis)
    pairs = np.stack([points[slab(axis, 0, -1)], points[slab(axis, 1, None)]], -1).reshape(-1, 2)
    inside = pairs >= 0
    starts = np.zeros(len(pairs) + 1, dtype=pairs.dtype)
    starts[1:] = np.cumsum(inside.ravel())[1::2]
    values = np.broadcast_to([-1.0, 1.0], pairs.shape)[inside]
    return sparse.csr_array((values, pairs[inside], starts), shape=(len(pairs), size))
