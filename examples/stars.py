"""Fluxes and positions of stars, one of them saturated, and the flux of a galaxy beside them."""

import numpy as np

import hiergibbs as hg

rows, columns = np.indices((40, 40))


def bell(row, column, width):
    squares = (rows - row) ** 2 + (columns - column) ** 2
    return np.exp(-squares / (2 * width**2)) / (2 * np.pi * width**2)


stars = [(300_000, 11.3, 12.6), (20_000, 31.5, 8.2), (2_000, 7.8, 32.4)]
rates = 100 + 5000 * bell(24, 26, 3.4) + sum(flux * bell(*at, 1.5) for flux, *at in stars)
frame = np.random.default_rng(0).poisson(rates).clip(max=5000)

# The stars, the photon noise and the saturation are all found in the data.
aperture = np.hypot(rows - 24, columns - 26) < 10
sky = (rows > 34) & (columns > 14)
regions = {"galaxy": aperture - sky * aperture.sum() / sky.sum()}
result = hg.deconvolve(frame, hg.psf.gaussian(1.5), regions=regions, draws=30, chains=1, seed=0)

print(result.attrs["sources"], "-", result.attrs["noise"])
print(hg.source_table(result)[["flux", "flux_sd", "row", "row_sd", "column", "column_sd"]].round(3))
galaxy = result["estimate"].sel(region="galaxy")
print(f"Galaxy, less the sky: {galaxy['region_sum_mean']:.0f} ± {galaxy['region_sum_sd']:.0f}")
