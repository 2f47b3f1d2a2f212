"""Files out: where they go, checked before the run, and written without clipping."""

import csv
import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hiergibbs.cli.readers import locate
from hiergibbs.cli.readers.images import import_fits

_FORMATS = {
    **{f".{name}": name for name in ("tif", "fits", "npy", "mat", "csv")},
    ".tiff": "tif",
    ".fit": "fits",
}
_CLIPPING = (".png", ".jpg", ".jpeg", ".bmp")
_NOT_WRITTEN = (".npz", ".txt", ".tsv", ".dat", ".xlsx", ".h5", ".mtx", ".zarr", ".pdf", ".gz")


@dataclass(frozen=True)
class Outputs:
    """The four files of a run."""

    format: str
    mean: Path
    sd: Path
    posterior: Path
    figure: Path

    @property
    def paths(self) -> list[Path]:
        """All of them."""
        return [self.mean, self.sd, self.posterior, self.figure]


def plan_outputs(out: Path, asked: str | None, like_data: str, ndim: int) -> Outputs:
    """Name the files: in the folder `out`, or beside it if it has a file's suffix."""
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
        names = f"mean.{chosen}", f"sd.{chosen}", "posterior.nc", "figure.png"
        return Outputs(chosen, *(out / name for name in names))
    ending = out.suffix if named else f".{chosen}"
    mean = out if named else out.with_name(f"{out.stem}_mean{ending}")
    posterior = out.with_suffix(".nc") if named else out
    return Outputs(
        chosen,
        mean,
        out.with_name(f"{out.stem}_sd{ending}"),
        posterior,
        out.with_name(f"{out.stem}_figure.png"),
    )


def check_outputs(outputs: Outputs, sources: Sequence[str], overwrite: bool) -> None:
    """Raise now what would otherwise spoil the writing after a long run."""
    for path in outputs.paths:
        if not path.exists():
            continue
        if path.is_dir():
            raise ValueError(f"{path} is a folder; choose another --output")
        if any(path.samefile(locate(source)[0]) for source in sources):
            raise ValueError(f"{path} is one of the inputs; choose another --output")
        if not overwrite:
            raise ValueError(f"{path} exists; give --overwrite to replace it")
        if not os.access(path, os.W_OK):
            raise ValueError(f"{path} is read-only")
    folder = next(parent for parent in outputs.mean.absolute().parents if os.path.lexists(parent))
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder; choose another --output")
    try:
        with tempfile.TemporaryDirectory(dir=folder) as trial:
            for path in outputs.paths:
                Path(trial, path.name).touch()
    except OSError as error:
        raise ValueError(f"cannot write in {folder}: {error.strerror}") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".hiergibbs-") as folder:
        yield Path(folder, path.name)
        Path(folder, path.name).replace(path)


@dataclass(frozen=True)
class Labels:
    """What the input said about the axes, to be passed on."""

    names: Sequence[str] | None = None
    axis: tuple[str, np.ndarray] | None = None
    header: Any = None
    is_colour: bool = False


def write_estimate(outputs: Outputs, mean: np.ndarray, sd: np.ndarray, labels: Labels) -> None:
    """Write the mean and the standard deviation as floating-point numbers."""
    # Most viewers want 32 bits, which serve unless their rounding shows beside the uncertainty.
    with np.errstate(over="ignore"):
        shows = any((abs(part.astype(np.float32) - part) > 1e-3 * sd).any() for part in (mean, sd))
    for name, target, values in (("mean", outputs.mean, mean), ("sd", outputs.sd, sd)):
        with replacing(target) as path:
            if outputs.format == "tif":
                import tifffile

                photometric = "rgb" if labels.is_colour else "minisblack"
                tifffile.imwrite(
                    path, values if shows else values.astype(np.float32), photometric=photometric
                )
            elif outputs.format == "fits":
                _write_fits(path, values, labels.header)
            elif outputs.format == "csv":
                _write_csv(path, name, values, labels)
            else:
                with path.open("wb") as file:
                    _write_array(file, outputs.format, name, values)


def _write_array(file: Any, file_format: str, name: str, values: np.ndarray) -> None:
    if file_format == "npy":
        np.save(file, values)
    else:
        import scipy.io

        scipy.io.savemat(file, {f"x_{name}": values}, oned_as="column")


def _write_fits(path: Path, values: np.ndarray, header: Any) -> None:
    fits = import_fits()
    if header is not None:
        header = header.copy(strip=True)  # keeps the world coordinates, drops the storage
        for key in ("BLANK", "CHECKSUM", "DATASUM", "DATAMIN", "DATAMAX", "EXTNAME"):
            header.remove(key, ignore_missing=True, remove_all=True)
    with warnings.catch_warnings(action="ignore"):  # about cards that came with the input
        fits.PrimaryHDU(values, header).writeto(path, output_verify="silentfix+ignore")


def _write_csv(path: Path, name: str, values: np.ndarray, labels: Labels) -> None:
    heading = [name] if values.ndim == 1 else list(labels.names or [])
    table = values.reshape(len(values), -1)
    if labels.axis:
        heading, table = (
            heading and [labels.axis[0], *heading],
            np.column_stack([labels.axis[1], table]),
        )
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        if heading:
            # A spreadsheet would run a cell that starts like a formula.
            writer.writerow("'" * text.startswith(("=", "+", "-", "@")) + text for text in heading)
        writer.writerows(row.tolist() for row in table)
