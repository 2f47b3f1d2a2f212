"""Data that are read a box at a time, and so may lie on disk."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from hiergibbs.model.labels import from_container, from_coords, numbered
from hiergibbs.noise import GaussianNoise
from hiergibbs.operators.grids import Shape, on_grid
from hiergibbs.operators.metadata import Metadata
from hiergibbs.tiling.grid import Box
from hiergibbs.validation import Array, real_array

_PATCH_SIDES = {1: 1024, 2: 64, 3: 24}  # by the number of axes
_MOSAIC_SIZE, _FEWEST_PATCHES, _MOST_CANDIDATES = 2**17, 3, 1024


def is_lazy(data: Any) -> bool:
    """Return whether an array lies in chunks, as Zarr's, Dask's and HDF5's do."""
    return bool(getattr(data, "chunks", None) or getattr(data, "encoding", {}).get("chunks"))


class Frame:
    """The data, their noise and their labels. `shape` is that of one channel."""

    def __init__(self, data: Any, noise: Any, coords: Any, channel_axis: int | None) -> None:
        self.is_lazy, self.whole_shape = is_lazy(data), tuple(np.shape(data))
        self._values = data if self.is_lazy else real_array(data, "the data", missing=True)
        self.axis = None if channel_axis is None else channel_axis % len(self.whole_shape)
        self.shape = self._of_one_channel(self.whole_shape)
        self.channels = 1 if self.axis is None else self.whole_shape[self.axis]
        if not isinstance(noise, GaussianNoise | None):
            raise ValueError(f"noise must be a noise such as GaussianNoise(); got {noise!r}")
        self._noise = (noise or GaussianNoise()).for_data(data)

        labels = from_container(data, "y", self.whole_shape)
        own = from_coords(coords, self.shape) if coords is not None else None
        self._coords = {**(labels.coords if labels else {}), **(own.coords if own else {})}
        given = self._of_one_channel(labels.dims) if labels else None
        self.dims = {
            "x": own.dims if own else given or numbered("x", self.shape).dims,
            "y": given or (own or numbered("y", self.shape)).dims,
        }
        self.channel_dim = "channel" if self.axis is None or not labels else labels.dims[self.axis]
        axes = Metadata.of(data).axes
        axes = self._of_one_channel(axes) if len(axes) > len(self.shape) else axes
        self.y_metadata = Metadata(None, axes)
        self.x_metadata = self.y_metadata if coords is None else Metadata.of_coords(coords, None)

    def coords_on(self, dims: Collection[str]) -> dict[str, Any]:
        """Return the coordinates that lie along these dimensions alone."""
        return {
            name: value
            for name, value in self._coords.items()
            if set(value[0] if isinstance(value, tuple) else [name]) <= set(dims)
        }

    def _of_one_channel(self, along_axes: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(item for axis, item in enumerate(along_axes) if axis != self.axis)

    def with_channel(self, along_axes: tuple[Any, ...], channel: Any) -> tuple[Any, ...]:
        """Add to something that has an entry for each axis of one channel."""
        if self.axis is None:
            return along_axes
        return (*along_axes[: self.axis], channel, *along_axes[self.axis :])

    def read(self, box: Box, channel: int) -> tuple[Array, GaussianNoise]:
        """Return the data in a box, and their noise."""
        index, sd = self.with_channel(box, channel), self._noise.sd
        y = real_array(np.asanyarray(self._values[index]), "the data", missing=True)
        if sd is not None and sd.ndim:
            sd = sd[index] if sd.shape == self.whole_shape else on_grid(sd, self.shape, "sd")[box]
        return y, self._noise.replace(sd=sd, _metadata=Metadata())

    def mosaic(self, channel: int, taps: Shape) -> tuple[Array, GaussianNoise]:
        """Return patches that stand for the frame, stacked with gaps that the PSF cannot bridge.

        They are spread evenly over the ranks of contrast, from the flattest to the strongest.
        """
        sides = np.minimum(np.maximum(_PATCH_SIDES[len(taps)], taps), self.shape)
        counts = self.shape // sides
        places = np.linspace(0, counts.prod() - 1, min(counts.prod(), _MOST_CANDIDATES)).astype(int)
        corners = np.transpose(np.unravel_index(places, counts)) * sides
        boxes = [tuple(map(slice, c.tolist(), (c + sides).tolist())) for c in corners]
        seen, spreads = np.transpose([_summary(self.read(box, channel)[0]) for box in boxes])
        ranked = [k for k in np.argsort(spreads, kind="stable") if seen[k] >= seen.max() / 2]
        wanted = min(max(_MOSAIC_SIZE // math.prod(sides + taps), _FEWEST_PATCHES), len(ranked))
        picks = np.rint(np.linspace(len(ranked) - 1, 0, wanted)).astype(int)
        values, noises = zip(*(self.read(boxes[ranked[k]], channel) for k in picks), strict=True)

        def stacked(patches: Any, filling: float) -> Array:
            gap = np.full((taps[0] + 3, *sides[1:]), filling)
            return np.concatenate([piece for patch in patches for piece in (gap, patch)][1:])

        noise = noises[0]
        if np.ndim(noise.sd):
            noise = noise.replace(sd=stacked([own.sd for own in noises], np.nan))
        return stacked(values, np.nan), noise


def _summary(patch: Array) -> tuple[int, float]:
    """Return the number of data and their spread; a patch filled with one value has none."""
    seen = patch[~np.isnan(patch)]
    return (len(seen), float(seen.std())) if len(seen) and np.ptp(seen) else (0, 0.0)
