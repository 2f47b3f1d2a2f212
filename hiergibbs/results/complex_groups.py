"""Between the complex data that users see, and the parts that the library holds."""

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
    return group.assign(variables).drop_dims(PART, errors="ignore")


def parted(group: xr.Dataset, name: str) -> xr.Dataset:
    """Undo `joined` for the data and their fit."""
    if name not in ("observed_data", "constant_data", "fit"):
        return group
    variables: dict[Any, xr.DataArray] = {}
    for key, values in group.data_vars.items():
        if values.dtype.kind == "c":
            variables[key] = xr.concat([values.real, values.imag], PART).where(values.notnull())
    return group.assign(variables).assign_coords({PART: ["real", "imag"]}) if variables else group
