"""The point sources that the channels of one scene share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hiergibbs.model.data import Data
from hiergibbs.model.sources.component import PointSources, is_plain_blur, measured
from hiergibbs.model.sources.finding import find_sources, merged
from hiergibbs.model.sources.stamps import Stamps

_NARROWEST = 0.6  # pixels; under a narrower PSF a star looks like a hot pixel


def located(components: Any, channels: Sequence[Data], default_name: str | None = None) -> Any:
    """Return the components with the positions that they lack, found in any of the channels.

    With a `default_name`, images that show clear point sources get a component for them.
    """
    if not channels or not all(is_plain_blur(data.A) for data in channels):
        return components
    if default_name:
        if channels[0].y.ndim < 2 or any(Stamps(d.A).widths.min() < _NARROWEST for d in channels):
            return None
        positions = _found(channels, only_if_clear=True)
        return {default_name: PointSources(positions)} if len(positions) else None
    if not (names := lack_positions(components)):
        return components
    positions = _found(channels, only_if_clear=False)
    return {**components, **{n: components[n].replace(positions=positions) for n in names}}


def lack_positions(components: Any) -> list[str]:
    """Return the names of the point sources that have yet to be found."""
    return [name for name, own in _sources(components).items() if own.positions is None]


def are_point_sources(components: Any) -> bool:
    """Return whether there is no other kind of component."""
    return not components or _sources(components) == components


def _sources(components: Any) -> dict[str, PointSources]:
    given = components.items() if isinstance(components, Mapping) else ()
    return {name: own for name, own in given if isinstance(own, PointSources)}


def _found(channels: Sequence[Data], only_if_clear: bool) -> np.ndarray:
    lists = [find_sources(data.A, measured(data), only_if_clear) for data in channels]
    return merged(channels[0].A, lists)
