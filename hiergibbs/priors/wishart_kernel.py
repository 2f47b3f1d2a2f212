"""The determinant and gradient of I + Σ f fᵀ in every window of a grid, many windows at once.

The grid is cut into cells of one stride along each axis, in one flat order. Feature a of a cell's
patch s is `planes[starts[s][a] + cell]`, and a window adds up the cells at `offsets` from its own.
"""

from typing import Any

import numpy as np

from hiergibbs.linalg.compiling import kernel
from hiergibbs.linalg.lanes import VECTOR_BYTES, traced
from hiergibbs.validation import Array


def _pairs(count: int) -> list[tuple[int, int]]:
    return [(a, b) for a in range(count) for b in range(a + 1)]


@traced
def _scatter(sums: Any, stride: Any, at: Any, planes: Any, starts: Any, cell: Any) -> None:
    """Store the lower triangle of a cell's Σ f fᵀ."""
    totals = [0] * len(pairs := _pairs(len(starts[0])))
    for patch in starts:
        f = [planes[start + cell] for start in patch]
        totals = [total + f[a] * f[b] for total, (a, b) in zip(totals, pairs, strict=True)]
    for k, total in enumerate(totals):
        sums[stride * k + at] = total


@traced
def _invert(
    sums: Any, stride: Any, at: Any, offsets: Any, patch: Any, identity: Any, window: Any
) -> None:
    """Overwrite a cell's sums by its window's weighted inverse, and note the determinant."""
    weights, determinants, index = window
    count, lanes, pairs = len(patch), identity.vector.count, _pairs(len(patch))
    matrix = {
        pair: sum((sums[stride * k + at + offset] for offset in offsets), identity[k * lanes])
        for k, pair in enumerate(pairs)
    }
    determinant = None
    for j in range(count):  # sweeping on every pivot leaves minus the inverse
        pivot = matrix[j, j]
        inverse, determinant = pivot.inverse(), determinant * pivot if determinant else pivot
        column = {a: matrix[max(a, j), min(a, j)] for a in range(count) if a != j}
        scaled = {a: value * inverse for a, value in column.items()}
        for a, b in pairs:
            if j not in (a, b):
                matrix[a, b] = matrix[a, b] - scaled[a] * column[b]
        matrix |= {(max(a, j), min(a, j)): value for a, value in scaled.items()}
        matrix[j, j] = inverse * -1.0
    determinants[index], weight = determinant, weights[index] * -1.0
    for k, pair in enumerate(pairs):
        sums[stride * k + at] = matrix[pair] * weight


@traced
def _pull(
    sums: Any, stride: Any, at: Any, offsets: Any, planes: Any, starts: Any, slopes: Any, cell: Any
) -> None:
    """Add to the slopes each feature times the inverses of the windows that hold its cell."""
    count = len(starts[0])
    matrix = {
        pair: sum(sums[stride * k + at - offset] for offset in offsets)
        for k, pair in enumerate(_pairs(count))
    }
    for patch in starts:
        f = [planes[start + cell] for start in patch]
        for a, start in enumerate(patch):
            pull = sum(matrix[max(a, b), min(a, b)] * f[b] for b in range(count))
            slopes[start + cell] = slopes[start + cell] + pull


@kernel
def window_gradient(
    rows: Array,
    scale: float,
    sources: np.ndarray,
    starts: tuple[tuple[int, ...], ...],
    offsets: tuple[int, ...],
    identity: Array,
    weights: Array,
) -> tuple[Array, float]:
    """Return each window's determinant at the features of scale · rows, and rows · gradient.

    The rows are overwritten by the gradient of Σ weight · log determinant / 2. `sources` holds
    the row behind each entry of the planes, or -1 for a zero.
    """
    real, lanes = rows.dtype.type, VECTOR_BYTES // rows.itemsize
    planes, slopes = np.empty(len(sources), rows.dtype), np.zeros(len(sources), rows.dtype)
    for i in range(len(sources)):
        planes[i] = real(scale) * rows[np.uint32(sources[i])] if sources[i] >= 0 else real(0)
    # Windows are taken a batch at a time, so that their sums stay in the cache.
    halo = -(-offsets[-1] // lanes) * lanes
    batch = min(max(2048, 6 * halo), len(weights))
    stride = (batch + 2 * halo + 2 * lanes) | lanes
    sums = np.zeros(len(identity) // lanes * stride + lanes, rows.dtype)
    sums = sums[-sums.ctypes.data % VECTOR_BYTES // rows.itemsize :]
    determinants = np.empty_like(weights)
    for first in range(0, len(weights), batch):
        count = min(batch, len(weights) - first)
        for c in range(0, count + halo, lanes):
            _scatter(sums, stride, halo + c, planes, starts, first + c)
        for c in range(0, count, lanes):
            window = weights, determinants, first + c
            _invert(sums, stride, halo + c, offsets, starts[0], identity, window)
        for k in range(len(identity) // lanes):
            sums[k * stride + halo + count : k * stride + 2 * halo + count] = 0
        for c in range(0, count + halo, lanes):
            _pull(sums, stride, halo + c, offsets, planes, starts, slopes, first + c)
    rows[:] = 0
    for i in range(len(sources)):
        if sources[i] >= 0:
            rows[np.uint32(sources[i])] += real(scale) * slopes[i]
    product = 0.0
    for i in range(len(sources)):
        product += planes[i] * slopes[i]
    return determinants, product
