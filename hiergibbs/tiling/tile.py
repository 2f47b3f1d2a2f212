"""The run on one tile, cut down to what the whole frame keeps of it."""

import json
from concurrent.futures import CancelledError
from threading import Event

import numpy as np
import xarray as xr

from hiergibbs.errors import DegenerateDataError
from hiergibbs.fit.ties import Flag
from hiergibbs.model import Model
from hiergibbs.noise import GaussianNoise
from hiergibbs.results.checkpoint import Saved
from hiergibbs.results.layout import Layout
from hiergibbs.results.summary import PARTS
from hiergibbs.sampling.options import RunOptions
from hiergibbs.sampling.progress import Report
from hiergibbs.sampling.run import Run, run_quietly
from hiergibbs.steps.base import Sampler
from hiergibbs.steps.choice import build_sampler
from hiergibbs.tiling.grid import Tile
from hiergibbs.tiling.pilot import Settings
from hiergibbs.tiling.regions import region_record
from hiergibbs.validation import Array

EMPTY = "empty"  # the outcome of a tile that has no data


def run_model(model: Model, options: RunOptions, report: Report, tiles: int = 1) -> Run:
    """Sample the model of a tile or of a mosaic."""

    def prepare() -> tuple[Sampler, Layout]:
        sampler = build_sampler(model.with_margins(), options.method, options.solver)
        return sampler, Layout([model], tiles=tiles)

    return run_quietly(prepare, options, report)


def sample_tile(
    settings: Settings,
    tile: Tile,
    data: tuple[Array, GaussianNoise],
    options: RunOptions,
    tiles: int,
    stop: Event | None,
) -> tuple[Saved, Saved]:
    """Return the fields on the core, by path, and the rest of the result."""

    def report(*progress: object) -> None:
        if stop and stop.is_set():
            raise CancelledError

    try:
        model = settings.model(*data)
    except DegenerateDataError:
        record = region_record(options.regions, {}) | {"attrs": _text({"outcome": EMPTY})}
        return {"observed_data/y": data[0][tile.kept]}, record
    run = run_model(model, options, report, tiles)
    grids = model.dims, model.observed["y"][0]
    fields = {
        f"{group}/{name}": values.values[tile.kept]
        for group in ("estimate", "fit", "observed_data")
        for name, values in run.groups[group].items()
        if values.dims in grids
    }
    attrs = {name: run.attrs[name] for name in ("outcome", "fit")}
    attrs |= {"complaints": run.complaints, "interval": run.groups["estimate"].attrs["interval"]}
    record = region_record(options.regions, run.groups) | _sources(model, run, tile)
    flags = np.bincount(fields["fit/flag"].ravel(), minlength=len(Flag))
    return fields, record | {"attrs": _text(attrs), "flags": flags}


def _text(attrs: dict[str, object]) -> np.ndarray:
    return np.array(json.dumps(attrs))


def _sources(model: Model, run: Run, tile: Tile) -> Saved:
    """Return the summaries of the point sources in the core, placed in the whole frame."""
    found, estimate = {}, run.groups["estimate"]
    for name in model.parts.keys() - {"x"}:
        table = np.stack([estimate[f"{name}_{part}"] for part in PARTS], axis=1)
        table[:, np.not_equal(PARTS, "sd"), 1:] += [side.start for side in tile.window]
        is_kept = np.ones(len(table), bool)
        for place, core, window in zip(np.rint(table[:, 0, 1:]).T, *tile[::-1], strict=True):
            # Sources just past the edge of the frame belong to the nearest tile.
            is_kept &= (place >= core.start) | (core.start == window.start)
            is_kept &= (place < core.stop) | (core.stop == window.stop)
        found[f"sources/{name}"] = table[is_kept]
    return found


def source_summaries(name: str, tables: list[Array], quantities: list[str]) -> xr.Dataset:
    """Join the sources of all tiles, brightest first."""
    table = np.concatenate(tables)
    table, dims = table[np.argsort(-table[:, 0, 0])], (f"{name}_source", f"{name}_quantity")
    coords = {dims[0]: np.arange(len(table)), dims[1]: np.array(quantities, object)}
    return xr.Dataset({f"{name}_{p}": (dims, table[:, k]) for k, p in enumerate(PARTS)}, coords)
