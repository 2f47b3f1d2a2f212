"""The names of dimensions and their coordinates, for one model or a stack of like ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from hiergibbs.model import Model
from hiergibbs.validation import Array

Labelled = tuple[tuple[str, ...], np.ndarray]

# The draws past an open frame, which A x needs, and the group that holds them.
MARGIN, MARGIN_GROUP = "x_margin", "posterior_margin"
REGION_SUM, REGION = "region_sum", "region"


def field_path(field: str) -> str:
    """Return where a store holds the draws of x, of a component or of the margin."""
    return f"{MARGIN_GROUP if field == MARGIN else 'posterior'}/{field}"


@dataclass(frozen=True)
class Stack:
    """Several data sets, sampled together along a leading dimension."""

    dim: str
    data: Array  # all of them, degenerate ones included
    positions: Sequence[int]  # of the models, which the degenerate data sets lack
    reasons: Mapping[int, str]  # why each of the others is degenerate
    coords: Mapping[str, Any] = field(default_factory=dict)
    axis: int = 0  # where the user holds this dimension among those of x and y


@dataclass(frozen=True)
class Layout:
    """Labels for the arrays of a run."""

    models: Sequence[Model]
    stack: Stack | None = None
    regions: np.ndarray | None = None  # their names
    tiles: int = 1  # of the frame that this is one of, which share the chance of a false alarm

    @property
    def stack_dims(self) -> tuple[str, ...]:
        return (self.stack.dim,) if self.stack else ()

    @property
    def stack_shape(self) -> tuple[int, ...]:
        return (len(self.stack.data),) if self.stack else ()

    def split(self, rows: Array) -> dict[str, Array]:
        """Cut rows of what the readout gives into x, any components and any margin."""
        rows = rows.reshape(len(rows), *self.stack_shape, -1)
        margin = rows[..., max(part.span.stop for part in self.models[0].parts.values()) :]
        return {
            name: rows[..., part.span].reshape(rows.shape[:-1] + part.shape)
            for name, part in self.models[0].parts.items()
        } | ({MARGIN: margin} if margin.size else {})

    @property
    def observed(self) -> dict[str, Labelled]:
        observed = self.models[0].observed
        if self.stack is None and not self.models[0].choice:
            return dict(observed)
        dims, values = observed["y"]
        if self.stack is None:
            return {"y": (dims, self.models[0].choice.y)}
        return {"y": ((self.stack.dim, *dims), self.stack.data.reshape(-1, *values.shape))}

    def dims(self, name: str, shape: tuple[int, ...]) -> tuple[str, ...]:
        """Name the dimensions of one draw; what has the shape of x shares its labels."""
        if name == REGION_SUM and self.regions is not None:
            return (*self.stack_dims, REGION)
        parts = self.models[0].parts
        part = parts.get(name, parts["x"])
        if shape == self.stack_shape + part.shape:
            return self.stack_dims + part.dims
        own = len(shape) - len(self.stack_dims)
        return (*self.stack_dims, *(f"{name}_dim_{axis}" for axis in range(own)))

    def on_data_grid(self, name: str, values: Array) -> Labelled:
        """Label one value per datum, of the data set with whose name `name` begins."""
        own = self.observed.get(name.removesuffix("_noise_weight"))
        for dims, data in [own] if own else self.observed.values():
            if data.size == values.size:
                return tuple(dims), values.reshape(data.shape)
        return self.dims(name, values.shape), values

    def draws(
        self, arrays: Mapping[str, np.ndarray], chains: Sequence[int], draws: np.ndarray
    ) -> xr.Dataset:
        """Label arrays of shape (chain, draw, ...)."""
        labelled = {
            name: (("chain", "draw", *self.dims(name, values.shape[2:])), values)
            for name, values in arrays.items()
        }
        return self.dataset(labelled, {"chain": np.asarray(chains), "draw": draws})

    def dataset(
        self, variables: Mapping[str, Labelled], coords: Mapping[str, Any] | None = None
    ) -> xr.Dataset:
        """Attach the coordinates that apply, numbering dimensions that have none, as ArviZ does."""
        variables = {name: self.user_order(*labelled) for name, labelled in variables.items()}
        given = {**self.models[0].data_coords, **self.models[0].coords, **(coords or {})}
        given |= self.stack.coords if self.stack else {}
        given |= {} if self.regions is None else {REGION: self.regions}
        sizes = {
            dim: size
            for dims, values in variables.values()
            for dim, size in zip(dims, values.shape, strict=True)
        }
        used = {dim: np.arange(size) for dim, size in sizes.items()}
        for name, value in given.items():
            dims = value[0] if isinstance(value, tuple) else getattr(value, "dims", name)
            if set(np.atleast_1d(dims)) <= sizes.keys():
                used[name] = value
        dataset = xr.Dataset(variables, used | dict(coords or {}))
        if "x_mean" in dataset and (steps := self.models[0].prior.steps):
            dataset["x_mean"].attrs["spacing"] = list(steps)
        return dataset

    def user_order(self, dims: tuple[str, ...], values: np.ndarray) -> Labelled:
        """Move the axis of a stack to where the user holds it."""
        if self.stack is None or self.stack.axis == 0:
            return dims, values
        source = dims.index(self.stack.dim)
        if len(dims) - source - 1 != len(self.models[0].shape):
            return dims, values
        order = [axis for axis in range(len(dims)) if axis != source]
        order.insert(source + self.stack.axis, source)
        return tuple(dims[axis] for axis in order), values.transpose(order)
