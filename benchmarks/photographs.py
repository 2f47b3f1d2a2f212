"""PSNR of `deconvolve` and of scikit-image on photographs whose scene goes on past the frame.

    python -m benchmarks.photographs [--figure photographs.png]

Each cell is the PSNR in dB over the frame, and after the slash over its outer eight pixels.
"""

import argparse

import numpy as np
from scipy import signal
from skimage import color, data, restoration

import hiergibbs as hg
from benchmarks.harness import markdown_table
from benchmarks.problems import gaussian_psf, tilted_psf

SIDE, TAPS, BORDER, NOISE_SD = 256, 15, 8, 0.01
_OFFSETS = np.indices((TAPS, TAPS)) - TAPS // 2
PSFS = {
    "Gaussian": np.outer(*[gaussian_psf(TAPS, 2.0)] * 2),
    "disc": 1.0 * (np.hypot(*_OFFSETS) <= 5),
    "motion": np.maximum(1 - np.abs(_OFFSETS[0] - 0.4 * _OFFSETS[1]), 0),
    "tilted": tilted_psf(TAPS),
}
PHOTOGRAPHS = {
    "camera": "Gaussian",
    "astronaut": "disc",
    "coffee": "motion",
    "chelsea": "tilted",
    "coins": "disc",
    "brick": "motion",
    "moon": "Gaussian",
    "rocket": "tilted",
}


def restorations(y: np.ndarray, psf: np.ndarray) -> dict[str, np.ndarray]:
    """Return each method's estimate; scikit-image's also with mirror padding, which helps them."""
    pad = 2 * TAPS
    padded, inside = np.pad(y, pad, "symmetric"), (slice(pad, -pad),) * 2
    result = hg.deconvolve(y, psf, draws=100, keep_x=False, seed=0, progress=False)
    return {
        "blurred": y,
        "unsupervised_wiener": restoration.unsupervised_wiener(y, psf, rng=0)[0],
        "unsupervised_wiener, padded": restoration.unsupervised_wiener(padded, psf, rng=0)[0][
            inside
        ],
        "richardson_lucy": restoration.richardson_lucy(y.clip(0), psf, 30),
        "richardson_lucy, padded": restoration.richardson_lucy(padded.clip(0), psf, 30)[inside],
        "hiergibbs": result["estimate"]["x_mean"].values,
    }


def scores(estimate: np.ndarray, truth: np.ndarray) -> str:
    """Return the PSNR of the frame and of its border."""
    border = np.pad(np.zeros((SIDE - 2 * BORDER,) * 2, bool), BORDER, constant_values=True)
    errors = (estimate - truth) ** 2
    return " / ".join(f"{-10 * np.log10(part.mean()):.1f}" for part in (errors, errors[border]))


def save_figure(pictures: list[dict[str, np.ndarray]], path: str) -> None:
    import matplotlib.pyplot as plt

    shape = len(pictures), len(pictures[0])
    figure, rows = plt.subplots(
        *shape, figsize=(2.2 * shape[1], 2.2 * shape[0]), layout="constrained"
    )
    for row, images in zip(rows, pictures, strict=True):
        for axes, image in zip(row, images.values(), strict=True):
            axes.imshow(image, cmap="gray", vmin=0, vmax=1)
            axes.set_axis_off()
    for axes, name in zip(rows[0], pictures[0], strict=True):
        axes.set_title(name)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--figure", help="save the pictures to this file")
    figure = parser.parse_args().figure
    rng, rows, pictures = np.random.default_rng(0), [], []
    for name, blur in PHOTOGRAPHS.items():
        image, psf = getattr(data, name)() / 255, PSFS[blur] / PSFS[blur].sum()
        image = color.rgb2gray(image) if image.ndim == 3 else image
        scene = image[20:, 100:][: SIDE + TAPS - 1, : SIDE + TAPS - 1]
        truth = scene[(slice(TAPS // 2, TAPS // 2 + SIDE),) * 2]
        y = signal.fftconvolve(scene, psf, "valid") + NOISE_SD * rng.standard_normal(truth.shape)
        estimates = restorations(y, psf)
        cells = {method: scores(estimate, truth) for method, estimate in estimates.items()}
        rows.append({"photograph": name, "PSF": blur, **cells})
        pictures.append({"truth": truth, **estimates})
    print(markdown_table(rows))
    if figure:
        save_figure(pictures, figure)


if __name__ == "__main__":
    main()
