"""Any likelihood, on a grid of parameter values."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from scipy import special, stats

from hiergibbs.conjugate.family import Family, probabilities
from hiergibbs.conjugate.likelihood import Likelihood, Predictive, call, named, present
from hiergibbs.errors import UnsupportedModelError
from hiergibbs.validation import Array, real_array

MAX_POINTS = 2**24


class Grid(Family):
    """Parameters on a grid: each point's probability is multiplied by its likelihood.

    Parameters
    ----------
    log_likelihood : callable
        `log_likelihood(data, **parameters, **known)` gives log p of each datum along the last
        axis. The parameters are arrays whose last axis has length one, so they broadcast.
    points : array_like or dict of array_like
        The increasing values of one parameter, passed by position, or of each named one.
        At most 2²⁴ points in all.
    prior : array_like, callable, SciPy distribution or dict, optional
        Equal probabilities by default. An array of weights, or a function of the parameters
        giving a log density, is normalised over the grid. A SciPy distribution, or a dictionary
        of them, keeps its own normalisation, so the grid need only cover the posterior; `update`
        refuses a grid that cuts off 1% of that or is too coarse for it.

    Examples
    --------
    >>> from scipy.stats import bernoulli
    >>> hg.conjugate.Grid(bernoulli.logpmf, [0.25, 0.75]).update([1, 1]).weights.round(2)
    array([0.1, 0.9])
    """

    def __init__(self, log_likelihood: Callable[..., Any], points: Any, prior: Any = None):
        names, axes = named(points, "points")
        self._likelihood = Likelihood(log_likelihood, names)
        self.axes = tuple(real_array(axis, "points") for axis in axes)
        if any(a.ndim != 1 or not a.size or (np.diff(a) <= 0).any() for a in self.axes):
            raise ValueError("points must be an increasing vector, or a dictionary of them")
        shape = tuple(map(len, self.axes))
        if math.prod(shape) > MAX_POINTS:
            raise UnsupportedModelError(
                f"a grid in {len(shape)} dimensions with {math.prod(shape):.3g} points exceeds the "
                f"limit of {MAX_POINTS}; use fewer parameters or points, or a sampler"
            )
        self._priors: list[Any] = []
        with np.errstate(divide="ignore"):
            self._log_mass = self._prior_mass(prior, shape)

    def _prior_mass(self, prior: Any, shape: tuple[int, ...]) -> Array:
        names = self._likelihood.names
        if isinstance(prior, Mapping) or hasattr(prior, "cdf"):
            given, priors = named(prior, "prior")
            if len(priors) != len(shape) or (given and set(given) != set(names or ())):
                raise ValueError(f"prior must have one distribution for each of {names}")
            self._priors = [prior[name] for name in names or ()] if given else priors
            masses = [_masses(*pair) for pair in zip(self._priors, self.axes, strict=True)]
            return np.asarray(sum(np.ix_(*map(np.log, masses))))
        if callable(prior):
            widths = [np.diff(_edges(axis)) if len(axis) > 1 else np.ones(1) for axis in self.axes]
            log_mass = call(prior, names, np.ix_(*self.axes)) + sum(np.ix_(*map(np.log, widths)))
            if not np.isfinite(total := special.logsumexp(log_mass)):
                raise ValueError("prior must give a finite log density or -inf at every point")
            return log_mass - total
        weights = probabilities(np.ones(shape) if prior is None else prior, "prior")
        if weights.shape != shape:
            raise ValueError(f"prior must have the grid's shape {shape}; got {weights.shape}")
        return np.log(weights)

    @property
    def weights(self) -> Array:
        """The probability of each point, with one axis for each parameter."""
        return special.softmax(self._log_mass)

    def marginal(self, name: str | int) -> Any:
        """Return the SciPy distribution of one parameter: a histogram if its prior is a density."""
        index = self._likelihood.position(name)
        axis, weights = self.axes[index], _margin(self.weights, index)
        if self._priors and hasattr(self._priors[index], "logpdf"):
            return stats.rv_histogram((weights, _edges(axis)), density=False)
        return stats.rv_discrete(values=(axis, weights))

    def _observe(self, data: Any, **known: Any) -> tuple[Self, float]:
        values, known = present(data, known)
        if not len(values):
            return self, 0.0
        log_likelihood = self._likelihood.on_mesh(values, self.axes, known)
        joint = self._log_mass + np.where(self._log_mass > -np.inf, log_likelihood, 0)
        if not (joint < np.inf).all():
            index = np.argwhere(~(joint < np.inf))[0]
            point = [float(axis[i]) for axis, i in zip(self.axes, index, strict=True)]
            raise ValueError(f"log_likelihood is {joint[tuple(index)]} at the point {point}")
        total = special.logsumexp(joint)
        if total == -np.inf:
            return self, total
        posterior = self._with(_log_mass=joint - total)
        posterior._check_coverage()
        return posterior, total

    def _check_coverage(self) -> None:
        """Refuse a grid that stands for a distribution and misrepresents it."""
        weights, names = self.weights, self._likelihood.names or ("the parameter",)
        for index, prior in enumerate(self._priors):
            axis, margin = self.axes[index], _margin(weights, index)
            own = _masses(prior, axis)
            below = prior.cdf(axis[0]) - (0 if hasattr(prior, "logpdf") else own[0])
            for end, inner, outside in ((0, 1, below), (-1, -2, prior.sf(axis[-1]))):
                if not margin[end] or len(axis) < 3:
                    continue
                # The likelihood stays level past the end, or the posterior keeps falling.
                lost = margin[end] * outside / own[end]
                if 2 * margin[end] < margin[inner]:
                    lost = min(lost, 2 * margin[end] / (1 - 2 * margin[end] / margin[inner]))
                if lost > 0.01:
                    raise ValueError(
                        f"the grid cuts off the distribution of {names[index]} at {axis[end]:g}; "
                        "extend it, or use Quadrature"
                    )
        smooth = [i for i, prior in enumerate(self._priors) if hasattr(prior, "logpdf")]
        if smooth:
            places = np.array(np.nonzero(weights > 1e-15))
            spread = np.cov(places[smooth], aweights=weights[tuple(places)], ddof=0)
            # The sum over a normal peak is within 0.2% if its sd is at least 0.6 steps.
            if np.linalg.eigvalsh(np.atleast_2d(spread))[0] < 0.6**2:
                raise ValueError(
                    "the grid is too coarse for the posterior; refine it, or use Quadrature"
                )

    def _predictive(self, **known: Any) -> Predictive:
        self._check_coverage()
        places = np.nonzero(self._log_mass > -np.inf)
        points = np.array([axis[i] for axis, i in zip(self.axes, places, strict=True)])
        log_weights = special.log_softmax(self._log_mass[places])
        return Predictive(lambda y: self._likelihood.averaged(y, points, log_weights, known))

    def _mean(self) -> Any:
        self._check_coverage()
        weights = self.weights
        return np.squeeze([_margin(weights, i) @ axis for i, axis in enumerate(self.axes)])[()]

    def _distribution(self) -> Any:
        return self._likelihood.only(self.marginal)

    def __repr__(self) -> str:
        return f"Grid({' × '.join(str(len(axis)) for axis in self.axes)} points)"


def _edges(axis: Array) -> Array:
    return np.concatenate([axis[:1], (axis[1:] + axis[:-1]) / 2, axis[-1:]])


def _masses(prior: Any, axis: Array) -> Array:
    """Return the probability of each point's cell, finite even where the density is not."""
    if not hasattr(prior, "cdf"):
        raise ValueError(f"prior must hold frozen SciPy distributions; got {prior!r}")
    if not hasattr(prior, "logpdf"):
        return np.asarray(prior.pmf(axis))
    below, above = prior.cdf(_edges(axis)), prior.sf(_edges(axis))
    return np.maximum(np.where(below[1:] < 0.5, np.diff(below), -np.diff(above)), 0)


def _margin(weights: Array, index: int) -> Array:
    return weights.sum(axis=tuple(i for i in range(weights.ndim) if i != index))
