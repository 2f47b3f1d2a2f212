"""Smoothing uneven series against SciPy's cross-validated spline, and the time that it takes.

python benchmarks/series.py accuracy [n ...]
python benchmarks/series.py time [n ...]
"""

import sys
import time
import warnings
from contextlib import suppress

import numpy as np
from scipy.interpolate import make_smoothing_spline

import hiergibbs as hg

NOISE = 0.1
SIGNALS = {
    "wave": lambda t: np.sin(4 * np.pi * t),
    "peak": lambda t: t + np.exp(-(((t - 0.42) / 0.04) ** 2)),
    "chirp": lambda t: np.sin(30 * t**2),
    "growth": lambda t: np.exp(2 * t) / 3,
}
SPACINGS = {
    "random": lambda n, rng: rng.uniform(0, 1, n),
    "clustered": lambda n, rng: (
        np.linspace(0.02, 0.98, 12)[np.arange(n) % 12] + rng.normal(0, 0.005, n)
    ),
    "pairs": lambda n, rng: rng.uniform(0, 1, n // 2).repeat(2) + rng.normal(0, 1e-9, n),
}


def spline_error(t, y, truth):
    """The spline's error. Its search depends on the unit of t, so the best of three is taken."""
    t, y, truth = np.array([t, y, truth])[:, np.argsort(t)]
    # It cannot take nearly coincident points, so those are averaged.
    _, group, counts = np.unique(t.round(5), return_inverse=True, return_counts=True)
    knots, means = (np.bincount(group, values) / counts for values in (t, y))
    errors = []
    for unit in len(t) * np.array([0.01, 0.1, 1]):
        with suppress(ValueError):
            spline = make_smoothing_spline(unit * knots, means, counts.astype(float))
            errors.append(np.mean((spline(unit * t) - truth) ** 2))
    return min(errors)


def accuracy(n):
    repeats = max(3, 1000 // (n + 50))
    for spacing, draw in SPACINGS.items():
        for name, signal in SIGNALS.items():
            rows = []
            for seed in range(repeats):
                rng = np.random.default_rng([n, seed, 1])
                t = draw(n, rng)
                truth = signal(t)
                y = truth + rng.normal(0, NOISE, n)
                found = hg.estimate(hg.Model(None, y, coords={"t": t}))
                inside = (found["x_lower"].values < truth) & (truth < found["x_upper"].values)
                error = np.mean((found["x_mean"].values - truth) ** 2)
                rows.append([error, spline_error(t, y, truth), inside.mean()])
            ours, theirs, covered = np.mean(rows, axis=0)
            ratio = np.sqrt(ours / theirs)
            print(f"{n} {spacing:10}{name:7} rms ratio {ratio:.2f}, covered {covered:.2f}")


def timing(n):
    rng = np.random.default_rng(0)
    hg.estimate(hg.Model(None, rng.normal(size=5000), hg.GMRF(5000, 3)))  # loads the kernels
    t = rng.uniform(0, 1, n)
    for name, truth in (
        ("wave", SIGNALS["wave"](t)),
        ("20 points a period", np.sin(np.pi * n * t / 10)),
    ):
        y, start = truth + rng.normal(0, NOISE, n), time.process_time()
        found = hg.estimate(hg.Model(None, y, coords={"t": t}))
        error = np.std(found["x_mean"].values - truth)
        print(f"{n} {name}: {time.process_time() - start:.2f} s, rms {error:.4f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job, sizes = {"accuracy": (accuracy, [50, 200, 1000]), "time": (timing, [10**3, 10**4, 10**5])}[
        sys.argv[1]
    ]
    for size in map(int, sys.argv[2:] or sizes):
        job(size)
