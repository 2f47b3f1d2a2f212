"""Dispersed starting points."""

from dataclasses import dataclass

import numpy as np

from hiergibbs.hyperpriors.base import Hyperprior
from hiergibbs.samplers.base import State
from hiergibbs.solvers.base import Solver
from hiergibbs.system import System
from hiergibbs.validation import Array


def central_precisions(system: System) -> Array:
    """Return each fixed precision, and a value in the bulk of each hyperprior."""
    return np.array(
        [
            np.exp(term.precision.log_centre)
            if isinstance(term.precision, Hyperprior)
            else term.precision
            for term in system.terms
        ]
    )


@dataclass(frozen=True)
class CentralStart:
    """Start at the centre of the hyperpriors."""

    solver: Solver

    def __call__(self, rng: np.random.Generator) -> State:
        precisions = central_precisions(self.solver.system)
        return {"precisions": precisions, "z": self.solver.conditional(precisions).draw(rng)}
