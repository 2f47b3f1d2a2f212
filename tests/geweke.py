"""Geweke's joint-distribution test, for any sampler of a model with a proper prior."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from tests.exact import FALSE_ALARM


def assert_joint_distribution(
    draw_prior: Callable,
    draw_data: Callable,
    transition: Callable,
    statistics: Callable,
    chains: int = 40,
    length: int = 25,
) -> None:
    """Hold two ways of drawing (unknowns, data) against each other.

    One draws `state = draw_prior(rng)` and then `y = draw_data(state, rng)`. The other starts
    there and alternates `transition(state, y, rng)` with new data, which keeps that distribution
    only if the transition keeps the posterior. The chains are independent and start stationary, so
    their means give exact standard errors however slowly they mix. Each of `statistics(state, y)`
    is compared by its ranks, in location and in spread, so heavy tails do no harm.
    """
    rng = np.random.default_rng(0)
    direct, alternating = [], []
    for _ in range(4 * chains * length):
        state = draw_prior(rng)
        direct.append(statistics(state, draw_data(state, rng)))
    for _ in range(chains):
        state = draw_prior(rng)
        for _ in range(length):
            y = draw_data(state, rng)
            state = transition(state, y, rng)
            alternating.append(statistics(state, y))

    ranks = stats.rankdata([*direct, *alternating], axis=0) / (len(direct) + len(alternating))
    scores = np.hstack([ranks, abs(ranks - 0.5)])
    means = scores[len(direct) :].reshape(chains, length, -1).mean(axis=1)
    test = stats.ttest_ind(means, scores[: len(direct)], equal_var=False)
    worst = test.pvalue.argmin()
    assert test.pvalue[worst] > FALSE_ALARM / scores.shape[1], (
        f"the {'spread' if worst >= ranks.shape[1] else 'location'} of statistic "
        f"{worst % ranks.shape[1]} is off by {test.statistic[worst]:.1f} standard errors"
    )
