"""A function held at uneven nodes on a line: its differences, and its values between them."""

import math

import numpy as np
from scipy import sparse

from hiergibbs.validation import Array


def thinned(points: Array, gap: float) -> Array:
    """Return those of the sorted points that stand for all within about `gap`, and both ends.

    No two of them are closer than half of it.
    """
    cells = np.floor((points - points[0]) / gap)
    nodes = points[np.diff(cells, prepend=-1) > 0]
    nodes = nodes[np.diff(nodes, prepend=-np.inf) >= gap / 2]
    return np.append(nodes[nodes <= points[-1] - gap / 2], points[-1])


def interpolation(nodes: Array, points: Array, degree: int) -> sparse.csr_array:
    """Return the matrix that evaluates the polynomial through the nodes around each point."""
    count = min(degree + 1, len(nodes))
    first = np.clip(np.searchsorted(nodes, points) - count // 2, 0, len(nodes) - count)
    columns = first + np.arange(count)[:, None]
    near, weights = nodes[columns], np.ones(columns.shape)
    for own, other in zip(*np.nonzero(1 - np.eye(count)), strict=True):
        weights[own] *= (points - near[other]) / (near[own] - near[other])
    entries = weights.T.ravel(), columns.T.ravel(), count * np.arange(len(points) + 1)
    matrix = sparse.csr_array(entries, (len(points), len(nodes)))
    matrix.eliminate_zeros()
    return matrix


def divided_differences(nodes: Array, order: int) -> sparse.csr_array:
    """Return D such that ‖Dx‖² approximates the integral of the squared derivative of this order.

    At unit steps these are plain differences. See Wang, Smola and Tibshirani (2014), "The falling
    factorial basis and its statistical applications".
    """
    bands = np.ones((1, len(nodes)))
    for level in range(1, order + 1):
        widths = (nodes[level:] - nodes[:-level]) / level
        later, earlier = bands[:, 1:], bands[:, :-1]
        bands = (np.pad(later, ((1, 0), (0, 0))) - np.pad(earlier, ((0, 1), (0, 0)))) / widths
    shape = len(widths), len(nodes)
    bands = bands * np.sqrt(widths)
    return sparse.diags_array(list(bands), offsets=range(order + 1), shape=shape, format="csr")


def polynomials(nodes: Array, order: int) -> tuple[Array, float]:
    """Return an orthonormal basis of the null space, and log |det| of the powers of t in it."""
    half = np.ptp(nodes) / 2
    basis, triangle = np.linalg.qr(np.vander((nodes - nodes.mean()) / half, order, True))
    return basis, float(np.log(np.abs(triangle.diagonal()) * half ** np.arange(order)).sum())


def log_volume(nodes: Array, differences: sparse.csr_array) -> float:
    """Return log |det| of the map from x to Dx and the coefficients of its first polynomial piece.

    With the second result of `polynomials`, it adds up to ½ log pdet(DᵀD).
    """
    order = len(nodes) - differences.shape[0]
    vandermonde = sum(math.log(nodes[j] - nodes[i]) for j in range(order) for i in range(j))
    return float(np.log(differences.diagonal(order)).sum()) - vandermonde
