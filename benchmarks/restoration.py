"""Restoration problems with a known truth, and the scores of an answer. Needs scikit-image."""

import io
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image
from scipy import ndimage, signal
from skimage import color, data


@dataclass(frozen=True)
class Case:
    data: np.ndarray
    psf: np.ndarray
    truth: np.ndarray
    noise_sd: float | None  # None where the noise has no single level
    boundary: str = "open"
    peak: float = 1.0  # the scale of PSNR and of the interval score
    scored: np.ndarray | None = None  # the points that count; by default all
    background: float = 0.0  # the part of the truth that Richardson-Lucy is told

    def cropped(self, side: int) -> "Case":
        """Return a corner of the frame, whose boundary is then open."""
        corner = (slice(side),) * self.data.ndim
        scored = None if self.scored is None else self.scored[corner]
        data, truth = self.data[corner], self.truth[corner]
        return replace(self, data=data, truth=truth, boundary="open", scored=scored)


_OFFSETS = np.indices((15, 15)) - 7
WIDTH = 1.6  # of the PSF "gauss"


def gaussian(width: float) -> np.ndarray:
    bell = np.exp(-0.5 * (_OFFSETS**2).sum(0) / width**2)
    return bell / bell.sum()


_SHAPES = {
    "gauss": gaussian(WIDTH),
    "disc": 1.0 * (np.hypot(*_OFFSETS) <= 4),
    "motion": np.maximum(1 - np.abs(_OFFSETS[0] - 0.4 * _OFFSETS[1]), 0),
    "box": 1.0 * (np.abs(_OFFSETS).max(0) <= 4),
    "none": np.ones((1, 1)),
}
PSFS = {name: shape / shape.sum() for name, shape in _SHAPES.items()}
PHOTOGRAPHS = [
    ("camera", "gauss", 0.01),
    ("camera", "box", 0.003),
    ("astronaut", "disc", 0.01),
    ("coffee", "motion", 0.01),
    ("chelsea", "gauss", 0.01),
    ("brick", "motion", 0.02),
    ("coins", "disc", 0.02),
    ("hubble_deep_field", "gauss", 0.01),
]


def _grey(image: np.ndarray) -> np.ndarray:
    return color.rgb2gray(image / 255) if image.ndim == 3 else image / 255


def _halved(image: np.ndarray) -> np.ndarray:
    rows, columns = np.array(image.shape) // 2
    return image[: 2 * rows, : 2 * columns].reshape(rows, 2, columns, 2).mean((1, 3))


def scene(name: str) -> np.ndarray:
    """Return 256 × 256 grey values between 0 and 1."""
    image = _grey(getattr(data, name)())
    if name in ("camera", "astronaut"):
        return _halved(image)
    top, left = (300, 300) if name == "hubble_deep_field" else (20, 100)
    return image[top : top + 256, left : left + 256]


def blurred(x: np.ndarray, psf: np.ndarray, sd: float, seed: int, boundary: str = "open") -> Case:
    """Blur x, wrapping around or keeping only the frame that x fully determines. Odd PSFs."""
    if boundary == "periodic":
        clean = ndimage.convolve(x, psf, mode="wrap")
    else:
        clean = signal.fftconvolve(x, psf, "valid")
        x = x[tuple(slice(k // 2, k // 2 + n) for k, n in zip(psf.shape, clean.shape, strict=True))]
    noise = sd * np.random.default_rng(seed).standard_normal(clean.shape)
    return Case(clean + noise, psf, x, sd, boundary)


def photograph(index: int, boundary: str = "periodic") -> Case:
    name, blur, sd = PHOTOGRAPHS[index]
    return blurred(scene(name), PSFS[blur], sd, index, boundary)


def tuning() -> dict[str, Case]:
    """Periodic scenes of 128², apart from the photographs, on which `Adaptive` was designed."""
    motorcycle = _grey(data.stereo_motorcycle()[0])
    crops = [
        ("motorcycle", _halved(motorcycle)[60:, 120:], "gauss", 0.01),
        ("rocket", _grey(data.rocket())[150:, 260:], "box", 0.003),
        ("text", _grey(data.text())[20:, 100:], "motion", 0.02),
        ("gravel", _halved(_grey(data.gravel())), "disc", 0.01),
        ("tissue", _grey(data.immunohistochemistry())[100:, 100:], "gauss", 0.01),
        ("shelves", motorcycle[20:, 480:], "motion", 0.01),
        ("page", _grey(data.page())[20:, 150:], "disc", 0.02),
        ("moon", _grey(data.moon())[40:, 60:], "gauss", 0.005),
    ]
    return {
        f"{name}, {blur}, {sd}": blurred(x[:128, :128], PSFS[blur], sd, 10 + index, "periodic")
        for index, (name, x, blur, sd) in enumerate(crops)
    } | {
        f"{name}, none, {sd}": blurred(x[:128, :128], PSFS["none"], sd, 1, "periodic")
        for (name, x, *_), sd in ((crops[0], 0.04), (crops[5], 0.02))
    }


def counts(x: np.ndarray, psf: np.ndarray, peak: float, background: float, seed: int = 0) -> Case:
    """Photon counts of a periodic scene. The truth includes the background."""
    x = peak * x / x.max() + background
    rates = ndimage.convolve(x, psf, mode="wrap")
    y = np.random.default_rng(seed).poisson(rates)
    return Case(y, psf, x, None, "periodic", peak, background=background)


def stars(seed: int = 0) -> np.ndarray:
    """Forty stars whose fluxes span a factor of 300, beside a faint galaxy."""
    rng, (rows, columns) = np.random.default_rng(seed), np.indices((256, 256))
    sky = 3e-4 * np.exp(-np.hypot((rows - 150) / 14, (columns - 100) / 25))
    sky[tuple(rng.integers(10, 246, (2, 40)))] += np.geomspace(1 / 300, 1, 40)
    return sky


def filaments(seed: int = 0) -> np.ndarray:
    """Thin curved fibres and spots on a dark field, as in fluorescence microscopy."""
    rng, image = np.random.default_rng(seed), np.zeros((256, 256))
    for _ in range(14):
        heading = rng.uniform(0, 7) + np.cumsum(rng.normal(0, 0.02, 700))
        path = rng.uniform(0, 256, (2, 1)) + 0.25 * np.cumsum([np.cos(heading), np.sin(heading)], 1)
        np.add.at(image, tuple(path.astype(int) % 256), rng.uniform(0.1, 0.3))
    image[tuple(rng.integers(0, 256, (2, 30)))] += rng.uniform(2, 5, 30)
    return ndimage.gaussian_filter(image, 0.7, mode="wrap")


def photons(name: str, seed: int = 0) -> Case:
    x, peak, background = {
        "stars": (stars(seed), 300_000, 100),
        "filaments": (filaments(seed), 200, 2),
        "galaxies": ((scene("hubble_deep_field") - 0.06).clip(0), 200, 2),
        "dim": (scene("camera"), 30, 1),
        "very dim": (scene("camera"), 5, 0.1),
    }[name]
    return counts(x, PSFS["gauss"], peak, background, seed)


def line(name: str, width: float, sd: float, seed: int = 0, n: int = 1024) -> Case:
    """A signal of unit variance under a Gaussian blur; width 0 is plain smoothing."""
    t = np.arange(n + 24) / n
    places, heights = [0.1, 0.13, 0.25, 0.4, 0.44, 0.65, 0.78], [4, -5, 3, -2, 5, -4, 2]
    widths = [0.004, 0.004, 0.01, 0.003, 0.003, 0.04, 0.006]
    x = {
        "steps": sum(h * (t > p) for p, h in zip(places, heights, strict=True)),
        "peaks": sum(
            abs(h) / (1 + ((t - p) / w) ** 2)
            for p, h, w in zip(places, heights, widths, strict=True)
        ),
        "chirp": np.sin(2 * np.pi / (t + 0.12)) * np.sqrt(t),
        "wave": np.sin(40 * t) ** 3,
    }[name]
    psf = np.exp(-0.5 * (np.arange(-12, 13) / width) ** 2) if width else np.ones(1)
    return blurred((x - x.mean()) / x.std(), psf / psf.sum(), sd, seed)


def _jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray((255 * image).round().clip(0, 255).astype("uint8")).save(
        file, "jpeg", quality=quality
    )
    return np.asarray(Image.open(file)) / 255


def spoiled(x: np.ndarray, psf: np.ndarray, kind: str, sd: float = 0.01, seed: int = 0) -> Case:
    """An open frame as a real instrument, or the software after it, leaves it."""
    case, rng = blurred(x, psf, sd, seed), np.random.default_rng(seed + 1)
    y, clean = case.data, blurred(x, psf, 0, seed).data
    rows, columns = np.indices(y.shape)
    corner = rows + columns < min(y.shape) // 3
    smoothed = ndimage.gaussian_filter(y - clean, 1)
    changed = {
        "clean": y,
        "noise-free": clean,
        "hot pixels": np.where(rng.random(y.shape) < 0.002, 3.0, y),
        "dead column": np.where(columns == y.shape[1] // 3, 0.0, y),
        "zero corner": np.where(corner, 0.0, y),
        "saturated": np.minimum(y, np.quantile(y, 0.95)),
        "resampled": clean + 2 * ndimage.uniform_filter(y - clean, 2),
        "smoothed noise": clean + sd * smoothed / smoothed.std(),
        "jpeg": _jpeg(y, 75),
        "shot noise": clean + (y - clean) * np.sqrt(0.05 + 4 * clean.clip(0)),
    }[kind]
    level = None if kind in ("noise-free", "jpeg", "shot noise") else sd
    scored = ~corner if kind == "zero corner" else None
    return replace(case, data=changed, noise_sd=level, scored=scored)


SPOILED = ["noise-free", "hot pixels", "dead column", "zero corner", "saturated"]
SPOILED += ["resampled", "smoothed noise", "jpeg", "shot noise"]


def psnr(case: Case, estimate: np.ndarray) -> float:
    errors = (estimate - case.truth)[... if case.scored is None else case.scored]
    return float(10 * np.log10(case.peak**2 / np.mean(errors**2)))


def interval_scores(case: Case, lower: np.ndarray, upper: np.ndarray) -> dict[str, float]:
    """Score a 95% interval. The lower the interval score (Gneiting and Raftery 2007), the better.

    The edges are the steepest tenth of the truth.
    """
    slope = ndimage.gaussian_gradient_magnitude(case.truth, 1)
    scored = ... if case.scored is None else case.scored
    x, slope, lower, upper = (values[scored] for values in (case.truth, slope, lower, upper))
    miss = np.maximum(lower - x, 0) + np.maximum(x - upper, 0)
    return {
        "Coverage": float(np.mean(miss == 0)),
        "Of edges": float(np.mean(miss[slope > np.quantile(slope, 0.9)] == 0)),
        "Interval score": float(np.mean(upper - lower + 40 * miss) / case.peak),
    }
