"""Grid posteriors against their bare likelihood, and measurement design against refits."""

import numpy as np
from scipy import stats

import hiergibbs as hg
from benchmarks.harness import markdown_table, timed, use_one_core

LIKELIHOODS = {
    "SciPy normal": lambda y, mean, sd: stats.norm.logpdf(y, mean, sd),
    "SciPy gamma": lambda y, mean, sd: stats.gamma.logpdf(y, (mean / sd) ** 2, scale=sd**2 / mean),
    "NumPy normal": lambda y, mean, sd: -0.5 * ((y - mean) / sd) ** 2 - np.log(sd),
}


def row(job, seconds, baseline, baseline_seconds):
    return {
        "job": job,
        "seconds": seconds,
        "baseline": baseline,
        "its seconds": baseline_seconds,
        "time ratio": seconds / baseline_seconds,
    }


def grid(name, likelihood):
    y = np.random.default_rng(0).gamma(9, 1 / 3, 1000)
    mean, sd = np.linspace(2.5, 3.5, 200), np.linspace(0.7, 1.3, 200)
    posterior, seconds = timed(
        lambda: hg.conjugate.Grid(likelihood, {"mean": mean, "sd": sd}).update(y), 3
    )
    total, bare = timed(lambda: likelihood(y, mean[:, None, None], sd[:, None]).sum(axis=-1), 3)
    assert posterior.weights.argmax() == total.argmax()
    return row(f"200 × 200 grid, 1000 data, {name}", seconds, "the vectorised likelihood", bare)


def choose_by_refits(covariance, rows, count, criterion):
    """Recompute the posterior covariance and every candidate's gain for each choice."""
    precision, chosen = np.linalg.inv(covariance), []
    for _ in range(count):
        cross = rows @ np.linalg.inv(precision)
        gain = np.einsum("ij,ij->i", cross, rows)
        if criterion == "variance":
            gain = np.einsum("ij,ij->i", cross, cross) / (1 + gain)
        gain[chosen] = -np.inf
        chosen.append(gain.argmax())
        precision += np.outer(rows[chosen[-1]], rows[chosen[-1]])
    return chosen


def design(criterion):
    rows, t = np.random.default_rng(1).normal(size=(5000, 1000)), np.arange(1000)
    covariance = np.exp(-np.abs(t[:, None] - t) / 30)

    def choose():
        prior = hg.conjugate.MultivariateNormal(0, covariance)
        return hg.choose_measurements(prior, rows, 50, criterion=criterion, noise_sd=1)

    chosen, seconds = timed(choose, 3)
    expected, refits = timed(lambda: choose_by_refits(covariance, rows, 50, criterion))
    assert chosen.indices.tolist() == expected
    return row(f"50 of 5000 rows, 1000 unknowns, {criterion}", seconds, "a refit a choice", refits)


def main():
    use_one_core()
    rows = [grid(name, likelihood) for name, likelihood in LIKELIHOODS.items()]
    rows += [design(criterion) for criterion in ("information", "variance")]
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
