"""Photometry under the defaults of `deconvolve`, beside the best that a fit of the PSF can do.

That best is the Cramér-Rao bound of a joint fit that is told the sky, the galaxy and the noise.
A case takes a minute or two.
"""

import argparse
import time
from typing import Any

import numpy as np
from scipy import ndimage, spatial

import hiergibbs as hg
from benchmarks import restoration
from benchmarks.harness import markdown_table, use_one_core

PSF, WIDTH = restoration.PSFS["gauss"], restoration.WIDTH
SATURATION = 4000
CASES = ("on pixels", "between pixels", "saturated", "masked")


def star_images(side: int, stars: np.ndarray) -> np.ndarray:
    """Return the slopes of the frame in each star's flux, row and column, as factors by axis."""
    offsets = np.arange(side) - stars[:, 1:, None]
    bells = np.exp(-0.5 * (offsets / WIDTH) ** 2) / (np.sqrt(2 * np.pi) * WIDTH)
    slopes = stars[:, :1, None] * bells * offsets / WIDTH**2
    return np.stack([bells, *(np.where(unit[:, None], slopes, bells) for unit in np.eye(2))], 1)


def field(side: int = 256, count: int = 40) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return rows of flux and position, the scene without them, and the rates of photons."""
    positions = np.random.default_rng(7).uniform(3, side - 4, (count, 2))
    stars = np.column_stack([np.geomspace(1e3, 3e5, count), positions])
    rows, columns = np.indices((side, side))
    scene = 100 + 90 * np.exp(-np.hypot((rows - 150) / 14, (columns - 100) / 25))
    bells = star_images(side, stars)[:, 0]
    return stars, scene, ndimage.convolve(scene, PSF) + (stars[:, :1] * bells[:, 0]).T @ bells[:, 1]


def problem(case: str) -> tuple[np.ndarray, str, np.ndarray, np.ndarray, np.ndarray]:
    """Return the data, the boundary, and the truth as `field` does."""
    if case == "on pixels":
        given = restoration.photons("stars")
        points = given.truth - (scene := ndimage.median_filter(given.truth, 3))
        stars = np.column_stack([points[points > 500], np.argwhere(points > 500)])
        return given.data, "periodic", stars, scene, ndimage.convolve(given.truth, PSF, mode="wrap")
    stars, scene, rates = field()
    y = np.random.default_rng(8).poisson(rates)
    spoiled = {"saturated": y.clip(max=SATURATION), "masked": np.where(y < SATURATION, y, np.nan)}
    return spoiled.get(case, y), "open", stars, scene, rates


def score(case: str) -> dict[str, Any]:
    y, boundary, stars, scene, rates = problem(case)
    rows, columns = np.indices(y.shape)
    masks = [np.hypot(rows - row, columns - column) < 5 for _, row, column in stars]
    masks.append(np.hypot((rows - 150) / 14, (columns - 100) / 25) < 1.5)
    for flux, *position in stars:
        shares = np.maximum(1 - np.abs(np.arange(len(y)) - np.c_[position]), 0)
        scene = scene + flux * np.outer(*shares)
    started = time.process_time()
    result = hg.deconvolve(y, PSF, boundary, regions=dict(enumerate(masks)), seed=0, cores=1)
    seconds, table = time.process_time() - started, hg.source_table(result).values

    factors = star_images(len(y), stars).reshape(-1, 2, len(y))
    is_measured = y < SATURATION if case in CASES[2:] else True
    slopes = factors[:, 0, :, None] * factors[:, 1, None] * (is_measured / np.sqrt(rates))
    slopes = slopes.reshape(len(factors), -1)
    bounds = np.sqrt(np.linalg.inv(slopes @ slopes.T).diagonal()).reshape(stars.shape)
    distances, nearest = spatial.KDTree(table[:, 4::4]).query(stars[:, 1:])
    found, estimate = distances < 1, result["estimate"]
    errors, sds = (table[nearest, ::4] - stars)[found], table[nearest, 1::4][found]
    sums = [scene[mask].sum() for mask in masks]
    apertures = ((estimate["region_sum_mean"] - sums) / estimate["region_sum_sd"]).values
    return {
        "Case": case,
        "Found": f"{found.sum()} of {len(stars)}, {len(table) - found.sum()} false",
        "Flux: sd / bound": _rms(sds[:, 0] / bounds[found, 0]),
        "Flux: error / bound": _rms(errors[:, 0] / bounds[found, 0]),
        "Position: sd / bound": _rms(sds[:, 1:] / bounds[found, 1:]),
        "Position: error / bound": _rms(errors[:, 1:] / bounds[found, 1:]),
        "Apertures: error / sd": _rms(apertures[:-1]),
        "Galaxy: error / sd": float(apertures[-1]),
        "Seconds": seconds,
    }


def scaling(side: int, count: int) -> dict[str, Any]:
    """Time the search and the start of a chain, on the whole frame."""
    y = np.random.default_rng(8).poisson(field(side, count)[2])
    blur, components = hg.Convolution(PSF, y.shape), {"stars": hg.PointSources()}
    started = time.process_time()
    model = hg.Model(blur, y, noise=hg.PoissonNoise(), components=components)
    built = time.process_time()
    hg.sample(model, 2, chains=1, warmup=2, seed=0)
    return {
        "Side": side,
        "Found": f"{model.parts['stars'].shape[0]} of {count}",
        "Seconds to find and fit": built - started,
        "Seconds for a chain's first 12 trajectories": time.process_time() - built,
    }


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="*", default=CASES, choices=CASES)
    parser.add_argument("--no-scaling", action="store_true")
    arguments = parser.parse_args()
    use_one_core()
    scaling(48, 2)  # so that imports and compiling are over
    print(markdown_table([score(case) for case in arguments.cases]), end="\n\n", flush=True)
    if not arguments.no_scaling:
        print(markdown_table([scaling(256, 40), scaling(810, 400)]))
