"""Further unknowns that add to the data, or to x."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from hiergibbs.model.complex_data import component_matrix
from hiergibbs.model.data import Data
from hiergibbs.model.labels import Labels
from hiergibbs.operators.immutable import Immutable
from hiergibbs.operators.metadata import Metadata
from hiergibbs.operators.parametric import as_forward_operator
from hiergibbs.priors import Flat, Prior
from hiergibbs.validation import Array, number_array, one_of


class Component(Immutable):
    """An additive part with its own prior: y = A x + B u + e, reported under its own name.

    Parameters
    ----------
    B : float, array_like, sparse matrix, LinearOperator, Parametric, None or dict
        A number is a constant column and a vector one column; both give a scalar u. None is
        the identity. With several data sets, a dict gives B by name for those that u enters.
    prior : prior, optional
        `Flat` by default.
    adds_to : {"y", "x"}
        With "x", B u is an unknown part of the prior mean, and the reported x includes it.

    Examples
    --------
    >>> components = {"background": hg.Component(1.0), "drift": hg.Component(np.arange(50))}
    """

    # Of point sources: the u about which B is linear, the map from u to x, and the labels of u.
    origin: Array | None = None
    rendering: Any = None
    labels: Labels | None = None

    def __init__(self, B: Any, prior: Prior | None = None, *, adds_to: str = "y") -> None:
        if not isinstance(prior, Prior | None):
            raise ValueError(f"prior must be a prior such as GMRF(shape) or Flat(); got {prior!r}")
        self.prior = prior or Flat()
        self.adds_to = one_of(adds_to, "adds_to", ("y", "x"))
        if isinstance(B, Mapping) and (adds_to == "x" or not B):
            raise ValueError("a dict for B must name one data set or more, and needs adds_to='y'")
        self.B = {k: _checked(v) for k, v in B.items()} if isinstance(B, Mapping) else _checked(B)
        self._given = (
            {k: Metadata.of(v) for k, v in B.items()} if isinstance(B, Mapping) else Metadata.of(B)
        )

    def for_model(self, name: str, data: Mapping[str, Data], x: Metadata) -> Self | None:
        """Return the component with a B for each array that it adds to; None if it is empty."""
        targets = {"x": x} if self.adds_to == "x" else {k: d.metadata for k, d in data.items()}
        B, given = self.B, self._given
        if not isinstance(given, dict):
            B, given = dict.fromkeys(targets, B), dict.fromkeys(targets, given)
        if not given.keys() <= targets.keys():
            raise ValueError(
                f"B of {name} must name data sets in {list(targets)}; got {list(given)}"
            )
        aligned, prior = {}, self.prior.for_component(name)
        for key, own in given.items():
            target, axes = targets[key], Metadata(None, own.axes)
            is_pattern = len(own.axes) == len(target.axes) > 0
            conform = axes.conform if is_pattern else axes.conform_rows
            aligned[key] = conform(B[key], target, f"B of {name}")
            grid = data[key].y.shape[1:] if key in data and data[key].is_complex else None
            aligned[key] = component_matrix(aligned[key], grid, f"B of {name}")
        u = target.before(None if B[key] is None else own)
        return self.replace(B=aligned, prior=prior.for_unknowns(u))


def _checked(value: Any) -> Any:
    if value is None:
        return None
    if not callable(value) and not hasattr(value, "function") and np.ndim(value) < 2:
        return number_array(value, "B")
    return as_forward_operator(value, "B")
