"""Operators put together from other operators."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from operator import iadd

import numpy as np
from scipy import sparse

from hiergibbs.linalg.dissection import Stencil
from hiergibbs.operators.grids import Shape, as_shape
from hiergibbs.operators.linear_map import (
    LinearMap,
    Matrix,
    StructuredOperator,
    dense,
    explicit,
    gram_diagonal,
    gram_trace,
    probed_trace,
    stored_entries,
    structured,
)
from hiergibbs.operators.transforms import TRANSFORMS
from hiergibbs.validation import Array


def spans(lengths: Sequence[int]) -> list[slice]:
    """Return the slices of consecutive pieces with these lengths."""
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]


def _total_entries(blocks: Sequence[LinearMap]) -> int | None:
    counts = [stored_entries(block) for block in blocks]
    return None if None in counts else sum(count or 0 for count in counts)


class Identity(StructuredOperator):
    """The identity on a grid."""

    is_identity, transforms = True, TRANSFORMS

    def __init__(self, grid_shape: int | Sequence[int]) -> None:
        self.grid_shape = as_shape(grid_shape)
        size = math.prod(self.grid_shape)
        super().__init__(size, size, self.grid_shape)

    def transfer(self) -> Array:
        return np.ones(1)

    def stencil(self, grid: Shape) -> Stencil:
        return Stencil(grid, (0,) * len(grid), (False,) * len(grid))

    def _matmat(self, columns: Array) -> Array:
        return np.array(columns, dtype=np.float64)

    _rmatmat = _matmat

    def explicit(self) -> Matrix:
        return sparse.eye_array(self.shape[0], format="csr")

    def stored_entries(self) -> int:
        return int(self.shape[0])

    def gram_diagonal(self, weights: Array) -> Array:
        return np.array(weights)


class Zeros(StructuredOperator):
    """A block of zeros that takes no memory."""

    def parts(self, offset: int = 0) -> list[tuple[int, StructuredOperator]]:
        return []

    def _matmat(self, columns: Array) -> Array:
        return np.zeros((self.shape[0], columns.shape[1]))

    def _rmatmat(self, columns: Array) -> Array:
        return np.zeros((self.shape[1], columns.shape[1]))

    def explicit(self) -> Matrix:
        return sparse.csr_array(self.shape)

    def stored_entries(self) -> int:
        return 0


class SideBySide(StructuredOperator):
    """The block row [B₁ B₂ …]."""

    def __init__(self, *blocks: LinearMap) -> None:
        self.blocks = blocks
        self.spans = spans([block.shape[1] for block in blocks])
        super().__init__(blocks[0].shape[0], self.spans[-1].stop)

    def parts(self, offset: int = 0) -> list[tuple[int, StructuredOperator]]:
        pieces = zip(self.blocks, self.spans, strict=True)
        return [part for b, span in pieces for part in structured(b).parts(offset + span.start)]

    def _matmat(self, columns: Array) -> Array:
        images = [block @ columns[span] for span, block in column_blocks(self)]
        return reduce(iadd, images) if images else np.zeros((self.shape[0], columns.shape[1]))

    def _rmatmat(self, columns: Array) -> Array:
        return np.concatenate([block.T @ columns for block in self.blocks])

    def explicit(self) -> Matrix:
        blocks = [explicit(block) for block in self.blocks]
        if 2 * sum(block.size for block in blocks) > math.prod(self.shape):
            return np.hstack([dense(block) for block in blocks])
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")

    def stored_entries(self) -> int | None:
        return _total_entries(self.blocks)

    def gram_diagonal(self, weights: Array) -> Array:
        return np.concatenate([gram_diagonal(block, weights) for block in self.blocks])

    def gram_trace(self, weights: Array) -> float:
        return sum(gram_trace(block, weights) for block in self.blocks)


class Stacked(StructuredOperator):
    """The block column [B₁; B₂; …]."""

    def __init__(self, *blocks: LinearMap) -> None:
        self.blocks = blocks
        self.spans = spans([block.shape[0] for block in blocks])
        super().__init__(self.spans[-1].stop, blocks[0].shape[1])

    def parts(self, offset: int = 0) -> list[tuple[int, StructuredOperator]]:
        return [part for block in self.blocks for part in structured(block).parts(offset)]

    def _matmat(self, columns: Array) -> Array:
        return np.concatenate([block @ columns for block in self.blocks])

    def _rmatmat(self, columns: Array) -> Array:
        pieces = zip(self.blocks, self.spans, strict=True)
        return np.sum([block.T @ columns[span] for block, span in pieces], axis=0)

    def explicit(self) -> Matrix:
        return sparse.vstack([sparse.csr_array(explicit(b)) for b in self.blocks], format="csr")

    def gram_trace(self, weights: Array) -> float:
        return sum(gram_trace(b, weights[s]) for b, s in zip(self.blocks, self.spans, strict=True))

    def stored_entries(self) -> int | None:
        return _total_entries(self.blocks)


class Product(StructuredOperator):
    """The product of two operators, not multiplied out."""

    def __init__(self, left: LinearMap, right: LinearMap) -> None:
        self.left, self.right = left, right
        super().__init__(left.shape[0], right.shape[1])

    def _matmat(self, columns: Array) -> Array:
        return self.left @ (self.right @ columns)

    def _rmatmat(self, columns: Array) -> Array:
        return self.right.T @ (self.left.T @ columns)

    def explicit(self) -> Matrix:
        right = explicit(self.right)
        return self.left @ right if isinstance(right, np.ndarray) else explicit(self.left) @ right

    def stored_entries(self) -> int | None:
        return None if _total_entries([self.left, self.right]) is None else math.prod(self.shape)

    def gram_trace(self, weights: Array) -> float:
        return probed_trace(self, weights)


def column_blocks(matrix: LinearMap, offset: int = 0) -> Iterator[tuple[slice, LinearMap]]:
    """Yield the blocks of a block row that are not zero, each with the columns that it covers."""
    if isinstance(matrix, SideBySide):
        for block, span in zip(matrix.blocks, matrix.spans, strict=True):
            yield from column_blocks(block, offset + span.start)
    elif not isinstance(matrix, Zeros):
        yield slice(offset, offset + matrix.shape[1]), matrix
