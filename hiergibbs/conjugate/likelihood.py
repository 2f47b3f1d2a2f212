"""A user's log likelihood, evaluated at many parameter values in blocks."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hiergibbs.validation import Array, real_array

# Values per call: enough to hide SciPy's overhead, few enough to stay near the cache.
BLOCK = 2**16


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A function (data, *parameters, **known) -> log p of each datum, along the last axis."""

    function: Callable[..., Any]
    names: tuple[str, ...] | None  # parameters go by keyword if they have names

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(f"log_likelihood must be a function; got {self.function!r}")

    def position(self, name: str | int) -> int:
        """Return the position of a parameter."""
        names = self.names or (0,)
        if name not in names:
            raise ValueError(f"name must be one of {names}; got {name!r}")
        return names.index(name)  # type: ignore[arg-type]

    def only(self, marginal: Callable[[str | int], Any]) -> Any:
        """Return the marginal distribution of the only parameter."""
        names = self.names or (0,)
        if len(names) > 1:
            raise ValueError(f"SciPy has no such joint distribution; take marginal() of {names}")
        return marginal(names[0])

    def _call(self, data: Array, values: Sequence[Array], known: Mapping[str, Any]) -> Array:
        result = np.asarray(call(self.function, self.names, values, data, **known), dtype=float)
        shape = np.broadcast_shapes(*(value.shape for value in values))[:-1]
        if result.ndim == len(shape):
            result = result[..., None]  # already summed over the data
        try:
            return np.broadcast_to(result, (*shape, result.shape[-1]))
        except (ValueError, IndexError):
            raise ValueError(
                f"log_likelihood must broadcast its parameters against the data, giving shape "
                f"{(*shape, len(data))}; got {result.shape}"
            ) from None

    def on_mesh(self, data: Array, axes: Sequence[Array], known: Mapping[str, Any]) -> Array:
        """Return the log likelihood of all the data at each point of a product of axes."""
        total = np.empty([len(axis) for axis in axes])
        # Tiles of an open mesh: what depends on one parameter alone is computed once a tile.
        for tile in _tiles(total.shape, BLOCK // max(data.size, 1)):
            mesh = np.ix_(*(axis[part] for axis, part in zip(axes, tile, strict=True)))
            total[tile] = self._call(data, [axis[..., None] for axis in mesh], known).sum(axis=-1)
        return total

    def at_points(self, data: Array, points: Array, known: Mapping[str, Any]) -> Array:
        """Return the log likelihood of all the data at each column of `points`."""
        total = np.empty(points.shape[1])
        for (part,) in _tiles(total.shape, BLOCK // max(data.size, 1)):
            total[part] = self._call(data, list(points[:, part, None]), known).sum(axis=-1)
        return total

    def averaged(
        self, data: Array, points: Array, log_weights: Array, known: Mapping[str, Any]
    ) -> Array:
        """Return log Σₖ weightₖ p(datum | pointₖ) for each datum."""
        total = np.full(len(data), -np.inf)
        for (part,) in _tiles(log_weights.shape, BLOCK // max(data.size, 1)):
            each = self._call(data, list(points[:, part, None]), known)
            each = np.where(np.isnan(each), -np.inf, each) + log_weights[part, None]
            total = np.logaddexp(total, special.logsumexp(each, axis=0))
        return total


class Predictive:
    """The density of one new observation, averaged over the parameters."""

    def __init__(self, log_density: Callable[[Array], Array]):
        self._log_density = log_density

    def logpdf(self, y: Any) -> Any:
        """Return the log density or log probability of a value, or of each along the first axis."""
        values = real_array(y, "y")
        result = self._log_density(_observations(values))
        return result if values.ndim else result[0]

    def pdf(self, y: Any) -> Any:
        """Return the density or probability of a value, or of each along the first axis."""
        return np.exp(self.logpdf(y))

    logpmf, pmf = logpdf, pdf


def call(
    function: Callable[..., Any],
    names: Sequence[str] | None,
    values: Sequence[Array],
    /,
    *first: Any,
    **known: Any,
) -> Any:
    """Call a user's function of the parameters, which may overflow far from their bulk."""
    with np.errstate(all="ignore"):
        if names is None:
            return function(*first, *values, **known)
        return function(*first, **dict(zip(names, values, strict=True)), **known)


def named(value: Any, name: str) -> tuple[tuple[str, ...] | None, list[Any]]:
    """Return the names and values of a dictionary, or None and the one value."""
    if not isinstance(value, Mapping):
        return None, [value]
    if not value:
        raise ValueError(f"{name} must name at least one parameter")
    return tuple(value), list(value.values())


def present(data: Any, known: Mapping[str, Any]) -> tuple[Array, dict[str, Any]]:
    """Drop the missing observations, also from known arrays with one entry for each."""
    values = _observations(real_array(data, "data", missing=True))
    kept = ~np.isnan(values).all(axis=tuple(range(1, values.ndim)))
    return values[kept], {
        name: _observations(np.asarray(value))[kept] if np.shape(value)[:1] == kept.shape else value
        for name, value in known.items()
    }


def _observations(values: Array) -> Array:
    """A column would broadcast against the parameters instead of along the data's axis."""
    return values.ravel() if values.shape[1:] in ((), (1,)) else values


def _tiles(shape: tuple[int, ...], size: int) -> Iterator[tuple[slice, ...]]:
    steps = list(shape)
    while np.prod(steps) > max(size, 1):
        longest = int(np.argmax(steps))
        steps[longest] = (steps[longest] + 1) // 2
    ranges = [
        [slice(start, start + step) for start in range(0, length, step)]
        for length, step in zip(shape, steps, strict=True)
        if step
    ]
    return itertools.product(*ranges) if all(shape) else iter(())
