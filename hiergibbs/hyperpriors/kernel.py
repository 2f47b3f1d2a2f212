"""The conjugate update, compiled for samplers that fuse many sweeps into one kernel."""

import numpy as np
from numba import njit

from hiergibbs.hyperpriors.base import Hyperprior, Precision
from hiergibbs.hyperpriors.conditionals import gamma_update
from hiergibbs.validation import Array

update_precision = njit(cache=True, nogil=True)(gamma_update)


def kernel_parameters(precision: Precision) -> Array | None:
    """Return the three numbers that drive `update_precision`, or None if it does not apply."""
    return precision.conjugate_parameters if isinstance(precision, Hyperprior) else np.zeros(3)
