"""Small problems with exact answers: a choice of model, a mixture prior, and constructed priors."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import hiergibbs as hg

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")

# Goals in 1140 Premier League matches, 2005/06 to 2007/08 (football-data.co.uk).
goals = np.arange(12)
matches = np.array([92, 231, 297, 234, 164, 72, 32, 8, 7, 1, 1, 1])
data = np.repeat(goals, matches)


def negative_binomial(y, rate, dispersion):
    """The variance is rate · (1 + dispersion · rate)."""
    size = 1 / np.maximum(dispersion, 1e-7)  # SciPy's formula cancels nearer the Poisson limit
    return stats.nbinom.logpmf(y, size, size / (size + rate))


poisson = hg.conjugate.Gamma(25, 10)
priors = {"rate": poisson.distribution, "dispersion": stats.gamma(1, scale=0.1)}
models = {
    "Poisson": poisson,
    "negative binomial": hg.conjugate.Quadrature(negative_binomial, priors),
}
table = hg.compare({name: model.evidence(data) for name, model in models.items()})
print(table[["probability", "log_evidence"]].round(4))

left.bar(goals, matches, color="0.85", label="observed")
for (name, model), marker in zip(models.items(), "ox", strict=True):
    expected = len(data) * model.update(data).predictive().pmf(goals)
    left.plot(goals, expected, marker, label=f"{name}, P = {table.loc[name, 'probability']:.3f}")
left.set(title="Which likelihood?", xlabel="goals", ylabel="matches", ylim=(0, 400))

# Past success rates fall into two groups. Their histogram is the prior for a new case.
rng = np.random.default_rng(0)
counts, edges = np.histogram(np.append(rng.beta(4, 16, 700), rng.beta(20, 8, 300)), 25, (0, 1))
prior = hg.conjugate.beta_mixture(counts, edges, components=2)
posterior = prior.update(6, trials=12)
print(f"Weights {prior.weights.round(2)} become {posterior.weights.round(2)} after 6 of 12")

p = np.linspace(0.002, 0.998, 300)
middle.stairs(counts / counts.sum() / np.diff(edges), edges, fill=True, color="0.85", label="past")
middle.plot(p, prior.distribution.pdf(p), label="fitted prior")
middle.plot(p, posterior.distribution.pdf(p), label="after 6 successes in 12")
middle.set(title="A mixture prior from a histogram", xlabel="success rate", ylabel="density")

constructed = {
    "Jeffreys, for a coin": hg.jeffreys_prior(stats.bernoulli, (0, 1)),
    "maximum entropy, mean 0.3": hg.maximum_entropy((0, 1), mean=0.3),
    "the same, with sd 0.15": hg.maximum_entropy((0, 1), mean=0.3, variance=0.15**2),
}
for name, distribution in constructed.items():
    right.plot(p, distribution.pdf(p), label=name)
right.set(title="Constructed priors", xlabel="success rate", ylabel="density", ylim=(0, 4))

for axes in figure.axes:
    axes.legend(frameon=False)
middle.set_ylim(0, 4.6)
figure.savefig("closed_forms.png", dpi=110)
print("Saved closed_forms.png")
