"""A phantom from 16 noisy projections about an unknown axis, beside filtered back-projection."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats
from skimage.transform import iradon, radon

import hiergibbs as hg

v, u = np.indices((40, 40)) - 20
truth = (
    (np.hypot(u, v / 1.2) < 14) + 1.0 * (np.hypot(u - 4, v + 6) < 4) - (np.hypot(u + 4, v - 5) < 5)
)
angles = np.linspace(0, 180, 16, endpoint=False)
centred = radon(truth, angles) + 0.5 * np.random.default_rng(0).standard_normal((40, 16))
sinogram = centred[2:]  # which puts the axis on detector pixel 18

A = hg.Radon(truth.shape, angles, detector=len(sinogram), center=stats.norm(19, 3))
result = hg.sample(hg.Model(A, sinogram, nonnegative=True), draws=40, chains=1, warmup=30, seed=0)
estimate, center = result["estimate"], result["posterior"]["center"].values
print(f"the axis is on pixel {center.mean():.2f} ± {center.std():.2f}")

panels = {"Truth": truth, "Back-projection, told the axis": iradon(centred, angles)}
panels |= {"Posterior mean": estimate["x_mean"], "Posterior sd": estimate["x_sd"]}
figure, axes = plt.subplots(1, 4, figsize=(13, 3), layout="constrained")
for ax, (title, image) in zip(axes, panels.items(), strict=True):
    figure.colorbar(ax.imshow(image, cmap="gray"))
    ax.set_title(title)
figure.savefig("tomography.png", dpi=120)
