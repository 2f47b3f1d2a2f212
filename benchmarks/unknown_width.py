"""Effective draws per second for a Gaussian blur of unknown width, on a 128² image.

Run as `python -m benchmarks.unknown_width`; the peers need their environments.
"""

import argparse
from functools import partial

import numpy as np
from scipy import ndimage

import hiergibbs as hg
from benchmarks.external import PeerUnavailableError, run_in
from benchmarks.harness import effective_rate, least_ess, markdown_table, use_one_core
from benchmarks.peers.unknown_width import TAPS, WIDTHS, conditional_width_sd
from benchmarks.problems import GAMMA_RATE, GAMMA_SHAPE, gaussian_psf, random_scene

TRUE_WIDTH = 2.0


def psf(width: float) -> np.ndarray:
    line = gaussian_psf(TAPS, width)
    return np.outer(line, line)


def run(y: np.ndarray, boundary: str, draws: int | None):
    hyperprior = hg.Gamma(GAMMA_SHAPE, GAMMA_RATE)
    return hg.deconvolve(
        y,
        hg.Parametric(psf, width=hg.LogUniform(*WIDTHS)),
        boundary,
        prior=hg.GMRF(y.shape, precision=hyperprior),
        noise=hg.GaussianNoise(precision=hyperprior),
        draws=draws,
        seed=0,
        cores=1,
        progress=False,
    )


def row(name: str, width: np.ndarray | None, rate: float) -> dict:
    spread = None if width is None else f"{width.mean():.3f} ± {width.std():.3f}"
    return {"Sampler": name, "Width": spread, "Effective draws/s": rate}


def peer_rows(y: np.ndarray, result, seconds: float):
    posterior, estimate = result["posterior"], result["estimate"]
    logs = np.log(
        [posterior[name].values.ravel() for name in ("width", "noise_precision", "prior_precision")]
    )
    x = posterior["x"].values[0, -1]
    # The peers start in the posterior and are told its spreads, as an endless warm-up would be.
    given = {"y": y, "x": x, "logs": logs[:, posterior.sizes["draw"] - 1], "seconds": seconds}
    spreads = {"log_sds": logs.std(axis=1), "x_sd": estimate["x_sd"].values}
    module = "benchmarks.peers.unknown_width"
    for name, function in [
        ("NumPyro NUTS", "joint"),
        ("NumPyro, x integrated out by hand", "marginal"),
    ]:
        chain = run_in("peers", f"{module}:numpyro_{function}", **given, **spreads)
        ess = least_ess([chain["logs"][None], chain["x"][None]])
        yield row(name, np.exp(chain["logs"][:, 0]), ess / chain["seconds"])
    # Too slow to measure its mixing: this is the autocorrelation time of exact Gibbs draws.
    ratio = posterior["width"].values.std() / conditional_width_sd(x, given["logs"])
    sweeps = run_in("cuqi", f"{module}:cuqi_sweeps", **given)["per_second"]
    yield row("CUQIpy LinearRTO in Gibbs, upper bound", None, sweeps / (2 * ratio**2 - 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=128)
    parser.add_argument("--seconds", type=float, default=45, help="for NumPyro's chain on x")
    arguments = parser.parse_args()
    use_one_core()
    rng = np.random.default_rng(0)
    scene = random_scene((arguments.side,) * 2, rng)
    y = ndimage.convolve(scene, psf(TRUE_WIDTH), mode="wrap") + rng.normal(0, 0.01, scene.shape)

    run(y[:40, :40], "periodic", 5)  # imports and compiling are not timed
    result, rate = effective_rate(partial(run, y, "periodic", 1000))
    rows = [row("hiergibbs", result["posterior"]["width"].values, rate)]
    try:
        for peer in peer_rows(y, result, arguments.seconds):
            rows.append(peer | {"hiergibbs is faster by": rate / peer["Effective draws/s"]})
    except PeerUnavailableError as error:
        print(f"Peers left out: {error}\n")
    result, rate = effective_rate(partial(run, y, "open", None))
    rows.append(row("hiergibbs, open boundary", result["posterior"]["width"].values, rate))
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
