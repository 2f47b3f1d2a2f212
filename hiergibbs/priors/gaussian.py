"""Gaussian priors given by the user's own matrix."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from hiergibbs.errors import UnsupportedModelError
from hiergibbs.operators import GridDifferences, Kronecker
from hiergibbs.operators.domain import Domain
from hiergibbs.operators.grids import Shape, as_shape
from hiergibbs.operators.inputs import symmetric_matrix
from hiergibbs.operators.linear_map import LinearMap, Matrix, dense
from hiergibbs.operators.metadata import Metadata
from hiergibbs.priors import roots
from hiergibbs.priors.base import Penalty, Prior, no_null_space
from hiergibbs.validation import whole_number

_LEAST_VARIANCE = 1e-14  # of the largest; below it, eigenvalues are rounding errors


class GaussianPrior(Prior):
    """The prior x ~ N(mean, (δ L)⁻¹) or x ~ N(mean, C / δ); either matrix may be singular.

    Parameters
    ----------
    structure : array_like or sparse matrix, optional
        L, symmetric and positive semidefinite. The prior is flat along its null space.
    rank : int, optional
        The rank of L. By default it is found, and an ambiguous one raises.
    covariance : array_like or Kronecker, optional
        C, symmetric and positive semidefinite. Along its null space x equals the mean.
    mean : float or array_like
    precision : float or hyperprior, optional
        δ. The default is a half-Cauchy on δ^-½ whose scale follows the data.
    shape : tuple of int, optional
        The grid on which to report x, if the operator has none.

    Examples
    --------
    >>> lags = np.subtract.outer(np.arange(20), np.arange(20))
    >>> prior = hg.GaussianPrior(covariance=0.9 ** np.abs(lags))
    """

    def __init__(
        self,
        structure: Any = None,
        rank: int | None = None,
        *,
        covariance: Any = None,
        mean: Any = 0.0,
        precision: Any = None,
        shape: int | Sequence[int] | None = None,
    ) -> None:
        super().__init__(mean, precision)
        if (structure is None) == (covariance is None):
            raise ValueError("GaussianPrior needs exactly one of structure= and covariance=")
        natural: Shape
        if structure is not None:
            self._penalty = _structure_penalty(structure, rank)
            natural = (self._penalty.null_space.shape[0],)
        elif rank is not None:
            raise ValueError("rank= goes with structure=; the rank of a covariance is always found")
        elif isinstance(covariance, Kronecker):
            factors = [roots.covariance_root(factor, "covariance") for factor in covariance.factors]
            self._penalty = covariance_penalty(Kronecker(*factors))
            natural = covariance.frame_shape
        else:
            factor = roots.covariance_root(covariance, "covariance")
            self._penalty = covariance_penalty(factor)
            natural = (len(factor),)
        self.shape = natural if shape is None else as_shape(shape)
        if math.prod(self.shape) != math.prod(natural):
            raise ValueError(f"shape must have {math.prod(natural)} points; got {self.shape}")
        self._points = Metadata.of_rows(covariance if structure is None else structure)
        self.is_grid = len(self.shape) > 1
        self.rank = self._penalty.rank

    def __repr__(self) -> str:
        return f"GaussianPrior(shape={self.shape}, rank={self.rank}, precision={self.precision!r})"

    def penalty(self, domain: Domain) -> Penalty:
        if not self.needs_precision or self._penalty.basis is None:
            return self._penalty
        if self.rank < math.prod(domain.shape):
            raise UnsupportedModelError(
                f"a covariance of rank {self.rank} confines x to a subspace, where only a small "
                "model with Gaussian noise and no unknown parameter can be kept nonnegative; add "
                "a little to its diagonal"
            )
        return precision_penalty(self._penalty.basis, len(domain.shape))


def covariance_penalty(factor: LinearMap) -> Penalty:
    """Return the penalty of x = F z with z white."""
    rank = factor.shape[1]
    white = GridDifferences(
        factor.domain_shape if isinstance(factor, Kronecker) else rank, 0, "free"
    )
    return Penalty(white, no_null_space(rank), rank, basis=factor, is_covariance=True)


def precision_penalty(factor: LinearMap, axes: int) -> Penalty:
    """Return the same prior as a penalty on x itself, with D = (F Fᵀ)^-½ along each axis."""
    size, lines, trace, log_determinant = factor.shape[0], [], 1.0, 0.0
    for line in map(dense, factor.factors if isinstance(factor, Kronecker) else [factor]):
        variances, vectors = np.linalg.eigh(line @ line.T)
        variances = np.maximum(variances, _LEAST_VARIANCE * variances[-1])
        # Unlike a triangle with pivots, the symmetric root changes smoothly with a length.
        lines.append(vectors * variances**-0.5 @ vectors.T)
        trace *= (1 / variances).sum()
        log_determinant -= size * np.log(variances).mean()
    root = Kronecker(*lines) if len(lines) == axes else reduce(np.kron, lines)
    return Penalty(root, no_null_space(size), trace, partial(float, log_determinant))


def root_penalty(root: Matrix, null_space: Matrix) -> Penalty:
    """Return the penalty of an explicit D with a known null space."""
    log_determinant = partial(roots.log_pseudo_determinant, root, null_space)
    return Penalty(root, null_space, float((root * root).sum()), log_determinant)


def _structure_penalty(structure: Any, rank: int | None) -> Penalty:
    matrix = symmetric_matrix(structure, "structure")
    if rank is not None and whole_number(rank, "rank") > matrix.shape[0]:
        raise ValueError(f"rank must be at most {matrix.shape[0]}; got {rank}")
    return root_penalty(*roots.structure_root(matrix, rank))
