"""Exact leave-one-out predictive densities.

Given the precisions, with leverage hᵢ = wᵢ aᵢᵀ(H + γL)⁻¹aᵢ and residual rᵢ, leaving datum i out
predicts it with error rᵢ/(1 - hᵢ) and variance 1/(λ wᵢ (1 - hᵢ)). Over the hyperparameters θ
(Gelfand and Dey 1994),

    1 / p(yᵢ | y₋ᵢ) = E[1 / p(yᵢ | y₋ᵢ, θ) | y].
"""

import math

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from hiergibbs.analysis.leverages import Deletion
from hiergibbs.errors import ImproperPosteriorError, UnsupportedModelError
from hiergibbs.marginal.panels import Panels
from hiergibbs.marginal.quadrature import Node, Quadrature, can_integrate
from hiergibbs.model import Model, checked_model
from hiergibbs.model.observations import DataSet, data_sets
from hiergibbs.parallel import one_blas_thread
from hiergibbs.results.layout import Layout
from hiergibbs.validation import Array

_WIDTH, _NODES = 2.0, 8
_SPILL = 1e-4  # the share of a datum's integral that may lie on the outermost nodes
_RULE_ERROR = 1e-3  # of the parameter's rule, on the posterior without a datum
_TABLE = np.linspace(0, 1, 65)


def leave_one_out(model: Model, *, solver: str = "auto") -> xr.Dataset:
    """Return log p(yᵢ | all other data) for each datum, with x and all else integrated out.

    It is exact also where single data weigh so much that `arviz.loo` warns of large Pareto shapes.

    Parameters
    ----------
    model : Model
        With Gaussian noise, one Gaussian prior and at most one further parameter.
    solver : {"auto", "spectral", "cholesky"}

    Returns
    -------
    xarray.Dataset
        `elpd_i` on the grid of y (NaN where missing), its sum `elpd` and that sum's
        `standard_error` over the data, on the scale of `arviz.loo`.

    Examples
    --------
    >>> y = np.sin(np.arange(50) / 5) + np.random.default_rng(0).normal(0, 0.1, 50)
    >>> worst = hg.leave_one_out(hg.Model(None, y))["elpd_i"].values.argmin()
    """
    if not can_integrate(checked_model(model)):
        raise UnsupportedModelError(
            "exact leave-one-out needs one Gaussian data set, one Gaussian prior and at most one "
            "other unknown parameter; use with_groups and arviz.loo"
        )
    (data,) = data_sets(model)
    with one_blas_thread():
        elpd = _pointwise(Quadrature(model, solver), data)
    pointwise = np.full(data.y.size, np.nan)
    pointwise[data.seen] = elpd
    dataset = Layout([model]).dataset({"elpd_i": (data.dims, pointwise.reshape(data.y.shape))})
    return dataset.assign(elpd=elpd.sum(), standard_error=np.sqrt(len(elpd) * elpd.var()))


def _pointwise(quadrature: Quadrature, data: DataSet) -> Array:
    weights, count = np.array([node.weight for node in quadrature.nodes]), len(quadrature.nodes)
    parts = np.array([_over_precisions(node, data) for node in quadrature.nodes])
    with np.errstate(invalid="ignore"):
        total, outermost = np.logaddexp.reduce(parts + np.log(weights)[:, None, None])
        # A Gauss rule of k nodes misses E exp(sZ) by about s²ᵏ k!/(2k)!.
        tilt = weights @ (parts[:, 0] - weights @ parts[:, 0]) ** 2
        is_sound = (outermost - total < np.log(_SPILL)) & (
            tilt < (_RULE_ERROR * math.perm(2 * count, count)) ** (1 / count)
        )
    log_densities = -total - np.log(2 * np.pi) / 2
    # Without an influential datum the hyperparameters move off these nodes, so it gets its own fit.
    for position in np.flatnonzero(~is_sound).tolist():
        without = _log_evidence_without(quadrature.model, data, position)
        log_densities[position] = quadrature.log_evidence - without
    return log_densities


def _over_precisions(node: Node, data: DataSet) -> tuple[Array, Array]:
    """Return log E[1/p] - ½ log 2π for each datum, and the outermost nodes' part in it."""
    solver, marginal = node.solver, node.marginal
    row_weights = marginal.weights.sum(axis=1)
    rows = np.flatnonzero(row_weights > 1e-12)
    rows = rows[np.argsort(marginal.log_ratio[rows])]
    centre = row_weights @ marginal.log_ratio
    panels = Panels(Deletion(solver, data), centre - _WIDTH / 2, _WIDTH, _NODES)

    total = np.full(data.weighting.count, -np.inf)
    outermost = total.copy()
    for row in rows:
        log_precisions, scaled_errors = np.split(panels(marginal.log_ratio[[row]])[0], 2)
        squares = scaled_errors**2 * np.exp(log_precisions)
        whole, ends = _over_noise(marginal.log_noise_precision[row], marginal.weights[row], squares)
        with np.errstate(invalid="ignore"):
            total = np.logaddexp(total, whole - log_precisions / 2)
            is_end = len(rows) > 1 and row in (rows[0], rows[-1])
            outermost = np.logaddexp(outermost, (whole if is_end else ends) - log_precisions / 2)
    return total, outermost


def _over_noise(log_noise: Array, weights: Array, squares: Array) -> tuple[Array, Array]:
    """Return log Σⱼ weightⱼ λⱼ^-½ exp(λⱼ c/2) for each c, and the end nodes' part in it."""
    from scipy.interpolate import CubicSpline

    used = weights > 0
    log_noise, base = log_noise[used], np.log(weights[used]) - log_noise[used] / 2
    half_noise = np.exp(log_noise) / 2
    if len(base) == 1:
        return base + half_noise * squares, np.full(len(squares), -np.inf)
    ends = np.logaddexp(base[0] + half_noise[0] * squares, base[-1] + half_noise[-1] * squares)
    # Many data share a table up to five standard deviations; the few beyond are summed directly.
    reach = 12.5 / np.average(half_noise, weights=weights[used])
    tabled = (squares < reach) & (len(squares) > 1000)
    whole = np.empty(len(squares))
    whole[~tabled] = logsumexp(base + half_noise * squares[~tabled, None], axis=1)
    if tabled.any():
        table = logsumexp(base + half_noise * reach * _TABLE[:, None], axis=1)
        whole[tabled] = CubicSpline(_TABLE, table)(squares[tabled] / reach)
    return whole, ends


def _log_evidence_without(model: Model, data: DataSet, position: int) -> float:
    y = data.y.flatten()
    y[np.flatnonzero(data.seen)[position]] = np.nan
    try:
        reduced = model.with_data(y)
    except ImproperPosteriorError:
        return np.inf  # this datum alone holds a flat direction, so the rest cannot predict it
    return Quadrature(reduced).log_evidence
