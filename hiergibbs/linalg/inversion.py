"""The entries of Q⁻¹ on the pattern of its factor."""

import numpy as np

from hiergibbs.linalg.blas import gemm, potri, symm, trsm
from hiergibbs.linalg.compiling import kernel
from hiergibbs.linalg.layout import Layout, diagonal_positions, locate
from hiergibbs.linalg.supernodal import PANEL_WIDTH, panel_at, tallest
from hiergibbs.validation import Array


def inverse_diagonal(layout: Layout, values: Array) -> Array:
    """Return the diagonal of Q⁻¹ from its factor, in the layout's order."""
    inverse = values.copy()
    invert_selected(layout, inverse)
    return inverse[diagonal_positions(layout)]


@kernel
def invert_selected(layout: Layout, values: Array) -> None:
    """Overwrite the factor by Σ = Q⁻¹, from the last panel to the first.

    With Y = L₂₁L₁₁⁻¹, Σ₂₁ = -Σ₂₂Y and Σ₁₁ = (L₁₁L₁₁ᵀ)⁻¹ - YᵀΣ₂₁, and Σ₂₂ lies in later panels.
    """
    room = tallest(layout)
    places, known = np.empty(room, np.int64), np.empty(room * room)
    ratio = np.empty(room * min(room, PANEL_WIDTH))
    for panel in range(len(layout.height) - 1, -1, -1):
        _, width, start, rows = panel_at(layout, panel)
        height, count = len(rows), len(rows) - width
        top = 0
        while top < count:
            first, span, source, source_rows = panel_at(layout, layout.panel_of[rows[width + top]])
            locate(rows[width + top :], source_rows, places[top:])
            while top < count and rows[width + top] < first + span:
                column = source + places[top] * len(source_rows)
                for i in range(top, count):
                    known[top * count + i] = values[column + places[i]]
                top += 1
        for j in range(width):
            for i in range(count):
                ratio[j * count + i] = values[start + j * height + width + i]
        diagonal, below, lead = (values, start), (values, start + width), max(count, 1)
        trsm("R", "L", "N", "N", count, width, 1.0, diagonal, height, (ratio, 0), lead)
        symm("L", "L", count, width, -1.0, (known, 0), lead, (ratio, 0), lead, 0.0, below, height)
        potri("L", width, diagonal, height)
        gemm(
            "T", "N", width, width, count, -1.0, (ratio, 0), lead, below, height,
            1.0, diagonal, height,
        )  # fmt: skip
