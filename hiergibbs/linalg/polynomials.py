"""Chebyshev polynomials in M = L⁻¹PL⁻ᵀ, applied to many vectors at once."""

import numpy as np

from hiergibbs.linalg import tiles
from hiergibbs.linalg.assembly import Rows
from hiergibbs.linalg.compiling import kernel
from hiergibbs.linalg.factor import substitute_block
from hiergibbs.linalg.layout import Indices, Layout, aligned_zeros
from hiergibbs.linalg.tiles import TILE
from hiergibbs.validation import Array


def solve_series(
    layout: Layout,
    values: Array,
    penalty: tuple[Rows, int, Array],
    coefficients: Array,
    vectors: Array,
    work: Array,
) -> Array:
    """Return L⁻ᵀ Σₖ cₖ Tₖ(2M - I) z for each column z of `vectors`, as a view of `work`.

    P = Bᵀ diag(w) B is given as (rows, term, w). `coefficients` has a row for each k and a column
    for each vector. A step of Clenshaw's recurrence costs two substitutions, and skips the last
    columns while their coefficients are zero, so columns should come by falling degree.
    """
    size, count = vectors.shape
    near, far, solved, image = work[:, : size * count]
    used = np.logical_or.accumulate(coefficients[::-1] != 0)[::-1] * np.arange(1, count + 1)
    widths = [*(-(-used.max(axis=1) // TILE) * TILE), 0, 0]
    widths[0] = count

    def block(space: Array, degree: int) -> Array:
        return space[: size * widths[degree]].reshape(size, widths[degree])

    for degree in range(len(coefficients) - 1, -1, -1):
        if widths[degree + 1]:
            substitute_block(layout, values, block(solved, degree + 1), True)
            _apply_gram(*penalty, block(solved, degree + 1), block(image, degree + 1))
            substitute_block(layout, values, block(image, degree + 1), False)
        _clenshaw_step(
            coefficients[degree],
            vectors,
            2.0 if degree else 1.0,
            block(image, degree + 1),
            block(near, degree + 1),
            block(far, degree + 2),
            block(solved, degree),
        )
        if degree:
            np.copyto(block(far, degree), block(solved, degree))
            near, far = far, near
    substitute_block(layout, values, block(solved, 0), True)
    return block(solved, 0)


def series_workspace(size: int, count: int) -> Array:
    """Return room for `solve_series` on up to `count` vectors."""
    return aligned_zeros(4, size * count)


@kernel
def _apply_gram(rows: Rows, term: int, weights: Array, x: Array, out: Array) -> None:
    """Write Bᵀ diag(w) B x into `out`. Going through Bx keeps differences of smooth x accurate."""
    flat, width = out.reshape(-1), x.shape[1]
    for i in range(len(flat)):
        flat[i] = 0.0
    starts, columns, entries = rows.start[rows.term_start[term] :], rows.columns, rows.entries
    for row in range(len(weights)):
        top, count = starts[row], starts[row + 1] - starts[row]
        for lane in range(0, width, TILE):
            tiles.add_projection(
                (out, lane, width), (x, lane, width), (columns, top, 1), (entries, top, 1),
                (weights, row, 1), count,
            )  # fmt: skip


@kernel
def _clenshaw_step(
    coefficients: Array,
    vectors: Array,
    scale: float,
    image: Array,
    near: Array,
    far: Array,
    out: Array,
) -> None:
    """out = c·z + scale·(2·image - near) - far, where narrower blocks count as padded by zeros."""
    for i in range(len(out)):
        for k in range(out.shape[1]):
            out[i, k] = coefficients[k] * vectors[i, k]
        for k in range(near.shape[1]):
            out[i, k] += scale * (2 * image[i, k] - near[i, k])
        for k in range(far.shape[1]):
            out[i, k] -= far[i, k]


@kernel
def add_columns_to_rows(
    block: Array, position: Indices, scales: Array, targets: Indices, out: Array
) -> None:
    """out[targets[k], i] += scales[k] · block[position[i], k], in pieces that stay in the cache."""
    for left in range(0, len(position), 64):
        for k in range(len(targets)):
            row, scale = out[targets[k]], scales[k]
            for i in range(np.uint64(left), np.uint64(min(left + 64, len(position)))):
                row[i] += scale * block[np.uint64(position[i]), k]
