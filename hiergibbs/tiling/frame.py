"""Data that are read a box at a time, and so may lie on disk."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from hiergibbs.model.labels import from_container, from_coords, numbered
from hiergibbs.noise import GaussianNoise
from hiergibbs.operators.grids import Shape, on_grid
from hiergibbs.operators.metadata import Metadata
from hiergibbs.tiling.grid import Box
from hiergibbs.validation import Array, real_array

_PATCH_SIDES = {1: 1024, 2: 64, 3: 24}  # by the number of axes
_MOSAIC_SIZE, _FEWEST_PATCHES, _MOST_CANDIDATES = 2**17, 3, 1024


class _Patch(NamedTuple):
    box: Box
    seen: int
    level: float
    spread: float


def is_lazy(data: Any) -> bool:
    """Return whether an array may lie on disk, as those of Zarr, Dask and HDF5 do."""
    if isinstance(data, xr.DataArray):
        return bool(data.chunks or data.encoding.keys() & {"chunks", "source"})
    return isinstance(data, np.memmap) or hasattr(data, "chunks")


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

        labels = from_container(data, "y", self.whole_shape)
        own = from_coords(coords, self.shape) if coords is not None else None
        self._coords = {**(labels.coords if labels else {}), **(own.coords if own else {})}
        given = self._of_one_channel(labels.dims) if labels else None
        self.dims = {
            "x": own.dims if own else given or numbered("x", self.shape).dims,
            "y": given or (own or numbered("y", self.shape)).dims,
        }
        self.channel_dim = "channel"
        if labels and self.axis is not None:
            name = labels.dims[self.axis]
            if name == numbered("y", self.whole_shape).dims[self.axis]:
                self._coords["channel"] = self._coords.pop(name, np.arange(self.channels))
            else:
                self.channel_dim = name

        whole = Metadata.of(data)
        axes = self._of_one_channel(whole.axes) if len(whole.axes) > len(self.shape) else whole.axes
        self.y_metadata = Metadata(whole.unit, axes)
        self.x_metadata = self.y_metadata if coords is None else Metadata.of_coords(coords, None)
        self._noise = (noise or GaussianNoise()).for_data(data)
        if self._noise.sd is not None and self._noise.sd.shape != self.whole_shape:
            self._noise = self._noise.for_data(self.y_metadata)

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
        piece = self._values[index]
        piece = piece.compute() if hasattr(piece, "compute") else piece  # else Dask drops a mask
        y = real_array(piece, f"the data in {self.name_of(box, channel)}", missing=True)
        if sd is not None and sd.size > 1:
            sd = sd[index] if sd.shape == self.whole_shape else on_grid(sd, self.shape, "sd")[box]
        return y, self._noise.replace(sd=sd, _metadata=Metadata())

    def name_of(self, box: Box, channel: int) -> str:
        """Return the index of a box as a user would type it."""
        sides = self.with_channel(tuple(f"{s.start}:{s.stop}" for s in box), channel)
        return f"[{', '.join(map(str, sides))}]"

    def mosaic(self, channel: int, taps: Shape) -> tuple[Array, GaussianNoise]:
        """Return patches that stand for the frame, stacked with gaps that the PSF cannot bridge.

        They are spread evenly over the ranks of contrast, from the flattest to the strongest.
        """
        sides = np.minimum(np.maximum(_PATCH_SIDES[len(taps)], taps), self.shape)
        patches = list(islice(self._varying_patches(channel, sides), _MOST_CANDIDATES))
        # If nothing varies, the model of any one patch says whether that will do.
        patches = patches or [_Patch(tuple(slice(0, side) for side in sides), 0, 0.0, 0.0)]
        most = max(patch.seen for patch in patches)
        ranked = sorted((p for p in patches if p.seen >= most / 2), key=lambda p: -p.spread)
        wanted = min(max(_MOSAIC_SIZE // math.prod(sides + taps), _FEWEST_PATCHES), len(ranked))
        picks = [ranked[round(k)] for k in np.linspace(0, len(ranked) - 1, wanted)]
        picks.sort(key=lambda patch: patch.level)  # since the prior spans the gaps
        values, noises = zip(*(self.read(patch.box, channel) for patch in picks), strict=True)

        def stacked(pieces: Sequence[Array]) -> Array:
            gap = max(taps[0] + 3, sides[0] // 16)  # on a line, the levels lie far apart
            whole = np.full((len(pieces), sides[0] + gap, *sides[1:]), np.nan)
            for place, piece in zip(whole, pieces, strict=True):
                place[tuple(map(slice, piece.shape))] = piece
            return np.concatenate(whole)[:-gap]

        noise = noises[0]
        if np.size(noise.sd) > 1:
            noise = noise.replace(sd=stacked([own.sd for own in noises]))
        return stacked(values), noise

    def _varying_patches(self, channel: int, sides: np.ndarray) -> Iterator[_Patch]:
        """Yield them in a fixed shuffled order, since a stride could follow rows or a diagonal."""
        counts = -(self.shape // -sides)
        for place in np.random.default_rng(0).permutation(counts.prod()):
            corner = np.multiply(np.unravel_index(place, counts), sides)
            box = tuple(map(slice, corner.tolist(), (corner + sides).clip(0, self.shape).tolist()))
            y, _ = self.read(box, channel)
            if (seen := y[~np.isnan(y)]).size and np.ptp(seen):
                yield _Patch(box, seen.size, seen.mean(), seen.std())
