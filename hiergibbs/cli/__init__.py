"""The command line: files in; mean, standard deviation, ArviZ file and figure out."""

import io
import shlex
import sys
from collections.abc import Sequence

from hiergibbs.cli.advice import with_options


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status; a mistake is reported on one line."""
    import typer

    from hiergibbs.cli.options import Options, app

    if isinstance(sys.stdout, io.TextIOWrapper):  # a column's name may not fit the console
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        parsed = app(arguments, prog_name="hiergibbs", standalone_mode=False)
        if not isinstance(parsed, Options):  # --help or --version
            return parsed or 0
        from hiergibbs.cli import jobs

        job = getattr(jobs, type(parsed).__name__.lower())
        job(parsed, shlex.join(sys.argv[1:] if arguments is None else arguments))
        return 0
    except KeyboardInterrupt:
        return 130  # the exit status that shells give after Ctrl-C
    except typer.TyperException as error:
        return _fail(error.format_message(), status=2)
    except (ValueError, OSError, ImportError) as error:
        return _fail(with_options(str(error)))
    except MemoryError as error:
        return _fail(f"out of memory. {error}")


def _fail(message: str, status: int = 1) -> int:
    print("error:", " ".join(message.split()), file=sys.stderr)
    return status
