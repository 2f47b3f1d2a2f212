"""Modes of a fast transform: Fourier for periodic grids, cosines and sines for the others."""

from functools import partial

import numpy as np
from scipy import fft

from hiergibbs.errors import UnsupportedModelError
from hiergibbs.operators import Convolution, GridPenalty, Identity
from hiergibbs.operators.grids import Shape, along
from hiergibbs.operators.linear_map import LinearMap, is_constant
from hiergibbs.solvers.base import Plan
from hiergibbs.solvers.spectral.modes import Modes, Projection
from hiergibbs.solvers.spectral.solver import spectral_plan
from hiergibbs.system import Readout, System
from hiergibbs.validation import Array

_CACHED_VALUES = 2**16  # draws are transformed in batches that stay in the cache


def transform_plan(system: System) -> Plan:
    """Price the FFT, DCT or DST, or say why none diagonalises the system."""
    data, prior = system.terms
    blur, penalty = data.matrix, prior.matrix
    if not isinstance(blur, Convolution | Identity) or not isinstance(penalty, GridPenalty):
        raise UnsupportedModelError("a fast transform needs a convolution and a prior on its grid")
    if system.readout.basis is not None or not is_constant(data.weights):
        raise UnsupportedModelError("a fast transform needs equal error bars and nothing missing")
    is_white = getattr(penalty, "order", None) == 0
    boundary = blur.boundary if is_white and isinstance(blur, Convolution) else penalty.boundary
    boundary = "reflect" if boundary == "free" else boundary
    if isinstance(blur, Convolution):
        if blur.boundary != boundary or boundary not in ("periodic", "reflect"):
            raise UnsupportedModelError(
                "a fast transform needs the blur and the prior both periodic or both reflecting"
            )
        if boundary == "reflect" and not _is_mirror_symmetric(blur):
            raise UnsupportedModelError("the DCT needs a PSF that is symmetric along each axis")
    shape = blur.frame_shape if isinstance(blur, Convolution) else penalty.grid_shape
    symbol = np.ones(1) if is_white else penalty.symbol()
    if symbol is None or not (is_white or shape == penalty.grid_shape):
        raise UnsupportedModelError("no fast transform diagonalises this prior")

    kind = (
        FourierModes if boundary == "periodic" else partial(CosineModes, sines=boundary == "zero")
    )
    # A length with a large prime factor costs several transforms of twice that length.
    lengths = [n + (boundary == "zero") for n in shape]
    slowdown = np.mean([1 if n < 100 or fft.next_fast_len(n) == n else 3 for n in lengths])
    seconds = system.size * (6e-9 + slowdown * (3e-9 if boundary == "periodic" else 6e-9))
    return spectral_plan(
        system, lambda: kind(blur, symbol, shape, data.weights[0]), 10 * seconds, seconds
    )


class _TransformModes(Modes):
    """An orthonormal transform in which A acts as `transfer`."""

    def __init__(self, transfer: np.ndarray, penalty: Array, shape: Shape, weight: float) -> None:
        self._shape, self._transfer, self._weight = shape, transfer, weight
        self._axes = tuple(range(1, len(shape) + 1))
        self.gain = weight * np.abs(transfer) ** 2
        self.penalty = np.ascontiguousarray(np.broadcast_to(penalty, self.gain.shape))
        self.batch_size = max(1, _CACHED_VALUES // int(np.prod(shape)))
        self.limit_ratio(rounding=1e-26)

    def _analyse(self, grid: Array) -> np.ndarray:
        raise NotImplementedError

    def project(self, target: Array) -> Projection:
        spectrum = self._analyse(target.reshape(self._shape))
        energy = self._weight * np.abs(spectrum) ** 2
        return Projection(self._weight * self._transfer.conj() * spectrum, energy, 0.0)


class FourierModes(_TransformModes):
    """The half spectrum of `rfftn`: a coefficient stands for itself and its conjugate."""

    def __init__(self, blur: LinearMap, penalty: Array, shape: Shape, weight: float) -> None:
        half = (*shape[:-1], shape[-1] // 2 + 1)
        transfer = blur.transfer() if isinstance(blur, Convolution) else np.ones(half)
        super().__init__(transfer, penalty, shape, weight)
        # These planes hold their own conjugates.
        self._real_planes = [0] if shape[-1] % 2 else [0, half[-1] - 1]
        self.multiplicity = np.full(half[-1], 2.0)
        self.multiplicity[self._real_planes] = 1

    def _analyse(self, grid: Array) -> np.ndarray:
        return fft.rfftn(grid, norm="ortho")

    def draw_coefficients(
        self, data: np.ndarray, noise_precision: Array, ratio: Array, rng: np.random.Generator
    ) -> np.ndarray:
        coefficients = super().draw_coefficients(data, noise_precision, ratio, rng)
        ratios = along(ratio, 0, len(self._shape))
        for plane in self._real_planes:
            # The inverse transform keeps the Hermitian part of a plane: half its noise variance.
            mean = data[..., plane] / (self.gain[..., plane] + ratios * self.penalty[..., plane])
            coefficients[..., plane] = mean + np.sqrt(2) * (coefficients[..., plane] - mean)
        return coefficients

    def synthesise(self, coefficients: np.ndarray) -> Array:
        if len(self._axes) > 1:
            coefficients = fft.ifftn(
                coefficients, axes=self._axes[:-1], norm="ortho", overwrite_x=True
            )
        grids = fft.irfft(coefficients, self._shape[-1], norm="ortho", overwrite_x=True)
        return grids.reshape(len(grids), -1)

    def variances(self, ratio: float, readout: Readout) -> Array:
        size = np.prod(self._shape)
        return readout.linear(np.full(size, (self.spread(ratio) * self.multiplicity).sum() / size))


class CosineModes(_TransformModes):
    """The DCT of type 2 for a reflecting boundary, or the DST of type 1 for a zero one."""

    def __init__(
        self, blur: LinearMap, penalty: Array, shape: Shape, weight: float, sines: bool
    ) -> None:
        self._sines = sines
        transfer = _cosine_transfer(blur) if isinstance(blur, Convolution) else np.ones(shape)
        super().__init__(transfer, penalty, shape, weight)

    def _analyse(self, grid: Array) -> Array:
        return fft.dstn(grid, 1, norm="ortho") if self._sines else fft.dctn(grid, 2, norm="ortho")

    def synthesise(self, coefficients: np.ndarray) -> Array:
        inverse = partial(fft.idstn, type=1) if self._sines else partial(fft.idctn, type=2)
        grids = inverse(coefficients, axes=self._axes, norm="ortho", overwrite_x=True)
        return grids.reshape(len(grids), -1)

    def variances(self, ratio: float, readout: Readout) -> Array:
        variances = self.spread(ratio)
        # A squared sine or cosine is a constant and a cosine of twice the frequency.
        for axis, n in enumerate(self._shape):
            lines = np.moveaxis(variances, axis, -1)
            total = lines.sum(axis=-1, keepdims=True)
            if self._sines:
                padded = np.concatenate([np.zeros_like(total), lines], axis=-1)
                lines = (total - fft.fft(padded).real[..., 1:]) / (n + 1)
            else:
                waves = fft.fft(lines * np.exp(-1j * np.pi * np.arange(n) / n)).real
                lines = (total + waves - lines[..., :1]) / n
            variances = np.moveaxis(lines, -1, axis)
        return readout.linear(np.maximum(variances, 0).ravel())


def _is_mirror_symmetric(blur: Convolution) -> bool:
    excess = [
        taps - 1 - 2 * center for taps, center in zip(blur.psf.shape, blur.center, strict=True)
    ]
    centred = np.pad(blur.psf, [(max(extra, 0), max(-extra, 0)) for extra in excess])
    tolerance = 1e-14 * np.abs(centred).max()
    return all(
        np.abs(centred - np.flip(centred, a)).max() <= tolerance for a in range(centred.ndim)
    )


def _cosine_transfer(blur: Convolution) -> Array:
    """A reflecting blur is a periodic one on the mirrored grid, of twice the length."""
    transfer = blur.psf
    for axis, (n, center) in enumerate(zip(blur.frame_shape, blur.center, strict=True)):
        taps = np.moveaxis(transfer, axis, 0)
        wrapped = np.zeros((2 * n, *taps.shape[1:]))
        np.add.at(wrapped, (np.arange(len(taps)) - center) % (2 * n), taps)
        transfer = np.moveaxis(fft.rfft(wrapped, axis=0).real[:n], 0, axis)
    return np.ascontiguousarray(transfer)
