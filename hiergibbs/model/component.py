"""Further unknowns that add to the data, or to x."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hiergibbs.operators.immutable import Immutable
from hiergibbs.operators.parametric import as_forward_operator
from hiergibbs.priors import Flat, Prior
from hiergibbs.validation import one_of, real_array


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
    """

    def __init__(self, B: Any, prior: Prior | None = None, *, adds_to: str = "y") -> None:
        if not isinstance(prior, Prior | None):
            raise ValueError(f"prior must be a prior such as GMRF(shape) or Flat(); got {prior!r}")
        self.prior = prior or Flat()
        self.adds_to = one_of(adds_to, "adds_to", ("y", "x"))
        if isinstance(B, Mapping) and (adds_to == "x" or not B):
            raise ValueError("a dict for B must name one data set or more, and needs adds_to='y'")
        self.B = {k: _checked(v) for k, v in B.items()} if isinstance(B, Mapping) else _checked(B)


def _checked(value: Any) -> Any:
    if value is None:
        return None
    if not callable(value) and not hasattr(value, "function") and np.ndim(value) < 2:
        return real_array(value, "B")
    return as_forward_operator(value, "B")
