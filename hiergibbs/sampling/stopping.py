"""How long to run when the user does not say."""

from collections.abc import Iterator

import numpy as np

from hiergibbs.results.container import bulk_ess, rhat
from hiergibbs.results.recording import Recording

FIRST_LENGTH = 250
LONGEST = 20_000
LARGEST_RHAT = 1.01
SMALLEST_ESS = 400
LARGEST_RHAT_OF_X = 1.1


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


def shortfalls(recording: Recording, length: int, is_gaussian: bool) -> Iterator[str]:
    """Describe whatever misses its target after `length` draws a chain."""
    chains = list(range(len(recording.counts)))
    for name, values in recording.variables.head(chains, length).items():
        for index in np.ndindex(values.shape[2:]):
            draws = values[:, :, *index]
            if np.isnan(draws).any():  # a degenerate data set of a stack
                continue
            spread, size = rhat(draws), bulk_ess(draws)
            if not (spread <= LARGEST_RHAT and size >= SMALLEST_ESS):
                yield (
                    f"{name}{list(index) or ''} has R-hat {spread:.3f} and bulk ESS {size:.0f}, "
                    f"against targets of {LARGEST_RHAT} and {SMALLEST_ESS}"
                )
    # Only a Gaussian x mixes whenever the hyperparameters do; an edge can sit in several places.
    if not is_gaussian and len(chains) > 1:
        moments = [own["x"] for own in recording.moments]
        between = np.var([own.mean for own in moments], axis=0, ddof=1)
        within = np.mean([own.sd**2 for own in moments], axis=0)
        if apart := np.count_nonzero(between + within > LARGEST_RHAT_OF_X**2 * within):
            yield f"x has R-hat above {LARGEST_RHAT_OF_X} in {apart} of its entries"
