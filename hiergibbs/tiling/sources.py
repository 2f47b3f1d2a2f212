"""The point sources of all tiles and channels, as one list."""

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from hiergibbs.model.sources.component import AXES
from hiergibbs.results.summary import PARTS
from hiergibbs.validation import Array

_SAME_SOURCE = 1.5  # how far apart two channels may place it, in pixels


def source_summaries(name: str, tables: list[list[Array]], axes: int) -> list[xr.Dataset]:
    """Number the sources alike in all channels, brightest first; NaN where one was not found.

    `tables` are by channel and tile, and each has the axes (source, part, quantity).
    """
    none = np.zeros((0, len(PARTS), 1 + axes))
    found, places, numbers = [np.concatenate([none, *own]) for own in tables], none[:, 0, 1:], []
    for table in found:
        places, own = _matched(places, table[:, 0, 1:])
        numbers.append(own)
    if not len(places):
        return [xr.Dataset() for _ in found]
    whole = np.full((len(found), len(places), *none.shape[1:]), np.nan)
    for channel, (table, own) in enumerate(zip(found, numbers, strict=True)):
        whole[channel, own] = table
    whole = whole[:, np.argsort(-np.nansum(whole[:, :, 0, 0], axis=0))]
    dims = f"{name}_source", f"{name}_quantity"
    coords = {dims[0]: np.arange(len(places)), dims[1]: np.array(["flux", *AXES[axes]], object)}
    return [
        xr.Dataset({f"{name}_{part}": (dims, own[:, k]) for k, part in enumerate(PARTS)}, coords)
        for own in whole
    ]


def _matched(known: Array, new: Array) -> tuple[Array, np.ndarray]:
    """Pair mutual nearest neighbours. Return all places, and where the new ones are among them."""
    numbers, is_known = np.zeros(len(new), int), np.zeros(len(new), bool)
    if len(known) and len(new):
        distances, numbers = KDTree(known).query(new)
        is_mutual = KDTree(new).query(known[numbers])[1] == np.arange(len(new))
        is_known = is_mutual & (distances < _SAME_SOURCE)
    numbers[~is_known] = len(known) + np.arange(np.count_nonzero(~is_known))
    return np.concatenate([known, new[~is_known]]), numbers
