"""What the sampling loop needs from a sampler."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from hiergibbs.system import System
from hiergibbs.validation import Array

# Named numeric arrays: all that a chain carries from one block to the next, and all a store saves.
State = dict[str, np.ndarray]


@dataclass
class Block:
    """Consecutive draws of one chain; every array has one row per draw."""

    x: Array  # reported and flattened
    variables: dict[str, np.ndarray]  # f"{term.name}_precision" if unknown, and other parameters
    stats: dict[str, np.ndarray] = field(default_factory=dict)  # for `sample_stats`
    # One value per datum and never kept; their means and spreads go to the `estimate` group.
    summarised: dict[str, Array] = field(default_factory=dict)


def named_precisions(system: System, precisions: Array) -> dict[str, Array]:
    """Name the columns of `precisions`, one per term, and drop the fixed ones."""
    unknown = system.hyperpriors
    return {
        f"{term.name}_precision": precisions[:, k]
        for k, term in enumerate(system.terms)
        if term.name in unknown
    }


class Step(Protocol):
    """One move of a sweep. It rebinds entries of the state and returns its statistics.

    The state holds at least "z" and "precisions" (one per term, fixed ones included).
    """

    def __call__(self, state: State, rng: np.random.Generator) -> dict[str, float]: ...


class Sampler(Protocol):
    """A Markov kernel. Chains share it across threads and pickle it to workers, so `advance`
    depends on its arguments alone and leaves the state it was given unchanged."""

    method: str
    solver_name: str
    block_size: int  # sweeps per call of `advance`; from `solvers.base.block_size`
    warmup: int  # sweeps to discard by default

    def start(self, rng: np.random.Generator) -> State:
        """Return a dispersed starting point."""

    def advance(self, state: State, rng: np.random.Generator, count: int) -> tuple[State, Block]:
        """Run `count` sweeps."""
