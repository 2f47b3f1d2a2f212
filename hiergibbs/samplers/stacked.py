"""Independent samplers advanced as one, so that they share a run, a store and a stopping rule."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from hiergibbs.samplers.base import Block, Sampler, State
from hiergibbs.solvers.base import block_size


class StackedSampler:
    """Put each member's draws at its position along a new axis; the other positions are NaN."""

    def __init__(
        self, members: Sequence[Sampler], positions: Sequence[int], length: int, size: int
    ) -> None:
        self._members = dict(zip(positions, members, strict=True))
        self._length = length
        self.method = members[0].method
        self.solver_name = "+".join(sorted({member.solver_name for member in members}))
        self.warmup = max(member.warmup for member in members)
        self.block_size = min(
            *(member.block_size for member in members), block_size(1e-9, length * size // 4)
        )

    def start(self, rng: np.random.Generator) -> State:
        return {
            f"{position}/{name}": value
            for position, member in self._members.items()
            for name, value in member.start(rng).items()
        }

    def advance(self, state: State, rng: np.random.Generator, count: int) -> tuple[State, Block]:
        states: dict[int, State] = {position: {} for position in self._members}
        for key, value in state.items():
            owner, name = key.split("/", 1)
            states[int(owner)][name] = value
        moved: State = {}
        x: dict[str, np.ndarray] = {}
        named: dict[str, dict[str, np.ndarray]] = {field.name: {} for field in fields(Block)[1:]}
        for position, member in self._members.items():
            own, block = member.advance(states[position], rng, count)
            moved |= {f"{position}/{name}": value for name, value in own.items()}
            self._place(x, {"x": block.x}, position)
            for kind, stacked in named.items():
                self._place(stacked, getattr(block, kind), position)
        return moved, Block(x["x"].reshape(count, -1), **named)

    def _place(
        self, stacked: dict[str, np.ndarray], arrays: dict[str, np.ndarray], position: int
    ) -> None:
        for name, values in arrays.items():
            if name not in stacked:
                stacked[name] = np.full((len(values), self._length, *values.shape[1:]), np.nan)
            stacked[name][:, position] = values
