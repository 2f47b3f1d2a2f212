"""The multivariate normal, in covariance or precision form."""

from typing import Any, Self

import numpy as np
from scipy import linalg, stats

from hiergibbs.conjugate.factored import (
    Factored,
    Split,
    covariance_root,
    lower_root,
    split_precision,
    symmetric_matrix,
)
from hiergibbs.conjugate.family import Family, vector
from hiergibbs.conjugate.observation import Observation
from hiergibbs.validation import Array, real_array


class MultivariateNormal(Family):
    """A normal vector x, observed as y = Ax + offset + noise.

    `update`, `log_evidence`, `predictive` and `transform` take `A` (the identity by default),
    `offset`, and one of `noise_sd`, `noise_covariance` and `noise_precision` (a number, one for
    each datum, or a matrix). With noise covariance R and r = y - A·mean - offset, the update is

        covariance form:  K = C Aᵀ (A C Aᵀ + R)⁻¹,  mean + K r,        C - K A C
        precision form:   P' = P + Aᵀ R⁻¹ A,        mean + P'⁻¹ Aᵀ R⁻¹ r

    in the form that the distribution was given in. Both are carried out on square roots.

    Parameters
    ----------
    mean : array_like
    covariance, precision : array_like
        Give one: a matrix, its diagonal or a multiple of the identity. A singular covariance
        fixes some directions. A singular precision leaves some flat, which is improper.

    Examples
    --------
    >>> x = hg.conjugate.MultivariateNormal([0, 0], covariance=1)
    >>> x.update([3], A=[[1, 1]], noise_sd=1).mean().round(2)
    array([1., 1.])
    """

    def __init__(self, mean: Any, covariance: Any = None, *, precision: Any = None):
        if (covariance is None) == (precision is None):
            raise ValueError("give exactly one of covariance and precision")
        name, value = ("covariance", covariance) if precision is None else ("precision", precision)
        size = np.shape(value)[0] if np.ndim(mean) == 0 and np.shape(value) else np.size(mean)
        mean, matrix = vector(mean, "mean", size), symmetric_matrix(value, name, size)
        self._precision_root: Array | None = None
        if precision is None:
            self.factors = Factored(mean, covariance_root(matrix, name), np.empty((size, 0)))
        else:
            self._precision_root, flat = split_precision(matrix, name)
            self.factors = Factored(mean, _inverse_root(self._precision_root, flat), flat)

    @classmethod
    def from_factors(cls, factors: Factored) -> Self:
        """Wrap a mean, a root of the covariance and flat directions, unchecked."""
        normal = cls.__new__(cls)
        normal.factors, normal._precision_root = factors, None
        return normal

    @property
    def size(self) -> int:
        """The length of x."""
        return len(self.factors.mean)

    @property
    def is_proper(self) -> bool:
        return not self.factors.flat.size

    @property
    def sd(self) -> Array:
        """The standard deviations, infinite for entries that are undetermined."""
        return self.factors.moments()[1]

    @property
    def covariance(self) -> Array:
        """The covariance matrix."""
        self._require_proper("covariance")
        return self.factors.root @ self.factors.root.T

    @property
    def precision(self) -> Array:
        """The precision matrix, singular if the distribution is improper."""
        root = self._precision_root
        if root is None:
            back = self.factors.reverse(np.eye(self.size), np.empty((self.size, 0)))
            if back.constraints.size:
                raise ValueError("the covariance is singular, so there is no precision matrix")
            root = back.whitening
        return root.T @ root

    def transform(self, A: Any = None, **known: Any) -> Self:
        """Return the distribution of Ax + offset + noise; the noise may be left out."""
        if not known.keys() - {"offset"}:
            known["noise_sd"] = 0.0
        link = Observation.of(self.size, A, **known)
        return self.from_factors(self.factors.transform(link.matrix, link.offset, link.root))

    def marginal(self, indices: Any) -> Self:
        """Return the distribution of x[indices]."""
        return self.transform(self._selection(indices))

    def conditional(self, indices: Any, values: Any) -> Self:
        """Return the distribution of the other entries given x[indices] = values."""
        rows = self._selection(indices)
        given = self.update(vector(values, "values", len(rows)), A=rows, noise_sd=0.0)
        return given.marginal(~rows.any(axis=0))

    def _selection(self, indices: Any) -> Array:
        chosen = np.atleast_1d(np.arange(self.size)[indices])
        return (chosen[:, None] == np.arange(self.size)).astype(float)

    def update(self, data: Any, A: Any = None, **known: Any) -> Self:
        """Return the distribution of x given y = `data`."""
        return super().update(data, A=A, **known)

    def log_evidence(self, data: Any, A: Any = None, **known: Any) -> float:
        """Return log N(data; A·mean + offset, A C Aᵀ + R)."""
        log_density = super().log_evidence(data, A=A, **known)
        if np.isnan(log_density):
            raise ValueError("the data have no density: a combination of them has no variance")
        return log_density

    def predictive(self, A: Any = None, **known: Any) -> Any:
        """Return the SciPy distribution of y, which may be proper where x is not."""
        return self._predictive(A, **known)

    def _predictive(self, A: Any, **known: Any) -> Any:
        return self.transform(A, **known).distribution

    def _observe(self, data: Any, **known: Any) -> tuple[Self, float]:
        link = Observation.of(self.size, **known)
        y = real_array(data, "data", missing=True).ravel()
        if len(y) != len(link.matrix):
            raise ValueError(f"data must hold {len(link.matrix)} values, one a row; got {len(y)}")
        if self._precision_root is not None:
            seen, shifted = link.present(y)
            if shifted.size and (white := seen.whitened(shifted - seen.matrix @ self.factors.mean)):
                return self._add_precision(self._precision_root, *white)
        factors, log_density = link.condition(self.factors, y)
        return self.from_factors(factors), log_density

    def _add_precision(
        self, before: Array, matrix: Array, residual: Array, log_rest: float
    ) -> tuple[Self, float]:
        stacked = np.vstack([before, matrix])
        target = np.concatenate([np.zeros(len(before)), residual])
        rotation, after = np.linalg.qr(stacked)
        flat = self.factors.flat
        flat = Split(matrix, flat).remaining if flat.size else flat
        root = _inverse_root(after, flat)
        step = root @ ((after @ root).T @ (rotation.T @ target))
        posterior = self._with(
            factors=Factored(self.factors.mean + step, root, flat), _precision_root=after
        )
        if not self.is_proper:
            return posterior, np.nan
        energy = np.sum((stacked @ step - target) ** 2) + len(residual) * np.log(2 * np.pi)
        shrinkage = np.linalg.slogdet(before)[1] - np.linalg.slogdet(after)[1]
        return posterior, log_rest + shrinkage - energy / 2

    def _mean(self) -> Array:
        return self.factors.mean.copy()

    def _distribution(self) -> Any:
        mean, root = self.factors.mean, self.factors.root
        lower = lower_root(root)
        if root.shape[1] < self.size or (np.diag(lower) <= 1e-13 * self.sd).any():
            return stats.multivariate_normal(mean, self.covariance, allow_singular=True)
        # Given the matrix itself, SciPy would take entries in very different units for singular.
        return stats.multivariate_normal(mean, stats.Covariance.from_cholesky(lower))

    def __repr__(self) -> str:
        return f"MultivariateNormal({self.size} entries, {self.factors.flat.shape[1]} flat)"


def _inverse_root(precision_root: Array, flat: Array) -> Array:
    """Return a root of the covariance, with one entry of x pinned for each flat direction."""
    size, pinned = flat.shape
    free = np.sort(linalg.qr(flat.T, pivoting=True)[2][pinned:]) if pinned else np.arange(size)
    root = np.zeros((size, len(free)))
    if len(free):
        triangle = np.linalg.qr(precision_root[:, free], mode="r")
        root[free] = linalg.solve_triangular(triangle, np.eye(len(free)))
    return root
