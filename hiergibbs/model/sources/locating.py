"""Questions about the point sources among a user's components."""

from collections.abc import Mapping
from typing import Any

from hiergibbs.model.sources.component import PointSources


def lack_positions(components: Any) -> list[str]:
    """Return the names of the point sources that have yet to be found."""
    return [name for name, own in sources_in(components).items() if own.positions is None]


def are_point_sources(components: Any) -> bool:
    """Return whether there is no other kind of component."""
    return not components or sources_in(components) == components


def sources_in(components: Any) -> dict[str, PointSources]:
    given = components.items() if isinstance(components, Mapping) else ()
    return {name: own for name, own in given if isinstance(own, PointSources)}
