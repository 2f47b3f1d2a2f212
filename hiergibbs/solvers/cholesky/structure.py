"""What a system's matrices reveal about the pattern of Q."""

from math import prod

import numpy as np
from scipy import sparse

from hiergibbs.linalg.dissection import Grid, Stencil, measure_stencil
from hiergibbs.operators import Convolution, GridDifferences, Identity, Kronecker, SideBySide
from hiergibbs.operators.blocks import Stacked, Zeros
from hiergibbs.operators.linear_map import LinearMap, explicit
from hiergibbs.system import System

Shape = tuple[int, ...]
# Beside a grid, this few further unknowns are priced as a dense border.
_BORDER = 32


def stacked_matrix(system: System) -> sparse.csr_array:
    """Return a new matrix with the rows of all terms."""
    matrices = [sparse.csr_array(explicit(term.matrix)) for term in system.terms]
    stacked = sparse.csr_array(sparse.vstack(matrices, format="csr", dtype=np.float64))
    stacked.sum_duplicates()
    return stacked


def _grids(matrix: LinearMap, offset: int = 0) -> list[tuple[int, Shape]]:
    """Return the first column and the shape of each block that acts on a grid."""
    if isinstance(matrix, SideBySide):
        pieces = zip(matrix.blocks, matrix.spans, strict=True)
        return [grid for block, span in pieces for grid in _grids(block, offset + span.start)]
    if isinstance(matrix, Stacked):
        return [grid for block in matrix.blocks for grid in _grids(block, offset)]
    shape = getattr(matrix, "grid_shape", None) or getattr(matrix, "domain_shape", None)
    return [(offset, tuple(shape))] if shape else []


def grid_blocks(system: System) -> tuple[Shape, list[int]]:
    """Return the largest grid, and the first column of each block of unknowns that lies on it."""
    grids = [grid for term in system.terms for grid in _grids(term.matrix)]
    shape = max((s for _, s in grids), key=lambda s: (prod(s), len(s)), default=(system.size,))
    return shape, sorted({offset for offset, other in grids if other == shape}) or [0]


def find_grid(system: System) -> Grid:
    """Return the place of each unknown. Without a grid, they are taken to lie along a line."""
    shape, offsets = grid_blocks(system)
    point = np.full(system.size, -1)
    for offset in offsets:
        point[offset : offset + prod(shape)] = np.arange(prod(shape))
    return Grid(shape, point)


def predict_stencil(system: System) -> Stencil | None:
    """Return the stencil of Q on one grid, if it can be told without building a matrix."""
    shape, offsets = grid_blocks(system)
    if len(offsets) > 1 or system.size > prod(shape) + _BORDER:
        return None
    return _widest([_stencil(term.matrix, shape) for term in system.terms])


def blur_stencils(matrix: LinearMap) -> list[Stencil]:
    """Return the stencil of each blur among the blocks. Its factor bounds that of Q from below."""
    if isinstance(matrix, Convolution):
        return [_blur_stencil(matrix)]
    return [stencil for block in getattr(matrix, "blocks", ()) for stencil in blur_stencils(block)]


def _blur_stencil(blur: Convolution) -> Stencil:
    shape = blur.domain_shape
    spans = (int(np.ptp(taps)) if len(taps) else 0 for taps in np.nonzero(blur.psf))
    reach = tuple(min(span, n - 1) for span, n in zip(spans, shape, strict=True))
    return Stencil(shape, reach, (blur.boundary == "periodic",) * len(shape))


def _widest(stencils: list[Stencil | None]) -> Stencil | None:
    known = [stencil for stencil in stencils if stencil is not None]
    if not known or len(known) < len(stencils):
        return None
    reach = tuple(map(max, zip(*(stencil.reach for stencil in known), strict=True)))
    wraps = tuple(map(any, zip(*(stencil.wraps for stencil in known), strict=True)))
    return Stencil(known[0].shape, reach, wraps)


def _stencil(matrix: LinearMap, shape: Shape) -> Stencil | None:
    def uniform(reach: int, wraps: bool = False) -> Stencil:
        return Stencil(shape, tuple(min(reach, n - 1) for n in shape), (wraps,) * len(shape))

    if isinstance(matrix, Stacked):
        return _widest([_stencil(block, shape) for block in matrix.blocks])
    if isinstance(matrix, SideBySide):
        return _widest([_stencil(b, shape) for b in matrix.blocks if b.shape[1] > _BORDER])
    if isinstance(matrix, Identity | Zeros):
        return uniform(0)
    if matrix.shape[1] != prod(shape):
        return None
    if isinstance(matrix, GridDifferences) and matrix.grid_shape == shape:
        return uniform(matrix.order, matrix.boundary == "periodic")
    if isinstance(matrix, Convolution) and matrix.domain_shape == shape:
        return _blur_stencil(matrix)
    if isinstance(matrix, Kronecker) and matrix.domain_shape == shape:
        lines = [
            measure_stencil(sparse.csr_array(factor), Grid((n,), np.arange(n)))
            for factor, n in zip(matrix.factors, shape, strict=True)
        ]
        return Stencil(shape, tuple(s.reach[0] for s in lines), tuple(s.wraps[0] for s in lines))
    if isinstance(matrix, sparse.csr_array):
        return measure_stencil(matrix, Grid(shape, np.arange(prod(shape))))
    return None
