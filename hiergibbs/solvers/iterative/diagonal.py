"""Q approximated by its diagonal, in the basis that diagonalises the grid priors."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import lru_cache, partial
from typing import Self

import numpy as np
from scipy import fft

from hiergibbs.operators import transforms
from hiergibbs.operators.conjugate_gradient import Map
from hiergibbs.operators.grids import Shape
from hiergibbs.operators.linear_map import StructuredOperator, structured
from hiergibbs.solvers.base import LocalWeights
from hiergibbs.system import System, Term
from hiergibbs.validation import Array

PROBES = 128  # leaves each entry of an estimated diagonal within about 12%
_FEW_PROBES = 16
_SHORT_LINE = 300


@lru_cache(maxsize=8)
def _sine_matrix(length: int) -> Array:
    return transforms.analyse(np.eye(length), (length,), "zero")


def _real_transform(grid: Array, transform: str, general: Callable[..., Array]) -> Array:
    """Apply `general`, or a transform that is its own inverse and does its job better."""
    if transform == "periodic":  # Hartley's real form of the Fourier transform
        spectrum = fft.fftn(grid, norm="ortho")
        return spectrum.real - spectrum.imag
    if transform == "reflect" or max(grid.shape) > _SHORT_LINE:
        return general(grid, grid.shape, transform)
    # The fast sine transform has the awkward length 2(n + 1), and loses to BLAS on short lines.
    for length in grid.shape:
        grid = grid.reshape(length, -1).T @ _sine_matrix(length)  # moves the first axis last
    return grid


def grid_priors(system: System) -> list[tuple[int, Shape, StructuredOperator]]:
    """Return the first column, the grid and the matrix of each prior that couples a grid."""
    parts = (p for t in system.terms if not t.is_data for p in structured(t.matrix).parts())
    return [(at, p.input_grid, p) for at, p in parts if p.input_grid and not p.is_identity]


class RealBasis:
    """A real orthonormal transform: the fast one of each grid prior, and the identity elsewhere.

    No transform diagonalises a thin plate, but the cosines nearly do.
    """

    def __init__(
        self, size: int, priors: Sequence[tuple[int, Shape, StructuredOperator]] = ()
    ) -> None:
        self.size = size
        self.grids = [
            (slice(at, at + prior.shape[1]), grid, next(iter(prior.transforms), "reflect"))
            for at, grid, prior in priors
        ]

    def analyse(self, z: Array) -> Array:
        return self._transform(z.copy(), transforms.analyse)

    def synthesise(self, coefficients: Array) -> Array:
        return self._transform(coefficients.copy(), transforms.synthesise)

    def _transform(self, vector: Array, general: Callable[..., Array]) -> Array:
        for span, grid, transform in self.grids:
            vector[span] = _real_transform(vector[span].reshape(grid), transform, general).ravel()
        return vector


def probed_diagonal(term: Term, basis: RealBasis) -> tuple[Array, bool]:
    """Return the diagonal of Bᵀ diag(w) B in `basis`, and whether that is the whole matrix.

    It is the mean square of Bᵀ√w·ε over random signs ε. That estimate is never negative, and is
    as accurate for small entries as for large ones.
    """
    matrix, transpose, roots = term.matrix, term.matrix.T, np.sqrt(term.weights)
    rng = np.random.default_rng(0)

    def multiply(coefficients: Array) -> Array:
        return basis.analyse(transpose @ (term.weights * (matrix @ basis.synthesise(coefficients))))

    def signs(size: int) -> Array:
        return 2.0 * rng.integers(2, size=size) - 1

    row_sums, test = multiply(np.ones(basis.size)), rng.standard_normal(basis.size)
    rounding = 1e-12 * np.abs(row_sums).max()
    is_diagonal = bool(np.abs(multiply(test) - row_sums * test).max() <= rounding)
    count = _FEW_PROBES if is_diagonal else PROBES
    estimate = np.zeros(basis.size)
    for _ in range(count):
        estimate += basis.analyse(transpose @ (roots * signs(len(roots)))) ** 2 / count
    estimate[estimate < 1e-29 * estimate.max()] = 0
    return np.where(is_diagonal & (row_sums > 10 * rounding), row_sums, estimate), is_diagonal


def summarised(precisions: Array, local: LocalWeights, summary: Callable[[Array], float]) -> Array:
    """Return each precision times one number that stands for its term's local weights."""
    return precisions * [1.0 if weights is None else summary(weights) for weights in local]


class DiagonalPreconditioner:
    """One diagonal for each term, in the basis of the priors."""

    def __init__(self, system: System) -> None:
        self.basis = RealBasis(system.size, grid_priors(system))
        diagonals, whole = zip(*(probed_diagonal(t, self.basis) for t in system.terms), strict=True)
        self.diagonals = np.array(diagonals)
        is_prior, is_whole = np.array([not t.is_data for t in system.terms]), np.array(whole)
        # Terms that equal their diagonals bound Q from below: the priors, or any that cover all z.
        holds_priors = is_whole[is_prior].all()
        self._in_bound = is_prior if holds_priors else is_whole
        self.bounds_error = bool(holds_priors or (is_whole @ self.diagonals).all())

    def for_priors(self, system: System) -> Self:
        """Return the preconditioner with the priors' exact eigenvalues, where they give them."""
        other = copy(self)
        other.diagonals = self.diagonals.copy()
        for term, row in zip(system.terms, other.diagonals, strict=True):
            for at, part in () if term.is_data else structured(term.matrix).parts():
                if part.transforms and hasattr(part, "eigenvalues"):
                    row[at : at + part.shape[1]] = part.eigenvalues().ravel()
        return other

    def inverses(self, precisions: Array, local: LocalWeights) -> tuple[Map, Map]:
        """Return an approximate inverse of Q, and the inverse of a lower bound on it."""
        whole = summarised(precisions, local, np.mean) @ self.diagonals
        prior = (summarised(precisions, local, np.min) * self._in_bound) @ self.diagonals
        return partial(self._divide, whole), partial(self._divide, np.where(prior, prior, whole))

    def _divide(self, diagonal: Array, vector: Array) -> Array:
        return self.basis.synthesise(self.basis.analyse(vector) / diagonal)
