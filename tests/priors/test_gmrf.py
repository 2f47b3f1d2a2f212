import math
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import fft, linalg, sparse

import hiergibbs as hg
from hiergibbs.operators.domain import Domain
from hiergibbs.operators.linear_map import dense, stored_entries


def on_axis(matrix, axis, shape):
    return reduce(np.kron, [matrix if a == axis else np.eye(n) for a, n in enumerate(shape)])


def line_laplacian(n, boundary):
    if boundary == "zero":
        return 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)
    if boundary == "periodic":
        return 2 * np.eye(n) - np.roll(np.eye(n), 1, 0) - np.roll(np.eye(n), -1, 0)
    step = np.diff(np.eye(n), axis=0)
    return step.T @ step


def structure(shape, order, boundary):
    if (order, boundary) != (2, "free"):
        lines = [on_axis(line_laplacian(n, boundary), a, shape) for a, n in enumerate(shape)]
        return np.linalg.matrix_power(sum(lines), order)
    size, axes = math.prod(shape), range(len(shape))
    grids = np.eye(size).reshape(*shape, size)
    seconds = [
        np.diff(np.diff(grids, axis=i), axis=j).reshape(-1, size) for i in axes for j in axes
    ]
    return sum(second.T @ second for second in seconds)


def assert_describes(penalty, L):
    root, null_space = dense(penalty.matrix), dense(penalty.null_space)
    assert_allclose(root.T @ root, L, atol=1e-10)
    assert penalty.rank == np.linalg.matrix_rank(L) == len(L) - null_space.shape[1]
    assert_allclose(L @ null_space, 0, atol=1e-10)
    assert_allclose(null_space.T @ null_space, np.eye(null_space.shape[1]), atol=1e-12)
    assert_allclose(penalty.trace, np.trace(L))
    expected = np.log(linalg.eigvalsh(L)[-penalty.rank :]).sum()
    assert_allclose(penalty.log_pseudo_determinant, expected, atol=1e-8)


@pytest.mark.parametrize("shape", [(7,), (4, 5), (1, 6), (2, 5), (3, 2, 4)])
@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("boundary", ["zero", "periodic", "reflect", "free"])
def test_grid_fields_match_their_definition(shape, order, boundary):
    penalty = hg.GMRF(shape, order, boundary).penalty(Domain(shape, True))
    L, D = structure(shape, order, boundary), penalty.matrix
    assert_describes(penalty, L)
    x = np.random.default_rng(0).random(shape)
    assert_allclose(D @ np.eye(len(L)), dense(D), atol=1e-14)
    assert_allclose(D.T @ np.eye(D.shape[0]), dense(D).T, atol=1e-14)
    assert stored_entries(D) >= np.count_nonzero(dense(D))
    if D.symbol() is None:
        assert (order, boundary) == (2, "free")
    elif boundary == "periodic":
        assert_allclose(fft.irfftn(D.symbol() * fft.rfftn(x), shape).ravel(), L @ x.ravel())
    elif boundary == "zero":
        assert_allclose(fft.idstn(D.symbol() * fft.dstn(x, 1), 1).ravel(), L @ x.ravel())
    else:
        assert_allclose(fft.idctn(D.symbol() * fft.dctn(x)).ravel(), L @ x.ravel())


@pytest.mark.parametrize("order", [1, 2])
def test_a_graph_loses_one_rank_per_component(order):
    weights = np.triu(np.random.default_rng(0).random((4, 4)), 1)
    adjacency = linalg.block_diag(weights + weights.T, [[0, 2], [2, 0]], [[0]])
    penalty = hg.GMRF.from_graph(sparse.coo_array(adjacency), order).penalty(Domain((7,), False))
    assert penalty.rank == 7 - 3
    assert_describes(penalty, np.linalg.matrix_power(np.diag(adjacency.sum(1)) - adjacency, order))


SECOND = structure((12,), 2, "free")


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_matrix])
@pytest.mark.parametrize(
    "L",
    [
        SECOND,
        SECOND + np.eye(12),
        structure((3, 4), 1, "zero"),
        linalg.block_diag(structure((9,), 1, "free"), structure((3,), 1, "zero"), [[0]]),
        np.eye(12) - 1 / 12,
    ],
)
def test_a_given_structure(form, L):
    assert_describes(hg.GaussianPrior(structure=form(L)).penalty(None), L)


def test_a_large_sparse_structure_stays_sparse():
    field = hg.GMRF((40, 50), 2).penalty(Domain((40, 50), True))
    D = field.matrix.explicit()
    penalty = hg.GaussianPrior(structure=D.T @ D).penalty(None)
    assert penalty.rank == 2000 - 3
    assert penalty.matrix.nnz < 2000**2 / 20
    assert abs(penalty.matrix.T @ penalty.matrix - D.T @ D).max() < 1e-8
    assert penalty.log_pseudo_determinant == pytest.approx(field.log_pseudo_determinant)


def test_an_ambiguous_rank_must_be_given():
    rotation = linalg.qr(np.random.default_rng(0).standard_normal((20, 20)))[0]
    L = rotation * np.logspace(0, -19, 20) @ rotation.T
    with pytest.raises(ValueError, match="ambiguous"):
        hg.GaussianPrior(structure=L)
    assert hg.GaussianPrior(structure=L, rank=12).rank == 12


def test_a_covariance_singular_to_rounding_is_kept_without_jitter():
    t = np.linspace(0, 1, 200)
    C = np.exp(-0.5 * ((t[:, None] - t) / 0.2) ** 2)
    factor = hg.GaussianPrior(covariance=C).penalty(None).basis
    assert factor.shape[1] < 30
    assert_allclose(factor @ factor.T, C, atol=1e-12)


def test_a_covariance_of_unknowns_in_very_different_units():
    scales = np.array([1e-9, 1, 1e9])
    C = (np.eye(3) + 1) * scales * scales[:, None]
    factor = hg.GaussianPrior(covariance=C).penalty(None).basis
    assert_allclose(factor @ factor.T, C)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hg.GaussianPrior(structure=[[1, 1], [0, 1]]), "structure must be symmetric"),
        (lambda: hg.GaussianPrior(structure=[[1, 2], [2, 1]]), "structure must be positive"),
        (lambda: hg.GaussianPrior(structure=-sparse.eye_array(900)), "structure must be positive"),
        (lambda: hg.GaussianPrior(structure=np.zeros((3, 3))), "not zero"),
        (lambda: hg.GaussianPrior(covariance=[[1, 2], [2, 1]]), "covariance must be positive"),
        (lambda: hg.GaussianPrior(covariance=np.ones((2, 3))), "square"),
        (lambda: hg.GaussianPrior(structure=np.eye(3), rank=2), "rank=2 is too small"),
        (lambda: hg.GaussianPrior(), "exactly one"),
        (lambda: hg.GMRF(5, order=5), "order must be one of"),
        (lambda: hg.GMRF(5, precision=-1), "precision must be a positive"),
        (lambda: hg.GMRF.from_graph([[0, -1], [-1, 0]]), "negative weight"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()
