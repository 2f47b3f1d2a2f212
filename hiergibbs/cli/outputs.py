"""Files out: where they go, checked before the run, and written without clipping."""

import io
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.io

from hiergibbs import __version__
from hiergibbs.cli.inputs import Measurement
from hiergibbs.cli.options import Options
from hiergibbs.cli.readers import locate
from hiergibbs.cli.readers.fits import FitsHeader, import_fits
from hiergibbs.cli.readers.tiff_header import TiffHeader

_FORMATS = {
    **{f".{name}": name for name in ("tif", "fits", "npy", "mat", "csv")},
    ".tiff": "tif",
    ".fit": "fits",
}
_CLIPPING = (".png", ".jpg", ".jpeg", ".bmp")
_NOT_WRITTEN = (".npz", ".txt", ".tsv", ".dat", ".xlsx", ".h5", ".mtx", ".zarr", ".pdf", ".gz")


class Outputs(NamedTuple):
    """The files of a run: four that it always writes, and the others by what they hold."""

    mean: Path
    sd: Path
    posterior: Path
    figure: Path
    extras: dict[str, Path]
    command: str  # that makes them

    def check(self, paths: Sequence[Path], options: Options) -> None:
        """Raise now what would otherwise spoil the writing of these after a long run."""
        store = options.store and options.store.expanduser().resolve()
        if store and any(path.resolve().is_relative_to(store) for path in paths):
            raise ValueError("--store needs a name of its own, such as run.zarr")
        inputs = [path for source in options.sources if (path := locate(source)[0]).exists()]
        for path in filter(Path.exists, paths):
            if path.is_dir():
                raise ValueError(f"{path} is a folder; choose another --output")
            if any(map(path.samefile, inputs)):
                raise ValueError(f"{path} is one of the inputs; choose another --output")
            if not options.overwrite:
                raise ValueError(f"{path} exists; give --overwrite to replace it")
            if not os.access(path, os.W_OK):
                raise ValueError(f"{path} is read-only")
        folder = next(parent for parent in self.mean.absolute().parents if os.path.lexists(parent))
        if not folder.is_dir():
            raise ValueError(f"{folder} is not a folder; choose another --output")
        try:
            with tempfile.TemporaryDirectory(dir=folder) as trial:
                for path in paths:
                    Path(trial, path.name).touch()
        except OSError as error:
            raise ValueError(f"cannot write in {folder}: {error.strerror}") from error


def plan_outputs(options: Options, data: Measurement, ndim: int, command: str) -> Outputs:
    """Name and check the files: in a folder, or beside a name that has a file's suffix."""
    out, asked, like_data = options.output.expanduser(), options.format, data.contents.format
    if "derivative" in options.tables and len(data.grid) > 1:
        raise ValueError(f"--derivative needs a series; the data are {len(data.grid)}-D")
    suffix = "" if out.is_dir() else out.suffix.lower()
    if suffix in _CLIPPING + _NOT_WRITTEN:
        reason = "would clip the result" if suffix in _CLIPPING else "is not written"
        raise ValueError(
            f"{out}: {suffix} {reason}; give a folder or a name ending in {', '.join(_FORMATS)}"
        )
    named = _FORMATS.get(suffix)
    if asked and named and asked != named:
        raise ValueError(f"--format {asked} contradicts the name {out}")
    fitting = {"csv": ndim <= 2, "tif": ndim >= 2}
    chosen = named or asked or (like_data if fitting.get(like_data, True) else "npy")
    if not fitting.get(chosen, True):
        raise ValueError(f"{chosen} cannot hold a {ndim}-D result; npy, mat and fits can")
    if chosen == "fits":
        import_fits()
    if not named and suffix != ".nc":
        start, ending, posterior = f"{out}/", f".{chosen}", out / "posterior.nc"
    else:
        stem = re.sub(r"(?i)(?<=.)\.ome$", "", out.stem) if named == "tif" else out.stem
        start, posterior = f"{out.with_name(stem)}_", out.with_name(f"{stem}.nc") if named else out
        ending = out.name.removeprefix(stem) if named else f".{chosen}"
    mean, sd, quick = (Path(f"{start}{name}{ending}") for name in ("mean", "sd", "quick"))
    mean, figure = out if named else mean, Path(f"{start}figure.png")
    tables = {name: Path(f"{start}{name}.csv") for name in options.tables}
    outputs = Outputs(mean, sd, posterior, figure, {"quick": quick, **tables}, command)
    # The quick look never stands in the way of a run.
    outputs.check([mean, sd, posterior, figure, *tables.values()], options)
    return outputs


def save(files: Mapping[Path, io.BytesIO]) -> None:
    """Write all the files of one folder, or none.

    They are put together in memory, because HDF5 crashes the process when the disk fills.
    """
    path = next(iter(files))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".hiergibbs-") as folder:
            for path, file in files.items():
                Path(folder, path.name).write_bytes(file.getbuffer())
            for path in files:
                Path(folder, path.name).replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from error


def encode_fields(
    files: Mapping[str, Path], estimate: Any, data: Measurement, command: str
) -> dict[Path, io.BytesIO]:
    """Return the "mean" or "sd" of x as floating-point files, with the axes of the data."""
    fields = {name: estimate[f"x_{name}"].values for name in ("mean", "sd")}
    # Most viewers want 32 bits, which serve unless their rounding shows beside the uncertainty.
    with np.errstate(over="ignore"):
        shows = any(
            (abs(v.astype(np.float32) - v) > 1e-3 * fields["sd"]).any() for v in fields.values()
        )
    encoded = {}
    for name, path in files.items():
        values, header = data.restore(fields[name]), data.contents.header
        file_format, file = _FORMATS[path.suffix.lower()], io.BytesIO()
        if file_format == "tif":
            if not (isinstance(header, TiffHeader) and header.axes.endswith(("YX", "YXS"))):
                channel_axis = data.batch_axis if list(data.slices) == ["channel"] else None
                header = TiffHeader.for_array(values.shape, channel_axis)
            as_ome = path.stem.lower().endswith(".ome")
            header.write(file, values if shows else values.astype(np.float32), as_ome)
        elif file_format == "fits":
            header = header if isinstance(header, FitsHeader) else FitsHeader(values.shape)
            header.write(
                file, values, f"The posterior {name} from hiergibbs {__version__}: {command}"
            )
        elif file_format == "csv":
            names = [name] if values.ndim == 1 else data.names
            table = pd.DataFrame(values, columns=names)
            if data.axis:
                table.insert(0, data.axis[0], data.axis[1], allow_duplicates=True)
            file = encode_table(table, has_header=bool(names))
        elif file_format == "npy":
            np.save(file, values)
        else:
            scipy.io.savemat(file, {f"x_{name}": values}, oned_as="column")
        encoded[path] = file
    return encoded


def encode_table(table: pd.DataFrame, has_header: bool = True) -> io.BytesIO:
    """Return a CSV file of numbers, in which no heading can pass for a spreadsheet's formula."""
    header: Any = has_header and [re.sub("^(?=[-=+@])", "'", name) for name in table.columns]
    text = table.to_csv(header=header, index=False, na_rep="nan", lineterminator="\r\n")
    return io.BytesIO(text.encode())
