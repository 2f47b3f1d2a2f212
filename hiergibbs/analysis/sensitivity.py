"""How the answer depends on the hyperpriors."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from hiergibbs.analysis.choices import models_under, usual_choices
from hiergibbs.analysis.marginal_likelihood import Integral, all_proper, mixture_weights
from hiergibbs.analysis.observations import checked_model
from hiergibbs.analysis.panels import Panels
from hiergibbs.hyperpriors import Mixture
from hiergibbs.model import Model
from hiergibbs.operators.grids import on_grid
from hiergibbs.parallel import one_blas_thread
from hiergibbs.results.container import groups_of
from hiergibbs.results.summary import TAIL
from hiergibbs.sampling import sample
from hiergibbs.solvers.base import RatioSolver
from hiergibbs.solvers.marginal import Marginal
from hiergibbs.validation import Array, real_array

_LEVELS = np.array([0.5, TAIL, 1 - TAIL])
_WIDTH, _NODES = 3.0, 7  # the moments of x to about 1e-4 standard deviations
_NEGLIGIBLE = 1e-5
_STEP = 1e-3

# One choice's columns, and the mean and standard deviation of x under it.
Row = tuple[dict[str, Any], Array, Array]


def compare_hyperpriors(
    model: Model,
    choices: Mapping[str, Mapping[str, Any]] | None = None,
    *,
    truth: Any = None,
    solver: str = "auto",
    seed: int | None = 0,
) -> pd.DataFrame:
    """Return a table of the posterior under each choice of hyperpriors; `plot` draws it.

    On the spectral and Cholesky routes all rows are quadrature on one shared solver. Any other
    model is sampled once for each choice.

    Parameters
    ----------
    choices : dict, optional
        By name, dicts such as ``{"prior_precision": PC(1.0), "noise_precision": 100}``; an omitted
        key keeps the model's hyperprior. By default: the model's own, five or six on the scale s
        of the data, and two customary Gammas.
    truth : array_like, optional
        The true x.
    solver, seed
        As in `sample`.

    Returns
    -------
    pandas.DataFrame
        The posterior median of each precision; median and 95% interval of each standard deviation;
        `effective_dof` = E tr H(H + γL)⁻¹; `log_evidence`; and `x_shift` and `x_shift_max`, the
        root mean square and the largest move of the mean of x from the first row's, in that row's
        standard deviations. A `Mixture` adds its posterior weights. A truth adds the relative
        `error` of the mean and the `coverage` of mean ± 1.96 sd. What a model lacks is NaN.
    """
    model = checked_model(model)
    models = models_under(model, usual_choices(model) if choices is None else choices)
    if truth is not None:
        truth = on_grid(real_array(truth, "truth"), model.shape, "truth").ravel()
    rows, reference = [], None
    with one_blas_thread():
        for row, mean, sd in _rows(list(models.values()), solver, seed):
            mean, sd = mean[model.parts["x"].span], sd[model.parts["x"].span]
            reference = reference or (mean, np.where(sd > 0, sd, np.inf))
            shift = np.abs(mean - reference[0]) / reference[1]
            row |= {"x_shift": np.sqrt(np.mean(shift**2)), "x_shift_max": shift.max()}
            if truth is not None:
                row["error"] = np.linalg.norm(mean - truth) / (np.linalg.norm(truth) or np.nan)
                row["coverage"] = np.mean(np.abs(mean - truth) <= ndtri(1 - TAIL) * sd)
            rows.append(row)
    frame = pd.DataFrame(rows, pd.Index(list(models), name="hyperprior", tupleize_cols=False))
    frame.attrs["kind"] = "compare_hyperpriors"
    return frame


def _rows(models: list[Model], solver: str, seed: int | None) -> Iterator[Row]:
    first = models[0]
    if first.parameters or not first.system.has_one_ratio:
        for model in models:
            row, mean, sd = _sampled(model, solver, seed)
            row |= {"effective_dof": np.nan, "log_evidence": np.nan}
            if model.system.is_gaussian and all_proper(model.system.hyperpriors):
                row["log_evidence"] = float(Integral(model, solver=solver, seed=seed).evidence())
            yield row, mean, sd
        return

    integral = Integral(first, solver=solver, seed=seed, need_constant=False)
    curves, moments = integral.curves, None
    assert curves is not None
    for model in models:
        precisions = {term.name: term.precision for term in model.system.terms}
        marginal = integral.marginal(precisions)
        weights, nodes = marginal.weights.sum(axis=1), marginal.log_ratio
        if isinstance(curves, RatioSolver):
            moments = moments or _moment_panels(curves, marginal)
            row, (mean, sd) = _integrated(model, marginal), _mean_and_sd(moments, marginal)
        else:
            row, mean, sd = _sampled(model, solver, seed)
        # tr H(H + γL)⁻¹ = n - dg/d log γ.
        below, above = np.split(curves.curves(np.r_[nodes - _STEP, nodes + _STEP])[1], 2)
        row["effective_dof"] = first.system.size - np.nansum(weights * (above - below)) / np.sum(
            2 * _STEP * weights[np.isfinite(above - below)]
        )
        proper = all_proper(precisions)
        row["log_evidence"] = float(integral.evidence(precisions, marginal)) if proper else np.nan
        yield row, mean, sd


def _columns(term: str, log_sds: Array) -> dict[str, Any]:
    median, lower, upper = np.exp(log_sds)
    names = f"{term}_precision", f"{term}_sd", f"{term}_sd_lower", f"{term}_sd_upper"
    return dict(zip(names, (median**-2, median, lower, upper), strict=True))


def _integrated(model: Model, marginal: Marginal) -> dict[str, Any]:
    row = {}
    for term, quantiles in zip(model.system.terms, _log_quantiles(marginal), strict=True):
        row |= _columns(term.name, -quantiles / 2)
    weights = mixture_weights(model.system, marginal)
    return row | {f"{name}_weights": tuple(shares.tolist()) for name, shares in weights.items()}


def _log_quantiles(marginal: Marginal) -> Iterator[Array]:
    """Yield the quantiles of log λ and of log δ, from the top down as standard deviations rise."""
    weights = marginal.weights
    heavy = weights > 1e-7 * weights.max()
    noise = marginal.log_noise_precision
    for logs in (noise[heavy], (noise + marginal.log_ratio[:, None])[heavy]):
        order = np.argsort(logs)
        mass = weights[heavy][order]
        yield np.interp((1 - _LEVELS) * mass.sum(), mass.cumsum() - mass / 2, logs[order])


def _moment_panels(solver: RatioSolver, marginal: Marginal) -> Panels:
    centre = marginal.weights.sum(axis=1) @ marginal.log_ratio
    return Panels(lambda v: np.concatenate(solver.moments(v)), centre - _WIDTH / 2, _WIDTH, _NODES)


def _mean_and_sd(moments: Panels, marginal: Marginal) -> tuple[Array, Array]:
    """Apply the law of total variance to the series of each panel, never to single nodes."""
    weights = marginal.weights.sum(axis=1)
    noise_variances = (marginal.weights * np.exp(-marginal.log_noise_precision)).sum(axis=1)
    panels, positions = moments.locate(marginal.log_ratio)
    used = [panel for panel in np.unique(panels) if weights[panels == panel].sum() > _NEGLIGIBLE]
    total, pieces, variance = weights[np.isin(panels, used)].sum(), [], np.zeros(1)
    for panel in used:
        here = panels == panel
        basis, share = moments.basis(positions[here]), weights[here].sum()
        means, unit_variances = np.split(moments.series(panel), 2, axis=1)
        average = weights[here] @ basis / share
        spread = np.linalg.qr(np.sqrt(weights[here])[:, None] * (basis - average), mode="r") @ means
        variance = variance + (noise_variances[here] @ basis) @ unit_variances
        variance += np.einsum("ij,ij->j", spread, spread)
        pieces.append((share, average @ means))
    mean = sum(share * piece for share, piece in pieces) / total
    variance += sum(share * (piece - mean) ** 2 for share, piece in pieces)
    return mean, np.sqrt(np.maximum(variance / total, 0))


def _sampled(model: Model, solver: str, seed: int | None) -> Row:
    groups = groups_of(sample(model, seed=seed, solver=solver, keep_x=False))
    row = {}
    for term in model.system.terms:
        name = f"{term.name}_precision"
        unknown = term.name in model.system.hyperpriors
        draws = np.asarray(groups["posterior"][name] if unknown else term.precision)
        row |= _columns(term.name, np.quantile(-np.log(draws) / 2, _LEVELS))
        if isinstance(term.precision, Mixture):
            row[f"{name}_weights"] = tuple(term.precision.posterior_weights(draws).tolist())
    row |= {name: float(groups["posterior"][name].median()) for name in model.parameters}
    return (
        row,
        groups["estimate"]["x_mean"].values.ravel(),
        groups["estimate"]["x_sd"].values.ravel(),
    )
