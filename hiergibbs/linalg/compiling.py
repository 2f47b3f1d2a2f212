"""The options that all kernels are compiled with."""

from typing import Any

import numba

_OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    # Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
    "fastmath": {"contract", "reassoc"},
}

kernel: Any = numba.njit(**_OPTIONS)
# For kernels that only other kernels call: without a Python wrapper they compile faster.
inner_kernel: Any = numba.njit(**_OPTIONS, no_cpython_wrapper=True)  # type: ignore[call-overload]
