"""Users' arguments turned into checked values, with errors that name the argument."""

from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def real_array(value: Any, name: str, *, missing: bool = False) -> Array:
    """Return a read-only float64 copy in C order; `missing` allows NaN and masked entries."""
    array = number_array(value, name, missing=missing)
    if np.iscomplexobj(array):
        raise ValueError(
            f"{name} is complex; stack its real and imaginary parts into one real array, or give "
            "Model a complex A or y"
        )
    return array


def number_array(value: Any, name: str, *, missing: bool = False) -> Any:
    """As `real_array`, but complex numbers stay as they are."""
    try:
        array = np.asarray(_gaps_as_nan(value))
        array = array.astype(array.dtype if np.iscomplexobj(array) else np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from error
    bad = np.isinf(array) if missing else ~np.isfinite(array)
    if bad.any():
        index = tuple(int(i) for i in np.argwhere(bad)[0])
        allowed = "finite, or NaN where missing" if missing else "finite"
        where = f" at index {index[0] if len(index) == 1 else index}" if index else ""
        raise ValueError(f"{name} must be {allowed}; got {array[index]}{where}")
    array.flags.writeable = False
    return array


def _gaps_as_nan(value: Any) -> Any:
    """Replace masked entries and pandas' NA, which `np.asarray` would unmask or choke on."""
    if np.ma.isMaskedArray(value):
        return np.where(np.ma.getmaskarray(value), np.nan, np.ma.getdata(value))
    if hasattr(type(value), "unmasked"):  # astropy's Masked
        return np.where(value.mask, np.nan, np.asarray(value.unmasked))
    if hasattr(type(value), "uncertainty"):  # astropy's NDData, such as CCDData
        gaps = False if value.mask is None else value.mask
        if getattr(value.uncertainty, "uncertainty_type", None) == "ivar":
            gaps = np.logical_or(gaps, value.uncertainty.array == 0)
        return np.where(gaps, np.nan, np.asarray(_gaps_as_nan(value.data)))
    if isinstance(value, list | tuple):
        is_plain = all(issubclass(kind, float | int) for kind in set(map(type, value)))
        return value if is_plain else [_gaps_as_nan(item) for item in value]
    if hasattr(value, "isna") and np.asarray(value).dtype == object:
        return np.where(value.isna(), np.nan, np.asarray(value))
    return value


def number(value: Any, name: str, minimum: float = -np.inf) -> float:
    """Return `value` as a finite float of at least `minimum`."""
    array = real_array(value, name)
    if array.ndim or array < minimum:
        bound = f" of at least {minimum:g}" if minimum > -np.inf else ""
        raise ValueError(f"{name} must be one number{bound}; got {value!r}")
    return float(array)


def positive_number(value: Any, name: str) -> float:
    """Return `value` as a finite float above zero."""
    array = real_array(value, name)
    if array.ndim or array <= 0:
        raise ValueError(f"{name} must be a positive number; got {value!r}")
    return float(array)


def whole_number(value: Any, name: str, *, minimum: int = 1, maximum: float = np.inf) -> int:
    """Return `value` as an int from `minimum` to `maximum`."""
    is_whole = isinstance(value[()] if isinstance(value, np.ndarray) else value, Integral)
    if not is_whole or isinstance(value, bool) or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}; got {value!r}")
    within_limit(value, maximum, name)
    return int(value)


def within_limit(size: float, limit: float, name: str, remedy: str = "") -> None:
    """Refuse a size past its stated limit. Call it before allocating anything of that size."""
    if size > limit:
        advice = f"; {remedy}" if remedy else ""
        raise ValueError(f"{name} must be at most {int(limit):,}; got {int(size):,}{advice}")


def one_of(value: Any, name: str, choices: Collection[Any]) -> Any:
    """Return `value` if it is among `choices`."""
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value
