"""A distribution of fluorescence lifetimes, with the background and the response's shift unknown.

Without arguments the decay is simulated. The two files are tables of channel and counts.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import stats

import hiergibbs as hg

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("decay", nargs="?", type=Path)
parser.add_argument("response", nargs="?", type=Path, help="the instrument response")
parser.add_argument("--step", type=float, default=0.02743484, help="ns per channel")
options = parser.parse_args()
if options.decay and not options.response:
    parser.error("give the instrument response too")


def read_counts(path):
    rows = (line.split() for line in path.read_text(errors="replace").splitlines())
    return np.array([float(row[1]) for row in rows if len(row) == 2 and row[0].isdigit()])


if options.decay:
    counts, response, length = read_counts(options.decay), read_counts(options.response), {}
    times = options.step * np.arange(len(counts))
    first, last = np.flatnonzero(counts)[[0, -1]]
    counts[:first] = counts[last + 1 :] = np.nan  # the channels that were not recorded
else:
    times, length = 0.1 * np.arange(400), {"draws": 100, "chains": 1}
    response = stats.norm(4, 0.2).pdf(times)
    decay = hg.Decay(times, [1.0, 4.0], response, shift=0.1) @ np.array([3000, 7000])
    counts = np.random.default_rng(0).poisson(decay + 20)
    print("simulated: 1 ns (30%) and 4 ns (70%), with means of 3.10 and 3.71 ns; shift 0.1 ns")

lifetimes = np.geomspace(0.1, 20, 40)
A = hg.Decay(times, lifetimes, response, shift=stats.norm(0, 0.2))
model = hg.Model(A, counts, noise=hg.PoissonNoise(), components={"background": hg.Component(1.0)})
means = {
    "amplitude_weighted": lambda x: x @ lifetimes / x.sum(),
    "intensity_weighted": lambda x: x @ lifetimes**2 / (x @ lifetimes),
}
result = hg.sample(model, seed=0, derived=means, **length)
for name in [*means, "shift", "background"]:
    draws = result["posterior"][name].values
    print(f"{name}: {draws.mean():.4f} ± {draws.std():.4f}")
hg.plot(result).savefig("lifetimes.png", dpi=120)
