import numpy as np
import pytest
from scipy import sparse

from hiergibbs.linalg.symmetric import SparseCholesky


@pytest.mark.parametrize(("size", "per_row"), [(1, 1), (30, 3), (600, 2), (300, 100)])
def test_against_dense_algebra(size, per_row):
    rng = np.random.default_rng(0)
    B = sparse.random_array((size, size), density=per_row / size, rng=rng)
    matrix = B.T @ B + sparse.eye_array(size)
    factor, covariance = SparseCholesky(matrix), np.linalg.inv(matrix.toarray())
    root = factor.solve_root(np.eye(size))
    np.testing.assert_allclose(root @ root.T, covariance, atol=1e-10)
    vector = rng.standard_normal(size)
    np.testing.assert_allclose(factor.solve_transposed(vector), root.T @ vector, atol=1e-10)
    np.testing.assert_allclose(factor.inverse_diagonal(), np.diag(covariance))
    assert factor.log_determinant() == pytest.approx(-np.linalg.slogdet(covariance)[1])


def test_an_indefinite_matrix_is_refused():
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        SparseCholesky(sparse.csr_array([[1.0, 2.0], [2.0, 1.0]]))
