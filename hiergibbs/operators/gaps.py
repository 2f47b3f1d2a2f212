"""Plausible values for the gaps in a frame and for the margin past it, as a start for a fit."""

import numpy as np
from scipy import ndimage

from hiergibbs.operators.grids import Shape, along
from hiergibbs.validation import Array


def filled(frame: Array, missing: np.ndarray) -> Array:
    """Give each missing point the local mean of the nearest values."""
    if not missing.any():
        return frame
    nearest = ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)
    return np.where(missing, ndimage.uniform_filter(frame[*nearest], 3), frame)


def continued(frame: Array, grid: Shape) -> Array:
    """Append points that fade from the mirror image of the last ones to that of the first."""
    for axis, size in enumerate(grid):
        if not (extra := size - frame.shape[axis]):
            continue
        pads = [(extra, extra) if a == axis else (0, 0) for a in range(frame.ndim)]
        before, _, after = np.split(np.pad(frame, pads, "symmetric"), [extra, size], axis)
        fade = along(np.sin(np.pi / 2 * (np.arange(extra) + 0.5) / extra) ** 2, axis, frame.ndim)
        frame = np.concatenate([frame, after + fade * (before - after)], axis)
    return frame
