"""What the commands do: read, check the outputs, sample, write, report."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import hiergibbs as hg
from hiergibbs.cli import inputs, psfs
from hiergibbs.cli.inputs import Measurement
from hiergibbs.cli.options import Deconvolve, Options, Solve
from hiergibbs.cli.outputs import Outputs, check_outputs, plan_outputs
from hiergibbs.cli.readers.contents import size_of

_MOST_UNKNOWNS_KEPT = 10_000
_RUN_OPTIONS = ("draws", "chains", "seed", "cores", "store", "time_limit")


def deconvolve(options: Deconvolve, command: str) -> None:
    """Run `hiergibbs deconvolve`."""
    boundary = options.boundary
    if options.background and options.order != 0 and boundary != "zero":
        raise ValueError(
            "--background needs --order 0 or --boundary zero; otherwise the level of x is free "
            "and already holds it"
        )
    data = inputs.read_measurement(options.image, options, options.x_column)
    data, blur = psfs.blur_of(data, options)
    tables = ["stars"] * (options.stars or (options.stars is None and len(data.grid) > 1))
    outputs = _plan(
        options,
        data,
        data.contents.values.ndim if len(data.slices) > 1 else data.values.ndim,
        [options.image, options.psf],
        tables,
    )
    taps = blur["psf"].shape
    taps = tuple(np.delete(taps, data.batch_axis or 0)) if len(taps) > len(data.grid) else taps
    sizes = f"{size_of(data.values.shape)} data with a {size_of(taps)} PSF"
    print(f"Deconvolving {sizes}, {boundary} boundary.", flush=True)
    is_nonnegative = blur.pop("nonnegative") and not options.quick
    model = _model_options(options, data, data.grid, None, is_nonnegative)
    if model["noise"].precision is options.saturation is None and not options.white_noise:
        model["noise"] = model["noise"].replace(is_provisional=True)
    if options.stars is not None:
        stars = {"stars": hg.PointSources()} if options.stars else {}
        model["components"] = (model["components"] or {}) | stars
    fit = partial(
        hg.deconvolve, data.values, boundary=boundary, channel_axis=data.batch_axis, **blur
    )
    _run(
        partial(fit, **model),
        data.grid,
        data.values.size // math.prod(data.grid),
        options,
        outputs,
        data,
        command,
    )


def solve(options: Solve, command: str) -> None:
    """Run `hiergibbs solve`."""
    matrix, is_matlab = inputs.read_matrix(options.matrix, options)
    rows, unknowns = matrix.shape
    data = inputs.read_measurement(options.data, options)
    data = inputs.match_matrix(data, rows, options.datasets)
    shape, flatten = options.shape, options.flatten
    grid = inputs.numbers(shape, "--shape", int) if shape else (unknowns,)
    if math.prod(grid) != unknowns:
        raise ValueError(
            f"--shape {shape} has {math.prod(grid)} points, but the matrix has {unknowns} columns"
        )
    batch_axis = data.batch_axis
    count = data.values.size // rows
    if is_matlab and flatten is None and max(len(grid), len(data.grid)) > 1:
        raise ValueError(
            "MATLAB numbers a grid by columns and NumPy by rows; say how the matrix does with "
            "--flatten columns or --flatten rows"
        )
    if flatten == "columns":
        matrix = matrix[_by_columns(data.grid)][:, _by_columns(grid)]
    ndim = len(grid) + (batch_axis is not None)
    outputs = _plan(options, data, ndim, [options.matrix, options.data])
    sets = "" if batch_axis is None else f", for each of {count} data sets"
    print(f"Solving for {size_of(grid)} unknowns from {rows} data{sets}.", flush=True)
    model = _model_options(options, data, grid, options.boundary)
    if batch_axis is None:
        fit = partial(hg.sample, hg.Model(matrix, data.values, **model))
    else:
        fit = partial(hg.sample_many, matrix, data.values, **model)
    # x has none of the data's axes, but lines leave as rows or columns, as they came.
    restore = data.restore if len(grid) == 1 else np.asarray
    data = replace(data, contents=replace(data.contents, header=None), axis=None, restore=restore)
    _run(fit, grid, count, options, outputs, data, command)


def _by_columns(grid: tuple[int, ...]) -> np.ndarray:
    """Return each point's number by columns, with the points listed by rows."""
    return np.arange(math.prod(grid)).reshape(grid, order="F").ravel()


def _plan(
    options: Options, data: Measurement, ndim: int, sources: list[Any], tables: Sequence[str] = ()
) -> Outputs:
    tables = [*tables, *["regions"] * bool(options.regions)]
    outputs = plan_outputs(options.output, options.format, data.contents.format, ndim, tables)
    others = options.sd, options.variance, options.mask, options.regions
    check_outputs(outputs, list(filter(None, [*sources, *others])), options.overwrite)
    store = options.store and options.store.expanduser().resolve()
    if store and any(path.resolve().is_relative_to(store) for path in outputs.paths):
        raise ValueError("--store needs a name of its own, such as run.zarr")
    return outputs


def _model_options(
    options: Options,
    data: Measurement,
    grid: tuple[int, ...],
    boundary: str | None,
    nonnegative: bool = False,
) -> dict[str, Any]:
    is_described = options.order is not None or options.prior_sd is not None
    name = options.prior or ("gmrf" if is_described else "adaptive")
    kind = getattr(hg, "GMRF" if name == "gmrf" else name.title())
    prior = options.prior_sd and options.prior_sd**-2
    if options.nonnegative is False and options.is_counts:
        raise ValueError("counts cannot be negative; leave out --no-nonnegative")
    # Any other prior would be cut off at zero, which suits no dark field.
    nonnegative = (
        nonnegative and name == "adaptive" if options.nonnegative is None else options.nonnegative
    )
    form: dict[str, Any] = {"boundary": boundary, "nonnegative": nonnegative}
    if options.order is not None:
        if name in ("adaptive", "smooth"):
            raise ValueError(f"--prior {name} infers how smooth x is; leave out --order")
        form["order"] = options.order
    return {
        "prior": kind(grid, precision=prior, **form),
        "noise": _noise(options, data),
        "components": {"background": hg.Component(1.0)} if options.background else None,
    }


def _noise(options: Options, data: Measurement) -> Any:
    saturation = data.saturation if options.saturation is None else options.saturation
    if not options.is_counts:
        precision = options.noise_sd and options.noise_sd**-2
        return hg.GaussianNoise(data.sd, precision, saturation=saturation)
    gain = _number_or_prior(options.gain or "1", "--gain", data)
    read_sd = _number_or_prior(options.read_noise or "0", "--read-noise", data)
    return hg.PoissonNoise(gain, options.offset or 0, read_sd, saturation=saturation)


def _number_or_prior(text: str, option: str, data: Measurement) -> Any:
    if text.lower() == "infer":
        return hg.HalfCauchy(float(np.nanstd(data.values)) or 1.0)
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{option} must be a number or infer; got {text!r}") from None


def _run(
    fit: Callable,
    grid: tuple[int, ...],
    count: int,
    options: Options,
    outputs: Outputs,
    data: Measurement,
    command: str,
) -> None:
    from hiergibbs.cli import report

    run = {name: getattr(options, name) for name in _RUN_OPTIONS}
    if options.regions:
        run["regions"] = inputs.read_regions(options.regions, options, grid)
    keep_x = (
        count * math.prod(grid) <= _MOST_UNKNOWNS_KEPT if options.keep_x is None else options.keep_x
    )
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", hg.ConvergenceWarning)
            result = fit(keep_x=keep_x, **run)
        is_interrupted = result.attrs["outcome"] == "interrupted"
        # Partial results would stand in the way of resuming.
        if not (is_interrupted and options.store):
            report.deliver(result, [str(w.message) for w in caught], outputs, data, command)
        if is_interrupted:
            raise KeyboardInterrupt
    except KeyboardInterrupt:
        if options.store:
            print(f"Interrupted; the same command resumes from {options.store}.")
        raise
