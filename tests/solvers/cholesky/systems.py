"""Systems built from plain matrices, and their dense counterparts."""

import numpy as np
from scipy import sparse

from hiergibbs.operators import GridDifferences
from hiergibbs.operators.linear_map import dense
from hiergibbs.system import Readout, System, Term


def make_term(matrix, target=0.0, weights=1.0, *, rank=None, is_data=False):
    rows = matrix.shape[0]
    target, weights = (np.broadcast_to(np.asarray(v, float), rows) for v in (target, weights))
    rank = np.count_nonzero(weights) if rank is None else rank
    return Term("noise" if is_data else "prior", matrix, target, weights, rank, 1.0, is_data)


def make_system(A, y, D, weights=1.0, null_space=None, readout=None, centre=0.0):
    size = A.shape[1]
    null_space = np.empty((size, 0)) if null_space is None else null_space
    terms = make_term(A, y, weights, is_data=True), make_term(D, rank=size - null_space.shape[1])
    return System(terms, readout or Readout((size,)), null_space, centre, float)


def smoothing(y, order, boundary="free", weights=1.0):
    """A = I on a line, under a difference prior."""
    size = len(y)
    flat = {"zero": 0, "free": order}.get(boundary, 1)
    trends = np.vander(np.linspace(-1, 1, size), flat, increasing=True)
    D = GridDifferences(size, order, boundary)
    return make_system(sparse.eye_array(size, format="csr"), y, D, weights, trends, centre=-order)


def dense_normal_equations(system, precisions, local=None):
    Q, side = 0, 0
    for k, term in enumerate(system.terms):
        extra = 1 if local is None or local[k] is None else local[k]
        B, weights = dense(term.matrix), precisions[k] * term.weights * extra
        Q, side = Q + B.T @ (weights[:, None] * B), side + B.T @ (weights * term.target)
    return Q, side
