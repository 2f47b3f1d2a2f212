"""The methods that every family shares, and the checks of their arguments."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hiergibbs.errors import ImproperPosteriorError
from hiergibbs.validation import Array, real_array


@dataclass(frozen=True, eq=False)
class DataEvidence:
    """A log evidence and the data it is for, as `hiergibbs.compare` takes them."""

    log_evidence: float
    data: Array

    def __float__(self) -> float:
        return self.log_evidence


class Family(ABC):
    """A distribution of a parameter θ, together with the likelihood p(data | θ).

    `known` stands for what else the likelihood needs, such as the number of trials. A value
    given to a method overrides the one given to the constructor. NaN data are missing.

    Examples
    --------
    >>> hg.conjugate.Beta(1, 1).update([1, np.nan, 1]).predictive(trials=2).pmf([0, 1, 2]).round(2)
    array([0.1, 0.3, 0.6])
    """

    _known: Mapping[str, Any] = {}
    _shown: tuple[str, ...] = ()

    def update(self, data: Any, **known: Any) -> Self:
        """Return the posterior ∝ p(data | θ) p(θ), leaving this distribution unchanged."""
        posterior, log_evidence = self._observe(data, **self._settings(self._observe, known))
        if log_evidence == -np.inf:
            raise ValueError(f"the data are impossible under {self!r}, so there is no posterior")
        return posterior

    def log_evidence(self, data: Any, **known: Any) -> float:
        """Return log ∫ p(data | θ) p(θ) dθ, with every constant of the likelihood."""
        self._require_proper("evidence")
        return float(self._observe(data, **self._settings(self._observe, known))[1])

    def evidence(self, data: Any, **known: Any) -> DataEvidence:
        """Return the log evidence labelled with its data, for `hiergibbs.compare`."""
        values = real_array(data, "data", missing=True)
        return DataEvidence(self.log_evidence(values, **known), values)

    def predictive(self, **known: Any) -> Any:
        """Return the distribution ∫ p(y | θ) p(θ) dθ of one new observation y."""
        self._require_proper("predictive distribution")
        return self._predictive(**self._settings(self._predictive, known))

    def mean(self) -> Any:
        """Return the mean of θ."""
        self._require_proper("mean")
        return self._mean()

    @property
    def distribution(self) -> Any:
        """The SciPy distribution of θ."""
        self._require_proper("SciPy distribution")
        return self._distribution()

    @property
    def is_proper(self) -> bool:
        """Whether the total mass is finite."""
        return True

    @abstractmethod
    def _observe(self, data: Any, *args: Any, **known: Any) -> tuple[Self, float]:
        """Return the posterior and the log evidence, which is ignored for an improper prior."""

    @abstractmethod
    def _predictive(self, *args: Any, **known: Any) -> Any: ...

    @abstractmethod
    def _distribution(self) -> Any: ...

    def _mean(self) -> Any:
        return self._distribution().mean()

    def _settings(self, method: Callable[..., Any], known: Mapping[str, Any]) -> dict[str, Any]:
        """Return the constructor's keywords with a call's on top, if `method` takes those."""
        if known and not (spec := inspect.getfullargspec(method)).varkw:
            taken = [name for name in spec.args if name not in ("self", "data")]
            if not known.keys() <= set(taken):
                raise TypeError(
                    f"{type(self).__name__} takes the keywords {taken} here; got {list(known)}"
                )
        return {**self._known, **known}

    def _require_proper(self, wanted: str) -> None:
        if not self.is_proper:
            raise ImproperPosteriorError(
                f"{self!r} is improper, so it has no {wanted}; "
                "update it with enough data first, or start from a proper prior"
            )

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)
        return f"{type(self).__name__}({shown})"


def positive(value: Any, name: str) -> Array:
    """Return `value` as an array of numbers above zero."""
    array = real_array(value, name)
    if (array <= 0).any():
        raise ValueError(f"{name} must be positive; got {array.min()}")
    return array


def whole(value: Any, name: str, minimum: int = 0) -> Array:
    """Return `value` as an array of whole numbers of at least `minimum`."""
    array = real_array(value, name)
    bad = (array < minimum) | (array != np.round(array))
    if bad.any():
        raise ValueError(f"{name} must be whole numbers of at least {minimum}; got {array[bad][0]}")
    return array


def vector(value: Any, name: str, size: int) -> Array:
    """Return one number, or `size` of them in any shape, as a vector of that size."""
    array = real_array(value, name).ravel()
    if array.size not in (1, size):
        raise ValueError(f"{name} must hold one number or {size}; got {array.size}")
    return np.broadcast_to(array, size)


def scalar_data(data: Any, **per_datum: Any) -> list[Array]:
    """Return the data that are not missing, flat, and the values that go with each."""
    values = real_array(data, "data", missing=True).ravel()
    others = [vector(value, name, values.size) for name, value in per_datum.items()]
    return [array[~np.isnan(values)] for array in (values, *others)]


def vector_data(data: Any, size: int) -> Array:
    """Return one observation of length `size`, or several, as rows; none may be partly missing."""
    values = real_array(data, "data", missing=True)
    if values.shape == (size, 1) or (size == 1 and values.ndim < 2) or not values.size:
        values = values.reshape(-1, size)
    if values.shape[-1:] != (size,) or values.ndim > 2:
        raise ValueError(f"data must have shape ({size},) or (rows, {size}); got {values.shape}")
    rows = np.atleast_2d(values)
    return real_array(rows[~np.isnan(rows).all(axis=1)], "a row of data that is not all missing")


def probabilities(value: Any, name: str) -> Array:
    """Return nonnegative weights scaled to sum to one."""
    weights = real_array(value, name)
    if (weights < 0).any() or not weights.any():
        raise ValueError(f"{name} must be nonnegative and not all zero")
    return weights / weights.sum()
