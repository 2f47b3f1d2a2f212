"""A sampler made of an ordered list of steps."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hiergibbs.samplers.base import Block, State, Step
from hiergibbs.system import System
from hiergibbs.validation import Array


@dataclass
class GibbsSampler:
    """Apply `steps` in order for each draw."""

    system: System
    solver_name: str
    steps: Sequence[Step]
    start: Callable[[np.random.Generator], State]
    block_size: int
    warmup: int
    method: ClassVar[str] = "gibbs"

    def advance(self, state: State, rng: np.random.Generator, count: int) -> tuple[State, Block]:
        """Run `count` sweeps."""
        state = dict(state)
        x = np.empty((count, int(np.prod(self.system.readout.shape))))
        precisions = np.empty((count, len(self.system.terms)))
        stats = defaultdict(list)
        for draw in range(count):
            for step in self.steps:
                for name, value in step(state, rng).items():
                    stats[name].append(value)
            x[draw] = self.system.readout(state["z"])
            precisions[draw] = state["precisions"]
        variables = unknown_precisions(self.system, precisions)
        return state, Block(x, variables, {name: np.array(v) for name, v in stats.items()})


def unknown_precisions(system: System, precisions: Array) -> dict[str, Array]:
    """Name the columns of `precisions`, one per term, and drop the fixed ones."""
    unknown = system.hyperpriors
    return {
        f"{term.name}_precision": precisions[:, k]
        for k, term in enumerate(system.terms)
        if term.name in unknown
    }
