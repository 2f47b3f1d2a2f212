"""The options that both commands share. Nothing slow is imported here, so --help is quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

Out = Annotated[
    Path,
    Option(
        "--output",
        "-o",
        metavar="OUT",
        help="A folder for the results, or a name such as sharp.tif that they are named after.",
    ),
]
Format = Annotated[
    Literal["tif", "fits", "npy", "mat", "csv"] | None,
    Option(
        "--format",
        case_sensitive=False,
        help="Of the mean and the standard deviation. Default: like the data.",
    ),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results.")]

Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        "-c",
        metavar="NAME",
        help="Columns of data: a name, a number from 1, a range such as 2-5, a list, or all.",
    ),
]
SdColumn = Annotated[str | None, Option(metavar="NAME", help="The column of error bars.")]
Sd = Annotated[str | None, Option(metavar="FILE", help="Error bars, shaped like the data.")]
Counts = Annotated[bool, Option("--counts", help="The data are counts: error bars sqrt(y + 1).")]
SkipRows = Annotated[
    int,
    Option(min=0, metavar="N", help="Lines to skip at the top of the data.", show_default=False),
]
Decimal = Annotated[
    Literal["point", "comma"] | None,
    Option(case_sensitive=False, help="The decimal mark, where a table leaves it open."),
]
Encoding = Annotated[
    str, Option(metavar="NAME", help="Of text tables. Default: UTF-8.", show_default=False)
]

Prior = Annotated[
    Literal["gmrf", "laplace", "student", "horseshoe"],
    Option(case_sensitive=False, help="gmrf is smooth and fastest; the others keep edges."),
]
Order = Annotated[
    int, Option(min=0, max=2, metavar="N", help="Penalise 0: values, 1: slopes, 2: curvature.")
]
Nonnegative = Annotated[bool, Option("--nonnegative", help="Restrict x to be at least zero.")]
Background = Annotated[
    bool, Option("--background", help="Also infer a constant that is added to all the data.")
]
NoiseSd = Annotated[
    float | None,
    Option(
        metavar="NUMBER",
        help="Fix the noise level; with error bars, their factor. Default: inferred.",
    ),
]
PriorSd = Annotated[
    float | None,
    Option(metavar="NUMBER", help="Fix the scale of what --order penalises. Default: inferred."),
]

Draws = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Per chain. Default: until the chains have converged."),
]
Chains = Annotated[int, Option(min=1, metavar="N", help="The number of chains.")]
Seed = Annotated[int | None, Option(min=0, metavar="N", help="Repeats a run exactly.")]
Cores = Annotated[int | None, Option(min=1, metavar="N", help="Default: all.")]
Store = Annotated[
    Path | None,
    Option(metavar="RUN.zarr", help="Stream draws here; the same command then resumes the run."),
]
KeepX = Annotated[
    bool | None,
    Option(
        "--keep-x/--no-keep-x",
        help="Put the draws of x in the ArviZ file. Default: up to 10,000 unknowns.",
        show_default=False,
    ),
]


@dataclass(frozen=True)
class DataOptions:
    """How to read the data."""

    columns: list[str]
    x_column: str | None = None
    sd_column: str | None = None
    sd: str | None = None
    counts: bool = False
    skip_rows: int = 0
    decimal: str | None = None
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        if bool(self.sd_column) + bool(self.sd) + self.counts > 1:
            raise ValueError("give only one of --sd, --sd-column and --counts")


@dataclass(frozen=True)
class RunOptions:
    """What to infer, how, and where to write it."""

    output: Path
    format: str | None
    overwrite: bool
    prior: str
    order: int
    nonnegative: bool
    background: bool
    noise_sd: float | None
    prior_sd: float | None
    draws: int | None
    chains: int
    seed: int | None
    cores: int | None
    store: Path | None
    keep_x: bool | None

    def __post_init__(self) -> None:
        for option, sd in (("--noise-sd", self.noise_sd), ("--prior-sd", self.prior_sd)):
            if sd is not None and not 1e-150 < sd < 1e150:
                raise ValueError(f"{option} must be between 1e-150 and 1e150; got {sd:g}")
