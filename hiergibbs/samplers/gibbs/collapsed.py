"""A move of the precisions with z integrated out, given the local weights.

Given z, a prior precision is pinned to a relative width of √(2/rank). With z integrated out only
the few directions that the data determine hold it, so it moves across its posterior in a few steps.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from hiergibbs.errors import ConditioningError
from hiergibbs.hyperpriors.base import Hyperprior
from hiergibbs.samplers.base import State
from hiergibbs.samplers.gibbs.floor import within_floor
from hiergibbs.samplers.gibbs.steps import (
    largest_weights,
    local_weights,
    squared_residuals,
    weighted_sum,
)
from hiergibbs.solvers.base import Conditional, Solver
from hiergibbs.system import System
from hiergibbs.validation import Array

_BEST_ACCEPTANCE = 0.44
_LONGEST_STEP = 5.0


class Fit(NamedTuple):
    """What one factorisation tells about the precisions `precisions` and all their multiples."""

    system: System
    precisions: Array
    conditional: Conditional
    mean: Array
    energy: float  # Σₖ θₖ · energyₖ at the mean
    log_determinant: float

    def log_density(self, log_scale: Array | float = 0.0) -> Array:
        """Return log p(log θ | y, local weights), up to a constant, at θ = scale · precisions."""
        determinant = self.log_determinant + self.system.size * log_scale
        total = -(determinant + self.energy * np.exp(log_scale)) / 2
        for term, precision in zip(self.system.terms, self.precisions, strict=True):
            if isinstance(term.precision, Hyperprior):
                position = np.asarray(math.log(precision) + log_scale)
                total = total + term.rank * position / 2 + term.precision.log_density(position)
        return total


def fit(solver: Solver, precisions: Array, weights: list[Array | None]) -> Fit:
    """Factorise Q at these precisions and local weights."""
    conditional = solver.conditional(precisions, weights)
    determinant, mean = conditional.log_determinant(), conditional.mean()
    energy = sum(
        precision * weighted_sum(squared_residuals(term, mean), local)
        for term, precision, local in zip(solver.system.terms, precisions, weights, strict=True)
    )
    return Fit(solver.system, precisions, conditional, mean, energy, determinant)


def is_scalable(system: System) -> bool:
    """Return whether every precision is unknown, so that all may be multiplied by one factor."""
    return len(system.hyperpriors) == len(system.terms)


def moving_terms(system: System) -> np.ndarray:
    """Return the terms whose precisions need a factorisation to move."""
    unknown = [k for k, term in enumerate(system.terms) if term.name in system.hyperpriors]
    return np.array(unknown[1:] if is_scalable(system) else unknown, dtype=np.int64)


@register_jitable
def tuned_step(step: float, accepted: bool, sweeps_left: int) -> float:
    """Nudge a random-walk step towards the best acceptance, less as the tuning runs out."""
    rate = min(0.3, 0.002 * sweeps_left)
    return min(step * math.exp(rate * (accepted - _BEST_ACCEPTANCE)), _LONGEST_STEP)


@dataclass(frozen=True)
class CollapsedMove:
    """Take a random-walk step in one log precision, and then draw z.

    Where all precisions are unknown they are then rescaled to keep the energy, which follows
    the ridge between λ and δ. That map is a shear in log θ, so it needs no Jacobian.
    """

    solver: Solver
    ceilings: Array

    def __call__(self, state: State, rng: np.random.Generator) -> dict[str, float]:
        system = self.solver.system
        weights = local_weights(system, state)
        current, scale = fit(self.solver, state["precisions"], weights), 1.0
        candidates = moving_terms(system)
        k = candidates[int(rng.random() * len(candidates))]
        precisions = current.precisions.copy()
        precisions[k] *= math.exp(state["steps"][k] * rng.standard_normal())
        accepted = False
        if within_floor(precisions, largest_weights(weights), self.ceilings):
            try:
                proposal = fit(self.solver, precisions, weights)
            except ConditioningError:
                pass
            else:
                rescale = is_scalable(system) and min(current.energy, proposal.energy) > 0
                factor = current.energy / proposal.energy if rescale else 1.0
                gain = proposal.log_density(math.log(factor)) - current.log_density()
                accepted = bool(gain > -rng.standard_exponential())
                if accepted:
                    current, scale = proposal, factor
        state["steps"] = state["steps"].copy()
        state["steps"][k] = tuned_step(state["steps"][k], accepted, int(state["tuning"]))
        state["precisions"] = scale * current.precisions
        state["z"] = current.mean + (current.conditional.draw(rng) - current.mean) / math.sqrt(
            scale
        )
        return {"acceptance_rate": float(accepted)}
