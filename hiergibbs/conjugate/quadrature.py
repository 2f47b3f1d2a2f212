"""Any likelihood with a few continuous parameters, by adaptive quadrature."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import interpolate, special, stats

from hiergibbs.conjugate import lattice
from hiergibbs.conjugate.family import Family
from hiergibbs.conjugate.likelihood import Likelihood, Predictive, named, present
from hiergibbs.errors import ConditioningError, UnsupportedModelError
from hiergibbs.validation import Array

MAX_PARAMETERS = 4
# Normal scores past this have tail probabilities that underflow.
REACH = 37.0


class Quadrature(Family):
    """Up to four continuous parameters, integrated on nodes that follow the posterior.

    Each update finds the posterior's modes from a scan of the prior, and refines the nodes around
    them until the log evidence settles, or raises `ConditioningError`.

    Parameters
    ----------
    log_likelihood : callable
        As for `Grid`. Where it is NaN the likelihood is taken as zero.
    prior : SciPy distribution, or dict of them
        Of one parameter, passed by position, or of each named one; they are independent.

    Examples
    --------
    >>> from scipy import stats
    >>> centre = hg.conjugate.Quadrature(stats.cauchy.logpdf, stats.norm(0, 10))
    >>> print(f"{centre.update([4.1, 5.3, 4.8, 19.0]).mean():.1f}")
    4.8
    """

    def __init__(self, log_likelihood: Callable[..., Any], prior: Any):
        names, self._priors = named(prior, "prior")
        self._likelihood = Likelihood(log_likelihood, names)
        size = len(self._priors)
        if size > MAX_PARAMETERS:
            raise UnsupportedModelError(
                f"quadrature in {size} dimensions is out of reach (the limit is {MAX_PARAMETERS}); "
                "integrate some parameters out in closed form, or use a sampler"
            )
        for one in self._priors:
            if not all(hasattr(one, method) for method in ("logpdf", "ppf", "isf")):
                raise ValueError(f"prior must hold continuous SciPy distributions; got {one!r}")
        self._batches: tuple[tuple[Array, dict[str, Any]], ...] = ()
        self._modes = [lattice.Peak(np.zeros(size), np.eye(size))]
        self._rules: tuple[list[lattice.Lattice], list[lattice.Lattice]] | None = None
        self._log_total = 0.0

    def _parameter(self, index: int, scores: Array) -> Array:
        """Map standard normal scores to one parameter, through the nearer tail of its prior."""
        prior, tail, lower = self._priors[index], special.ndtr(-np.abs(scores)), scores < 0
        values = np.empty_like(scores)
        with np.errstate(all="ignore"):
            for side, quantile in ((lower, prior.ppf), (~lower, prior.isf)):
                if side.any():
                    values[side] = quantile(tail[side])
        return values

    def _parameters(self, scores: Array) -> Array:
        return np.array([self._parameter(*pair) for pair in enumerate(scores)])

    def _log_density(self, scores: Array) -> Array:
        result = np.full(scores.shape[1], -np.inf)
        inside = (np.abs(scores) < REACH).all(axis=0)
        scores = scores[:, inside]
        total = -0.5 * (scores**2 + np.log(2 * np.pi)).sum(axis=0)
        points = self._parameters(scores)
        for data, known in self._batches:
            with np.errstate(invalid="ignore"):
                total += self._likelihood.at_points(data, points, known)
        result[inside] = np.where((total < np.inf) & np.isfinite(points).all(0), total, -np.inf)
        return result

    def _observe(self, data: Any, **known: Any) -> tuple[Self, float]:
        batch = present(data, known)
        if not len(batch[0]):
            return self, 0.0
        after = self._with(_batches=(*self._batches, batch))
        after._modes = lattice.find_modes(after._log_density, len(self._priors))
        after._rules = lattice.integrate(after._log_density, after._modes)
        after._log_total = lattice.log_total(after._rules[0])
        after._check_reach()
        return after, after._log_total - self._log_total

    def _check_reach(self) -> None:
        """Refuse a posterior that presses against the last quantile a prior can compute."""
        for mode in self._modes:
            beyond = mode.centre + 6 * np.sign(mode.centre) * np.linalg.norm(mode.root, axis=1)
            usable = np.isfinite(self._parameters(beyond[:, None])[:, 0]) & (np.abs(beyond) < REACH)
            if not (usable | (np.abs(mode.centre) < 5)).all():
                raise ConditioningError(
                    "the data lie too far in the tail of the prior to integrate; "
                    "check the prior's location and units"
                )

    def _nodes(self, level: int = 0) -> tuple[Array, Array]:
        """Return points and log weights: of the final rule, or at level 1 of the one before."""
        rule = (self._rules or lattice.integrate(self._log_density, self._modes))[level]
        log_weights = special.log_softmax(np.concatenate([part.log_mass.ravel() for part in rule]))
        kept = log_weights > -2 * lattice.NEGLIGIBLE
        nodes = np.hstack([part.nodes for part in rule])
        return self._parameters(nodes[:, kept]), log_weights[kept]

    def _predictive(self, **known: Any) -> Predictive:
        rules = [self._nodes(level) for level in (0, 1)]

        def log_density(y: Array) -> Array:
            fine, coarse = (self._likelihood.averaged(y, *rule, known) for rule in rules)
            # A value that says much about the parameters needs nodes of its own.
            for i in np.flatnonzero(~np.isclose(fine, coarse, rtol=0, atol=1e-3)):
                own = {
                    name: np.asarray(value)[i : i + 1]
                    if np.shape(value)[:1] == (len(y),)
                    else value
                    for name, value in known.items()
                }
                fine[i] = self.log_evidence(y[i : i + 1], **own)
            return fine

        return Predictive(log_density)

    def _mean(self) -> Any:
        if not self._batches:
            return np.squeeze([prior.mean() for prior in self._priors])[()]
        points, log_weights = self._nodes()
        return np.squeeze(points @ np.exp(log_weights))[()]

    def marginal(self, name: str | int) -> Any:
        """Return the SciPy distribution of one parameter, as a fine histogram."""
        index = self._likelihood.position(name)
        if not self._batches:
            return self._priors[index]
        # With this parameter first, each slice of a lattice holds one value of it.
        order = np.roll(np.arange(len(self._priors)), -index)
        rule, _ = lattice.integrate(
            lambda scores: self._log_density(scores[np.argsort(order)]),
            [lattice.reordered(mode, order) for mode in self._modes],
        )
        tables = []
        for part in rule:
            mass = (
                np.exp(part.log_mass - self._log_total).reshape(len(part.axes[0]), -1).sum(axis=1)
            )
            u = np.linspace(part.axes[0][0], part.axes[0][-1], max(2048, len(mass)))
            curve = interpolate.CubicSpline(part.axes[0], mass).antiderivative()(u)
            scores = part.mode.centre[0] + part.mode.root[0, 0] * np.sinh(u)
            tables.append((scores, np.maximum.accumulate(curve)))
        scores = np.unique(np.concatenate([scores for scores, _ in tables]))
        below = np.sum([np.interp(scores, *table) for table in tables], axis=0) / sum(
            curve[-1] for _, curve in tables
        )
        kept = (np.append(below[1:], 1) > 1e-10) & (np.insert(below[:-1], 0, 0) < 1 - 1e-10)
        edges, first = np.unique(self._parameter(index, scores[kept]), return_index=True)
        return stats.rv_histogram((np.diff(below[kept][first]), edges), density=False)

    def _distribution(self) -> Any:
        return self._likelihood.only(self.marginal)

    def __repr__(self) -> str:
        return f"Quadrature({len(self._priors)} parameters, {len(self._batches)} updates)"
