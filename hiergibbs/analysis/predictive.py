"""Predictive draws and pointwise log likelihoods, in ArviZ's groups."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from hiergibbs.analysis import fields
from hiergibbs.analysis.rows import common_error_bar, error_bars, model_domain, new_rows, output_of
from hiergibbs.analysis.simulation import PriorPredictive, draw_hyperparameters
from hiergibbs.errors import UnsupportedModelError
from hiergibbs.model import Model
from hiergibbs.model.complex_data import PART, complex_operator, is_complex_operator
from hiergibbs.model.design import Margins
from hiergibbs.model.observations import DataSet, data_sets
from hiergibbs.model.signals import runs, signals
from hiergibbs.operators.linear_map import LinearMap
from hiergibbs.operators.parametric import at, central, parameters_of
from hiergibbs.parallel import one_blas_thread
from hiergibbs.results.complex_groups import joined
from hiergibbs.results.container import to_container
from hiergibbs.results.layout import Layout
from hiergibbs.sampling.options import MEMORY_BUDGET
from hiergibbs.validation import Array, one_of, whole_number

GROUPS = ("log_likelihood", "posterior_predictive", "prior", "prior_predictive")

_ROUNDING = 1e-12  # what a Fourier transform leaves where a row is zero


def with_groups(
    result: Any,
    model: Model,
    groups: str | Iterable[str] = GROUPS[:2],
    *,
    prior_draws: int = 500,
    seed: int | None = None,
) -> Any:
    """Return a result of `sample` with more of ArviZ's groups, for its checks and comparisons.

    Parameters
    ----------
    result, model
        A result and the model that gave it. If x was not kept, a Gaussian one is drawn anew given
        each draw's hyperparameters; if it was thinned, so are the new groups.
    groups
        Any of "log_likelihood" (of each observed datum, given x and λ), "posterior_predictive",
        "prior" and "prior_predictive". In the last two, directions that the prior leaves flat
        stay at their least-squares fit to the data. Data with gaps are listed without them along
        `y_observed`, in `observed_data` too; `constant_data` then holds them on their grid.
    prior_draws, seed
        The number of draws from the prior, and the seed of all predictive draws.

    Examples
    --------
    >>> y = np.sin(np.arange(50) / 5) + np.random.default_rng(0).normal(0, 0.1, 50)
    >>> model = hg.Model(None, y)
    >>> result = hg.with_groups(hg.sample(model, 100, seed=0), model, seed=0)
    """
    wanted = {
        one_of(name, "groups", GROUPS) for name in ([groups] if isinstance(groups, str) else groups)
    }
    found, sets, layout = fields.own_groups(result, model), data_sets(model), Layout([model])
    rng = np.random.default_rng(seed)
    width = max(model.system.size, sum(d.y.size for d in sets))

    def add(name: str, like: xr.Dataset, x: Array, draws: Mapping[str, Array]) -> None:
        """Add whichever groups are wanted of these draws from the prior or the posterior."""
        pairs = zip(sets, signals(model, x, draws), strict=True)
        given = [(data, signal, draws[f"{data.term}_precision"]) for data, signal in pairs]
        if f"{name}_predictive" in wanted:
            noisy = [data.simulate(signal, noise, rng, draws) for data, signal, noise in given]
            found[f"{name}_predictive"] = _labelled(noisy, sets, layout, like)
        if name == "posterior" and "log_likelihood" in wanted:
            densities = [data.log_likelihood(signal, noise, draws) for data, signal, noise in given]
            found["log_likelihood"] = _labelled(densities, sets, layout, like)

    with one_blas_thread():
        if wanted & {"prior", "prior_predictive"}:
            _check_size(whole_number(prior_draws, "prior_draws"), width, "prior_draws")
            draws = draw_hyperparameters(model, prior_draws, rng)
            x = PriorPredictive(model).draw(draws, rng)
            prior = _prior_group(model, x, draws)
            found |= {"prior": prior} if "prior" in wanted else {}
            add("prior", prior, x, draws)
        if wanted & {"log_likelihood", "posterior_predictive"}:
            posterior = fields.kept_draws(found)
            if "model_index" in posterior:
                raise ValueError("the draws of an average are of several models; sample one")
            _check_size(posterior.sizes["chain"] * posterior.sizes["draw"], width, "draws")
            x = fields.with_margins(found, model, "reached", rng)
            add("posterior", posterior, x, fields.hyperparameter_draws(posterior, model))
    observed = layout.dataset(layout.observed)
    if gappy := [data.name for data in sets if not data.seen.all()]:
        found |= {"constant_data": observed[gappy], "observed_data": _without_gaps(observed, sets)}
    return to_container(found, dict(result.attrs))


def predict(
    result: Any,
    model: Model,
    A: Any,
    *,
    sd: Any = None,
    data_set: str | None = None,
    seed: int | None = None,
) -> xr.Dataset:
    """Return posterior draws of new measurements y = A x + e.

    Parameters
    ----------
    result, model
        A result and the model that gave it.
    A : array_like, sparse matrix, LinearOperator or None
        The new rows, with a column for each entry of the reported x, which the result must have
        kept; those of any components follow. None is the identity. With an open boundary they may
        instead have the columns of the model's A, and so reach past the frame. They may depend on
        the model's parameters.
    sd : float or array_like, optional
        The new error bars; needed if the model's errors differ or are correlated. The new errors
        are independent of the old.
    data_set : str, optional
        With several data sets, the one whose noise the new data share.
    seed : int, optional

    Returns
    -------
    xarray.Dataset
        `signal` = A x and `y`, both (chain, draw, row), and complex if A is.

    Examples
    --------
    >>> y = np.sin(np.arange(50) / 5) + np.random.default_rng(0).normal(0, 0.1, 50)
    >>> model = hg.Model(None, y)
    >>> new = hg.predict(hg.sample(model, 100, seed=0), model, np.eye(50)[:3], seed=0)
    """
    found, sets = fields.own_groups(result, model), {d.name: d for d in data_sets(model)}
    data = sets[one_of(data_set or (None if len(sets) > 1 else next(iter(sets))), "data_set", sets)]
    index = list(sets).index(data.name)
    given, posterior = new_rows(model, A, index), fields.kept_draws(found)
    count = 2 if is_complex_operator(given) else 1  # of parts
    given = complex_operator(given) if count == 2 else given
    rows, draws = central(given), fields.hyperparameter_draws(posterior, model)
    shape = posterior.sizes["chain"], posterior.sizes["draw"], rows.shape[0]
    sd = common_error_bar(data, "sd") if sd is None else sd
    bars = error_bars(sd, np.ones(shape[2] // count, bool), *output_of(model, A, index))
    _check_size(shape[0] * shape[1], max(rows.shape), "draws")
    rng = np.random.default_rng(seed)
    with one_blas_thread():
        if rows.shape[1] == math.prod(model.system.readout.shape):
            x = fields.with_margins(found, model, None, rng)
        else:
            margins = _margins_read(model, rows)
            x = fields.with_margins(found, model, margins, rng)
            (x,) = model.operators_at({}).on_domains(x, margins)
        signal = np.empty((len(x), shape[2]))
        for run, values in runs(model, draws, parameters_of([given]), len(x)):
            signal[run] = (at(given, values) @ x[run].T).T
    precisions = draws[f"{data.term}_precision"]
    noisy = data.at_new_rows(np.tile(bars, count)).simulate(signal, precisions, rng, draws)
    dims, split = ("chain", "draw", PART, "row"), (*shape[:2], count, -1)
    predictions = xr.Dataset(
        {"signal": (dims, signal.reshape(split)), "y": (dims, noisy.reshape(split))},
        {"chain": posterior["chain"], "draw": posterior["draw"], "row": np.arange(len(bars))},
    )
    return joined(predictions) if count == 2 else predictions.squeeze(PART)


def _margins_read(model: Model, rows: LinearMap) -> Margins:
    """Return how far past the frame rows on the domain of the model's A reach."""
    design = model.operators_at({})
    if design.parts[0].domain.shape != model_domain(model).shape:
        raise UnsupportedModelError(
            "this prior gives x other margins than A's own; give rows on the reported x"
        )
    use = np.abs(rows.T @ np.random.default_rng(0).standard_normal(rows.shape[0]))
    beyond = np.delete(use, design.reported_points("reached"))  # type: ignore[arg-type]
    return "whole" if beyond.max(initial=0) > _ROUNDING * use.max() else "reached"


def _check_size(draws: int, width: int, name: str) -> None:
    size = 8 * draws * width
    if size > MEMORY_BUDGET:
        raise UnsupportedModelError(
            f"each array would take {size / 2**30:.1f} GiB for {draws} draws, above the limit of "
            f"{MEMORY_BUDGET / 2**30:.0f} GiB; use fewer {name}"
        )


def _prior_group(model: Model, x: Array, draws: Mapping[str, Array]) -> xr.Dataset:
    layout = Layout([model])
    variables = {name: values for name, values in layout.split(x).items() if name in model.parts}
    variables |= {name: draws[name] for name in (*model.parameters, *model.noise_parameters)}
    for term in model.system.hyperpriors:
        precisions = variables[f"{term}_precision"] = draws[f"{term}_precision"]
        variables[f"{term}_sd"] = precisions**-0.5
    return layout.draws({k: v[None] for k, v in variables.items()}, [0], np.arange(len(x)))


def _labelled(
    arrays: list[Array], sets: list[DataSet], layout: Layout, like: xr.Dataset
) -> xr.Dataset:
    """Label rows of draws as the data are."""
    coords = {"chain": like["chain"].values, "draw": like["draw"].values}
    variables = {
        d.name: (("chain", "draw", *d.dims), values.reshape(like.sizes["chain"], -1, *d.y.shape))
        for d, values in zip(sets, arrays, strict=True)
    }
    return _without_gaps(layout.dataset(variables, coords), sets)


def _without_gaps(group: xr.Dataset, sets: list[DataSet]) -> xr.Dataset:
    """List each data set that has gaps by flat index: ArviZ pairs groups point by point."""
    for data in sets:
        if not data.seen.all():
            grid = data.y.shape[PART in data.dims :]
            dim, places = f"{data.name}_observed", np.flatnonzero(data.seen[: math.prod(grid)])
            values = group[data.name].values
            flat = values.reshape(*values.shape[: -len(grid)], -1)[..., places]
            dims = (*group[data.name].dims[: -len(grid)], dim)
            group = group.assign({data.name: (dims, flat)}).assign_coords({dim: places})
    used = {dim for values in group.data_vars.values() for dim in values.dims}
    return group.drop_dims(set(group.dims) - used)
