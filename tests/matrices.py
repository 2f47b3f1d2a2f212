"""Operators and structures written out from their definitions, for comparison with the package."""

from functools import reduce

import numpy as np
from scipy import ndimage

MODES = {"zero": "constant", "periodic": "wrap", "reflect": "reflect"}


def blur_matrix(psf, shape, boundary):
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.array([ndimage.convolve(e, psf, mode=MODES[boundary]).ravel() for e in units]).T


def structure_matrix(shape, order, boundary):
    size = np.prod(shape)
    if boundary == "free" and order == 2:
        units = np.eye(size).reshape(size, *shape)
        axes = range(1, len(shape) + 1)
        blocks = [
            np.diff(np.diff(units, axis=i), axis=j).reshape(size, -1) for i in axes for j in axes
        ]
        return sum(block @ block.T for block in blocks)
    laplacian = 0
    for axis, length in enumerate(shape):
        line = blur_matrix([-1.0, 2, -1], (length,), "reflect" if boundary == "free" else boundary)
        laplacian += reduce(
            np.kron, [line if a == axis else np.eye(n) for a, n in enumerate(shape)]
        )
    return np.linalg.matrix_power(laplacian, order)
