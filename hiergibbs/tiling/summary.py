"""The groups and attributes of a tiled result, but for its fields."""

import json
from typing import Any

import numpy as np
import xarray as xr

from hiergibbs.fit.choice import FLAGGED
from hiergibbs.fit.ties import Flag
from hiergibbs.model.sources.component import AXES
from hiergibbs.results.checkpoint import Saved, under
from hiergibbs.results.fit import OK, WHITE, is_misfit
from hiergibbs.results.sources import sources_found
from hiergibbs.sampling.run import Run
from hiergibbs.tiling.frame import Frame
from hiergibbs.tiling.grid import Tiling
from hiergibbs.tiling.regions import TiledRegions
from hiergibbs.tiling.tile import EMPTY, source_summaries

Records = dict[tuple[int, int], Saved]  # by channel and tile

_OUTCOMES = "not converged", "finished", "precise", "converged"  # from the weakest


def small_groups(
    frame: Frame, pilots: dict[int, Run], records: Records, regions: TiledRegions | None
) -> dict[str, xr.Dataset]:
    """Return the hyperparameters of each channel's mosaic, with its regions and point sources."""
    channels = []
    for channel, pilot in pilots.items():
        groups = {name: _scalars(group) for name, group in pilot.groups.items()}
        own = [record for (at, _), record in sorted(records.items()) if at == channel]
        if regions:
            sizes = groups["posterior"].sizes
            for name, more in regions.totals(own, (sizes["chain"], sizes["draw"])).items():
                groups[name] = groups[name].merge(more)
        found = [under("sources", record) for record in own]
        for name in set().union(*found):
            tables = [tables[name] for tables in found if name in tables]
            more = source_summaries(name, tables, ["flux", *AXES[len(frame.shape)]])
            groups["estimate"] = groups["estimate"].merge(more)
        channels.append(groups)
    if frame.axis is None:
        return channels[0]
    dim, places, joined = frame.channel_dim, np.arange(frame.channels), {}
    for name in channels[0]:
        parts = [g[name].expand_dims({dim: [k]}) for k, g in zip(pilots, channels, strict=True)]
        group = xr.concat(parts, dim, join="outer").reindex({dim: places})
        group = group.transpose("chain", "draw", ..., missing_dims="ignore")
        joined[name] = group.assign_coords(frame.coords_on({dim}))
    joined["estimate"]["degenerate"] = dim, ~np.isin(places, list(pilots))
    return joined


def _scalars(group: xr.Dataset) -> xr.Dataset:
    group = group.drop_dims(set(group.dims) - {"chain", "draw"})
    return xr.Dataset(
        group.data_vars,
        group.coords,
        {k: group.attrs[k] for k in group.attrs.keys() & {"flag_meanings"}},
    )


def findings(pilots: dict[int, Run], records: Records, estimate: xr.Dataset) -> dict[str, str]:
    """Say what kind of noise was chosen, and what the tiles found in all."""
    found = {}
    if texts := [run.attrs["noise"] for run in pilots.values() if "noise" in run.attrs]:
        # Those that begin with a number count flags, and only in the mosaic.
        kinds = [part for text in texts for part in text.split("; ") if not part[0].isdigit()]
        flags = sum(
            (own["flags"] for own in records.values() if "flags" in own), np.zeros(len(Flag), int)
        )
        counts = [f"{flags[flag]} {name}" for flag, name in FLAGGED.items() if flags[flag]]
        found["noise"] = "; ".join([*dict.fromkeys(kinds), *counts]) or WHITE
    sizes = {str(dim): n for dim, n in estimate.sizes.items()}
    sources = {
        dim.removesuffix("_source"): n for dim, n in sizes.items() if dim.endswith("_source")
    }
    return found | sources_found(sources)


def verdicts(tiling: Tiling, frame: Frame, records: Records) -> tuple[dict[str, Any], list[str]]:
    """Return the outcome, the fit and the kind of interval of all tiles, and any complaints."""
    tiles, attrs = list(tiling), {}
    for (channel, number), record in sorted(records.items()):
        box = frame.with_channel(tuple(f"{s.start}:{s.stop}" for s in tiles[number].core), channel)
        attrs[f"[{', '.join(map(str, box))}]"] = json.loads(str(record["attrs"]))

    def first_of(chosen: dict[str, str], what: str) -> list[str]:
        count = f"{len(chosen)} of {len(tiling) * frame.channels} tiles {what}"
        return [f"{count}, the first at {place}. {text}".strip() for place, text in chosen.items()][
            :1
        ]

    empty = {place: "" for place, own in attrs.items() if own["outcome"] == EMPTY}
    attrs = {place: own for place, own in attrs.items() if place not in empty}
    misfits = {place: own["fit"] for place, own in attrs.items() if is_misfit(own["fit"])}
    slow = {place: own["complaints"][0] for place, own in attrs.items() if own["complaints"]}
    return {
        "outcome": min(
            (own["outcome"] for own in attrs.values()), key=_OUTCOMES.index, default=EMPTY
        ),
        "fit": [*first_of(misfits, "are amiss"), OK][0],
        "interval": " or ".join(sorted({own["interval"] for own in attrs.values()})),
        "notes": first_of(empty, "have no data, and their estimates are NaN"),
    }, first_of(slow, "have not converged")
