"""Gaussian draws as solutions of least-squares problems, each with a bound on its error."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hiergibbs.errors import ConditioningError
from hiergibbs.operators.conjugate_gradient import Map, conjugate_gradient
from hiergibbs.operators.linear_map import LinearMap
from hiergibbs.solvers.base import Conditional
from hiergibbs.system import Term
from hiergibbs.validation import Array

# The bound on √(eᵀQe): no linear function of z is off by more posterior standard deviations.
TOLERANCE = 0.01
# The same for rounding, which is spread over all directions rather than aimed at one.
_ROUNDING_TOLERANCE = 0.1
_CHECK_EVERY = 200  # iterations, so that a solve lost to rounding fails early


@dataclass(frozen=True, eq=False)
class IterativeConditional(Conditional):
    """N(Q⁻¹b, Q⁻¹) with Q = GᵀG, where G stacks the terms' rows √(θw)·B.

    The minimiser of ‖Gz - t - ε‖ for standard normal ε is a draw (Papandreou and Yuille 2010).
    Conjugate gradients find it, keeping the residuals of the rows, which unlike those of Q do not
    square the condition number.

    The directions that the priors leave flat are solved for exactly at every step. The gradient r
    is then orthogonal to them, so the priors' precision P ≤ Q bounds the error: eᵀQe ≤ rᵀP⁺r.
    """

    terms: Sequence[Term]
    transposes: Sequence[LinearMap]
    spans: Sequence[slice]  # each term's rows of G
    scales: Array  # √(θw), stacked
    null_space: Array
    null_images: Array  # the data terms' B times `null_space`, stacked
    precondition: Map
    prior_inverse: Map
    most_iterations: int

    def draw(self, rng: np.random.Generator | None) -> Array:
        noise = 0.0 if rng is None else rng.standard_normal(len(self.scales))
        return self.minimise(self._target + noise)[0]

    def leverages(self, rng: np.random.Generator) -> Array:
        """Estimate each term's tr(Q⁻¹ θ BᵀWB), the number of directions that it determines.

        The data's sum comes from how noise splits into a fitted and an unfitted part. That is
        exact where the data fix everything they see, and where they fix only the flat directions.
        """
        noise = rng.standard_normal(len(self.scales)) * (self.scales > 0)
        size, flat = self.null_space.shape
        self._remove_flat(noise, np.zeros(size), 1)
        fit = self._forward(self.minimise(noise)[0])
        rows = len(self.null_images)
        fitted, unfitted = np.sum(fit[:rows] ** 2), np.sum((noise - fit)[:rows] ** 2)
        free = np.count_nonzero(self.scales[:rows]) - flat
        of_data = min(flat + (free and free * fitted / (fitted + unfitted)), size)
        is_data = np.array([term.is_data for term in self.terms])
        shares = np.array([fit[span] @ fit[span] for span in self.spans]) + np.finfo(float).tiny
        for group, total in ((is_data, of_data), (~is_data, size - of_data)):
            shares[group] = total * (shares[group] / shares[group].sum())
        return shares

    def minimise(self, target: Array) -> tuple[Array, int]:
        """Return the minimiser of ‖Gz - target‖, and the number of iterations that it took."""
        z, residual = np.zeros(len(self.null_space)), target.copy()
        threshold = TOLERANCE**2

        def gradient_of(residual: Array) -> Array:
            self._remove_flat(residual, z, 1)
            return self._adjoint(residual)

        def search(direction: Array, _: float) -> tuple[Array, float]:
            image = self._forward(direction)
            self._remove_flat(image, direction, -1)
            # Unlike the usual size / ‖image‖², this cannot go uphill once rounding takes over.
            return image, float((residual @ image) / (image @ image))

        iterates = conjugate_gradient(z, residual, self.precondition, search, gradient_of)
        for iteration, (gradient, size, _) in enumerate(iterates):
            if (iteration + 1) % _CHECK_EVERY == 0 and np.isfinite(size):
                self._check_rounding(target - self._forward(z) - residual)
            if size <= threshold:
                bound = float(gradient @ self.prior_inverse(gradient))
                if bound <= TOLERANCE**2:
                    self._check_rounding(target - self._forward(z) - residual)
                    return z, iteration
                # The two fall together, so this is about where the bound will be met.
                threshold = size * TOLERANCE**2 / bound
            if iteration == self.most_iterations or not np.isfinite(size):
                break
        raise ConditioningError(
            f"conjugate gradients did not reach {TOLERANCE} posterior standard deviations in "
            f"{iteration} iterations: the problem is too ill-conditioned for solver='iterative'. "
            "Pass A as a matrix so that it can be factorised, or bound the noise precision"
        )

    @cached_property
    def _target(self) -> Array:
        return self.scales * np.concatenate([term.target for term in self.terms])

    @cached_property
    def _flat(self) -> tuple[Array, Array]:
        """Rows of an orthonormal basis of G·`null_space`, and the z that G maps to each."""
        images, triangle = np.linalg.qr(
            self.scales[: len(self.null_images), None] * self.null_images
        )
        return np.ascontiguousarray(images.T), np.linalg.solve(triangle.T, self.null_space.T)

    def _remove_flat(self, rows: Array, z: Array, sign: int) -> None:
        """Take from `rows` what the flat directions can fit, and add ± that fit to z."""
        if self.null_space.shape[1]:
            images, sources = self._flat
            data = rows[: images.shape[1]]
            coefficients = images @ data
            data -= coefficients @ images
            z += (sign * coefficients) @ sources

    def _forward(self, z: Array) -> Array:
        image = np.empty(len(self.scales))
        for term, span in zip(self.terms, self.spans, strict=True):
            np.multiply(self.scales[span], term.matrix @ z, out=image[span])
        return image

    def _adjoint(self, rows: Array) -> Array:
        scaled = self.scales * rows
        total = np.zeros(len(self.null_space))
        for transpose, span in zip(self.transposes, self.spans, strict=True):
            total += transpose @ scaled[span]
        return total

    def _check_rounding(self, drift: Array) -> None:
        if not (error := np.linalg.norm(drift)) <= _ROUNDING_TOLERANCE:
            raise ConditioningError(
                f"rounding in A moved a solution by up to {error:.2g} posterior standard "
                "deviations: the noise is too small for the precision in which A is applied, or A "
                "is not linear. Apply A in float64, or bound the noise precision"
            )
