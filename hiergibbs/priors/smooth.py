"""The Gaussian prior whose smoothness is inferred."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np

from hiergibbs.hyperpriors import LogUniform
from hiergibbs.operators.grids import Shape, Steps
from hiergibbs.operators.parameter import Parameter, PositiveParameter, as_parameter, value_of
from hiergibbs.operators.smoothed import SmoothedDifferences, first_differences
from hiergibbs.priors import series
from hiergibbs.priors.base import Penalty
from hiergibbs.priors.gmrf import GMRF
from hiergibbs.validation import Array

_SHORTEST, _LONGEST = 0.05, 30.0
# L is (2ℓ)⁴ times worse conditioned than Δ. Past this, a long line would defeat even a QR factor.
_LONGEST_ON_A_LINE = 300.0
_LONGEST_IN_NODES = 2000  # on an uneven line, whose nodes follow the data


class Smooth(GMRF):
    """The Gaussian prior on a grid whose smoothness is inferred; the default of `Model`.

    With Δ the grid Laplacian, its structure is L = Δ (1 + ℓ²Δ)². That is of first order over long
    distances, and of up to third order within ℓ. The result holds ℓ as `smoothness_length`.

    Parameters
    ----------
    shape : int or tuple of int
    length : float, hyperprior or frozen scipy.stats distribution, optional
        ℓ, in grid steps. The default is log-uniform from 0.05 to 30, or on a line of n points to
        n/30 within 30 to 300. A number fixes it, and 0 gives the first-order `GMRF`.
    boundary, mean, precision, spacing, nonnegative
        As in `GMRF`. The default hyperprior of δ is that of the first order, whatever ℓ is.

    Examples
    --------
    >>> prior = hg.Smooth((64, 64), length=2)
    """

    keeps_unknowns = True

    def __init__(
        self,
        shape: int | Sequence[int],
        length: Any = None,
        *,
        boundary: str | None = None,
        mean: Any = 0.0,
        precision: Any = None,
        spacing: Any = None,
        nonnegative: bool = False,
    ) -> None:
        super().__init__(
            shape, 1, boundary, mean, precision, spacing=spacing, nonnegative=nonnegative
        )
        longest = self._longest_length(self.shape)
        self._has_default_length = length is None
        length = LogUniform(_SHORTEST, longest) if length is None else length
        self.length = as_parameter(length, "length")
        self.parameters: dict[str, Parameter] = {}
        if isinstance(self.length, PositiveParameter):
            self.parameters["smoothness_length"] = self.length
        elif isinstance(self.length, Parameter) or self.length < 0:
            raise ValueError(f"length must not be negative; got {length!r}")
        self._value = value_of(self.length, None)

    def at_positions(
        self, positions: Array | None, data: series.Observed | None, is_gaussian: bool
    ) -> Self:
        prior = super().at_positions(positions, data, is_gaussian)
        if prior.nodes is None or prior.nodes.gap:
            return prior
        return prior._with_lengths(_SHORTEST, self._longest_length(prior.nodes.positions.shape))

    def _with_own_nodes(self, points: Array, data: series.Observed | None) -> Self:
        if not self._value:
            return super()._with_own_nodes(points, data)
        gap = series.node_gap(points, 3, data)
        gap = gap if self._has_default_length else max(gap, self._value / _LONGEST_IN_NODES)
        longest = _LONGEST_IN_NODES * gap
        # The field is flat at its ends, so those lie several lengths past the data.
        nodes = series.on_own_points(points, gap, 3, 2 * gap * (2.0 ** np.arange(1, 13) - 1))
        return self.replace(nodes=nodes)._with_lengths(min(_SHORTEST, longest / 100), longest)

    def _with_lengths(self, shortest: float, longest: float) -> Self:
        """Return the prior with this range of ℓ, if that was left to the default."""
        if not self._has_default_length:
            return self
        length = as_parameter(LogUniform(shortest, longest), "length")
        parameters = dict.fromkeys(self.parameters, length)
        return self.replace(length=length, parameters=parameters, _value=value_of(length, None))

    def _longest_length(self, shape: Shape) -> float:
        """Return where the default prior of ℓ ends on a grid."""
        points = max(shape) if max(shape) == math.prod(shape) else 0
        return min(max(points / 30, _LONGEST), _LONGEST_ON_A_LINE)

    def __repr__(self) -> str:
        length = getattr(self.length, "prior", self.length)
        return (
            f"{type(self).__name__}({self.shape}, length={length!r}, "
            f"boundary={self.boundary!r}, precision={self.precision!r})"
        )

    def at(self, values: Mapping[str, float]) -> Self:
        """Return the prior at a given value of its unknown length."""
        (name,) = self.parameters
        return self.replace(_value=value_of(self.length, values.get(name)))

    def for_component(self, name: str) -> Self:
        return self.replace(parameters={f"{name}_{k}": p for k, p in self.parameters.items()})

    def _on_grid(self, shape: Shape, boundary: str) -> Penalty:
        first = super()._on_grid(shape, boundary)
        if not self._value:
            return first
        matrix = SmoothedDifferences(shape, self._value, boundary, self.steps)
        # The trace stays that of the first order, since δ belongs to the long distances.
        determinant = partial(_log_pseudo_determinant, matrix)
        return replace(first, matrix=matrix, find_log_determinant=determinant)

    def _on_nodes(self, nodes: series.Nodes) -> Penalty:
        if not self._value:
            return nodes.first_order
        matrix, smoothing = nodes.smoothed(self._value)
        total = nodes.first_order.log_pseudo_determinant + 2 * smoothing
        return replace(nodes.first_order, matrix=matrix, find_log_determinant=partial(float, total))


@lru_cache(8)
def _laplacian_spectrum(shape: Shape, boundary: str, steps: Steps) -> tuple[Array, Array]:
    laplacian = first_differences(shape, boundary, steps)
    values, counts = np.unique(laplacian.eigenvalues(), return_counts=True)
    return values[values > 0], counts[values > 0].astype(float)


def _log_pseudo_determinant(matrix: SmoothedDifferences) -> float:
    values, counts = _laplacian_spectrum(matrix.grid_shape, matrix.boundary, matrix.steps)
    return float(counts @ np.log(matrix.of_laplacian(values)))
