"""scikit-image's `unsupervised_wiener`, a Gibbs sampler for periodic blur."""

from typing import Any

import numpy as np
from skimage.restoration import unsupervised_wiener

from benchmarks.harness import timed
from benchmarks.peers.chains import recorded
from benchmarks.peers.gibbs import periodic_symbols
from benchmarks.problems import PROBLEMS


def sample(name: str, seconds: float, **_: Any) -> dict[str, Any]:
    """Run with the problem's prior and no early stop; the first half is warm-up.

    It takes no starting point, and is not charged for transforming each x back to pixels.
    """
    problem = PROBLEMS[name](0)
    root = np.sqrt(periodic_symbols(problem)[1]).astype(complex)

    def run(sweeps):
        options = {"min_num_iter": sweeps, "max_num_iter": sweeps}
        return unsupervised_wiener(problem.data, problem.psf, root, options, clip=False, rng=0)[1]

    kept = max(20, round(seconds / 2 / (timed(lambda: run(40))[1] / 40)))
    chains, elapsed = timed(lambda: run(2 * kept))
    noise, prior = (np.array(chains[key][-kept:]) for key in ("noise", "prior"))
    return recorded(noise, prior, np.empty((kept, 0)), elapsed / 2)
