"""The two moves of a plain sweep: z given the precisions, and each precision given z."""

from dataclasses import dataclass

import numpy as np

from hiergibbs.hyperpriors.base import Hyperprior
from hiergibbs.samplers.base import State
from hiergibbs.solvers.base import Solver
from hiergibbs.system import System


@dataclass(frozen=True)
class DrawField:
    """Draw z ~ N(Q⁻¹b, Q⁻¹) at the current precisions."""

    solver: Solver

    def __call__(self, state: State, rng: np.random.Generator) -> dict[str, float]:
        state["z"] = self.solver.conditional(state["precisions"]).draw(rng)
        return {}


@dataclass(frozen=True)
class DrawPrecisions:
    """Move each unknown θ under p(θ) · θ^(rank/2) · exp(-θ · energy/2)."""

    system: System

    def __call__(self, state: State, rng: np.random.Generator) -> dict[str, float]:
        precisions = state["precisions"].copy()
        for k, term in enumerate(self.system.terms):
            if isinstance(term.precision, Hyperprior):
                energy = term.energy(state["z"])
                precisions[k] = term.precision.update(precisions[k], term.rank, energy, rng)
        state["precisions"] = precisions
        return {}
