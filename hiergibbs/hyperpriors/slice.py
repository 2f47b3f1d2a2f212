"""One-dimensional slice sampling with stepping out and shrinkage."""

import math
from collections.abc import Callable

import numpy as np

MAX_STEPS = 64


def slice_step(
    log_density: Callable[[float], float],
    position: float,
    rng: np.random.Generator,
    *,
    width: float = 1.0,
    bounds: tuple[float, float] = (-math.inf, math.inf),
    current: float | None = None,
) -> tuple[float, float]:
    """Move `position`, leaving exp(log_density) invariant; return it with its log density.

    `width` is best near three standard deviations and must not depend on `position`. The density
    is never evaluated outside `bounds`, and NaN counts as zero density. `current` saves the
    evaluation at `position`. The last evaluation is always at the position returned.
    """
    current = log_density(position) if current is None else current
    if not math.isfinite(current):
        raise ValueError(f"a slice step cannot start at {position}: its log density is {current}")
    level = current - rng.standard_exponential()

    left = position - width * rng.random()
    right = left + width
    # Splitting the budget at random keeps the step reversible when the budget runs out.
    steps_left = int(MAX_STEPS * rng.random())
    steps_right = MAX_STEPS - 1 - steps_left
    while steps_left and left > bounds[0] and log_density(left) >= level:
        left, steps_left = left - width, steps_left - 1
    while steps_right and right < bounds[1] and log_density(right) >= level:
        right, steps_right = right + width, steps_right - 1
    left, right = max(left, bounds[0]), min(right, bounds[1])

    while True:
        proposal = left + (right - left) * rng.random()
        value = log_density(proposal)
        if value >= level or proposal == position:
            return proposal, value
        if proposal < position:
            left = proposal
        else:
            right = proposal
