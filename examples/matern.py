"""A Matérn field of unknown length, with its prior and posterior covariance side by side."""

import matplotlib.pyplot as plt
import numpy as np

import hiergibbs as hg

rng = np.random.default_rng(0)
t = np.linspace(0, 10, 120)
truth = rng.multivariate_normal(np.zeros(120), hg.Matern(t, nu=1.5, length=1.0).covariance())
y = truth + rng.normal(0, 0.2, 120)
y[45:70] = y[105:] = np.nan

prior = hg.Matern(t, nu=1.5, length=hg.LogUniform(0.1, 10))
result = hg.sample(hg.Model(None, y, prior, coords={"t": t}), draws=500, seed=0)
posterior, estimate = result["posterior"], result["estimate"]
lower, length, upper = np.quantile(posterior["length"], [0.025, 0.5, 0.975])
print(f"Length {length:.2f}, 95% interval {lower:.2f} to {upper:.2f}; truth 1")

figure, (fit, *panels) = plt.subplots(
    1, 3, figsize=(13, 3.8), width_ratios=[1.3, 1, 1], layout="constrained"
)
fit.fill_between(t, estimate["x_lower"], estimate["x_upper"], alpha=0.25, label="95% interval")
fit.plot(t, estimate["x_mean"], label="posterior mean")
fit.plot(t, truth, "k--", linewidth=1, label="truth")
fit.plot(t, y, "k.", markersize=4, label="data")
fit.set(title="Data with two gaps", xlabel="t")
fit.legend(frameon=False, ncols=2, loc="upper left")
fit.set_ylim(top=fit.get_ylim()[1] + 1)

covariances = {
    "Prior, at the median length and sd": np.median(posterior["prior_sd"]) ** 2
    * prior.covariance(length),
    "Posterior": np.cov(posterior["x"].values.reshape(-1, len(t)).T),
}
limit = max(covariance.max() for covariance in covariances.values())
for axes, (title, covariance) in zip(panels, covariances.items(), strict=True):
    image = axes.imshow(covariance, "RdBu_r", vmin=-limit, vmax=limit, extent=(0, 10, 10, 0))
    axes.set(title=title, xlabel="t")
figure.colorbar(image, ax=panels, label="covariance of x")
figure.savefig("matern.png", dpi=100)
print("Saved matern.png")
