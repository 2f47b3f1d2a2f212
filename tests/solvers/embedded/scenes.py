"""Small open and periodic problems, each with dense matrices built from the documented model."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import ndimage

import hiergibbs as hg
from tests.exact import DensePosterior

NOISE_SD = 0.1


@dataclass
class Scene:
    blur: hg.Convolution
    y: np.ndarray
    order: int
    sd: np.ndarray | None

    def __post_init__(self):
        domain, psf = self.blur.domain_shape, self.blur.psf
        is_open = self.blur.boundary == "open"
        starts = [(taps - 1 - taps // 2) * is_open for taps in psf.shape]
        frame = tuple(
            slice(start, start + n) for start, n in zip(starts, self.y.shape, strict=True)
        )
        size = int(np.prod(domain))
        self.kept = np.arange(size).reshape(domain)[frame].ravel()
        columns = [
            ndimage.convolve(unit.reshape(domain), psf, mode="wrap") for unit in np.eye(size)
        ]
        self.A = np.array([column[frame].ravel() for column in columns]).T
        self.L = np.linalg.matrix_power(periodic_laplacian(domain), self.order)
        axes = [axis for axis, n in enumerate(self.y.shape) if n > 1]
        if is_open and self.order and axes:
            # Integrating out flat slopes leaves the least penalty of x less any ramp.
            ramps = np.indices(domain).reshape(len(domain), -1)[axes].T
            pull = self.L @ ramps
            self.L = self.L - pull @ np.linalg.solve(ramps.T @ pull, pull.T)
        self.weights = np.where(
            np.isnan(self.y), 0, 1.0 if self.sd is None else self.sd**-2
        ).ravel()

    def model(self, noise_precision, prior_precision):
        prior = hg.GMRF(self.y.shape, self.order, precision=prior_precision)
        return hg.Model(self.blur, self.y, prior, hg.GaussianNoise(self.sd, noise_precision))

    def exact(self, noise_precision, prior_precision):
        return DensePosterior(
            self.A, self.y, self.L, noise_precision, prior_precision, self.weights
        )

    def gaussian(self, noise_precision, prior_precision):
        """The mean and covariance of the reported x."""
        weighted = noise_precision * self.A.T * self.weights
        covariance = np.linalg.inv(weighted @ self.A + prior_precision * self.L)
        mean = covariance @ (weighted @ np.nan_to_num(self.y).ravel())
        return mean[self.kept], covariance[np.ix_(self.kept, self.kept)]


def periodic_laplacian(shape):
    def along(axis):
        steps = np.roll(np.eye(shape[axis]), 1, axis=0) - np.eye(shape[axis])
        return reduce(
            np.kron, [steps.T @ steps if a == axis else np.eye(n) for a, n in enumerate(shape)]
        )

    return sum(along(axis) for axis in range(len(shape)))


def scene(shape, taps, *, boundary="open", order=1, missing=0.0, hole=False, bars=False, seed=0):
    """A sloping, wavy scene under a lopsided blur whose taps do not sum to one."""
    rng = np.random.default_rng(seed)
    psf = rng.uniform(0.2, 1, taps) * 2 / np.prod(taps)
    places = np.indices(shape).astype(float)
    y = np.sin(places.sum(axis=0) / 1.5) + 0.3 * places[-1]
    sd = rng.uniform(0.5, 2, shape) if bars else None
    y += NOISE_SD * (1 if sd is None else sd) * rng.standard_normal(shape)
    y[rng.random(shape) < missing] = np.nan
    if hole:
        y[tuple(slice(0, 3) if axis == 0 else slice(2, 5) for axis in range(len(shape)))] = np.nan
    margin = {"margin": 1} if boundary == "open" else {}
    return Scene(hg.Convolution(psf, shape, boundary, **margin), y, order, sd)


def bell(sd, taps, axes=2):
    line = np.exp(-0.5 * ((np.arange(taps) - taps // 2) / sd) ** 2)
    return reduce(np.multiply.outer, [line / line.sum()] * axes)
