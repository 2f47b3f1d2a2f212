"""The commands and their arguments; the work is in jobs.py, which loads only when one runs."""

from typing import Annotated, Literal

import typer
from typer import Argument, Option

import hiergibbs
from hiergibbs.cli import options as shared
from hiergibbs.cli.options import DataOptions, RunOptions

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

_FILES = (
    "Reads TIFF, PNG, JPEG, FITS, .npy, .npz, .mat, .h5, Matrix Market, .xlsx and text tables. "
    "FILE:NAME chooses a variable, sheet or image within a file."
)


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Linear inverse problems with error bars; the noise and the smoothness are inferred."""
    if version:
        print(f"hiergibbs {hiergibbs.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


@app.command(epilog=_FILES)
def deconvolve(
    image: Annotated[str, Argument(metavar="IMAGE", help="The blurred signal, image or volume.")],
    psf: Annotated[str, Option(metavar="FILE", help="The point-spread function.")],
    output: shared.Out,
    boundary: Annotated[
        Literal["open", "zero", "periodic", "reflect"],
        Option(case_sensitive=False, help="open: the scene goes on outside the frame."),
    ] = "open",
    center: Annotated[
        str | None,
        Option(
            metavar="I,J",
            help="The PSF's origin, from 0 (a causal response), or peak. Default: its middle.",
        ),
    ] = None,
    normalize_psf: Annotated[
        bool | None,
        Option(
            "--normalize-psf/--no-normalize-psf",
            help="Divide the PSF by its sum. Default: if it is an 8- or 16-bit picture.",
            show_default=False,
        ),
    ] = None,
    channel_axis: Annotated[
        int | None, Option(metavar="AXIS", help="Deconvolve each slice along this axis on its own.")
    ] = None,
    prior: shared.Prior = "gmrf",
    order: shared.Order = 1,
    nonnegative: shared.Nonnegative = False,
    background: shared.Background = False,
    noise_sd: shared.NoiseSd = None,
    prior_sd: shared.PriorSd = None,
    sd: shared.Sd = None,
    sd_column: shared.SdColumn = None,
    counts: shared.Counts = False,
    column: shared.Columns = None,
    x_column: Annotated[
        str | None, Option(metavar="NAME", help="The column of positions or times.")
    ] = None,
    psf_column: Annotated[str | None, Option(metavar="NAME", help="The PSF's column.")] = None,
    skip_rows: shared.SkipRows = 0,
    decimal: shared.Decimal = None,
    encoding: shared.Encoding = "utf-8-sig",
    draws: shared.Draws = None,
    chains: shared.Chains = 4,
    seed: shared.Seed = None,
    cores: shared.Cores = None,
    store: shared.Store = None,
    keep_x: shared.KeepX = None,
    file_format: shared.Format = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Remove a known blur from a signal, an image or a volume."""
    from hiergibbs.cli import jobs

    jobs.deconvolve(
        image,
        psf,
        DataOptions(column or [], x_column, sd_column, sd, counts, skip_rows, decimal, encoding),
        RunOptions(
            output,
            file_format,
            overwrite,
            prior,
            order,
            nonnegative,
            background,
            noise_sd,
            prior_sd,
            draws,
            chains,
            seed,
            cores,
            store,
            keep_x,
        ),
        boundary=boundary,
        center=center,
        normalize=normalize_psf,
        channel_axis=channel_axis,
        psf_column=psf_column,
    )


@app.command(epilog=_FILES)
def solve(
    matrix: Annotated[str, Option(metavar="FILE", help="A, with a row for each datum.")],
    data: Annotated[str, Option(metavar="FILE", help="y, or several data sets for the same A.")],
    output: shared.Out,
    shape: Annotated[
        str | None, Option(metavar="ROWS,COLUMNS", help="The grid of x. Default: a line.")
    ] = None,
    flatten: Annotated[
        Literal["rows", "columns"] | None,
        Option(
            case_sensitive=False,
            help="How A numbers a grid: by rows (NumPy, the default) or by columns (MATLAB).",
        ),
    ] = None,
    datasets: Annotated[
        Literal["rows", "columns"] | None,
        Option(case_sensitive=False, help="Where several data sets lie, if both would fit A."),
    ] = None,
    boundary: Annotated[
        Literal["free", "zero", "periodic", "reflect"],
        Option(case_sensitive=False, help="What the prior assumes at the edges of x."),
    ] = "free",
    prior: shared.Prior = "gmrf",
    order: shared.Order = 1,
    nonnegative: shared.Nonnegative = False,
    background: shared.Background = False,
    noise_sd: shared.NoiseSd = None,
    prior_sd: shared.PriorSd = None,
    sd: shared.Sd = None,
    sd_column: shared.SdColumn = None,
    counts: shared.Counts = False,
    column: shared.Columns = None,
    skip_rows: shared.SkipRows = 0,
    decimal: shared.Decimal = None,
    encoding: shared.Encoding = "utf-8-sig",
    draws: shared.Draws = None,
    chains: shared.Chains = 4,
    seed: shared.Seed = None,
    cores: shared.Cores = None,
    store: shared.Store = None,
    keep_x: shared.KeepX = None,
    file_format: shared.Format = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Solve y = Ax + noise for x."""
    from hiergibbs.cli import jobs

    jobs.solve(
        matrix,
        data,
        DataOptions(column or [], None, sd_column, sd, counts, skip_rows, decimal, encoding),
        RunOptions(
            output,
            file_format,
            overwrite,
            prior,
            order,
            nonnegative,
            background,
            noise_sd,
            prior_sd,
            draws,
            chains,
            seed,
            cores,
            store,
            keep_x,
        ),
        shape=shape,
        flatten=flatten,
        datasets=datasets,
        boundary=boundary,
    )
