"""Point estimates of a blurred scene, each given help that hiergibbs does not get."""

import time
from typing import Any

import numpy as np
from scipy import fft, optimize

from benchmarks.restoration import Case, psnr

_MOST_ITERATIONS = 5000


class _Blur:
    """A case on a periodic grid, which has a margin without data if the boundary is open."""

    def __init__(self, case: Case) -> None:
        pads = [(taps * (case.boundary == "open"),) * 2 for taps in case.psf.shape]
        self.y = np.pad(case.data.astype(float), pads, "edge")
        self.seen = np.pad(np.ones(case.data.shape, bool), pads)
        self.frame = tuple(slice(k, k + n) for (k, _), n in zip(pads, case.data.shape, strict=True))
        self.axes = range(self.y.ndim)
        kernel = np.zeros(self.y.shape)
        kernel[tuple(map(slice, case.psf.shape))] = case.psf
        self.transfer = fft.rfftn(np.roll(kernel, -(np.array(case.psf.shape) // 2), self.axes))

    def filtered(self, x: np.ndarray, symbol: np.ndarray) -> np.ndarray:
        return fft.irfftn(symbol * fft.rfftn(x), x.shape)


def richardson_lucy(case: Case) -> dict[str, Any]:
    """Return the iterate closest to the truth (Richardson 1972; Lucy 1974).

    It is told the background of photon counts, below which it then cannot ring.
    """
    blur, floor = _Blur(case), case.background
    y, adjoint = blur.seen * blur.y.clip(0), blur.transfer.conj()
    exposure = blur.filtered(1.0 * blur.seen, adjoint).clip(1e-6)
    x, best = np.full(y.shape, y[blur.frame].mean() - floor), (-np.inf, 0, y)
    for count in range(_MOST_ITERATIONS):
        rates = (blur.filtered(x, blur.transfer) + floor).clip(1e-12)
        x = x * blur.filtered(y / rates, adjoint) / exposure
        best = max(best, (psnr(case, x[blur.frame] + floor), count, x + floor))
        if count > 1.2 * best[1] + 10:
            break
    return {"x_mean": best[2][blur.frame]}


def total_variation(case: Case) -> dict[str, Any]:
    """Return the minimiser of ½‖Ax - y‖² + w·TV(x) at the w that brings it closest to the truth.

    It is found by split Bregman iterations (Goldstein and Osher 2009), which impute the margin.
    """
    blur, spread = _Blur(case), case.data.std()
    axes, threshold, adjoint = blur.axes, spread / 8, blur.transfer.conj()

    def slopes(x: np.ndarray) -> np.ndarray:
        return np.array([np.roll(x, -1, axis) - x for axis in axes])

    def gathered(field: np.ndarray) -> np.ndarray:
        return sum(np.roll(field[axis], 1, axis) - field[axis] for axis in axes)

    impulse = np.zeros(blur.y.shape)
    impulse.flat[0] = 1
    laplacian = fft.rfftn(gathered(slopes(impulse))).real
    x, excess, found = blur.y, 0.0, {}

    def loss(log_weight: float) -> float:
        nonlocal x, excess  # each weight starts from the last one's answer
        penalty = spread * np.exp(log_weight) / threshold
        inverse, y = 1 / (np.abs(adjoint) ** 2 + penalty * laplacian), blur.y
        pull = adjoint * fft.rfftn(y)
        for _ in range(150 if x.ndim > 1 else 3000):
            shifted = slopes(x) + excess
            excess = shifted * (threshold / np.sqrt(np.sum(shifted**2, axis=0)).clip(threshold))
            if case.boundary == "open":
                pull = adjoint * fft.rfftn(np.where(blur.seen, y, blur.filtered(x, blur.transfer)))
            smooth = penalty * fft.rfftn(gathered(shifted - 2 * excess))
            x = fft.irfftn(inverse * (pull + smooth), x.shape)
        found[log_weight] = x[blur.frame]
        return -psnr(case, x[blur.frame])

    best = optimize.minimize_scalar(loss, bounds=(-11, 1), options={"xatol": 0.15})
    return {"x_mean": found[best.x]}


def bm3d(y: np.ndarray, psf: np.ndarray, noise_sd: float) -> dict[str, Any]:
    """Return BM3D's estimate of a periodic image (Dabov et al. 2007, 2008)."""
    import bm3d

    profile = bm3d.BM3DProfile()
    profile.num_threads = 1  # more would change the order of its sums from run to run
    start = time.process_time()
    if psf.size == 1:
        mean = bm3d.bm3d(y, noise_sd, profile)
    else:  # without a channel axis it would broadcast the noise level to a cube
        mean = bm3d.bm3d_deblurring(y[..., None], noise_sd, psf, profile)
    return {"x_mean": mean, "seconds": time.process_time() - start}
