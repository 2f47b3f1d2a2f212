"""A blurred step signal under a smooth prior and three that preserve edges."""

import matplotlib.pyplot as plt
import numpy as np

import hiergibbs as hg

truth = np.repeat([0.0, 1.0, 0.3, 1.4, 0.6], [20, 30, 25, 28, 25])
psf = np.exp(-0.5 * (np.arange(-9, 10) / 3) ** 2)
blur = hg.Convolution(psf / psf.sum(), truth.size, boundary="reflect")
y = blur @ truth + 0.005 * np.random.default_rng(0).standard_normal(truth.size)

figure, axes = plt.subplots(2, 2, figsize=(10, 6), sharex=True, sharey=True, layout="constrained")
for ax, prior in zip(axes.flat, [hg.GMRF, hg.Laplace, hg.Student, hg.Horseshoe], strict=True):
    estimate = hg.sample(hg.Model(blur, y, prior=prior(truth.size)), seed=0)["estimate"]
    error = np.sqrt(np.mean((estimate["x_mean"].values - truth) ** 2))
    title = f"{prior.__name__}: root mean square error {error:.4f}"
    print(title)
    ax.plot(y, ".", color="0.6", markersize=3, label="data")
    ax.fill_between(range(truth.size), estimate["x_lower"], estimate["x_upper"], alpha=0.3)
    ax.plot(estimate["x_mean"], label="posterior mean and 95% interval")
    ax.plot(truth, "k:", label="truth")
    ax.set_title(title)
axes[0, 0].legend(loc="upper left", fontsize="small")
figure.savefig("edges.png", dpi=120)
