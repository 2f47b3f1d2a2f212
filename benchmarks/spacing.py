"""A volume sampled four times as coarsely along z, restored with and without its spacing.

python benchmarks/spacing.py [Adaptive ...]
"""

import sys
import warnings

import numpy as np
from scipy import ndimage

import hiergibbs as hg

SIDE, STRIDE, NOISE = 40, 4, 0.05


def scenes(rng):
    """Isotropic scenes on a fine grid."""
    field = ndimage.gaussian_filter(rng.standard_normal((SIDE,) * 3), 2.5)
    balls, places = np.zeros_like(field), np.moveaxis(np.indices(field.shape), 0, -1)
    for centre in rng.uniform(0, SIDE, (25, 3)):
        balls[np.linalg.norm(places - centre, axis=-1) < rng.uniform(3, 7)] = rng.uniform(0.5, 1)
    return {"smooth": 0.3 * field / field.std(), "balls": ndimage.gaussian_filter(balls, 0.7)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rng, psf = np.random.default_rng(0), hg.psf.gaussian((0.7, 1.2, 1.2))
    for scene, fine in scenes(rng).items():
        truth = fine[::STRIDE]
        y = ndimage.convolve(truth, psf) + rng.normal(0, NOISE, truth.shape)
        for name in sys.argv[1:] or ["GMRF", "Smooth", "Adaptive", "Laplace"]:
            for spacing in 1, (STRIDE, 1, 1):
                prior = getattr(hg, name)(truth.shape, spacing=spacing)
                model = hg.Model(hg.Convolution(psf, truth.shape, "reflect"), y, prior)
                if model.system.is_gaussian:
                    found = hg.estimate(model)
                else:
                    found = hg.sample(model, 40, chains=1, seed=0)["estimate"]
                error = found["x_mean"].values - truth
                covered = np.mean(np.abs(error) < 1.96 * found["x_sd"].values)
                rms = np.sqrt(np.mean(error**2))
                print(f"{scene} {name} spacing={spacing}: rms {rms:.4f}, covered {covered:.2f}")
