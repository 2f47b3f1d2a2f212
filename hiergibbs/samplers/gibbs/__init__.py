"""Gibbs sampling: z, the precisions and any local scales, each given the others."""

from hiergibbs.samplers.base import Sampler
from hiergibbs.samplers.gibbs.start import CentralStart
from hiergibbs.samplers.gibbs.steps import DrawField, DrawPrecisions
from hiergibbs.samplers.gibbs.sweep import GibbsSampler
from hiergibbs.solvers.base import Solver, block_size

__all__ = ["gibbs_sampler"]


def gibbs_sampler(solver: Solver) -> Sampler:
    """Return the Gibbs sampler of `solver.system`."""
    system = solver.system
    steps = [DrawField(solver), DrawPrecisions(system)]
    size = block_size(solver.sweep_seconds, system.size)
    return GibbsSampler(system, solver.name, steps, CentralStart(solver), size, warmup=250)
