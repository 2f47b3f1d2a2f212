"""The posterior of x when the model itself is uncertain."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from hiergibbs.analysis.comparison import compare, with_scales
from hiergibbs.analysis.observations import checked_model
from hiergibbs.model import Model
from hiergibbs.results.container import groups_of, to_container
from hiergibbs.results.layout import Layout
from hiergibbs.results.summary import TAIL
from hiergibbs.sampling import sample
from hiergibbs.validation import Array, whole_number

_NEGLIGIBLE = 1e-6


def average(
    models: Mapping[str, Model],
    prior_odds: Any = None,
    *,
    draws: int = 250,
    chains: int = 4,
    seed: int | None = None,
    **options: Any,
) -> Any:
    """Return the model-averaged posterior p(x | y) = Σₖ p(model k | y) · p(x | y, model k).

    Parameters
    ----------
    models, prior_odds
        As in `compare`, which gives the weights. Every model's x must have the same shape.
    draws, chains, seed, **options
        As in `sample`.

    Returns
    -------
    xarray.DataTree, or arviz.InferenceData on ArviZ 0.23
        As from `sample`. `posterior` holds the variables that all probable models share, and the
        `model_index` of each draw; `estimate` also holds the `model_probability`.
    """
    if not isinstance(models, Mapping) or "store" in options:
        raise ValueError("models must be a dict of models by name, and average keeps no store")
    shapes = {name: checked_model(model, repr(name)).shape for name, model in models.items()}
    if len(set(shapes.values())) > 1:
        raise ValueError(f"x must have the same shape in every model; got {shapes}")
    size = whole_number(chains, "chains"), whole_number(draws, "draws")
    table = compare(models, prior_odds, solver=options.get("solver", "auto"))
    names, rng = list(models), np.random.default_rng(seed)
    probabilities = table["probability"].loc[names].to_numpy()
    used = np.flatnonzero(probabilities > _NEGLIGIBLE)
    weights = probabilities[used] / probabilities[used].sum()
    labels = rng.choice(used, size, p=weights)

    estimates = []
    groups: dict[str, xr.Dataset] = {}
    for index in used:
        model = with_scales(models[names[index]], table.attrs["scales"][names[index]])
        own = groups_of(sample(model, draws, chains=chains, seed=rng, **options))
        estimates.append(own["estimate"])
        chosen = xr.DataArray(
            labels, {"chain": range(chains), "draw": range(draws)}, ("chain", "draw")
        )
        for name in own.keys() & {"posterior", "posterior_thinned"}:
            here = chosen.sel(draw=own[name]["draw"])
            groups[name] = _merged(groups.get(name), own[name], here == index).assign(
                model_index=here
            )

    layout = Layout([models[names[0]]])
    summary = _mixed(estimates, weights)
    estimate = layout.dataset({key: (layout.models[0].dims, v) for key, v in summary.items()})
    estimate["model_probability"] = xr.DataArray(probabilities, {"model": list(map(str, names))})
    attrs = {"inference_library": "hiergibbs", "method": "model average"}
    estimate.attrs.update(attrs, interval="mixture quantiles")
    return to_container(
        groups | {"estimate": estimate, "observed_data": own["observed_data"]}, attrs
    )


def _merged(earlier: xr.Dataset | None, new: xr.Dataset, chosen: xr.DataArray) -> xr.Dataset:
    if earlier is None:
        return new.drop_attrs()
    shared = [key for key in earlier if key in new and new[key].shape == earlier[key].shape]
    for key in shared:
        earlier[key].values[chosen.values] = new[key].values[chosen.values]
    return earlier[shared]


def _mixed(estimates: list[xr.Dataset], weights: Array) -> dict[str, Array]:
    means, sds, lowers, uppers = (
        np.array([estimate[f"x_{key}"].values for estimate in estimates])
        for key in ("mean", "sd", "lower", "upper")
    )
    mean = np.tensordot(weights, means, 1)
    summary = {
        "x_mean": mean,
        "x_sd": np.sqrt(np.tensordot(weights, sds**2 + (means - mean) ** 2, 1)),
    }
    # In each tail, a model counts as the Gaussian through its mean and its own quantile.
    for key, level, ends in (("x_lower", TAIL, lowers), ("x_upper", 1 - TAIL, uppers)):
        scales = np.maximum((ends - means) / ndtri(level), 1e-150)
        low, high = ends.min(axis=0), ends.max(axis=0)
        for _ in range(20 if len(weights) > 1 else 0):
            middle = (low + high) / 2
            short = np.tensordot(weights, ndtr((middle - means) / scales), 1) < level
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        summary[key] = (low + high) / 2
    return summary
