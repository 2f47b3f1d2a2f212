"""Whether a frame is restored whole or in tiles."""

import math
from typing import Any

import numpy as np

from hiergibbs.deblurring import Deblurring
from hiergibbs.errors import UnsupportedModelError
from hiergibbs.model.sources.locating import lack_positions
from hiergibbs.operators.grids import Shape, as_shape
from hiergibbs.priors import GMRF
from hiergibbs.results.folder import stored_run
from hiergibbs.sampling.options import RunOptions

# The most points of one channel that are taken whole: under `Adaptive` by the number of axes.
_MOST_ADAPTIVE = {1: 2**22, 2: 2**19, 3: 2**21}
_MOST_POINTS = 2**25
_LEAST_CORE = 8


def uses_tiles(tiles: Any, job: Deblurring, shape: Shape, noise: Any, options: RunOptions) -> bool:
    """Take tiles if asked to, or by default where one channel is large and nothing forbids it."""
    if tiles is False:
        return False
    obstacle = _obstacle(job, shape, noise, options)
    if tiles is not None:
        if obstacle:
            raise UnsupportedModelError(f"tiles= needs {obstacle}")
        return True
    if stored := options.folder and stored_run(options.folder):
        return not obstacle and "tiles" in stored
    most = _MOST_ADAPTIVE.get(len(shape), 0) if job.is_adaptive else _MOST_POINTS
    return not obstacle and math.prod(shape) > most


def checked_core(tiles: Any, shape: Shape) -> Shape | None:
    """Return the shape that was asked of each tile's core, if any was."""
    if tiles is None or tiles is True:
        return None
    core = as_shape(tiles, "tiles")
    core = core * len(shape) if len(core) == 1 else core
    if len(core) != len(shape) or np.less(core, np.minimum(shape, _LEAST_CORE)).any():
        raise ValueError(
            f"tiles must be True, False, or a side of at least {_LEAST_CORE} for all axes or for "
            f"each of shape {shape}; got {tiles!r}"
        )
    return core


def _obstacle(job: Deblurring, shape: Shape, noise: Any, options: RunOptions) -> str | None:
    """Name what the tiles need and do not have."""
    prior, components = job.prior, job.components or {}
    is_local = isinstance(prior, GMRF) and prior.extends_past_frame() and prior.shape == shape
    needs = {
        "boundary='open'": job.boundary == "open",
        "one to three axes, none of length 1": len(shape) in _MOST_ADAPTIVE and min(shape) > 1,
        "a prior on the data's grid, with no boundary of its own": prior is None or is_local,
        "one prior mean for all of x": not np.ndim(getattr(prior, "mean", 0)),
        "no component but PointSources()": len(lack_positions(components)) == len(components),
        "a noise with no covariance": getattr(noise, "covariance", None) is None,
        "regions= in place of derived=, since no draw covers the frame": not options.derived,
    }
    return next((need for need, is_met in needs.items() if not is_met), None)
