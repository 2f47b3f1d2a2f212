"""Householder QR of a row-major front whose column j is zero from row `stairs[j]` on."""

import numpy as np

from hiergibbs.linalg.blas import gemqrt, geqrt
from hiergibbs.linalg.compiling import inner_kernel
from hiergibbs.linalg.layout import Indices
from hiergibbs.validation import Array

_BLOCK = 32
# A front with at most this many columns is reduced faster without LAPACK.
_SMALL_FRONT = 96


@inner_kernel
def _reflect_blocks(front: Array, stairs: Indices) -> None:
    """Make a front triangular, by blocks of reflections on a column-major copy."""
    count, height = front.shape
    turned = np.empty((height, count))
    for i in range(count):
        for j in range(height):
            turned[j, i] = front[i, j]
    triangle, work = (np.empty(_BLOCK**2), 0), (np.empty(_BLOCK * height), 0)
    for j in range(0, min(count, height), _BLOCK):
        width = min(_BLOCK, min(count, height) - j)
        active = max(stairs[j + width - 1], j + width) - j
        block, rest = (turned, j * count + j), (turned, (j + width) * count + j)
        geqrt(active, width, width, block, count, triangle, _BLOCK, work)
        gemqrt(
            "L", "T", active, height - j - width, width, width, block, count, triangle, _BLOCK,
            rest, count, work,
        )  # fmt: skip
    for i in range(min(count, height)):
        for j in range(i, height):
            front[i, j] = turned[j, i]


@inner_kernel
def _reflect_columns(front: Array, stairs: Indices, work: Array) -> None:
    """Make a front triangular, by one Householder reflection for each column."""
    count, height = front.shape
    for j in range(min(count, height)):
        squares = 0.0
        for i in range(j + 1, stairs[j]):
            squares += front[i, j] ** 2
        if squares == 0:
            continue
        pivot = -np.copysign(np.sqrt(squares + front[j, j] ** 2), front[j, j])
        front[j, j] -= pivot
        scale, left, right = 1 / (pivot * front[j, j]), np.uint64(j + 1), np.uint64(height)
        for k in range(left, right):
            work[k] = 0.0
        for i in range(j, stairs[j]):
            entry = front[i, j]
            for k in range(left, right):
                work[k] += entry * front[i, k]
        for i in range(j, stairs[j]):
            entry = scale * front[i, j]
            for k in range(left, right):
                front[i, k] += entry * work[k]
        front[j, j] = pivot


@inner_kernel
def triangularize(front: Array, stairs: Indices, work: Array) -> None:
    """Leave R in the upper triangle, and rubbish below it. `work` has room for a row."""
    if front.shape[1] <= _SMALL_FRONT:
        _reflect_columns(front, stairs, work)
    else:
        _reflect_blocks(front, stairs)
