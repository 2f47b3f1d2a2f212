"""Pictures and FITS images, at their full bit depth."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hiergibbs.cli.readers.contents import Contents, TextOptions, choose_entry


def read_tiff(path: Path, entry: str | None, options: TextOptions) -> Contents:
    """Read a TIFF image or stack."""
    import tifffile

    with _tiff_damage_refused(), tifffile.TiffFile(path) as file:
        page: Any
        if entry is None and len(file.series) > 1 and len({s.shape for s in file.series}) == 1:
            # A stack that was written plane by plane.
            values = np.stack([series.asarray() for series in file.series])
            axes, page = "Z" + file.series[0].axes, file.series[0].keyframe
        else:
            numbered = {str(number): series for number, series in enumerate(file.series, 1)}
            series = choose_entry(numbered, entry, "image")
            values, axes, page = series.asarray(), series.axes, series.keyframe
        # ImageJ's palette is only a way to display the measured values.
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej:
            values, axes = (page.colormap.T >> 8).astype(np.uint8)[values], axes + "S"
        has_alpha = axes.endswith("S") and any(page.extrasamples)
    channels = [axis for axis, letter in enumerate(axes) if letter in "CS"]
    return _picture(values, channels[-1] if channels else None, has_alpha)


@contextmanager
def _tiff_damage_refused() -> Iterator[None]:
    """Raise where tifffile only logs that planes are lost and returns the rest."""
    messages: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        messages.append(record.getMessage())
        return False

    logger = logging.getLogger("tifffile")
    logger.addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
        for message in messages:
            if re.search("invalid page offset|corrupted|missing", message):
                raise ValueError(f"it is cut short or damaged: {message}")


def read_png(path: Path, entry: str | None, options: TextOptions) -> Contents:
    """Read a PNG picture; Pillow would cut 16-bit colour to 8 bits."""
    import imagecodecs

    values = choose_entry({"1": imagecodecs.png_decode(path.read_bytes())}, entry, "image")
    has_channels = values.ndim == 3
    return _picture(values, 2 if has_channels else None, has_channels and values.shape[2] in (2, 4))


def read_photograph(path: Path, entry: str | None, options: TextOptions) -> Contents:
    """Read a JPEG or BMP picture, the way up that a viewer shows it."""
    from PIL import Image, ImageOps

    with Image.open(path) as file:
        image = ImageOps.exif_transpose(choose_entry({"1": file}, entry, "image"))
        values = np.asarray(image if image.mode == "L" else image.convert("RGB"))
    return _picture(values, 2 if values.ndim == 3 else None, has_alpha=False)


def _picture(values: np.ndarray, channel_axis: int | None, has_alpha: bool) -> Contents:
    """Drop the alpha channel; fully transparent pixels are missing."""
    is_integer = values.dtype.kind in "biu"
    if has_alpha:
        transparent = values[..., -1:] == 0
        values = np.where(transparent, np.nan, values[..., :-1])
        if values.shape[-1] == 1:
            values, channel_axis = values[..., 0], None
    return Contents(
        values,
        "tif",
        channel_axis=channel_axis,
        is_stack=channel_axis is None and values.ndim > 2,
        is_integer_picture=is_integer,
    )


def import_fits() -> Any:
    """Return astropy.io.fits, which is an optional dependency."""
    try:
        from astropy.io import fits
    except ImportError as error:
        raise ValueError("FITS files need astropy: pip install 'hiergibbs[fits]'") from error
    return fits


def read_fits(path: Path, entry: str | None, options: TextOptions) -> Contents:
    """Read a FITS image, scaled by BSCALE and BZERO, with BLANK pixels missing."""
    with import_fits().open(path, memmap=False, uint=False) as file:
        images = {index: unit for index, unit in enumerate(file) if unit.is_image and unit.shape}
        names = [unit.name for unit in images.values()]
        by_number = (entry or "").isdigit() or "" in names or len(set(names)) < len(names)
        entries = {str(index) if by_number else unit.name: unit for index, unit in images.items()}
        unit = choose_entry(entries, entry, "image")
        try:
            values = np.asarray(unit.data)
        except (TypeError, ValueError) as error:
            raise ValueError(f"it is cut short or damaged: {error}") from error
        return Contents(values, "fits", is_stack=values.ndim > 2, header=unit.header.copy())
