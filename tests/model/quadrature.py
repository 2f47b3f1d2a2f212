"""Brute-force posteriors over a parameter and several precisions; no code of the package."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import linalg, stats

from tests.exact import assert_matches


def data_term(A, y):
    """Rows of independent errors; NaN is missing."""
    seen = ~np.isnan(np.ravel(y))
    return A[seen], np.ravel(y)[seen], 0.0


def prior_term(L, before=0, after=0, mean=0.0):
    """A structure on some of the unknowns, with `before` and `after` others around them."""
    values, vectors = linalg.eigh(L)
    kept = values > 1e-12 * values[-1]
    rows = (vectors[:, kept] * np.sqrt(values[kept])).T
    target = rows @ np.broadcast_to(mean, len(L))
    return np.pad(rows, [(0, 0), (before, after)]), target, np.log(values[kept]).sum()


def gamma_nodes(shape, rate, count=15):
    """Precisions, evenly spaced in the logarithm, with the log of their Gamma prior mass."""
    prior = stats.loggamma(shape, loc=-np.log(rate))
    logs = np.linspace(*prior.ppf([1e-7, 1 - 1e-7]), count)
    return list(zip(np.exp(logs), prior.logpdf(logs), strict=True))


def legendre_nodes(prior, count=16):
    """Values of a parameter across the support of a SciPy distribution, with their log mass."""
    points, weights = np.polynomial.legendre.leggauss(count)
    low, high = prior.ppf([1e-9, 1 - 1e-9])
    values = low + (high - low) * (points + 1) / 2
    return list(zip(values, prior.logpdf(values) + np.log(weights), strict=True))


@dataclass
class Quadrature:
    weights: np.ndarray
    parameter: np.ndarray
    precisions: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    def moments(self, values, variances=0.0):
        mean = self.weights @ values
        return mean, np.sqrt(self.weights @ ((values - mean) ** 2 + variances))

    def check(self, result, fields, precisions, parameter=None):
        """`fields` name consecutive pieces of the reported unknowns; None skips a precision."""
        posterior = result["posterior"]
        draws = [posterior[name].values for name in fields]
        flat = np.concatenate([d.reshape(*d.shape[:2], -1) for d in draws], axis=2)
        assert_matches(flat, *self.moments(self.means, self.variances))
        for name, values in zip(precisions, self.precisions.T, strict=True):
            if name:
                draws = posterior[f"{name}_precision"].values
                assert_matches(np.log(draws), *self.moments(np.log(values)))
        if parameter:
            assert_matches(posterior[parameter].values, *self.moments(self.parameter))


def quadrature(terms_at, precision_nodes, parameter_nodes=((0.0, 0.0),), report=None):
    """`terms_at(parameter)` gives one term per precision; `report` maps the unknowns."""
    grid = np.array(list(product(*precision_nodes)))
    precisions, log_prior = grid[:, :, 0], grid[:, :, 1].sum(axis=1)
    levels, means, variances = [], [], []
    for value, log_mass in parameter_nodes:
        terms = terms_at(value)
        Q = np.tensordot(precisions, [B.T @ B for B, _, _ in terms], 1)
        covariance = np.linalg.inv(Q)
        z = np.einsum("kij,kj->ki", covariance, precisions @ [B.T @ t for B, t, _ in terms])
        level = log_mass + log_prior - np.linalg.slogdet(Q)[1] / 2
        for precision, (B, target, log_determinant) in zip(precisions.T, terms, strict=True):
            energy = np.square(z @ B.T - target).sum(axis=1)
            level += (len(B) * np.log(precision) + log_determinant - precision * energy) / 2
        G = np.eye(z.shape[1]) if report is None else report
        levels.append(level)
        means.append(z @ G.T)
        variances.append(((G @ covariance) * G).sum(axis=2))
    weights = np.exp(np.concatenate(levels) - np.max(levels))
    return Quadrature(
        weights / weights.sum(),
        np.repeat([value for value, _ in parameter_nodes], len(grid)),
        np.tile(precisions, (len(parameter_nodes), 1)),
        np.concatenate(means),
        np.concatenate(variances),
    )
