"""The route for any operator: perturb the targets, then solve by conjugate gradients."""

from hiergibbs.solvers.iterative.solver import IterativeSolver, plan

__all__ = ["IterativeSolver", "plan"]
