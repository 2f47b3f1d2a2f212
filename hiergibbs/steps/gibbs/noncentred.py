"""What keeps Gibbs sampling quick on a route without determinants: a joint move.

Given z, a prior's precision and smoothness are pinned down, however little the data say about them.
Non-centring frees them (Agapiou, Bardsley, Papaspiliopoulos and Stuart 2014). This move follows
each plain sweep, and non-centres a mode only as far as the prior, not the data, determines it.
"""

from functools import partial

import numpy as np

from hiergibbs.hyperpriors.slice import slice_step
from hiergibbs.marginal.coordinates import Coordinates
from hiergibbs.marginal.density import energy_at
from hiergibbs.model import Model
from hiergibbs.operators.linear_map import dense
from hiergibbs.solvers.base import Solver
from hiergibbs.solvers.iterative.diagonal import DiagonalPreconditioner, RealBasis
from hiergibbs.steps.base import State, Step
from hiergibbs.steps.gibbs.conjugate import local_weights
from hiergibbs.system import System
from hiergibbs.validation import Array

_START_SPREAD = 0.3
_LEAST_INFORMATION = 1 / 2**2
_NUDGE = 0.01
_WIDTH = 3.0  # standard deviations


class Rescaling:
    """The z that keeps v = M^½ z fixed as M, a diagonal in `basis` that approximates Q, changes.

    The components of z along the flat directions N are held too, and v matters only modulo them.
    With S = M^-½ the map to z then has the Jacobian det S / det(NᵀSN). A move is exact for any M.
    """

    def __init__(self, basis: RealBasis, flat: Array, z: Array, diagonal: Array) -> None:
        self._basis, self._flat, coefficients = basis, flat, basis.analyse(z)
        self._held = np.linalg.solve(flat @ flat.T, flat @ coefficients) @ flat
        self._whitened = (coefficients - self._held) * np.sqrt(diagonal)

    def __call__(self, diagonal: Array) -> tuple[Array, float]:
        """Return z, and the logarithm of the Jacobian."""
        spread, flat = diagonal**-0.5, self._flat
        moved, scaled = spread * self._whitened, spread * flat
        overlap = scaled @ flat.T
        moved += self._held - np.linalg.solve(overlap, flat @ moved) @ scaled
        return self._basis.synthesise(moved), np.log(spread).sum() - np.linalg.slogdet(overlap)[1]


class NonCentred(Step):
    """Move the priors' precisions, any parameters of `model`, and z with them by a `Rescaling`.

    The steps run along the directions in which the diagonal makes them uncorrelated. The model must
    be one that `keeps_data_terms`, and the solver that of its central system.
    """

    def __init__(self, solver: Solver, model: Model | None = None) -> None:
        self._system = system = solver.system
        self._model, parameters = model, model.parameters if model else {}
        self._coordinates = Coordinates(system, parameters)
        self._diagonal = getattr(solver, "diagonal", None) or DiagonalPreconditioner(system)
        flat = [self._diagonal.basis.analyse(z) for z in dense(system.null_space).T]
        self._flat = np.reshape(flat, (-1, system.size))
        unknown = [not term.is_data for term in system.terms if term.name in system.hyperpriors]
        self._moving = np.flatnonzero([True] * len(parameters) + unknown)
        self._ranks = np.array([term.rank for term in system.terms])

    def start(self, state: State, rng: np.random.Generator) -> None:
        axes = self._coordinates.axes[: self._coordinates.parameter_count]
        centre = np.array([axis.free(np.array(axis.parameter.centre)) for axis in axes])
        self._settle(state, centre + _START_SPREAD * rng.standard_normal(len(axes)))

    def __call__(self, state: State, rng: np.random.Generator) -> dict[str, float]:
        coordinates, positions = self._coordinates, state["positions"]
        point = coordinates.with_precisions(positions, np.log(state["precisions"]), room=1e-12)
        if state["tuning"] > 0 or "directions" not in state:
            state["directions"] = self._directions(point)
        diagonal = self._weights(point)[1].sum(axis=0)
        rescale = Rescaling(self._diagonal.basis, self._flat, state["z"], diagonal)
        weights = local_weights(self._system, state)

        def log_density(start: Array, direction: Array, distance: float) -> float:
            nonlocal point
            point = start + distance * direction
            if (log_prior := coordinates.log_prior(point)) == -np.inf:
                return -np.inf
            (system, diagonals), logs = self._weights(point), coordinates.log_precisions(point)
            state["z"], jacobian = rescale(diagonals.sum(axis=0))
            state["precisions"] = np.exp(logs)
            energy = energy_at(system, state["z"], state["precisions"], weights)
            constant = system.log_constant() if self._model else 0.0
            return log_prior + jacobian + constant + (self._ranks @ logs - energy) / 2

        # The last evaluation is at the new point, and leaves z and the precisions there.
        current = None
        for direction in state["directions"]:
            along = partial(log_density, point, direction)
            current = slice_step(along, 0.0, rng, width=_WIDTH, current=current)[1]
        self._settle(state, point[: len(positions)])
        return {}

    def _settle(self, state: State, positions: Array) -> None:
        values = self._coordinates.parameter_values(positions)
        state["positions"], state["parameters"] = positions, np.array([*values.values()])

    def _weights(self, point: Array) -> tuple[System, Array]:
        """Return the system, and each term's part of the diagonal of Q."""
        system, diagonal = self._system, self._diagonal
        if self._model:
            system = self._model.system_at(self._coordinates.parameter_values(point))
            diagonal = diagonal.for_priors(system)
        return system, np.exp(self._coordinates.log_precisions(point))[:, None] * diagonal.diagonals

    def _directions(self, point: Array) -> Array:
        """Return steps of one standard deviation, from the Fisher information of a diagonal Q."""
        is_prior = [not term.is_data for term in self._system.terms]

        def log_share(at: Array) -> Array:
            """That of the priors in each mode, which is what the data's variance depends on."""
            diagonals = self._weights(at)[1]
            prior = diagonals[is_prior].sum(axis=0)
            return np.log(prior[prior > 0] / diagonals.sum(axis=0)[prior > 0])

        axes, here = np.eye(len(point))[self._moving], log_share(point)
        slopes = np.array([log_share(point + _NUDGE * axis) - here for axis in axes]) / _NUDGE
        values, vectors = np.linalg.eigh(slopes @ slopes.T / 2)
        return (vectors / np.sqrt(values + _LEAST_INFORMATION)).T @ axes
