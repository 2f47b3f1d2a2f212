"""The solver of the Cholesky route."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np

from hiergibbs.linalg.ordering import Ordering
from hiergibbs.solvers.base import Solver
from hiergibbs.solvers.cholesky.conditional import CholeskyConditional, condition
from hiergibbs.solvers.cholesky.equations import NormalEquations
from hiergibbs.solvers.cholesky.pricing import sweep_seconds
from hiergibbs.system import System
from hiergibbs.validation import Array


class CholeskySolver(Solver):
    """Factorises Q = Σₖ θₖ Bₖᵀ diag(wₖ) Bₖ, as a band or by supernodes."""

    name = "cholesky"

    def __init__(self, system: System, ordering: Ordering | None = None) -> None:
        self.equations = NormalEquations(system, ordering)
        self.sweep_seconds = sweep_seconds(system, self.equations.cost)
        self._take_data(system)

    def _take_data(self, system: System) -> None:
        self.system = system
        self.targets = [term.target for term in system.terms]
        weighted = (term.weights * term.target for term in system.terms)
        # Each term's Bᵀ diag(w) t, in the layout's order.
        self.sides = np.array([self.equations.adjoint(k, y) for k, y in enumerate(weighted)])

    def for_data(self, system: System) -> Self:
        other = copy.copy(self)
        other._take_data(system)
        return other

    def conditional(
        self, precisions: Array, local_weights: Sequence[Array | None] | None = None
    ) -> CholeskyConditional:
        return condition(self.equations, self.targets, self.sides, precisions, local_weights)
