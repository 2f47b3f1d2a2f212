"""Between the real and imaginary parts that the library holds and the complex data that users see."""

from typing import Any

import numpy as np
import xarray as xr

from hiergibbs.model.complex_data import PART


def joined(group: xr.Dataset, name: str = "") -> xr.Dataset:
    """Return a group with its data, fits and predictions complex, and one flag or density each."""
    if PART not in group.dims or name == "estimate":
        return group
    variables = {}
    for key, values in group.data_vars.items():
        if PART in values.dims:
            real, imaginary = (values.isel({PART: k}, drop=True) for k in (0, 1))
            if values.dtype.kind == "i":
                variables[key] = np.maximum(real, imaginary)
            else:
                variables[key] = real + imaginary * (1 if name == "log_likelihood" else 1j)
    return group.assign(variables).drop_dims(PART)


def parted(group: xr.Dataset) -> xr.Dataset:
    """Put the parts of complex variables along an axis, after those of draws."""
    variables: dict[Any, xr.DataArray] = {}
    for key, values in group.data_vars.items():
        if values.dtype.kind == "c":
            both = xr.concat([values.real, values.imag], PART).where(values.notnull())
            variables[key] = both.transpose("chain", "draw", ..., missing_dims="ignore")
    return group.assign(variables).assign_coords({PART: ["real", "imag"]}) if variables else group
