"""Finding points: peaks of a matched filter, fitted together, that are as sharp as the PSF.

The scheme of finding, fitting, subtracting and finding again is that of DAOPHOT (Stetson 1987).
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage, spatial

from hiergibbs.model.sources.photometry import Photometry
from hiergibbs.model.sources.stamps import Stamps
from hiergibbs.operators import Convolution
from hiergibbs.validation import Array

MOST_VALUES = 2**25  # in the images of all sources and of their slopes
_ROUNDS, _STEPS = 4, 8
_FIRST_PEAKS = 64
_LEAST_SIGNAL = 3.5  # over its error, in a source's final fit
_FAINT = 12.0
_CONTRAST = 0.1  # that a new source needs against the light of those found
# In widths of the PSF: sources are never closer, and three neighbours this close make a blob.
_CLOSEST, _CLUMPED = 1.2, 3.0
_SIZE_ERRORS, _SIZE_ALLOWED = 2.5, 0.1
_UNEXPLAINED = 0.02  # of a source's chi-square
# Clear sources: the signal of the best, and the bound on their common size.
_CLEAR_SIGNAL, _CLEAR_SIZE = 20.0, 0.14
_MAD = 1.4826


def most_sources(stamps: Stamps) -> int:
    """Return how many sources a model may have."""
    return MOST_VALUES // (math.prod(map(len, stamps.whole)) * (1 + len(stamps.shape)))


def find_sources(blur: Convolution, y: Array, only_if_clear: bool = False) -> Array:
    """Return positions, the brightest first. Missing and saturated data are NaN.

    A faint point cannot be told from a small blob. So with `only_if_clear`, none is returned
    unless all together are shown to be much smaller than the PSF.
    """
    none = np.zeros((0, y.ndim))
    if not 1e-140 < np.nanmax(y) / 2 - np.nanmin(y) / 2 < 1e140:  # constant, or beyond squaring
        return none
    fit, clutter = Photometry(Stamps(blur), y), 1.0
    for round_ in range(_ROUNDS):
        scores, clutter = _scores(fit)
        if only_if_clear and not round_ and scores.max() < _CLEAR_SIGNAL:
            return none
        room = most_sources(fit.stamps) - len(fit.fluxes)
        peaks = _peaks(fit, scores)[: room if round_ else min(room, _FIRST_PEAKS)]
        if not len(peaks):
            break
        fit.add(peaks)
        _settle(fit, clutter)
        if only_if_clear and not round_ and not _are_clear(fit, clutter):
            return none
    # Once a part of an extended object is dropped, the others fail too.
    while not (passed := _are_points(fit, clutter)).all():
        fit.keep(passed)
        _settle(fit, clutter)
    if only_if_clear and not _are_clear(fit, clutter):
        return none
    return fit.positions[np.argsort(-fit.fluxes, kind="stable")]


def merged(blur: Convolution, lists: Sequence[Array]) -> Array:
    """Return the positions of several lists, those that they share only once."""
    stamps, positions = Stamps(blur), np.vstack(lists)
    kept = np.ones(len(positions), bool)
    kept[pairs_within(stamps, positions, _CLOSEST)[:, 1]] = False
    return positions[kept][: most_sources(stamps)]


def _scores(fit: Photometry) -> tuple[Array, float]:
    """Return the signal-to-noise ratio of one more source at each pixel, over a flat background.

    It is scaled to the typical scatter, which correlated noise and clutter raise by the factor
    that is also returned.
    """
    stamps, box = fit.stamps, fit.stamps.core()
    psf = stamps.values(np.zeros((1, len(box))), box).reshape(list(map(len, box)))
    boundary = "periodic" if stamps.blur.boundary == "periodic" else "zero"
    # The box of an off-centre PSF is widened to hold the source itself.
    pads = [(max(line[0], 0), max(-line[-1], 0)) for line in box]
    center = [max(-line[0], 0) for line in box]
    flat, linear, square = (
        Convolution(np.pad(psf**power, pads), stamps.shape, boundary, center).T
        for power in range(3)
    )
    weights = fit.weights(_CONTRAST).ravel()
    weighted, total = weights * (fit.y - fit.light).ravel(), flat @ weights
    shared = linear @ weights
    mean = shared / total.clip(1e-9 * total.max())
    information = square @ weights - mean * shared
    scores = linear @ weighted - mean * (flat @ weighted)
    scores /= np.sqrt(information.clip(1e-10 * information.max() + 1e-300))
    clutter = max(_MAD * float(np.median(np.abs(scores[fit.seen.ravel()]))), 1.0)
    return scores.reshape(stamps.shape) / clutter, clutter


def _peaks(fit: Photometry, scores: Array) -> Array:
    """Return the maxima that noise would hardly make anywhere in the frame, the highest first."""
    sizes = 2 * np.ceil(fit.stamps.widths).astype(int) + 1
    mode = "wrap" if fit.stamps.blur.boundary == "periodic" else "nearest"
    is_peak = scores > max(math.sqrt(2 * math.log(scores.size)) + 0.5, 4.5)
    is_peak &= scores == ndimage.maximum_filter(scores, sizes, mode=mode)
    return np.argwhere(is_peak)[np.argsort(-scores[is_peak], kind="stable")]


def _settle(fit: Photometry, clutter: float) -> None:
    """Fit the sources, dropping those that fade, leave the frame or run into a brighter one."""
    stamps = fit.stamps
    for step in range(_STEPS):
        change = fit.step()
        kept = fit.signal_to_noise > (_LEAST_SIGNAL * clutter if step > 1 else -math.inf)
        kept &= stamps.is_near_frame(fit.positions)
        pairs = pairs_within(stamps, fit.positions, _CLOSEST)
        kept[pairs[np.arange(len(pairs)), fit.fluxes[pairs].argmin(axis=1)]] = False
        if not kept.all():
            fit.keep(kept)
        elif step > 1 and change < 0.3:
            break
        if step == 2:
            fit.measure_noise()
    fit.measure_noise()


def pairs_within(stamps: Stamps, positions: Array, distance: float) -> np.ndarray:
    """Return the pairs of rows that lie within so many widths of the PSF, the lower row first."""
    scaled, periods = positions / stamps.widths, None
    if stamps.blur.boundary == "periodic":
        periods = stamps.shape / stamps.widths
        scaled = scaled % periods % periods  # the first may round up to a whole period
    return spatial.KDTree(scaled, boxsize=periods).query_pairs(distance, output_type="ndarray")


def _are_points(fit: Photometry, clutter: float) -> np.ndarray:
    """Return which sources have the PSF's size and shape, and are no part of a clump."""
    if not len(fit.fluxes):
        return np.ones(0, bool)
    own = fit.measures()
    is_sharp = np.abs(own.size) < _SIZE_ERRORS * clutter * own.size_sd + _SIZE_ALLOWED
    chance = own.freedom + 5 * clutter * np.sqrt(2 * own.freedom)
    pairs = pairs_within(fit.stamps, fit.positions, _CLUMPED)
    is_alone = np.bincount(pairs.ravel(), minlength=len(fit.fluxes)) < 3
    # Two faint points side by side fit a blob as well.
    pairs = pairs_within(fit.stamps, fit.positions, _CLUMPED + 1)
    is_alone[pairs[(fit.signal_to_noise[pairs] < _FAINT * clutter).all(axis=1)]] = False
    return is_sharp & is_alone & (own.chi_square < chance + _UNEXPLAINED * own.power)


def _are_clear(fit: Photometry, clutter: float) -> bool:
    points = _are_points(fit, clutter)
    if not (fit.signal_to_noise[points] > _CLEAR_SIGNAL * clutter).any():
        return False
    own = fit.measures()
    weights = (clutter * own.size_sd[points]) ** -2
    size = np.average(own.size[points], weights=weights)
    return bool(abs(size) + 2 / math.sqrt(weights.sum()) < _CLEAR_SIZE)
