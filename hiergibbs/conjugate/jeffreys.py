"""The Jeffreys prior, from a likelihood's Fisher information."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from scipy import interpolate, special

from hiergibbs.conjugate.density import Density, Interval
from hiergibbs.conjugate.fisher import fisher_information, is_valid
from hiergibbs.conjugate.likelihood import call, named
from hiergibbs.errors import ImproperPosteriorError
from hiergibbs.validation import Array


def jeffreys_prior(
    likelihood: Callable[..., Any] | None = None,
    support: Any = (-np.inf, np.inf),
    *,
    information: Callable[..., Any] | None = None,
) -> Any:
    """Return the Jeffreys prior p(θ) ∝ √det I(θ), with I = E[∇log p(y | θ) ∇log p(y | θ)ᵀ].

    For one parameter it is also the reference prior.

    Parameters
    ----------
    likelihood : callable
        Maps the parameters to the frozen SciPy distribution of the data, such as
        `lambda sd: stats.norm(0, sd)`. The parameters are columns, which broadcast against a
        vector of independent data: `lambda a, b: stats.norm(a + b * t, 1)`.
    support : (lower, upper), or dict of them
        Of one parameter, passed by position, or of each named one.
    information : callable, optional
        Instead of `likelihood`: maps numbers θ to the Fisher information, a number or a matrix.

    Returns
    -------
    distribution
        For one parameter with finite mass, a SciPy distribution, which can be given as
        `precision=`. Otherwise an object with `logpdf` and `pdf` up to a constant factor.

    Examples
    --------
    >>> from scipy.stats import bernoulli
    >>> print(hg.jeffreys_prior(bernoulli, (0, 1)).cdf(0.25).round(3))  # Beta(½, ½)
    0.333
    """
    if (likelihood is None) == (information is None):
        raise ValueError("give exactly one of likelihood and information")
    if not callable(function := likelihood or information):
        raise ValueError(f"likelihood or information must be a function; got {function!r}")
    names, bounds = named(support, "support")
    intervals = [Interval.of(pair) for pair in bounds]
    exact = _Exact(function, likelihood is None, names)
    if len(intervals) > 1:
        return Unnormalised(exact, names, intervals)
    interval = intervals[0]
    if likelihood is not None:
        # Far out on an infinite support, a valid likelihood may overflow.
        reach = 20 if np.isfinite(interval.upper - interval.lower) else 4
        x = interval.from_line(np.linspace(-reach, reach, 8))[0][:, None]
        if not is_valid(call(likelihood, names, [x])):
            raise ValueError(f"the likelihood is not defined on all of support={bounds[0]}")
    curve = _tabulate(exact, interval)
    knots = curve.spline.x
    edges = np.concatenate([knots, np.sinh(np.arange(-7.5, 7.6, 0.25)), interval.limits])
    density = Density(curve, interval, np.unique(np.clip(edges, *interval.limits)))
    # The power law past the knots is sound only next to a bound, or towards zero or infinity.
    ends, limits = interval.from_line(knots[[0, -1]])[0], np.array(density.support())
    falls_short = (limits != 0) & (np.abs(ends - limits) > 1e-3 * np.abs(limits))
    if falls_short.any() or (density.is_proper and np.ptp(density.cdf(ends)) < 0.999):
        raise ValueError(_irregular(f"outside ({ends[0]:g}, {ends[1]:g})"))
    return density if density.is_proper else Unnormalised(curve, names, intervals)


@dataclass(frozen=True, eq=False)
class _Exact:
    """½ log det I at vectors of the parameters, NaN where it cannot be computed."""

    function: Callable[..., Any]
    gives_information: bool
    names: tuple[str, ...] | None

    def __call__(self, *values: Array) -> Array:
        points = np.array(values)
        size = len(points)
        if self.gives_information:
            each = [call(self.function, self.names, point) for point in points.T]
            matrices = np.reshape(np.asarray(each, dtype=float), (-1, size, size))
        else:
            matrices = fisher_information(lambda at: call(self.function, self.names, at), points)
        with np.errstate(all="ignore"):
            sign, log_determinant = np.linalg.slogdet(matrices)
            # Parameters that the data cannot tell apart leave only rounding in the determinant.
            log_diagonal = np.log(np.diagonal(matrices, axis1=1, axis2=2)).sum(axis=1)
            singular = (sign <= 0) | (log_determinant - log_diagonal < -32)
        value = np.where(singular, -np.inf, log_determinant / 2)
        return np.where(np.isfinite(matrices).all(axis=(1, 2)), value, np.nan)


@dataclass(frozen=True, eq=False, repr=False)
class Unnormalised:
    """A Jeffreys prior that is improper or has several parameters."""

    log_density: Callable[..., Array]
    names: tuple[str, ...] | None
    intervals: Sequence[Interval]
    is_proper = False

    def logpdf(self, *values: Any, **by_name: Any) -> Any:
        """Return ½ log det I(θ); the parameters go by position or by name, and broadcast."""
        rest = (self.names or ())[len(values) :]
        if set(by_name) != set(rest) or len(values) + len(rest) != len(self.intervals):
            raise ValueError(f"give one value for each of {self.names or 'the one parameter'}")
        points = np.array(np.broadcast_arrays(*values, *(by_name[n] for n in rest)), dtype=float)
        inside = np.all(
            [(i.lower <= x) & (x <= i.upper) for i, x in zip(self.intervals, points, strict=True)],
            axis=0,
        )
        result = np.full(points.shape[1:], -np.inf)
        if inside.any():
            result[inside] = self.log_density(*points[:, inside])
        if np.isnan(result).any():
            raise ValueError(_irregular(f"at {points[:, np.isnan(result)][:, 0].tolist()}"))
        return result[()]

    def pdf(self, *values: Any, **by_name: Any) -> Any:
        """Return √det I(θ)."""
        return np.exp(self.logpdf(*values, **by_name))

    __call__ = logpdf  # so that it can be the prior of a `Grid`

    def support(self) -> Any:
        """Return the bounds of the parameter, or of each."""
        bounds = [(interval.lower, interval.upper) for interval in self.intervals]
        return bounds[0] if len(bounds) == 1 else bounds

    def ppf(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse, since there is no one normalised distribution."""
        if len(self.intervals) > 1:
            raise ValueError("a Jeffreys prior of several parameters has only logpdf and pdf")
        raise ImproperPosteriorError(
            f"this Jeffreys prior is improper on {self.support()}; give it a narrower support"
        )

    isf = rvs = ppf

    def __repr__(self) -> str:
        return f"jeffreys_prior(support={self.support()})"


@dataclass(frozen=True, eq=False)
class _Curve:
    """A log density interpolated in u, and continued as a power law past its knots."""

    interval: Interval
    spline: interpolate.CubicSpline
    slopes: Array

    def __call__(self, x: Array) -> Array:
        u = np.clip(self.interval.to_line(x), *self.interval.limits)
        inside = np.clip(u, *self.spline.x[[0, -1]])
        return self.spline(inside) + (u - inside) * np.where(u < inside, *self.slopes)


def _tabulate(log_density: _Exact, interval: Interval) -> _Curve:
    """Interpolate the prior, so that it is quick in a sampler and pickles without its function."""

    def evaluate(u: Array) -> tuple[Array, Array]:
        x = interval.from_line(u)[0]
        values = log_density(x)
        known = np.isfinite(values)
        return interval.to_line(x)[known], values[known]

    # Short of a bound other than zero, x has too few digits left to show a power law.
    low, high = interval.limits
    low, high = (low + 12 if low > -300 else -70), (high - 12 if high < 300 else 70)
    scan, step = np.linspace(min(low, high - 8), max(high, low + 8), 71, retstep=True)
    u, values = evaluate(scan)
    if len(u):
        # The scan is coarse, so look for the true ends of what can be computed.
        beyond = step * np.arange(1, 16) / 16
        u, values = evaluate(
            np.unique(np.clip([*u[0] - beyond, *u, *u[-1] + beyond], *scan[[0, -1]]))
        )
        u, first = np.unique(u, return_index=True)
        values = values[first]
    if len(u) < 4:
        raise ValueError(_irregular("on the support, or is zero"))
    fresh = np.ones(len(u), dtype=bool)
    for _ in range(16):
        spline = interpolate.CubicSpline(u, values)
        # Off the centre, which on a symmetric support may be a zero of the information.
        middle, exact = evaluate((u[:-1] + 0.49 * np.diff(u))[fresh[:-1] | fresh[1:]])
        # Narrow cells are cut further only where there is mass, since rounding also looks rough.
        log_mass = np.concatenate([values, exact]) + interval.from_line(np.append(u, middle))[1]
        width = np.diff(u)[np.clip(np.searchsorted(u, middle) - 1, 0, len(u) - 2)]
        share = np.where(width > 1 / 32, 1, special.softmax(log_mass)[len(u) :] * 100)
        rough = np.abs(spline(middle) - exact) * np.minimum(share, 1) > 1e-6
        fresh = np.append(np.zeros(len(u), dtype=bool), rough)
        u, order = np.unique(np.append(u, middle), return_index=True)
        values, fresh = np.append(values, exact)[order], fresh[order]
        if not rough.any() or len(u) > 3000:
            break
    spline, ends = interpolate.CubicSpline(u, values), u[[0, -1]]
    inward = np.array([1, -1]) * min(2, np.ptp(u))
    return _Curve(interval, spline, (spline(ends + inward) - spline(ends)) / inward)


def _irregular(where: str) -> str:
    return (
        f"the Fisher information cannot be computed {where}: the likelihood must be valid and "
        "smooth there, and the range of the data must not depend on the parameters"
    )
