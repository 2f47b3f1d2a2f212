"""Every kernel against dense linear algebra, on every layout, over random patterns."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from hiergibbs.linalg import assembly, factor
from hiergibbs.linalg.inversion import inverse_diagonal, invert_selected, row_variances
from hiergibbs.linalg.layout import aligned_zeros, band_layout, inverse_permutation
from hiergibbs.linalg.ordering import choose_ordering, dense_ordering
from hiergibbs.linalg.orthogonal import factorize_rows
from hiergibbs.linalg.rounding import magnification, read_diagonal
from hiergibbs.linalg.symbolic import find_supernodes, row_extremes


def lay_out(kind, B, rng):
    order = rng.permutation(B.shape[1])
    if kind == "band":
        return band_layout(order, *row_extremes(B, inverse_permutation(order)[B.indices]))
    if kind == "supernodal":
        return find_supernodes(B, order).layout()
    return (choose_ordering(B) if kind == "chosen" else dense_ordering(len(order))).layout()


def unpacked(layout, values):
    size, lower = len(layout.order), np.zeros((len(layout.panel_of),) * 2)
    for p, height in enumerate(layout.height):
        rows = layout.rows[layout.row_start[p] :][:height]
        block = values[layout.start[p] : layout.start[p + 1]].reshape(-1, height)
        lower[rows, layout.first[p] : layout.first[p + 1]] = block.T
    return np.tril(lower)[:size, :size]


def check_kernels(kind, size, rows, per_row, seed):
    rng = np.random.default_rng(seed)
    A = sparse.random_array((rows, size), density=min(per_row / size, 1), rng=rng)
    B = sparse.vstack([A, sparse.eye_array(size)], format="csr")
    weights = rng.uniform(0.5, 2, rows + size)
    weights[:rows] *= rng.random(rows) > 0.1
    layout = lay_out(kind, B, rng)
    assert sorted(layout.order) == list(range(size))
    permuted, padded = B.toarray()[:, layout.order], len(layout.panel_of)
    scaled = weights * np.repeat([2.0, 0.3], [rows, size])
    Q = permuted.T @ (scaled[:, None] * permuted)
    L, covariance = np.linalg.cholesky(Q), np.linalg.inv(Q)

    stack = assembly.stack_rows(B, np.array([0, rows, rows + size]), layout.order)
    grams = [aligned_zeros(layout.start[-1]) for _ in range(2)]
    for term, part in enumerate(np.split(weights, [rows])):
        assembly.add_gram(layout, stack, term, part, grams[term])
    values, diagonal = np.full(layout.start[-1], np.nan), np.empty(padded)
    assembly.assemble(layout, assembly.store_grams(grams), np.array([2.0, 0.3]), values)
    np.testing.assert_allclose(unpacked(layout, values), np.tril(Q), atol=1e-11)
    read_diagonal(layout, values, diagonal)
    assert factor.factorize(layout, values)
    np.testing.assert_allclose(unpacked(layout, values), L, atol=1e-10)
    assert factor.log_determinant(layout, values) == pytest.approx(np.linalg.slogdet(Q)[1])
    exact = np.diag(Q) @ np.diag(covariance) + padded - size
    assert 0.1 < magnification(layout, values, diagonal) / exact < 4

    for transposed, substitute in ((False, factor.forward), (True, factor.backward)):
        block = rng.standard_normal((padded, 16))
        expected = np.linalg.solve(L.T if transposed else L, block[:size])
        vector = block[:, 0].copy()
        substitute(layout, values, vector)
        factor.substitute_block(layout, values, block, transposed)
        np.testing.assert_allclose(vector[:size], expected[:, 0], atol=1e-9)
        np.testing.assert_allclose(block[:size], expected, atol=1e-9)

    image, back = np.empty(rows), np.zeros(padded)
    assembly.multiply(stack, 0, vector, image)
    assembly.add_transposed(stack, 0, image, back)
    np.testing.assert_allclose(image, permuted[:rows] @ vector[:size], atol=1e-10)
    np.testing.assert_allclose(back[:size], permuted[:rows].T @ image, atol=1e-9)

    variances = inverse_diagonal(layout, values)[:size], row_variances(layout, values, stack, 0)
    np.testing.assert_allclose(variances[0], np.diag(covariance), atol=1e-10)
    leverages = ((permuted @ covariance) * permuted).sum(axis=1)
    np.testing.assert_allclose(variances[1], leverages[:rows], atol=1e-10)
    invert_selected(layout, values)
    stored = unpacked(layout, np.ones_like(values))
    np.testing.assert_allclose(unpacked(layout, values), stored * covariance, atol=1e-10)

    factorize_rows(layout, stack, np.sqrt(scaled), values)
    np.testing.assert_allclose(unpacked(layout, values), L, atol=1e-10)
    assert factor.log_determinant(layout, values) == pytest.approx(np.linalg.slogdet(Q)[1])


@pytest.mark.parametrize("kind", ["band", "supernodal", "chosen", "dense"])
@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.integers(1, 130), st.integers(1, 150), st.sampled_from([1, 2, 3, 12]), st.integers(0, 99))
def test_random_patterns(kind, size, rows, per_row, seed):
    check_kernels(kind, size, rows, per_row, seed)


@pytest.mark.parametrize(
    ("kind", "rows", "per_row"), [("supernodal", 900, 3), ("chosen", 700, 2), ("dense", 40, 700)]
)
def test_supernodes_wider_than_a_panel(kind, rows, per_row):
    check_kernels(kind, 700, rows, per_row, 0)


@pytest.mark.parametrize("kind", ["band", "supernodal"])
@pytest.mark.parametrize("pivot", [-1.0, 0.0, np.nan, np.inf])
def test_a_bad_pivot_is_reported(kind, pivot):
    B = sparse.eye_array(20, format="csr")
    layout = lay_out(kind, B, np.random.default_rng(0))
    stack = assembly.stack_rows(B, np.array([0, 20]), layout.order)
    values = aligned_zeros(layout.start[-1])
    assembly.add_gram(layout, stack, 0, np.where(np.arange(20) == 11, pivot, 1.0), values)
    assembly.assemble(layout, assembly.store_grams([values]), np.ones(1), values)
    assert not factor.factorize(layout, values)
