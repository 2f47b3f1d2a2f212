"""The sums of x over regions, recorded for every draw."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Protocol, Self

import numpy as np
from scipy import sparse

from hiergibbs.operators.grids import Shape, on_grid
from hiergibbs.operators.metadata import Metadata
from hiergibbs.results.layout import REGION, REGION_SUM, Layout
from hiergibbs.sampling.options import RunOptions
from hiergibbs.validation import Array, real_array


class Grid(Protocol):
    """What has an x: a model, or a frame that is restored in tiles."""

    shape: Shape
    x_metadata: Metadata


@dataclass(frozen=True, eq=False)
class Regions:
    """The names of some regions, and a matrix with a row of weights for each."""

    names: np.ndarray
    weights: sparse.csr_array

    def __call__(self, x: Array) -> Array:
        return self.weights @ x.ravel()

    @classmethod
    def of(cls, regions: Any, model: Grid) -> Self:
        """Read a label image, in which 0 is no region, or a dict of masks."""
        if isinstance(regions, cls):
            return regions
        if not isinstance(regions, Mapping):
            return cls._from_labels(_on_x(regions, model, "regions"))
        if not regions:
            raise ValueError("regions must hold at least one mask; got an empty dict")
        rows = []
        for name, mask in regions.items():
            rows.append(sparse.csr_array(_on_x(mask, model, f"regions[{name!r}]")[None]))
            if not rows[-1].nnz:
                raise ValueError(f"regions[{name!r}] is empty: its mask is zero everywhere")
        are_numbers = all(isinstance(name, Integral) for name in regions)
        # Zarr has no standard for NumPy's own strings.
        names = np.array([*regions], int) if are_numbers else np.array([*map(str, regions)], object)
        if len(set(names)) < len(names):
            raise ValueError(f"regions must have names that differ as text; got {list(regions)}")
        return cls(names, sparse.vstack(rows, format="csr"))

    @classmethod
    def _from_labels(cls, labels: Array) -> Self:
        if (bad := (labels < 0) | (labels % 1 != 0) | (labels > 2**53)).any():
            raise ValueError(
                f"regions must label each point by a whole number from 0 (no region) to 2⁵³; got "
                f"{labels[bad][0]:g}. Pass weights as a dict, such as {{'aperture': weights}}"
            )
        if not len(points := np.flatnonzero(labels)):
            raise ValueError("regions is zero everywhere, and 0 stands for no region")
        names, rows = np.unique(labels[points], return_inverse=True)
        shape = len(names), len(labels)
        return cls(names.astype(int), sparse.csr_array((np.ones(len(rows)), (rows, points)), shape))


def with_regions(options: RunOptions, layout: Layout) -> tuple[RunOptions, Layout]:
    """Return the options with any regions as a derived quantity, and a layout that names them."""
    if options.regions is None:
        return options, layout
    model, derived = layout.models[0], options.derived or {}
    if taken := {REGION, REGION_SUM} & {*derived, *model.names, *layout.stack_dims}:
        raise ValueError(f"regions needs the name {min(taken)!r}; rename what else has it")
    regions = Regions.of(options.regions, model)
    derived = {**derived, REGION_SUM: regions}
    return replace(options, derived=derived), replace(layout, regions=regions.names)


def _on_x(image: Any, model: Grid, name: str) -> Array:
    """Return an image flat, in the order of x. What is masked or NaN belongs to no region."""
    own = replace(Metadata.of(image), unit=None)
    values = own.conform(real_array(image, name, missing=True), model.x_metadata, name)
    return np.nan_to_num(on_grid(values, model.shape, name)).ravel()
