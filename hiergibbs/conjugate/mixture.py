"""Finite mixtures of families, and a Beta mixture fitted to a histogram."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import optimize, special
from scipy.optimize import elementwise

from hiergibbs.conjugate.counts import Beta
from hiergibbs.conjugate.family import Family, probabilities, vector
from hiergibbs.errors import ImproperPosteriorError
from hiergibbs.validation import Array, real_array, whole_number


class Mixture(Family):
    """A weighted sum of proper priors, which may be of different families.

    Each component is updated, and its weight becomes ∝ weight × evidence.

    Parameters
    ----------
    components : sequence of Family
    weights : array_like, optional
        Nonnegative, and scaled to sum to one; equal by default.

    Examples
    --------
    >>> either = hg.conjugate.Mixture([hg.conjugate.Beta(1, 3), hg.conjugate.Beta(3, 1)])
    >>> either.update(1).weights.round(2)
    array([0.25, 0.75])
    """

    _shown = ("components", "weights")

    def __init__(self, components: Sequence[Family], weights: Any = None):
        self.components = tuple(components)
        if not self.components or not all(isinstance(c, Family) for c in self.components):
            raise ValueError("components must be one or more families of hiergibbs.conjugate")
        for component in self.components:
            if not component.is_proper:
                raise ImproperPosteriorError(
                    f"{component!r} is improper, so its weight in a mixture would be arbitrary"
                )
        weights = vector(1.0 if weights is None else weights, "weights", len(self.components))
        # In logarithms, so that later data can bring back a component whose weight underflows.
        with np.errstate(divide="ignore"):
            self._log_weights = np.log(probabilities(weights, "weights"))

    @property
    def weights(self) -> Array:
        """The probability of each component."""
        return np.exp(self._log_weights)

    def _observe(self, data: Any, **known: Any) -> tuple[Self, float]:
        parts = [c._observe(data, **c._settings(c._observe, known)) for c in self.components]
        joint = self._log_weights + [log_evidence for _, log_evidence in parts]
        total = special.logsumexp(joint)
        if total == -np.inf:
            return self, total
        if not np.isfinite(total):
            raise ValueError("the data have no density under the components of the mixture")
        return self._with(components=tuple(c for c, _ in parts), _log_weights=joint - total), total

    def _predictive(self, **known: Any) -> "MixedDistribution":
        return MixedDistribution([c.predictive(**known) for c in self.components], self.weights)

    def _mean(self) -> Any:
        return sum(w * c.mean() for w, c in zip(self.weights, self.components, strict=True) if w)

    def _distribution(self) -> "MixedDistribution":
        return MixedDistribution([c.distribution for c in self.components], self.weights)


class MixedDistribution:
    """A mixture of frozen SciPy distributions, with the methods that they all have.

    `scipy.stats.Mixture` takes neither discrete nor multivariate components.
    """

    def __init__(self, components: Sequence[Any], weights: Array):
        self.components = [c for c, weight in zip(components, weights, strict=True) if weight]
        self.weights = weights[weights > 0]

    def _each(self, method: str, *args: Any) -> Array:
        # SciPy's multivariate normal holds its mean as an attribute.
        found = [getattr(c, method) for c in self.components]
        return np.stack([f(*args) if callable(f) else f for f in found], axis=-1)

    def logpdf(self, *x: Any) -> Any:
        """Return the log density, or the log probability of discrete values."""
        parts = [(getattr(c, "logpdf", None) or c.logpmf)(*x) for c in self.components]
        return special.logsumexp(np.stack(parts, axis=-1), b=self.weights, axis=-1)

    def pdf(self, *x: Any) -> Any:
        """Return the density, or the probability of discrete values."""
        return np.exp(self.logpdf(*x))

    logpmf, pmf = logpdf, pdf

    def cdf(self, x: Any) -> Any:
        """Return the probability of at most x."""
        return self._each("cdf", x) @ self.weights

    def sf(self, x: Any) -> Any:
        """Return the probability of more than x."""
        return self._each("sf", x) @ self.weights

    def ppf(self, q: Any) -> Any:
        """Return the quantiles, which lie between those of the components."""
        return self._invert(self._each("ppf", q), lambda x, q: self.cdf(x) - q, q)

    def isf(self, q: Any) -> Any:
        """Return the values exceeded with probability q."""
        return self._invert(self._each("isf", q), lambda x, q: q - self.sf(x), q)

    @staticmethod
    def _invert(quantiles: Array, excess: Any, q: Any) -> Any:
        low, high = quantiles.min(axis=-1), quantiles.max(axis=-1)
        with np.errstate(invalid="ignore"):
            found = elementwise.find_root(excess, (low, high), args=(q,))
        # At a jump the quantile is the upper end of the bracket, less its rounding.
        x = np.where(found.f_x >= 0, found.x, found.bracket[1])
        near = np.abs(x - np.round(x)) <= 1e-14 * np.abs(x) + 1e-300
        x = np.where(found.success, np.where(near, np.round(x), x), high)
        return np.where(excess(low, np.asarray(q)) >= 0, low, x)[()]

    def interval(self, confidence: float) -> tuple[Any, Any]:
        """Return the central interval with this probability."""
        return self.ppf((1 - confidence) / 2), self.ppf((1 + confidence) / 2)

    def support(self) -> tuple[float, float]:
        """Return the ends of the support."""
        ends = self._each("support")
        return ends.min(), ends.max()

    def mean(self) -> Any:
        """Return the mean."""
        return self._each("mean") @ self.weights

    def var(self) -> Any:
        """Return the variance."""
        spread = (self._each("mean") - self.mean()[..., None]) ** 2
        return (self._each("var") + spread) @ self.weights

    def std(self) -> Any:
        """Return the standard deviation."""
        return np.sqrt(self.var())

    def rvs(self, size: Any = (), random_state: Any = None) -> Any:
        """Return random draws."""
        rng = np.random.default_rng(random_state)
        chosen = rng.choice(len(self.weights), size=size, p=self.weights)
        # SciPy's multivariate distributions drop the leading axis of a single draw.
        count = max(np.size(chosen), 2)
        draws = [c.rvs(size=count, random_state=rng) for c in self.components]
        pool = np.stack([np.stack(d, axis=-1) if isinstance(d, tuple) else d for d in draws])
        return pool[chosen, np.arange(np.size(chosen)).reshape(np.shape(chosen))]


def beta_mixture(counts: Any, edges: Any = None, components: int = 3, **known: Any) -> Mixture:
    """Fit a mixture of Beta priors to a histogram of a probability.

    It maximises Σᵢ countsᵢ · log P(bin i), from several fixed starts.

    Parameters
    ----------
    counts : array_like
        The count or mass in each bin, as from `numpy.histogram`.
    edges : array_like, optional
        Increasing, within [0, 1]; equal bins on [0, 1] by default.
    components : int
    **known
        The `likelihood` and `trials` of each `Beta`.

    Examples
    --------
    >>> prior = hg.conjugate.beta_mixture([5, 30, 10, 2, 8, 20, 4], components=2)
    """
    mass = probabilities(counts, "counts").ravel()
    edges = real_array(np.linspace(0, 1, mass.size + 1) if edges is None else edges, "edges")
    widths = np.diff(edges.ravel())
    if edges.shape != (mass.size + 1,) or (widths <= 0).any() or edges[0] < 0 or edges[-1] > 1:
        raise ValueError(f"edges must be {mass.size + 1} increasing numbers within [0, 1]")
    size = whole_number(components, "components")
    centres = edges[:-1] + widths / 2

    def unpack(point: Array) -> tuple[Array, Array, Array]:
        logit, log_total, log_weights = point.reshape(3, size)
        total = np.exp(log_total)
        return total * special.expit(logit), total * special.expit(-logit), log_weights

    def loss(point: Array) -> float:
        a, b, log_weights = unpack(point)
        bins = np.diff(special.betainc(a[:, None], b[:, None], edges))
        return -mass @ np.log(np.maximum(special.softmax(log_weights) @ bins, 0) + 1e-14)

    def start(groups: Array) -> Array:
        groups = (groups + 1e-3 / size) * mass
        weights = groups.sum(axis=1)
        mean = groups @ centres / weights
        variance = (groups * ((centres - mean[:, None]) ** 2 + widths**2 / 12)).sum(
            axis=1
        ) / weights
        total = mean * (1 - mean) / variance - 1
        return np.concatenate([special.logit(mean), np.log(total), np.log(weights)])

    # Groups of equal mass find the large modes, groups of equal occupied width the small ones.
    fits = []
    # A component much narrower than a bin is more than the histogram can tell.
    bounds = np.repeat([(-30, 30), (-5, np.log(3 / widths.min() ** 2)), (-30, 30)], size, axis=0)
    for power in (1, 0.5, 0.1):
        share = mass**power / np.sum(mass**power)
        group = np.minimum((np.cumsum(share) - share / 2) * size, size - 1).astype(int)
        first = np.clip(start(group == np.arange(size)[:, None]), *bounds.T)
        fits.append(optimize.minimize(loss, first, bounds=bounds, tol=1e-11))
    a, b, log_weights = unpack(min(fits, key=lambda fit: fit.fun).x)
    order = np.argsort(a / (a + b))
    return Mixture([Beta(a[i], b[i], **known) for i in order], special.softmax(log_weights)[order])
