"""Where the tiles lie, and how far they overlap."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import fft

from hiergibbs.operators import Convolution, GridDifferences
from hiergibbs.operators.grids import Shape

Box = tuple[slice, ...]

# By the number of axes: the side of a core, at least and over the border that is sampled with it.
_SIDES = {1: (2**16, 16), 2: (256, 5), 3: (48, 4)}
_LARGEST_TILE = 2**22  # unknowns, which take about 2 GiB
_LEAST_HALO = 4
_NEGLECTED = 5e-4  # the share of x's variance that the noise past the halo may account for


class Tile(NamedTuple):
    """The data that are sampled together, and the part of them whose x is kept."""

    window: Box
    core: Box

    @property
    def kept(self) -> Box:
        """The core within the window."""
        pairs = zip(self.core, self.window, strict=True)
        return tuple(slice(c.start - w.start, c.stop - w.start) for c, w in pairs)


@dataclass(frozen=True)
class Tiling:
    """Cores of one shape that cover a frame, each with a halo of further data around it."""

    shape: Shape
    core: Shape
    halo: Shape
    taps: Shape

    @classmethod
    def fitted(cls, shape: Shape, halo: Shape, taps: Shape, core: Shape | None = None) -> Self:
        """Choose cores that are large beside their borders, yet keep to the cache or the memory."""
        if core is None:
            borders = 2 * np.array(halo) + taps
            least, factor = _SIDES[len(shape)]
            counts = np.maximum(np.rint(shape / np.maximum(least, factor * borders)), 1)
            while math.prod(shape / counts + np.where(counts > 1, borders, taps)) > _LARGEST_TILE:
                if (room := shape / counts / borders).max() < 1:
                    break
                counts[room.argmax()] += 1
            core = tuple(int(n) for n in np.ceil(shape / counts))
        return cls(shape, tuple(map(min, core, shape)), halo, taps)

    @property
    def counts(self) -> Shape:
        """The number of tiles along each axis."""
        return tuple(-(-n // side) for n, side in zip(self.shape, self.core, strict=True))

    def __len__(self) -> int:
        return math.prod(self.counts)

    def __iter__(self) -> Iterator[Tile]:
        for index in np.ndindex(self.counts):
            yield Tile(*zip(*map(self._along, range(len(index)), index), strict=True))

    def _along(self, axis: int, index: int) -> tuple[slice, slice]:
        n, side, halo, taps = (own[axis] for own in (self.shape, self.core, self.halo, self.taps))
        core = slice(index * side, min((index + 1) * side, n))
        start, stop = max(core.start - halo, 0), min(core.stop + halo, n)
        # The domain is rounded up to a fast length in any case, so data may as well fill it.
        length = min(fft.next_fast_len(stop - start + taps - 1, real=True) - taps + 1, n)
        start = min(max(start - (length - stop + start) // 2, 0), n - length)
        return slice(start, start + length), core


def halo_for(blur: Convolution, shape: Shape, ratio: float) -> Shape:
    """Return how far data still bear on x, by the Wiener filter of a first-order prior.

    `ratio` is the variance of the noise over that of a step in x.
    """
    side = round(_LARGEST_TILE ** (1 / len(shape)) / 4)
    grid = tuple(2 * max(min(n, side), k) for n, k in zip(shape, blur.psf.shape, strict=True))
    transfer = Convolution(blur.psf, grid, "periodic", blur.center).transfer()
    roughness = GridDifferences(grid, 1, "periodic").eigenvalues(halved=True)
    precision = np.abs(transfer) ** 2 + ratio * roughness
    weights = fft.irfftn(transfer.conj() / precision, grid) ** 2 / np.mean(1 / precision)
    halo = []
    for axis, n in enumerate(grid):
        line = np.moveaxis(weights, axis, 0).reshape(n, -1).sum(axis=1)
        beyond = np.cumsum(np.bincount(np.minimum(range(n), range(n, 0, -1)), line)[::-1])
        halo.append(int(np.count_nonzero(beyond > _NEGLECTED)) + _LEAST_HALO)
    return tuple(halo)
