import numpy as np
import pylops
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import hiergibbs as hg
from hiergibbs.operators import GridDifferences, Identity, SideBySide
from hiergibbs.operators import linear_map as maps
from hiergibbs.operators.blocks import Product, Stacked, Zeros
from hiergibbs.operators.inputs import as_operator

rng = np.random.default_rng(0)
P, Q, R = rng.random((3, 4)), rng.random((5, 2)), rng.random((4, 2))
CASES = {
    "dense": (P, P),
    "sparse": (sparse.csr_array(np.eye(200, k=1) * 2), np.eye(200, k=1) * 2),
    "filled": (sparse.csr_array(P), P),
    "identity": (Identity((2, 3)), np.eye(6)),
    "kronecker": (hg.Kronecker(P, sparse.coo_matrix(Q), R), np.kron(np.kron(P, Q), R)),
    "row": (SideBySide(Zeros(3, 2), P, Identity(3)), np.hstack([np.zeros((3, 2)), P, np.eye(3)])),
    "column": (Stacked(P, Identity(4)), np.vstack([P, np.eye(4)])),
    "product": (Product(P, sparse.csr_array(R)), P @ R),
    "differences": (GridDifferences(4, 2, "free"), np.diff(np.eye(4), 2, axis=0)),
}


@pytest.mark.parametrize(("operator", "matrix"), CASES.values(), ids=CASES)
def test_products_entries_and_gram_matrices(operator, matrix):
    rng = np.random.default_rng(1)
    for columns in [(), (1,), (3,)]:
        u, v = (rng.random((size, *columns)) for size in matrix.shape[::-1])
        assert_allclose(operator @ u, matrix @ u, strict=True)
        assert_allclose(operator.T @ v, matrix.T @ v, strict=True)
    weights = rng.random(len(matrix))
    gram = matrix.T @ (weights[:, None] * matrix)
    assert_allclose(maps.dense(operator), matrix)
    assert_allclose(maps.dense(maps.gram(operator, weights)), gram)
    assert_allclose(maps.gram_diagonal(operator, weights), np.diag(gram))
    assert_allclose(maps.gram_trace(operator, weights), np.trace(gram))
    assert np.count_nonzero(matrix) <= maps.stored_entries(operator) <= matrix.size


@pytest.mark.parametrize(
    "foreign",
    [
        aslinearoperator(P),
        pylops.MatrixMult(P),
        # Written for vectors: it would broadcast a column to a square.
        LinearOperator((3, 4), lambda x: P @ (x * np.ones(4)), lambda y: P.T @ (y * np.ones(3))),
    ],
)
def test_opaque_operators_are_applied_but_not_written_out(foreign):
    operator = as_operator(foreign, "A")
    assert_allclose(maps.dense(operator), P)
    assert_allclose(operator @ R, P @ R)
    assert maps.stored_entries(operator) is None
    with pytest.raises(hg.UnsupportedModelError, match="iterative"):
        maps.explicit(operator)


def test_trace_of_a_large_opaque_operator_is_close():
    matrix = sparse.random_array((3000, 2000), density=0.005, rng=0)
    trace = maps.gram_trace(as_operator(aslinearoperator(matrix), "A"), np.ones(3000))
    assert trace == pytest.approx(np.sum(matrix.data**2), rel=0.02)


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_a_slightly_wrong_adjoint_is_refused_in_any_units(scale):
    wrong = LinearOperator((3, 4), lambda x: scale * P @ x, lambda y: scale * 1.0001 * P.T @ y)
    with pytest.raises(ValueError, match="adjoint of A is wrong"):
        hg.Model(wrong, [1, 2, 4])


def test_missing_adjoint():
    with pytest.raises(ValueError, match="A has no adjoint"):
        hg.Model(LinearOperator((3, 4), lambda x: P @ x), [1, 2, 4])


def test_a_pylops_operator_gives_x_its_grid():
    operator = pylops.Smoothing2D((3, 3), (5, 6))
    assert hg.Model(operator, np.random.default_rng(0).random(30)).shape == (5, 6)
