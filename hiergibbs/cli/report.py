"""A finished run, saved and summarised."""

import io
import sys
from collections.abc import Container, Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import hiergibbs as hg
from hiergibbs.cli.advice import with_options
from hiergibbs.cli.inputs import Measurement
from hiergibbs.cli.outputs import Outputs, encode_fields, encode_table, save
from hiergibbs.cli.readers.fits import FitsHeader
from hiergibbs.plots import plot
from hiergibbs.plots.contents import batch_dim, scalar_draws
from hiergibbs.results.container import bulk_ess, groups_of, rhat, to_container

_MOST_LISTED = 4
_SUMMARIES = ("mean", "sd", "lower", "upper")


def deliver(
    result: Any, warnings: list[str], outputs: Outputs, data: Measurement, command: str
) -> None:
    """Write the files and print the summary; the numbers are saved first."""
    groups = _labelled(groups_of(result), data)
    result = to_container(groups, dict(result.attrs))
    files = encode_fields(
        {"mean": outputs.mean, "sd": outputs.sd}, fields_of(result), data, command
    )
    for name, table in _tables(result, data, outputs.extras):
        files[outputs.extras[name]] = encode_table(table)
    files[outputs.posterior], picture = io.BytesIO(), io.BytesIO()
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs=result.attrs), **groups})
    tree.to_netcdf(files[outputs.posterior], engine="h5netcdf")
    save(files)
    figure = Figure(layout="constrained")
    plot(result, figure=figure)
    figure.savefig(picture, format="png", dpi=130)
    save({outputs.figure: picture})
    print(_summary(groups, result.attrs))
    for message in dict.fromkeys(warnings):
        if message not in result.attrs.get("notes", "") + result.attrs["fit"]:
            print("warning:", " ".join(message.split()), file=sys.stderr)
    print("Wrote", ", ".join(map(str, [*files, outputs.figure])))


def fields_of(result: Any) -> dict[str, np.ndarray]:
    """Return the mean and the standard deviation of x."""
    return {name: result["estimate"][f"x_{name}"].values for name in ("mean", "sd")}


def _tables(result: Any, data: Measurement, wanted: Container[str]) -> Iterator[tuple[str, Any]]:
    """Yield a row for each region and each point source, in each channel."""
    estimate, tables = result["estimate"], {}
    if "regions" in wanted:
        sums = {part.replace("mean", "sum"): estimate[f"region_sum_{part}"] for part in _SUMMARIES}
        tables["regions"] = pd.DataFrame({name: sums[name].to_series() for name in sums})
    if "stars" in wanted and "stars_mean" in estimate:
        table = tables["stars"] = hg.source_table(result)
        if (
            isinstance(header := data.contents.header, FitsHeader)
            and header.shape[-2:] == data.grid
        ):
            tables["stars"] = table.assign(**header.sky(table["row"], table["column"]))
    for name, table in tables.items():
        if table.index.nlevels > 1:
            which = estimate.indexes[table.index.names[0]].get_indexer(
                table.index.get_level_values(0)
            )
            levels = {key: index[which] for key, index in data.slices.items()}
            table = table.droplevel(0).reset_index()
            yield name, pd.concat([pd.DataFrame(levels), table], axis=1)
        else:
            yield name, table.reset_index()


def _labelled(groups: dict[str, xr.Dataset], data: Measurement) -> dict[str, xr.Dataset]:
    """Use a table's column names and positions as coordinates."""
    mean = groups["estimate"]["x_mean"]
    batch = batch_dim(mean)
    coords: dict[Any, Any] = {}
    named_dim = mean.dims[0 if batch == "dataset" else -1]
    if data.names and named_dim == batch and mean.sizes[batch] == len(data.names):
        coords[batch] = (batch, list(data.names))
    if data.axis and mean.dims[0] != batch:
        name, positions = data.axis
        for dim in (mean.dims[0], groups["observed_data"]["y"].dims[0]):
            coords[dim] = (dim, positions, {"long_name": name})
    return {
        name: group.assign_coords({dim: coords[dim] for dim in coords if dim in group.dims})
        for name, group in groups.items()
    }


def _summary(groups: dict[str, xr.Dataset], attrs: dict[str, Any]) -> str:
    # With both precisions fixed and x not kept there is no posterior group.
    posterior, estimate = groups.get("posterior", xr.Dataset()), groups["estimate"]
    sizes = posterior.sizes
    length = f"{sizes['chain']} chains of {sizes['draw']} draws; method" if sizes else "Method"
    seed = f", seed {attrs['seed']}" if "seed" in attrs else ""
    rows = [("", "median", "95% interval", "R-hat", "ESS")]
    for name, draws in scalar_draws(posterior).items():
        batch = batch_dim(draws)
        if batch is None:
            rows.append(_row(name, draws.values))
            continue
        sets = np.moveaxis(draws.values, 2, 0)
        fitted = np.flatnonzero(np.isfinite(sets).all(axis=(1, 2)))
        if len(fitted) > _MOST_LISTED:  # the least, the middle and the greatest
            ranked = fitted[np.argsort(np.median(sets[fitted], axis=(1, 2)))]
            fitted = ranked[[0, len(ranked) // 2, -1]]
            ranks = [", least", ", middle", ", greatest"]
        else:
            ranks = [""] * len(fitted)
        for index, rank in zip(fitted, ranks, strict=True):
            rows.append(_row(f"{name} [{draws[batch].values[index]}]{rank}", sets[index]))
    if "background_mean" in estimate and "background" not in posterior:
        rows += _background_rows(estimate)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]
    mean, sd = estimate["x_mean"], estimate["x_sd"]
    lines = [
        "",
        *([*table, ""] if len(rows) > 1 else []),
        f"The mean of x runs from {float(mean.min()):.4g} to {float(mean.max()):.4g}; "
        f"its median standard deviation is {float(sd.median()):.3g}.",
        f"{length} {attrs['method']}, solver {attrs['solver']}{seed}.",
        *([f"Noise found in the data: {attrs['noise']}."] if "noise" in attrs else []),
        *([f"Found {attrs['sources']}."] if "sources" in attrs else []),
        *map(with_options, str(attrs.get("notes", "")).splitlines()),
        "The model fits the data." if attrs["fit"] == "ok" else with_options(attrs["fit"]),
    ]
    return "\n".join(lines)


def _row(name: str, draws: np.ndarray) -> tuple[str, str, str, str, str]:
    lower, median, upper = np.quantile(draws, [0.025, 0.5, 0.975])
    is_long_enough = draws.shape[1] >= 8
    diagnostics = (f"{rhat(draws):.3f}", f"{bulk_ess(draws):.0f}") if is_long_enough else ("-", "-")
    return name, f"{median:.4g}", f"{lower:.4g} to {upper:.4g}", *diagnostics


def _background_rows(estimate: xr.Dataset) -> list[tuple[str, str, str, str, str]]:
    """Describe the first few backgrounds, whose draws are dropped along with those of x."""
    mean, lower, upper = (
        estimate[f"background_{part}"].values.ravel() for part in ("mean", "lower", "upper")
    )
    batch = batch_dim(estimate)
    names = [f" [{label}]" for label in estimate[batch].values[:_MOST_LISTED]] if batch else [""]
    return [
        (f"background{name}, mean", f"{mean[k]:.4g}", f"{lower[k]:.4g} to {upper[k]:.4g}", "-", "-")
        for k, name in enumerate(names)
    ]
