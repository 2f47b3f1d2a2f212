"""Estimated time and memory of the embedded route, from sizes and the pattern of the weights."""

import math
from typing import NamedTuple

import numpy as np

from hiergibbs.operators.linear_map import is_constant
from hiergibbs.solvers.embedded.structure import Structure
from hiergibbs.system import System


class Cost(NamedTuple):
    sweep_seconds: float
    sweeps_per_draw: float  # for one effective draw of the collapsed sampler
    setup_seconds: float
    memory: float  # in bytes, with two chains running


def estimate_cost(system: System, structure: Structure) -> Cost:
    """Price the route for typical noise; very little noise takes more iterations."""
    weights, points = system.terms[0].weights, math.prod(structure.shape)
    evenness = 1.0 if is_constant(weights) else float(weights.mean() / weights.max())
    information = evenness * len(weights) / points
    widths = [n - inside for n, inside in zip(structure.shape, structure.frame_shape, strict=True)]
    slab_entries = sum(points / n * w**2 / 4 for n, w in zip(structure.shape, widths, strict=True))
    slabs = int(np.count_nonzero(widths))

    iterations = 3 + 3 * slabs + (0 if evenness == 1 else 4 + 12 * (1 - evenness))
    iteration = 1e-4 + 5e-5 * slabs + points * (5.5e-9 if evenness == 1 else 9e-9)
    sweep = 8e-4 + 4e-8 * points + iterations * iteration
    return Cost(
        sweep,
        max(1.1, 0.9 / information),
        0.05 + 15 * sweep + 2e-7 * slab_entries,
        points * (330 if evenness == 1 else 480) + 16 * slab_entries,
    )
