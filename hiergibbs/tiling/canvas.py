"""The arrays of a whole frame, filled in tile by tile: in memory, or in a store that resumes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from hiergibbs.fit.ties import Flag
from hiergibbs.operators.grids import Steps
from hiergibbs.results.checkpoint import Saved
from hiergibbs.tiling.frame import Frame
from hiergibbs.tiling.grid import Tile, Tiling

MOST_IN_MEMORY = 2**28


class Place(NamedTuple):
    """One channel of one tile."""

    channel: int
    number: int
    tile: Tile


class Canvas:
    """Arrays in memory, by paths such as "estimate/x_mean". What no tile has written is NaN."""

    def __init__(self, frame: Frame, tiling: Tiling, steps: Steps) -> None:
        self.frame, self.tiling = frame, tiling
        self.arrays: dict[str, Any] = {}
        self._attrs = {"estimate/x_mean": {"spacing": list(steps)}} if steps else {}

    def saved(self, place: Place, digest: int) -> Saved | None:
        """Return the record of a tile, if an earlier run has finished it on data of this CRC."""
        return None

    def put(self, place: Place, digest: int, fields: Saved, record: Saved) -> None:
        """Take in the fields on a tile's core, and the rest of its result."""
        for path, values in fields.items():
            if path not in self.arrays:
                is_flag = path == "fit/flag"
                blank = np.int8(Flag.MISSING) if is_flag else np.float64(np.nan)
                self.arrays[path] = self._new_array(path, blank)
            self.arrays[path][self._index(place)] = values

    def finish(
        self, groups: Mapping[str, xr.Dataset], attrs: Mapping[str, Any]
    ) -> dict[str, xr.Dataset]:
        """Return the groups with the fields added."""
        groups = self._with_coordinates(groups)
        for path, values in self.arrays.items():
            group, name = path.split("/")
            groups[group][name] = self._dims(path), values, self._attrs.get(path)
        return groups

    def _new_array(self, path: str, blank: np.generic) -> Any:
        return np.full(self.frame.whole_shape, blank)

    def _index(self, place: Place) -> tuple[Any, ...]:
        return self.frame.with_channel(place.tile.core, place.channel)

    def _dims(self, path: str) -> tuple[str, ...]:
        own = self.frame.dims["x" if path.startswith("estimate/x_") else "y"]
        return self.frame.with_channel(own, self.frame.channel_dim)

    def _with_coordinates(self, groups: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
        groups = dict(groups)
        for path in self.arrays:
            sizes = dict(zip(self._dims(path), self.frame.whole_shape, strict=True))
            coords = {dim: np.arange(n) for dim, n in sizes.items()} | self.frame.coords_on(sizes)
            group = path.split("/")[0]
            groups[group] = groups.get(group, xr.Dataset()).assign_coords(coords)
        return groups
