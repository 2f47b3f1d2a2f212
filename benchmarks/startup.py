"""The time to import hiergibbs, and of the first call with an empty and a filled compile cache."""

import os
import tempfile
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.external import run_in
from benchmarks.harness import markdown_table, timed, use_one_core

CALLS = {
    "Line, all defaults": {"shape": [200], "prior": "default"},
    "Image, all defaults": {"shape": [40, 40], "prior": "default"},
    "Image, quick look": {"shape": [128, 128], "prior": "default", "quick": True},
    "Line, `GMRF`": {"shape": [200]},
    "Line, Gibbs on Cholesky": {"shape": [200], "method": "gibbs", "solver": "cholesky"},
    "Image, Cholesky": {"shape": [40, 40], "solver": "cholesky"},
    "Image, embedded": {"shape": [40, 40], "solver": "embedded"},
}


def first_call(shape: np.ndarray, prior: str = "GMRF", **options: Any) -> dict[str, float]:
    """Return the seconds of a first and a second call in this process."""
    import hiergibbs as hg

    data = np.random.default_rng(0).standard_normal(shape).cumsum(axis=0)
    psf = np.full([3] * len(shape), 3.0 ** -len(shape))

    def call():
        model = {"prior": hg.GMRF(data.shape), "noise": hg.GaussianNoise()}
        model = model if prior == "GMRF" else {}
        return hg.deconvolve(
            data, psf, **model, draws=50, chains=1, seed=0, progress=False, **options
        )

    return {"first": timed(call)[1], "second": timed(call)[1]}


def import_times() -> dict[str, float]:
    """Return the seconds to import the package, and then to load what a model needs."""
    hg, seconds = timed(lambda: import_module("hiergibbs"))
    return {"import": seconds, "load": timed(lambda: (hg.Model, hg.sample))[1]}


def main() -> None:
    use_one_core()
    rows = []
    for label, options in CALLS.items():
        with tempfile.TemporaryDirectory() as cache:
            os.environ["NUMBA_CACHE_DIR"] = cache
            cold, warm = (run_in(None, "benchmarks.startup:first_call", **options) for _ in "ab")
        row = {"Seconds": label, "First call ever": cold["first"]}
        rows.append(row | {"First call, cached": warm["first"], "Second call": warm["second"]})
    del os.environ["NUMBA_CACHE_DIR"]
    print(markdown_table(rows))
    times = run_in(None, "benchmarks.startup:import_times")
    print(
        f"\nAfter NumPy, `import hiergibbs` takes {times['import']:.3f} s, and the first use of "
        f"`hg.Model` and `hg.sample` loads modules for another {times['load']:.2f} s."
    )


if __name__ == "__main__":
    main()
