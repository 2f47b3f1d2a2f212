"""How long to run when the user does not say."""

from collections.abc import Iterator, Mapping

import numpy as np

from hiergibbs.results.container import bulk_ess, rhat

FIRST_LENGTH = 250
LONGEST = 20_000
LARGEST_RHAT = 1.01
SMALLEST_ESS = 400


def lengths(block_size: int, at_least: int = 0) -> Iterator[int]:
    """Yield the draws per chain at which to test for convergence, each a quarter longer."""
    step = block_size * -(-50 // block_size)
    length = FIRST_LENGTH
    while True:
        length = step * -(-length // step)
        if length >= LONGEST:
            yield max(step * -(-LONGEST // step), at_least)
            return
        if length >= at_least:
            yield length
        length += length // 4


def shortfalls(variables: Mapping[str, np.ndarray]) -> Iterator[str]:
    """Describe each hyperparameter that misses a target, given its (chain, draw, ...) values."""
    for name, values in variables.items():
        for index in np.ndindex(values.shape[2:]):
            draws = values[:, :, *index]
            if np.isnan(draws).any():  # a degenerate data set of a stack
                continue
            spread, size = rhat(draws), bulk_ess(draws)
            if not (spread <= LARGEST_RHAT and size >= SMALLEST_ESS):
                yield f"{name}{list(index) or ''} has R-hat {spread:.3f} and bulk ESS {size:.0f}"
