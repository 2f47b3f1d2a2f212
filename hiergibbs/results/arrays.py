"""The Zarr side of a store: the groups that xarray and ArviZ open."""

import shutil
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from hiergibbs.results.layout import MARGIN_GROUP, Layout

_DRAW_GROUPS = ("posterior", MARGIN_GROUP, "sample_stats", "log_prior")
_CHUNK_BYTES = 2**20
_SLAB_BYTES = 2**25


class DamagedError(Exception):
    """A part of a store, named by its path, is not what was written."""


@contextmanager
def reading(part: str) -> Iterator[None]:
    """Take a failure to decode for damage; each codec and archive has exceptions of its own."""
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        raise DamagedError(part) from error


def checksum(values: np.ndarray, earlier: int = 0) -> int:
    """Return the CRC-32 of values that follow others. Zarr does not keep the bits of a NaN."""
    if (gaps := np.isnan(values)).any():
        values = np.where(gaps, np.nan, values)
    return zlib.crc32(np.ascontiguousarray(values, "<f8").data, earlier)


class DrawArrays:
    """Arrays of shape (chain, draw, ...), by paths such as "posterior/x"."""

    def __init__(self, folder: Path, layout: Layout, chains: int) -> None:
        self._folder, self._layout, self._chains = folder, layout, chains
        self.root: Any = zarr.open_group(folder, mode="r+", use_consolidated=False)
        self.laid_out: dict[str, Any] = {}

    def paths(self) -> list[str]:
        """List the arrays that have a value for each draw."""
        return sorted(
            f"{group}/{name}"
            for group in _DRAW_GROUPS
            if group in self.root
            for name, array in self.root[group].arrays()
            if tuple(array.metadata.dimension_names or ())[:2] == ("chain", "draw")
        )

    def read(self, path: str, chain: int, count: int) -> np.ndarray:
        """Return the first draws of a chain."""
        return np.concatenate([rows for _, rows in self.slabs(path, chain, 0, count)])

    def slabs(
        self, path: str, chain: int, first: int, stop: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield a chain's draws in pieces that take little memory, each with its first number."""
        with reading(path):
            array = self.root[path]
            if array.shape[1] < stop:
                raise IndexError(stop)
            step = array.chunks[1] * max(_SLAB_BYTES // (8 * int(np.prod(array.chunks))), 1)
            for start in range(first, stop, step):
                yield start, array[chain, start : min(start + step, stop)]

    def discard_unless_equal(self, path: str, chain: int, values: np.ndarray) -> bool:
        """Remove an array that does not begin with these draws, and return whether it went."""
        with suppress(DamagedError):
            stored = self.read(path, chain, len(values))
            if stored.dtype == values.dtype and np.array_equal(stored, values, equal_nan=True):
                return False
        shutil.rmtree(self._folder / path, ignore_errors=True)
        return True

    def lay_out(
        self, length: int, examples: Mapping[str, np.ndarray], chunk_draws: Mapping[str, int]
    ) -> None:
        """Create or resize the arrays, given a draw of each. A kill may have left any undone."""
        layout, chains = self._layout, self._chains
        with editing_metadata(self._folder):
            self.write_group("observed_data", layout.dataset(layout.observed), "a")
            for path in self.paths():
                array = self.root[path]
                array.resize((chains, length, *array.shape[2:]))
            groups: dict[str, dict[str, np.ndarray]] = {}
            for path, draw in examples.items():
                group, name = path.split("/")
                groups.setdefault(group, {})[name] = np.broadcast_to(draw, (chains, 1, *draw.shape))
                if name not in (node := self.root.require_group(group)):
                    rows = chunk_draws.get(path) or _CHUNK_BYTES // max(draw.nbytes, 1)
                    node.create_array(
                        name,
                        shape=(chains, length, *draw.shape),
                        dtype=draw.dtype,
                        chunks=(1, min(max(rows, 1), 1000), *draw.shape),
                        dimension_names=("chain", "draw", *layout.dims(name, draw.shape)),
                        fill_value=np.nan if draw.dtype.kind == "f" else 0,
                        compressors=None,
                    )
            for group, draws in groups.items():
                self.root[group].create_array(
                    "draw", data=np.arange(length), dimension_names=("draw",), overwrite=True
                )
                coords = layout.draws(draws, range(chains), np.arange(1)).coords.to_dataset()
                self.write_group(group, coords.drop_vars("draw"), "a")
        self.laid_out = {path: self.root[path] for path in examples}

    def estimate(self) -> xr.Dataset | None:
        """Return the stored estimate without its coordinates, or None if it cannot be read."""
        with suppress(DamagedError), reading("estimate"):
            options: dict[str, Any] = {"consolidated": False, "chunks": None}
            with xr.open_zarr(self._folder, group="estimate", **options) as stored:
                return stored.drop_vars(list(stored.coords)).load()
        return None

    def write_group(self, group: str, contents: xr.Dataset, mode: Any) -> None:
        contents.to_zarr(self._folder, group=group, mode=mode, consolidated=False)


@contextmanager
def editing_metadata(folder: Path) -> Iterator[None]:
    """Readers follow the consolidated metadata, which changes in one step at the end."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        warnings.filterwarnings("ignore", "Object at .* is not recognized")
        yield
        zarr.consolidate_metadata(folder)
