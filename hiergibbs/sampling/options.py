"""The options of a run, and their limits."""

import math
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hiergibbs.parallel import MOST_THREADS
from hiergibbs.results.folder import resolved, stored_run
from hiergibbs.results.layout import Layout
from hiergibbs.sampling.derived import Derived, check_derived
from hiergibbs.validation import positive_number, whole_number, within_limit

MEMORY_BUDGET = 2 * 2**30
MOST_DRAWS = 10**8  # of all chains together, since each draw of a scalar stays in memory
MOST_STACKED_DRAWS = 10**9
MOST_CHAIN_VALUES = 2**30  # each chain has its own running moments of x

Seed = int | np.random.Generator | np.random.SeedSequence | None


@dataclass(frozen=True)
class RunOptions:
    """The options of `sample`, checked before any work is done."""

    draws: int | None = None
    chains: int = 4
    warmup: int | None = None
    seed: Seed = None
    method: str = "auto"
    solver: str = "auto"
    cores: int | None = None
    progress: bool | None = None
    keep_x: bool = True
    store: str | PathLike[str] | None = None
    executor: Any = None
    derived: Derived | None = None
    memory_budget: float = MEMORY_BUDGET
    time_limit: float | None = None
    regions: Any = None

    def __post_init__(self) -> None:
        chains = whole_number(self.chains, "chains", maximum=MOST_THREADS)
        positive_number(self.memory_budget, "memory_budget")
        if self.draws is not None:
            draws = whole_number(self.draws, "draws", maximum=MOST_DRAWS)
            within_limit(draws * chains, MOST_DRAWS, "draws × chains")
        if self.warmup is not None:
            whole_number(self.warmup, "warmup", minimum=0, maximum=MOST_DRAWS)
        if self.cores is not None:
            whole_number(self.cores, "cores", maximum=MOST_THREADS)
        if self.time_limit not in (None, math.inf):
            positive_number(self.time_limit, "time_limit")
        if not isinstance(self.seed, np.random.Generator | np.random.SeedSequence | None):
            whole_number(self.seed, "seed", minimum=0)
        if not isinstance(self.store, str | PathLike | None):
            raise ValueError(f"store must be the path of a folder; got {self.store!r}")

    @cached_property
    def folder(self) -> Path | None:
        """The store's absolute path."""
        return None if self.store is None else resolved(self.store)

    @property
    def extends_first_release(self) -> bool:
        """Whether the store began in format 1, so goes on with no margin and the old defaults."""
        stored = None if self.folder is None else stored_run(self.folder)
        return stored is not None and "margin" not in stored

    @property
    def default_sources(self) -> str | None:
        """The name for point sources that were not asked for; None if a store began without."""
        name = "found_stars" if "stars" in (self.derived or ()) else "stars"
        stored = None if self.folder is None else stored_run(self.folder)
        if stored is None or "tiles" in stored:
            return name
        return (
            name
            if stored["format"] > 1 and f"components.{name}" in stored["model"]["traits"]
            else None
        )

    def check_against(self, layout: Layout) -> None:
        """Refuse what does not suit the size or the names of these models."""
        check_derived({} if self.derived is None else self.derived, layout)
        chains = int(self.chains) * math.prod(layout.stack_shape)
        within_limit(
            chains * int(self.draws or 1), MOST_STACKED_DRAWS, "draws × chains × data sets"
        )
        values = chains * math.prod(layout.models[0].shape)
        within_limit(values, MOST_CHAIN_VALUES, "chains × the size of x", "use fewer chains")
