"""Cholesky factorisation and substitution in a band, a tile at a time."""

from hiergibbs.linalg import tiles
from hiergibbs.linalg.compiling import inner_kernel
from hiergibbs.linalg.layout import Indices
from hiergibbs.linalg.tiles import TILE
from hiergibbs.validation import Array


@inner_kernel
def factor(heights: Indices, starts: Indices, values: Array) -> None:
    """Overwrite the matrix by its factor."""
    for panel in range(len(heights)):
        start, height = starts[panel], heights[panel]
        tiles.factor_tile((values, start, height))
        for row in range(TILE, height, TILE):
            tiles.forward_tile((values, start + row, height), (values, start, height))
        for column in range(TILE, height, TILE):
            later = panel + column // TILE
            for row in range(column, height, TILE):
                tiles.subtract_product(
                    (values, starts[later] + row - column, heights[later]),
                    (values, start + row, height),
                    (values, start + column, height),
                    TILE,
                )


@inner_kernel
def forward(heights: Indices, starts: Indices, values: Array, x: Array) -> None:
    """Overwrite x by L⁻¹x."""
    for panel in range(len(heights)):
        start, height, top = starts[panel], heights[panel], panel * TILE
        tiles.forward_vector((x, top, 1), (values, start, height))
        for row in range(TILE, height, TILE):
            tiles.subtract_combination(
                (x, top + row, 1), (values, start + row, height), (x, top, 1), TILE
            )


@inner_kernel
def backward(heights: Indices, starts: Indices, values: Array, x: Array) -> None:
    """Overwrite x by L⁻ᵀx."""
    for panel in range(len(heights) - 1, -1, -1):
        start, height, top = starts[panel], heights[panel], panel * TILE
        tiles.subtract_dots(
            (x, top, 1), (values, start + TILE, height), (x, top + TILE, TILE), height // TILE - 1
        )
        tiles.backward_vector((x, top, 1), (values, start, height))


@inner_kernel
def forward_block(heights: Indices, starts: Indices, values: Array, x: Array) -> None:
    """Overwrite the rows of x, each a whole number of tiles wide, by L⁻¹x."""
    width = x.shape[1]
    for panel in range(len(heights)):
        start, height = starts[panel], heights[panel]
        for top in range(panel * TILE * width, (panel * TILE + 1) * width, TILE):
            tiles.forward_tile((x, top, width), (values, start, height))
            for row in range(TILE, height, TILE):
                tiles.subtract_product(
                    (x, top + row * width, width),
                    (x, top, width),
                    (values, start + row, height),
                    TILE,
                )


@inner_kernel
def backward_block(heights: Indices, starts: Indices, values: Array, x: Array) -> None:
    """Overwrite the rows of x, each a whole number of tiles wide, by L⁻ᵀx."""
    width = x.shape[1]
    for panel in range(len(heights) - 1, -1, -1):
        start, height = starts[panel], heights[panel]
        for top in range(panel * TILE * width, (panel * TILE + 1) * width, TILE):
            tiles.subtract_transposed_product(
                (x, top, width),
                (x, top + TILE * width, width),
                (values, start + TILE, height),
                height - TILE,
            )
            tiles.backward_tile((x, top, width), (values, start, height))
