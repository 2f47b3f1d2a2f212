"""What the commands do: read, check the outputs, sample, write, report."""

import math
import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import typer

import hiergibbs as hg
from hiergibbs.cli import inputs
from hiergibbs.cli.inputs import Measurement, size_of
from hiergibbs.cli.options import DataOptions, RunOptions
from hiergibbs.cli.outputs import Labels, Outputs, check_outputs, plan_outputs

_PRIORS = {"gmrf": "GMRF", "laplace": "Laplace", "student": "Student", "horseshoe": "Horseshoe"}
_MOST_UNKNOWNS_KEPT = 10_000
_INTERRUPTED = 130  # the exit status that shells give after Ctrl-C


def deconvolve(
    image: str,
    psf_source: str,
    reading: DataOptions,
    options: RunOptions,
    *,
    boundary: str,
    center: str | None,
    normalize: bool | None,
    channel_axis: int | None,
    psf_column: str | None,
) -> None:
    """Run `hiergibbs deconvolve`."""
    if options.background and options.order and boundary != "zero":
        raise ValueError(
            "--background needs --order 0 or --boundary zero; otherwise the level of x is free "
            "and already holds it"
        )
    data = inputs.read_measurement(image, reading)
    psf, notes = inputs.read_psf(psf_source, psf_column, normalize, reading)
    data, psf = inputs.match_psf(data, psf, channel_axis)
    origin, origin_notes = _psf_origin(psf, center)
    shape = data.values.shape
    outputs = _plan(options, data, len(shape), [image, psf_source, reading.sd])
    grid = tuple(size for axis, size in enumerate(shape) if axis != data.batch_axis)
    print(
        f"Deconvolving {size_of(shape)} data with a {size_of(psf.shape)} PSF, {boundary} boundary."
    )
    print(*data.notes, *notes, *origin_notes, "", sep="\n", end="", flush=True)
    fit = partial(
        hg.deconvolve,
        data.values,
        psf,
        boundary=boundary,
        center=origin,
        channel_axis=data.batch_axis,
        **_model_options(options, data, grid, None),
        **_sample_options(options, math.prod(shape)),
    )
    is_colour = data.batch_axis == data.contents.channel_axis == 2 and shape[2:] == (3,)
    labels = Labels(data.names, data.axis, data.contents.header, is_colour)
    _finish(fit, options, outputs, labels, None)


def solve(
    matrix_source: str,
    data_source: str,
    reading: DataOptions,
    options: RunOptions,
    *,
    shape: str | None,
    flatten: str | None,
    datasets: str | None,
    boundary: str,
) -> None:
    """Run `hiergibbs solve`."""
    matrix, is_matlab = inputs.read_matrix(matrix_source, reading)
    rows, unknowns = matrix.shape
    data = inputs.match_matrix(inputs.read_measurement(data_source, reading), rows, datasets)
    grid = _whole_numbers(shape, "--shape") if shape else (unknowns,)
    if math.prod(grid) != unknowns:
        raise ValueError(
            f"--shape {shape} has {math.prod(grid)} points, but the matrix has {unknowns} columns"
        )
    batch_axis = data.batch_axis
    count = 1 if batch_axis is None else data.values.shape[batch_axis]
    data = _arrange(data)
    data_grid = data.values.shape[batch_axis is not None :]
    if is_matlab and flatten is None and max(len(grid), len(data_grid)) > 1:
        raise ValueError(
            "MATLAB numbers a grid by columns and NumPy by rows; say how the matrix does with "
            "--flatten columns or --flatten rows"
        )
    if flatten == "columns":
        matrix = matrix[_by_columns(data_grid)][:, _by_columns(grid)]
    ndim = len(grid) + (batch_axis is not None)
    outputs = _plan(options, data, ndim, [matrix_source, data_source, reading.sd])
    sets = "" if batch_axis is None else f", for each of {count} data sets"
    print(f"Solving for {size_of(grid)} unknowns from {rows} data{sets}.")
    print(*data.notes, "", sep="\n", end="", flush=True)
    model_options = _model_options(options, data, grid, boundary)
    sample_options = _sample_options(options, count * unknowns)
    if batch_axis is None:
        fit = partial(hg.sample, hg.Model(matrix, data.values, **model_options), **sample_options)
    else:
        fit = partial(hg.sample_many, matrix, data.values, **model_options, **sample_options)
    # Data sets that came as columns leave as columns.
    _finish(
        fit, options, outputs, Labels(data.names), -1 if batch_axis and len(grid) == 1 else None
    )


def _arrange(data: Measurement) -> Measurement:
    """Put the data sets first, and drop the axes of length one that files add."""

    def arranged(values: np.ndarray) -> np.ndarray:
        if data.batch_axis is None:
            return np.atleast_1d(values.squeeze())
        return np.moveaxis(values, data.batch_axis, 0)

    return replace(
        data, values=arranged(data.values), sd=None if data.sd is None else arranged(data.sd)
    )


def _by_columns(grid: tuple[int, ...]) -> np.ndarray:
    """Return each point's number by columns, with the points listed by rows."""
    return np.arange(math.prod(grid)).reshape(grid, order="F").ravel()


def _whole_numbers(text: str, option: str) -> tuple[int, ...]:
    words = re.split(r"[,xX×\s]+", text.strip("()[], "))
    if not all(word.isdecimal() for word in words):
        raise ValueError(f"{option} must be whole numbers such as 64,48; got {text!r}")
    return tuple(map(int, words))


def _psf_origin(psf: np.ndarray, center: str | None) -> tuple[tuple[int, ...] | None, list[str]]:
    """Return the origin asked for; without one, point out a PSF that is far from centred."""
    peak = tuple(map(int, np.unravel_index(psf.argmax(), psf.shape)))
    if center is None:
        middle = np.array(psf.shape) // 2
        if psf[tuple(middle)] >= 0.5 * psf.max():
            return None, []
        return None, [
            f"The PSF peaks at {','.join(map(str, peak))}, but its origin is its middle, "
            f"{','.join(map(str, middle))}; --center moves the origin."
        ]
    origin = peak if center.lower() == "peak" else _whole_numbers(center, "--center")
    origin *= psf.ndim if len(origin) == 1 else 1
    if len(origin) != psf.ndim or (np.array(origin) >= psf.shape).any():
        raise ValueError(f"--center {center} is not a point of the {size_of(psf.shape)} PSF")
    return origin, []


def _plan(options: RunOptions, data: Measurement, ndim: int, sources: list[str | None]) -> Outputs:
    outputs = plan_outputs(options.output, options.format, data.contents.format, ndim)
    check_outputs(outputs, [source for source in sources if source], options.overwrite)
    store = options.store and options.store.resolve()
    if store and any(path.resolve().is_relative_to(store) for path in outputs.paths):
        raise ValueError("--store needs a name of its own, such as run.zarr")
    return outputs


def _model_options(
    options: RunOptions, data: Measurement, grid: tuple[int, ...], boundary: str | None
) -> dict[str, Any]:
    kind = getattr(hg, _PRIORS[options.prior])
    noise, prior = (sd and sd**-2 for sd in (options.noise_sd, options.prior_sd))
    return {
        "prior": kind(
            grid,
            order=options.order,
            boundary=boundary,
            precision=prior,
            nonnegative=options.nonnegative,
        ),
        "noise": hg.GaussianNoise(sd=data.sd, precision=noise),
        "components": {"background": hg.Component(1.0)} if options.background else None,
    }


def _sample_options(options: RunOptions, unknowns: int) -> dict[str, Any]:
    return {
        "draws": options.draws,
        "chains": options.chains,
        "seed": options.seed,
        "cores": options.cores,
        "store": options.store,
        "keep_x": unknowns <= _MOST_UNKNOWNS_KEPT if options.keep_x is None else options.keep_x,
    }


def _finish(
    fit: Callable[[], Any],
    options: RunOptions,
    outputs: Outputs,
    labels: Labels,
    dataset_axis: int | None,
) -> None:
    from hiergibbs.cli import report

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", hg.ConvergenceWarning)
        result = fit()
    is_interrupted = result.attrs["outcome"] == "interrupted"
    if is_interrupted and options.store:  # partial results would stand in the way of resuming
        print(f"Interrupted; the same command resumes from {options.store}.")
    else:
        report.deliver(result, [str(w.message) for w in caught], outputs, labels, dataset_axis)
    if is_interrupted:
        raise typer.Exit(_INTERRUPTED)
