"""The store of a tiled run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from hiergibbs.results import checkpoint, folder
from hiergibbs.results.arrays import DamagedError, checksum, editing_metadata, reading
from hiergibbs.results.checkpoint import Saved
from hiergibbs.tiling.canvas import Canvas
from hiergibbs.tiling.frame import Frame
from hiergibbs.tiling.grid import Tile, Tiling
from hiergibbs.validation import Array


@contextmanager
def opened_store(path: Path, run: Mapping[str, Any]) -> Iterator[None]:
    """Create the store of a run, or refuse that of another, and hold its lock."""
    with folder.only_writer(path):
        if (stored := folder.stored_run(path)) is None:
            zarr.create_group(path, attributes=folder.run_attributes({**run, "margin": True}))
        elif "tiles" not in stored:
            raise ValueError(f"{path} holds a run on the whole frame; leave out tiles=")
        else:
            folder.require_settings(path, stored, run)
        yield


class StoredCanvas(Canvas):
    """A chunk for each core. A tile's record is written after its chunks, and vouches for them."""

    def __init__(self, frame: Frame, tiling: Tiling, path: Path) -> None:
        super().__init__(frame, tiling)
        self._path = path
        self._root: Any = zarr.open_group(path, mode="r+", use_consolidated=False)

    def saved(self, channel: int, number: int, tile: Tile, y: Array) -> Saved | None:
        try:
            with reading("a tile"):
                record = checkpoint.read(self._record(channel, number))
                sums = checkpoint.under("checksum", record)
                arrays = {path: self._root[path] for path in sums}
                index = self._index(tile.core, channel)
                is_whole = all(checksum(arrays[path][index]) == sums[path] for path in sums)
        except DamagedError:
            return None
        if record and record["data"] != checksum(y):
            raise ValueError(
                f"{self._path} holds a run of other data: its y is not the same; name another store"
            )
        self.arrays |= arrays
        return record if record and is_whole else None

    def put(
        self, channel: int, number: int, tile: Tile, y: Array, fields: Saved, record: Saved
    ) -> None:
        super().put(channel, number, tile, y, fields, record)
        sums = {f"checksum/{path}": np.array(checksum(values)) for path, values in fields.items()}
        checkpoint.write(
            self._record(channel, number), record | sums | {"data": np.array(checksum(y))}
        )

    def finish(
        self, groups: Mapping[str, xr.Dataset], attrs: Mapping[str, Any]
    ) -> dict[str, xr.Dataset]:
        groups = self._with_coordinates(groups)
        with editing_metadata(self._path):
            for name, contents in groups.items():
                for small in set(contents.variables) & set(self._root.require_group(name)):
                    del self._root[name][small]  # a run that was cut short had fewer sources
                contents.to_zarr(self._path, group=name, mode="a", consolidated=False)
            self._root.update_attributes(dict(attrs))
        opened = {k: xr.open_zarr(self._path, group=k, chunks=None) for k in groups}
        return opened if self.frame.is_lazy else {k: own.load() for k, own in opened.items()}

    def _new_array(self, path: str, blank: np.generic) -> Any:
        group, name = path.split("/")
        return self._root.require_group(group).require_array(
            name,
            shape=self.frame.whole_shape,
            dtype=blank.dtype,
            chunks=self.frame.with_channel(self.tiling.core, 1),
            dimension_names=self._dims(path),
            fill_value=blank,
        )

    def _record(self, channel: int, number: int) -> Path:
        return self._path / "checkpoints" / f"tile-{channel}-{number}.npz"
