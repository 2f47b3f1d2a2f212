"""The noise-free data A x behind each posterior draw."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from hiergibbs.analysis.observations import DataSet, signals, systems_of
from hiergibbs.analysis.views import ModelView
from hiergibbs.model import Model
from hiergibbs.operators.parametric import at
from hiergibbs.results.container import groups_of
from hiergibbs.results.layout import Layout
from hiergibbs.samplers.base import Block, State
from hiergibbs.samplers.choice import METHODS, choose_sampler
from hiergibbs.sampling import Options, run_sampler
from hiergibbs.solvers.routes import ROUTES
from hiergibbs.system import Readout, System
from hiergibbs.validation import Array

_SIGNAL = "signal of "


def posterior_signals(
    groups: Mapping[str, xr.Dataset], model: Model, sets: list[DataSet]
) -> tuple[dict[str, xr.Dataset], dict[str, Array]]:
    """Return any groups that had to be drawn again, and a row of each signal for each draw."""
    if "posterior" not in groups:
        raise ValueError("the result holds no posterior draws; sample with keep_x=True")
    posterior = groups["posterior"]
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    if "x" in posterior and len(model.parts) == 1 and model.system.readout.kept is None:
        x = posterior["x"].transpose("chain", "draw", ...).values.reshape(count, -1)
        draws = {name: posterior[name].values.ravel() for name in model.parameters}
        operators = model.A.values() if isinstance(model.A, dict) else [model.A]
        found = {}
        for data, A in zip(sets, operators, strict=True):
            if getattr(A, "parameters", None):
                rows = [at(A, {k: v[i] for k, v in draws.items()}) @ x[i] for i in range(count)]
                found[data.name] = np.where(data.seen, rows, np.nan)
            else:
                found[data.name] = np.where(data.seen, (A @ x.T).T, np.nan)
        return {}, found

    again = _run_again(posterior, model, sets)
    found = {d.name: again["posterior"][_SIGNAL + d.name].values.reshape(count, -1) for d in sets}
    # The same seed gives the same draws; should another machine not, the new ones must stand.
    redrawn: dict[str, xr.Dataset] = {
        name: groups[name].assign(
            {
                key: (old.dims, again[name][key].values)
                for key, old in groups[name].items()
                if key in again[name]
            }
        )
        for name in ("posterior", "sample_stats", "log_prior")
        if name in groups and name in again
    }
    return redrawn, found


def _run_again(posterior: xr.Dataset, model: Model, sets: list[DataSet]) -> dict[str, xr.Dataset]:
    attrs = posterior.attrs
    method = attrs["method"] if attrs.get("method") in METHODS else "auto"
    solver = attrs["solver"] if attrs.get("solver") in ROUTES else "auto"
    options = Options(
        draws=int(posterior["draw"].max()) + 1,
        chains=int(posterior["chain"].max()) + 1,
        warmup=attrs.get("warmup"),
        seed=int(attrs.get("seed", 0)),
        keep_x="x" in posterior,
        memory_budget=2**62,
    )
    result = run_sampler(lambda: (_Recorder(model, sets, method, solver), Layout([model])), options)
    kept = {dim: posterior[dim].values for dim in ("chain", "draw")}  # the user may have thinned it
    return {
        name: group.sel(kept) for name, group in groups_of(result).items() if "draw" in group.dims
    }


def _unread(system: System) -> System:
    """Make the samplers report all of z."""
    return replace(system, readout=Readout((system.size,)))


class _Recorder:
    """The model's own sampler, which also records the signals."""

    def __init__(self, model: Model, sets: list[DataSet], method: str, solver: str) -> None:
        self._model, self._sets = model, sets
        self._inner = inner = choose_sampler(ModelView(model, _unread), method, solver)
        self.method, self.solver_name = inner.method, inner.solver_name
        self.block_size, self.warmup = inner.block_size, inner.warmup

    def start(self, rng: np.random.Generator) -> State:
        return self._inner.start(rng)

    def advance(self, state: State, rng: np.random.Generator, count: int) -> tuple[State, Block]:
        state, block = self._inner.advance(state, rng, count)
        model, x, clean = self._model, [], []
        for system, rows in systems_of(model, block.variables, count):
            x.append(system.readout(block.x[rows]))
            clean.append(signals(self._sets, system, block.x[rows]))
        added = {
            _SIGNAL + name: np.concatenate([part[name] for part in clean]) for name in clean[0]
        }
        return state, replace(block, x=np.concatenate(x), variables=block.variables | added)
