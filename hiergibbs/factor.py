"""What a likelihood or a prior offers to the steps: its density in a term's residuals."""

from typing import Any

import numpy as np

from hiergibbs.validation import Array


class Factor:
    """The density θ^(rank/2) · exp(-energy) of the residuals r = √w·(Bz - t), at precision θ.

    This base is the Gaussian, with energy θ‖r‖²/2. Another factor overrides `energy`, `curvature`
    and perhaps `gradient`: all that the Hamiltonian step needs. If it is Gaussian given a local
    weight for each row, it also overrides `draw_weights`, and the conjugate sweep can take it.
    """

    is_gaussian = False
    has_local_weights = False
    is_log_concave = False  # else a sampler may have to hop between modes
    stiffness = 1.0  # how many times shorter than for a Gaussian a trajectory's steps must be
    weighs_data = False  # whether the result has a weight for each datum, without local weights
    is_independent = True  # False where it correlates the data's errors
    spikes: Any = 0.0  # of gross outliers in the data, which should set no scale and no start
    baseline = 0.0  # what is taken off the data before they become the target

    @property
    def has_gaussian_form(self) -> bool:
        """Whether it is Gaussian given any local weights, as the conjugate sweep needs."""
        return self.is_gaussian or self.has_local_weights

    @property
    def has_energy(self) -> bool:
        """Whether `energy` is this factor's own, which one with only local weights may lack."""
        return self.is_gaussian or type(self).energy is not Factor.energy

    def energy(self, residuals: Array, precision: float) -> float:
        """Return the energy, up to a constant, summed in double precision."""
        return precision * float(np.square(residuals).sum(dtype=np.float64)) / 2

    def curvature(self, residuals: Array, precision: float) -> Array | float:
        """Return positive row weights under which a Gaussian is about as stiff as this factor.

        For a scale mixture of normals, the mean of θ times each local weight serves.
        """
        return precision

    def stiff_rows(self, matrix: Any, weights: Array) -> tuple[Any, Array]:
        """Return the matrix and the row weights to which the `curvature` applies."""
        return matrix, weights

    def gradient(self, residuals: Array, precision: float, step: float = 1e-6) -> float:
        """Overwrite the residuals by the energy's slope in them, and return its slope in log θ.

        The slopes only steer a trajectory that `energy` then judges, so a kink may be rounded off
        over the `step` that it takes. This default suits the `curvature` of a scale mixture.
        """
        slopes = self.curvature(residuals, precision) * residuals
        slope, residuals[:] = float(slopes @ residuals) / 2, slopes
        return slope

    def folded(self) -> "Factor":
        """Return the factor of a signal that a linearisation may take a little below zero."""
        return self

    def draw_weights(self, residuals: Array, weights: Array, rng: np.random.Generator) -> Array:
        """Move the local weights given the standardised residuals √θ·r."""
        raise NotImplementedError(f"{type(self).__name__} has no Gaussian form")

    def simulate(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Draw independent standardised residuals."""
        raise NotImplementedError(f"{type(self).__name__} cannot be simulated")

    def log_density(self, standardised: Array) -> Array:
        """Return the normalised log density of each standardised residual."""
        raise NotImplementedError(f"{type(self).__name__} has no pointwise density")


class Gaussian(Factor):
    """Residuals that are normal."""

    is_gaussian = is_log_concave = True

    def simulate(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.standard_normal(shape)

    def log_density(self, standardised: Array) -> Array:
        return -(standardised**2 + np.log(2 * np.pi)) / 2


GAUSSIAN = Gaussian()
