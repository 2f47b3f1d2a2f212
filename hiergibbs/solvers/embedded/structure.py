"""Recognising a convolution on a periodic domain, perhaps with ramps, in a system."""

from typing import NamedTuple

import numpy as np

from hiergibbs.errors import UnsupportedModelError
from hiergibbs.operators import Convolution, GridPenalty, Identity, SideBySide
from hiergibbs.operators.blocks import Zeros
from hiergibbs.operators.linear_map import LinearMap, dense, is_constant
from hiergibbs.solvers.embedded.embedding import Ramp
from hiergibbs.system import System
from hiergibbs.validation import Array


class Structure(NamedTuple):
    """z is a field on the periodic domain `shape`, followed by one slope for each ramp."""

    blur: Convolution | Identity
    penalty: GridPenalty
    shape: tuple[int, ...]
    frame: tuple[slice, ...]
    ramps: list[Ramp]

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return tuple(inside.stop - inside.start for inside in self.frame)

    @property
    def taps(self) -> tuple[int, ...]:
        return self.blur.psf.shape if isinstance(self.blur, Convolution) else (1,) * len(self.shape)

    @property
    def seen(self) -> float:
        """The share of the domain that the PSF reaches from the frame."""
        reached = np.add(self.frame_shape, self.taps) - 1
        return float(np.minimum(reached / self.shape, 1).prod())

    @property
    def is_white(self) -> bool:
        """Whether L is the identity, which suits any boundary."""
        return getattr(self.penalty, "order", None) == 0

    def penalty_symbol(self) -> Array:
        symbol = np.ones(1) if self.is_white else self.penalty.symbol()
        assert symbol is not None
        return symbol


def recognise(system: System) -> Structure:
    """Return the structure of `system`, or raise `UnsupportedModelError` with what it lacks."""
    if not system.has_one_ratio:
        raise UnsupportedModelError("it needs one Gaussian data set and one Gaussian prior")
    data, prior = system.terms
    (blur, *extra), (penalty, *unpenalised) = _blocks(data.matrix), _blocks(prior.matrix)
    if not isinstance(blur, Convolution | Identity) or not isinstance(penalty, GridPenalty):
        raise UnsupportedModelError("it needs a convolution and a stationary prior on its grid")
    shape = penalty.grid_shape
    frame = tuple(slice(0, n) for n in shape)
    if isinstance(blur, Convolution):
        shape, frame = blur.domain_shape, blur.frame
        if not blur.is_circular:
            raise UnsupportedModelError("it needs a periodic blur, or an open one in 2-D or 3-D")
    structure = Structure(blur, penalty, shape, frame, [])
    if not structure.is_white and (penalty.boundary != "periodic" or penalty.grid_shape != shape):
        raise UnsupportedModelError("it needs a prior that is periodic on the blur's domain")
    is_plain = is_constant(prior.weights) and prior.weights[0] == 1 and not prior.target.any()
    if not is_plain or not all(isinstance(block, Zeros) for block in unpenalised):
        raise UnsupportedModelError("it needs a prior that penalises the field alone, and evenly")
    if not all(isinstance(block, np.ndarray) for block in extra):
        raise UnsupportedModelError("the only additive components that it takes are ramps")
    for block in extra:
        structure.ramps.extend(
            _ramp(column.reshape(structure.frame_shape)) for column in dense(block).T
        )
    return structure


def _blocks(matrix: LinearMap) -> tuple[LinearMap, ...]:
    return matrix.blocks if isinstance(matrix, SideBySide) else (matrix,)


def _ramp(column: Array) -> Ramp:
    for axis in range(column.ndim):
        line = column[tuple(slice(None if a == axis else 1) for a in range(column.ndim))]
        if np.ptp(line) > 0 and (column == line).all():
            return Ramp(axis, line.ravel())
    raise UnsupportedModelError("the only additive components that it takes are ramps")
