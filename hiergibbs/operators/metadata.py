"""The units, labels and uncertainties that astropy, xarray, pandas and pint attach to arrays.

They are read through the containers' own attributes, so that astropy and pint stay optional.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from hiergibbs.validation import Array, real_array

_REMEDY = "or pass a plain array, which is taken by number and position"


class Axis(NamedTuple):
    """A dimension's name, its pandas index and the unit of that; any may be None."""

    name: str | None
    labels: Any
    unit: Any = None


@dataclass(frozen=True, eq=False)
class Metadata:
    """An array's unit, and its axes other than those of length one."""

    unit: Any = None
    axes: tuple[Axis, ...] = ()

    @classmethod
    def of_coords(cls, coords: Mapping[str, Any], unit: Any) -> Self:
        """Return the axes of a mapping from each dimension's name to its labels."""
        import pandas as pd

        axes = (
            _axis(name, pd.Index(np.asarray(c), name=name), _unit_of(c))
            for name, c in coords.items()
        )
        return cls(unit, tuple(axis for axis in axes if len(axis.labels) != 1))

    @classmethod
    def of(cls, value: Any) -> Self:
        """Return what a container says about its numbers."""
        if isinstance(value, cls):
            return value
        if hasattr(type(value), "dims") and hasattr(value, "indexes"):
            axes = [(dim, value.indexes.get(dim), _unit_of(value[dim])) for dim in value.dims]
        elif hasattr(type(value), "axes") and hasattr(value, "to_numpy"):
            axes = [(index.name, index, None) for index in value.axes]
        else:
            return cls(_unit_of(value))
        kept = (_axis(*axis) for axis, length in zip(axes, value.shape, strict=True) if length != 1)
        return cls(_unit_of(value), tuple(kept))

    @classmethod
    def of_rows(cls, value: Any) -> Self:
        """Return the first axis alone."""
        return cls(None, cls.of(value).axes[:1])

    @classmethod
    def common(cls, views: Mapping[str, "Metadata"]) -> Self:
        """Return the unit and axes of x, as several data sets see it; refuse a contradiction."""
        unit = next((v.unit for v in views.values() if v.unit is not None), None)
        common = cls(unit, next((v.axes for v in views.values() if v.axes), ()))
        for name, view in views.items():
            view.require_order(common, f"the data set {name}")
            # A plain A may turn x into any other quantity, but hardly into a multiple of its unit.
            is_convertible = hasattr(view.unit, "is_equivalent") and view.unit.is_equivalent(unit)
            if is_convertible and view.unit != unit:
                raise ValueError(
                    f"the data set {name} puts x in '{view.unit}', and another in '{unit}'; "
                    f"convert it, give its A a unit, {_REMEDY}"
                )
        return common

    def names_only(self) -> "Metadata":
        """Return the names of the axes, without unit or labels."""
        return Metadata(None, tuple(Axis(axis.name, None) for axis in self.axes))

    def of_spread(self) -> "Metadata":
        """Return that of error bars, which for magnitudes are plain ones with no zero point."""
        return Metadata(getattr(self.unit, "function_unit", self.unit), self.axes)

    def of_covariance(self, axes: int = 2) -> "Metadata":
        """Return that of this vector's covariance, or of its diagonal."""
        # The square of a unit that is only text cannot be told.
        unit = None if isinstance(self.unit, str | None) else self.of_spread().unit ** 2
        return Metadata(unit, tuple(Axis(None, axis.labels) for axis in self.axes[:1]) * axes)

    def before(self, matrix: "Metadata | None") -> "Metadata":
        """Return what these data say of x in y = A x; None is an A that keeps the grid."""
        if matrix is None:
            return self
        unit = self.unit
        if matrix.unit is not None:
            is_known = not any(isinstance(u, str | None) for u in (unit, matrix.unit))
            unit = unit / matrix.unit if is_known else None
        return Metadata(unit, matrix.axes[1:])

    def conform(self, values: Array, target: "Metadata", name: str) -> Array:
        """Return this array's values in the target's unit, order of axes and order of labels."""
        values = converted(values, self.unit, target.unit, name)
        if self.axes and len(self.axes) == len(target.axes):
            order = _axis_order(self.axes, target.axes)
            places = np.flatnonzero(np.not_equal(values.shape, 1))
            values = np.moveaxis(values, list(places[order]), list(places))
            for place, own, wanted in zip(places, order, target.axes, strict=True):
                values = values[(*[slice(None)] * place, _positions(self.axes[own], wanted, name))]
        values = np.asarray(values, order="C")
        values.flags.writeable = False
        return values

    def conform_rows(self, matrix: Any, target: "Metadata", name: str) -> Any:
        """Return this matrix with its rows in the order of a labelled vector's entries."""
        if not self.axes or len(target.axes) != 1:
            return matrix
        return matrix[_positions(self.axes[0], target.axes[0], name)]

    def require_order(self, target: "Metadata", name: str) -> None:
        """Refuse axes or labels that are the target's in another order."""
        if not self.axes or len(self.axes) != len(target.axes):
            return
        swapped = _axis_order(self.axes, target.axes) != list(range(len(self.axes)))
        if swapped or any(
            _same_labels(own, other) and not own.labels.equals(other.labels)
            for own, other in zip(self.axes, target.axes, strict=True)
        ):
            raise ValueError(
                f"{name} has the axes or labels of x in another order; align it, {_REMEDY}"
            )


def conformed(value: Any, target: Metadata, name: str, *, is_spread: bool = False) -> Any:
    """Return a container's values in the target's unit and order, and anything else as it is."""
    own = Metadata.of(value)
    if is_spread:
        own, target = own.of_spread(), target.of_spread()
    if own.unit is None and not own.axes:
        return value
    return own.conform(real_array(value, name, missing=True), target, name)


def conformed_columns(matrix: Any, x: Metadata, unit: Any, name: str) -> Any:
    """Return a matrix, or one row, in the given unit and with its columns in the order of x."""
    axes = (*Metadata.of(matrix).axes[:-1], *x.axes)
    return conformed(matrix, Metadata(unit, axes), name)


def converted(values: Any, unit: Any, target: Any, name: str) -> Any:
    """Return values in the target unit; without both units, as they are."""
    if unit is None or target is None or str(unit) == str(target):
        return values
    try:
        return unit.to(target, values)
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(
            f"{name} is in '{unit}' where '{target}' is expected; convert it, {_REMEDY}"
        ) from error


def _positions(own: Axis, target: Axis, name: str) -> np.ndarray | slice:
    """Return where the target's labels lie on an axis; those of another kind go by position."""
    first, second = own.labels, target.labels
    if first is None or second is None or len(first) != len(second) or first.equals(second):
        return slice(None)
    if _is_numbering(first) or _is_numbering(second):
        # Beside a shuffled numbering, a plain one may mean either the labels or the positions.
        is_clear = not _same_labels(own, target)
    elif first.is_unique and second.is_unique:
        found = first.get_indexer(second)
        if (found >= 0).all():
            return found
        moved = (found >= 0) & (found != np.arange(len(found)))
        is_clear = not moved.any() and _direction(first) * _direction(second) >= 0
    else:
        is_clear = False
    if not is_clear:
        raise ValueError(
            f"{name} is labelled {list(first[:3])}… where {list(second[:3])}… is expected; "
            f"align it, {_REMEDY}"
        )
    return slice(None)


def error_bars_of(data: Any) -> Array | None:
    """Return the standard deviations of an astropy `CCDData`, or of a list of them."""
    if isinstance(data, list | tuple) and data and error_bars_of(data[0]) is not None:
        return real_array([error_bars_of(item) for item in data], "y's uncertainty", missing=True)
    if not hasattr(type(data), "uncertainty") or data.uncertainty is None:
        return None
    from astropy.nddata import StdDevUncertainty

    try:
        with np.errstate(divide="ignore", invalid="ignore"):
            sd = data.uncertainty.represent_as(StdDevUncertainty)
    except TypeError as error:
        raise ValueError(
            "y's uncertainty must be a standard deviation, a variance or an inverse variance; "
            f"got {type(data.uncertainty).__name__}"
        ) from error
    values = converted(sd.array, sd.unit, data.unit, "y's uncertainty")
    return real_array(np.where(np.isinf(values), np.nan, values), "y's uncertainty", missing=True)


def _axis(name: Any, labels: Any, unit: Any) -> Axis:
    # Results append "_axis" to the names that their variables need.
    return Axis(None if name is None else str(name).removesuffix("_axis"), labels, unit)


def _unit_of(value: Any) -> Any:
    if isinstance(value, list | tuple):
        if all(issubclass(kind, float | int) for kind in set(map(type, value))):
            return None
        units = {str(unit): unit for unit in map(_unit_of, value) if unit is not None}
        if len(units) > 1:
            raise ValueError(f"the entries of a list must share one unit; got {list(units)}")
        return next(iter(units.values()), None)
    # Asked of the class, since xarray and pandas also answer with their coordinates and columns.
    for attribute in ("unit", "units"):
        if hasattr(type(value), attribute):
            return getattr(value, attribute)
    if (
        hasattr(type(value), "dims")
        and (unit := _unit_of(getattr(value, "data", None))) is not None
    ):
        return unit
    return value.attrs.get("units") if hasattr(type(value), "attrs") else None


def _axis_order(own: Sequence[Axis], target: Sequence[Axis]) -> list[int]:
    """Match axes by name, else by their labels; the rest keep their order."""
    free, order = list(range(len(own))), {}
    for matches in (_same_name, lambda a, b: _same_labels(a, b) and not _is_numbering(a.labels)):
        for place, wanted in enumerate(target):
            found = [k for k in free if place not in order and matches(own[k], wanted)]
            if found:
                order[place] = place if place in found else found[0]
                free.remove(order[place])
    return [order[place] if place in order else free.pop(0) for place in range(len(target))]


def _same_name(first: Axis, second: Axis) -> bool:
    return first.name is not None and first.name == second.name


def _same_labels(first: Axis, second: Axis) -> bool:
    if first.labels is None or second.labels is None or len(first.labels) != len(second.labels):
        return False
    return first.labels.equals(second.labels) or set(first.labels) == set(second.labels)


def _is_numbering(index: Any) -> bool:
    """Whether these are the labels that pandas gives when there are none."""
    is_default = index.name is None and index.dtype.kind in "iu"
    return is_default and np.array_equal(index, np.arange(len(index)))


def _direction(index: Any) -> int:
    return index.is_monotonic_increasing - index.is_monotonic_decreasing
