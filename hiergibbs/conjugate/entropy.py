"""The distribution of maximum entropy under constraints on its moments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special, stats

from hiergibbs.conjugate.density import Density, Interval
from hiergibbs.validation import Array, number, positive_number, real_array

TOLERANCE = 1e-8  # on each constraint, in standard deviations of its function
NO_SOLUTION = (
    "no distribution on this support has maximum entropy under these moments: they are "
    "impossible, at the edge of what is possible, or too few to confine an unbounded support"
)


def maximum_entropy(
    support: Any,
    moments: Mapping[Any, float] | None = None,
    *,
    mean: float | None = None,
    variance: float | None = None,
) -> Any:
    """Return the distribution of maximum entropy with the given expectations.

    It is p(x) ∝ exp(Σₖ ηₖ fₖ(x)), with η found so that each E fₖ(x) has its given value.

    Parameters
    ----------
    support : tuple, or array_like
        A tuple `(lower, upper)` is an interval, and may be infinite. A range, set, array or
        longer list holds the values of a discrete distribution.
    moments : dict, optional
        `{k: E xᵏ}` for powers k, and `{f: E f(x)}` for vectorised functions f.
    mean, variance : float, optional
        The variance needs the mean too.

    Returns
    -------
    SciPy distribution
        A continuous one on positive values can be given as `precision=`.

    Examples
    --------
    >>> hg.maximum_entropy(range(1, 7), mean=4.5).pmf([1, 6]).round(3)  # a loaded die
    array([0.054, 0.347])
    """
    constraints, centre, scale = _constraints(dict(moments or {}), mean, variance)
    is_pair = isinstance(support, tuple | list) and len(support) == 2
    if is_pair and isinstance(support, list) and np.isfinite(support).all():
        raise ValueError(
            f"support={support} is ambiguous: give a tuple for an interval, or a set for two values"
        )
    if is_pair:
        return _continuous(Interval.of(support), constraints, centre, scale)
    values = real_array(list(support) if isinstance(support, set) else support, "support")
    if values.ndim != 1 or not values.size:
        raise ValueError(f"support must be (lower, upper) or a vector of values; got {support!r}")
    values = np.unique(values)
    features = constraints.features(values)
    if not np.isfinite(features).all():
        raise ValueError("the functions in moments must be finite on the support")
    multipliers, is_met = _solve(features, np.zeros(len(values)), constraints.multipliers)
    if not is_met:
        raise ValueError(NO_SOLUTION)
    return stats.rv_discrete(values=(values, special.softmax(features @ multipliers)))


@dataclass(frozen=True)
class _Power:
    order: float
    about: float = 0.0

    def __call__(self, x: Array) -> Array:
        return (x - self.about) ** self.order


@dataclass(frozen=True, eq=False)
class _Exponent:
    """The function Σₖ ηₖ (fₖ(x) - targetₖ)."""

    functions: tuple[Callable[[Array], Array], ...]
    targets: Array
    multipliers: Array

    def features(self, x: Array) -> Array:
        values = np.empty((*np.shape(x), len(self.functions)))
        with np.errstate(all="ignore"):
            for k, function in enumerate(self.functions):
                values[..., k] = function(x)
        return values - self.targets

    def __call__(self, x: Array) -> Array:
        used = self.multipliers != 0
        with np.errstate(all="ignore"):
            total = self.features(x)[..., used] @ self.multipliers[used]
        # Where powers overflow with opposite signs, the confining one is the larger.
        return np.where(np.isnan(total), -np.inf, total)


def _constraints(
    moments: dict[Any, float], mean: float | None, variance: float | None
) -> tuple[_Exponent, float | None, float | None]:
    """Return the constraints, with the mean and standard deviation if they are among them."""
    if mean is None and 1 in moments:
        mean = moments.pop(1)
    pairs: list[tuple[Any, float]] = []
    if mean is not None:
        mean = number(mean, "mean")
        pairs.append((_Power(1), mean))
        if variance is None and 2 in moments:
            variance = number(moments.pop(2), "moments[2]") - mean**2
    if variance is not None:
        if mean is None:
            raise ValueError("variance needs mean too")
        variance = positive_number(variance, "variance")
        pairs.append((_Power(2, mean), variance))
    for key, value in moments.items():
        function = key if callable(key) else _Power(number(key, "a power in moments"))
        pairs.append((function, number(value, "a value in moments")))
    targets = np.array([value for _, value in pairs])
    exponent = _Exponent(tuple(function for function, _ in pairs), targets, np.zeros(len(pairs)))
    return exponent, mean, None if variance is None else variance**0.5


def _solve(features: Array, log_weights: Array, start: Array) -> tuple[Array, bool]:
    """Minimise the convex dual log Σ w exp(features · η) by Newton's method, free of units."""

    def dual(multipliers: Array) -> float:
        exponent = features @ multipliers + log_weights
        return exponent.max() + np.log(np.exp(exponent - exponent.max()).sum())

    multipliers = min((start, np.zeros_like(start)), key=dual)
    for _ in range(200):
        weights = special.softmax(features @ multipliers + log_weights)
        gradient = weights @ features
        centred = np.sqrt(weights)[:, None] * (features - gradient)
        spread = np.linalg.norm(centred, axis=0)
        if (np.abs(gradient) <= TOLERANCE / 100 * spread).all():
            break
        spread[spread == 0] = 1
        inverse = np.linalg.pinv(centred / spread, rcond=1e-12)
        step = -(inverse @ (inverse.T @ (gradient / spread))) / spread
        before = dual(multipliers)
        trials = (multipliers + step / 2**halvings for halvings in range(60))
        better = next((trial for trial in trials if dual(trial) <= before + 1e-13), None)
        # A dual far below every log weight proves that the constraints cannot be met.
        if better is None or before < log_weights.min() - 1:
            break
        multipliers = better
    is_met = bool((np.abs(gradient) <= TOLERANCE * spread).all())
    # A multiplier that is zero but for rounding would still decide the far tails.
    return np.where(np.abs(multipliers) * spread < TOLERANCE / 10, 0, multipliers), is_met


def _locate(interval: Interval, exponent: _Exponent, mean: float | None) -> tuple[float, float]:
    """Guess a centre and a scale from where each function crosses its expectation."""
    ladder = np.geomspace(1e-100, 1e100, 8001)
    origins = [end for end in (interval.lower, interval.upper, mean, 0.0) if end is not None]
    x = np.unique(np.add.outer(origins, np.concatenate([-ladder, ladder])))
    x = x[(interval.lower < x) & (x < interval.upper)]
    signs = np.sign(exponent.features(x))
    crossings = x[1:][(np.abs(np.diff(signs, axis=0)) > 0).any(axis=1)]
    if not crossings.size:
        if exponent.functions or np.isinf(interval.upper - interval.lower):
            raise ValueError(NO_SOLUTION)
        return (interval.lower + interval.upper) / 2, interval.upper - interval.lower
    centre = float(np.median(crossings)) if mean is None else mean
    room = min(centre - interval.lower, interval.upper - centre)
    scale = max(np.abs(crossings - centre).max(), room if np.isfinite(room) else 0)
    return centre, min(scale, np.abs(crossings).max()) or scale


def _continuous(
    interval: Interval, exponent: _Exponent, centre: float | None, scale: float | None
) -> Density:
    """Solve on wider and wider windows, until the solution needs no window."""
    if centre is not None and not interval.lower < centre < interval.upper:
        raise ValueError(f"mean must lie inside the support; got {centre}")
    if centre is None or scale is None:
        centre, scale = _locate(interval, exponent, centre)
    interval = replace(interval, centre=centre, scale=scale)
    near = centre + scale * np.sinh(np.arange(-12, 12.1, 0.25))
    near = interval.to_line(near[(interval.lower < near) & (near < interval.upper)])
    middle = interval.to_line(np.array(centre))
    far = middle + np.sinh(np.arange(-7.5, 7.6, 0.125))
    cells = np.unique(np.clip(np.concatenate([near, far, interval.limits]), *interval.limits))
    for width in (4, 8, 16, 64, 1e3, 1e6, 1e12, 1e24, 1e48):
        ends = np.clip(centre + scale * width * np.array([-1, 1]), interval.lower, interval.upper)
        # Finite bounds are approached gradually too, since a function may be infinite there.
        window = np.clip(interval.to_line(ends), *middle + 3 * np.log(width) * np.array([-1, 1]))
        edges = np.unique(np.clip(cells, *window))
        for _ in range(12):
            x, log_weights = interval.rule(edges[:-1], edges[1:])
            features = exponent.features(x.ravel())
            usable = (np.abs(features) < 1e150).all(axis=1)
            multipliers, is_met = _solve(
                features[usable], log_weights.ravel()[usable], exponent.multipliers
            )
            if not is_met:
                break
            exponent, count = replace(exponent, multipliers=multipliers), len(edges)
            edges = interval.refine(exponent, edges)
            if len(edges) == count:
                break
        if is_met and (found := _unwindowed(exponent, interval, np.union1d(cells, edges))):
            return found
    raise ValueError(NO_SOLUTION)


def _unwindowed(exponent: _Exponent, interval: Interval, edges: Array) -> Density | None:
    """Return the distribution on the whole interval, if it still meets the constraints."""
    x, log_weights = interval.rule(edges[:-1], edges[1:])
    with np.errstate(all="ignore"):
        weights = special.softmax(exponent(x) + log_weights)
        features, weights = exponent.features(x[weights != 0]), weights[weights != 0]
        error, size = weights @ features, weights @ np.abs(features)
    if not (np.isfinite(weights).all() and (np.abs(error) <= 10 * TOLERANCE * size).all()):
        return None
    density = Density(exponent, interval, edges)
    return density if density.is_proper else None
