"""Restore a confocal stack from its optics, and measure two vesicles with error bars."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import fftconvolve

import hiergibbs as hg

voxel = 0.4, 0.12, 0.12  # in µm, with planes first
psf = hg.psf.microscope(voxel, na=1.4, wavelength=0.52, immersion="oil", excitation=0.488)

# Two vesicles, one twice as bright as the other, seen by a camera with a gain of 2.
z, y, x = np.indices((7, 16, 20)) * np.reshape(voxel, (3, 1, 1, 1))
distances = [np.sqrt((z - 1.2) ** 2 + (y - 0.9) ** 2 + (x - at) ** 2) for at in (0.6, 1.6)]
scene = (
    4 + 600 * np.exp(-((distances[0] / 0.25) ** 4)) + 300 * np.exp(-((distances[1] / 0.25) ** 4))
)
light = fftconvolve(np.pad(scene, [(n // 2, n // 2) for n in psf.shape], "edge"), psf, "valid")
stack = 100 + 2 * np.random.default_rng(0).poisson(light / 2)

regions = {"bright": distances[0] < 0.48, "faint": distances[1] < 0.48}
noise = hg.PoissonNoise(gain=2, offset=100)
result = hg.deconvolve(
    stack, psf, noise=noise, spacing=voxel, regions=regions, draws=30, chains=1, seed=0
)
for name, mask in regions.items():
    own = result["estimate"].sel(region=name)
    print(
        f"{name}: {own['region_sum_mean']:.0f} ± {own['region_sum_sd']:.0f}; "
        f"truth {scene[mask].sum():.0f}, raw {(stack - 100)[mask].sum()}"
    )

images = {"Scene": scene, "Stack": stack - 100, "Posterior mean": result["estimate"]["x_mean"]}
figure, panels = plt.subplots(2, 3, figsize=(9, 6), layout="constrained")
for (top, side), (title, image) in zip(panels.T, images.items(), strict=True):
    top.imshow(image[3], vmin=0, vmax=scene.max())
    side.imshow(image[:, 8], vmin=0, vmax=scene.max(), aspect=voxel[0] / voxel[2])
    top.set(title=title, xticks=[], yticks=[])
    side.set(xlabel="from the side", xticks=[], yticks=[])
figure.savefig("microscopy.png", dpi=100)
print("Saved microscopy.png")
