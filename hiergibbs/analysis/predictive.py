"""Predictive draws and pointwise log likelihoods, in ArviZ's groups."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from hiergibbs.analysis.fields import domain_signal, posterior_signals, rows_of
from hiergibbs.analysis.observations import (
    DataSet,
    data_sets,
    signals,
    standard_noise,
)
from hiergibbs.analysis.rows import common_error_bar, error_bars, new_rows
from hiergibbs.analysis.simulation import PriorField, draw_hyperparameters, system_of
from hiergibbs.errors import UnsupportedModelError
from hiergibbs.hyperpriors import Hyperprior
from hiergibbs.model import Model, checked_model
from hiergibbs.parallel import one_blas_thread
from hiergibbs.results.container import groups_of, to_container
from hiergibbs.results.layout import Layout
from hiergibbs.sampling.run import MEMORY_BUDGET
from hiergibbs.validation import Array, one_of, whole_number

GROUPS = ("log_likelihood", "posterior_predictive", "prior", "prior_predictive")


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
        A result and the model that gave it. Where the draws of x do not determine A x (an open
        boundary, components, or x not kept), the chains are run again from the result's seed.
    groups
        Any of "log_likelihood" (of each observed datum, given x and λ), "posterior_predictive",
        "prior" and "prior_predictive". In the last two, directions that the prior leaves flat
        stay at their least-squares fit to the data.
    prior_draws, seed
        The number of draws from the prior, and the seed of all predictive draws.
    """
    wanted = {
        one_of(name, "groups", GROUPS) for name in ([groups] if isinstance(groups, str) else groups)
    }
    found, sets, layout = _own_groups(result, model), data_sets(model), Layout([model])
    rng = np.random.default_rng(seed)
    width = max(model.system.size, sum(d.y.size for d in sets))
    with one_blas_thread():
        if wanted & {"prior", "prior_predictive"}:
            count = whole_number(prior_draws, "prior_draws")
            _check_size(count, width)
            both = _from_prior(model, sets, layout, count, rng)
            found |= {name: group for name, group in both.items() if name in wanted}
        if wanted & {"log_likelihood", "posterior_predictive"}:
            _check_size(_draw_count(found.get("posterior", xr.Dataset())), width)
            redrawn, clean = posterior_signals(found, model, sets)
            found |= redrawn
            posterior = found["posterior"]
            precisions = {d.name: _noise_precisions(posterior, model, d).ravel() for d in sets}
            if "posterior_predictive" in wanted:
                noisy = {
                    d.name: clean[d.name] + d.draw_noise(precisions[d.name], rng) for d in sets
                }
                found["posterior_predictive"] = _labelled(noisy, sets, layout, posterior)
            if "log_likelihood" in wanted:
                levels = {d.name: d.log_likelihood(clean[d.name], precisions[d.name]) for d in sets}
                found["log_likelihood"] = _labelled(levels, sets, layout, posterior)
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
        instead have the columns of the model's A; the chains then run again from the result's seed.
    sd : float or array_like, optional
        The new error bars; needed if the model's errors differ or are correlated. The new errors
        are independent of the old.
    data_set : str, optional
        With several data sets, the one whose noise the new data share.

    Returns
    -------
    xarray.Dataset
        `signal` = A x and `y`, both (chain, draw, row).
    """
    found, sets = _own_groups(result, model), {d.name: d for d in data_sets(model)}
    data = sets[one_of(data_set or (None if len(sets) > 1 else next(iter(sets))), "data_set", sets)]
    rows = new_rows(model, A)
    count = rows.shape[0]
    bars = error_bars(common_error_bar(data, "sd") if sd is None else sd, np.ones(count, bool))
    if rows.shape[1] == math.prod(model.system.readout.shape):
        posterior = found.get("posterior_thinned", found.get("posterior", xr.Dataset()))
        if "x" not in posterior:
            raise ValueError("predict needs the draws of x; sample with keep_x=True")
        _check_size(_draw_count(posterior), count)
        signal = (rows @ np.hstack([rows_of(posterior[name]) for name in model.parts]).T).T
    else:
        _check_size(_draw_count(found.get("posterior", xr.Dataset())), count)
        posterior, signal = domain_signal(found, model, rows)
    shape = posterior.sizes["chain"], posterior.sizes["draw"], count
    signal = signal.reshape(shape)
    scale = bars / np.sqrt(_noise_precisions(posterior, model, data))[..., None]
    noisy = signal + scale * standard_noise(data.df, shape, np.random.default_rng(seed))
    dims = "chain", "draw", "row"
    coords = {"chain": posterior["chain"], "draw": posterior["draw"], "row": np.arange(count)}
    return xr.Dataset({"signal": (dims, signal), "y": (dims, noisy)}, coords)


def _own_groups(result: Any, model: Model) -> dict[str, xr.Dataset]:
    found = groups_of(result)
    observed = found.get("observed_data", xr.Dataset())
    for name, (_, y) in checked_model(model).observed.items():
        if name not in observed or not np.array_equal(observed[name].values, y, equal_nan=True):
            raise ValueError(
                f"the result's observed {name} is not the model's; pass the one that was sampled, "
                "and for a stack of data sets or channels sample one of them by itself"
            )
    posterior = found.get("posterior", xr.Dataset())
    for name in [*(f"{term}_precision" for term in model.system.hyperpriors), *model.parameters]:
        if name not in posterior:
            raise ValueError(f"the result has no draws of {name}; pass the model that was sampled")
    return found


def _draw_count(posterior: xr.Dataset) -> int:
    return posterior.sizes.get("chain", 0) * posterior.sizes.get("draw", 0)


def _check_size(draws: int, width: int) -> None:
    size = 8 * draws * width
    if size > MEMORY_BUDGET:
        raise UnsupportedModelError(
            f"each array would take {size / 2**30:.1f} GiB for {draws} draws, above the limit of "
            f"{MEMORY_BUDGET / 2**30:.0f} GiB; use fewer draws"
        )


def _noise_precisions(posterior: xr.Dataset, model: Model, data: DataSet) -> Array:
    (precision,) = (term.precision for term in model.system.terms if term.name == data.term)
    if isinstance(precision, Hyperprior):
        return posterior[f"{data.term}_precision"].transpose("chain", "draw").values
    return np.full((posterior.sizes["chain"], posterior.sizes["draw"]), precision)


def _from_prior(
    model: Model, sets: list[DataSet], layout: Layout, count: int, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    draws = draw_hyperparameters(model, count, rng)
    x, clean = [], []
    step = 1 if model.parameters else count
    for start in range(0, count, step):
        system, rows = system_of(model, draws, start), slice(start, start + step)
        z = PriorField(system).draw({name: column[rows] for name, column in draws.items()}, rng)
        x.append(system.readout(z))
        clean.append(signals(sets, system, z))
    variables = layout.split(np.concatenate(x)) | {name: draws[name] for name in model.parameters}
    for term in model.system.hyperpriors:
        precisions = variables[f"{term}_precision"] = draws[f"{term}_precision"]
        variables[f"{term}_sd"] = precisions**-0.5
    prior = layout.draws({k: v[None] for k, v in variables.items()}, [0], np.arange(count))
    noisy = {
        d.name: np.concatenate([part[d.name] for part in clean])
        + d.draw_noise(draws[f"{d.term}_precision"], rng)
        for d in sets
    }
    return {"prior": prior, "prior_predictive": _labelled(noisy, sets, layout, prior)}


def _labelled(
    arrays: Mapping[str, Array], sets: list[DataSet], layout: Layout, like: xr.Dataset
) -> xr.Dataset:
    """Label rows of draws: on the data's grid, or by flat index if the gaps were left out."""
    coords = {"chain": like["chain"].values, "draw": like["draw"].values}
    variables = {}
    for data in sets:
        values, dims, shape = arrays[data.name], data.dims, data.y.shape
        if values.shape[1] < data.y.size:
            dims, shape = (f"{data.name}_observed",), values.shape[1:]
            coords[dims[0]] = np.flatnonzero(data.seen)
        variables[data.name] = (
            ("chain", "draw", *dims),
            values.reshape(len(coords["chain"]), -1, *shape),
        )
    return layout.dataset(variables, coords)
