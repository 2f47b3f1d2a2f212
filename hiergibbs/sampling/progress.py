"""The progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[int, int], None]  # sweeps done, sweeps planned


@contextmanager
def progress_bar(show: bool | None) -> Iterator[Report]:
    """Yield a function that moves the bar; by default it shows in a terminal or a notebook."""
    if show is None:
        show = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    if not show:
        yield lambda done, planned: None
        return

    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task("Setting up", total=None)
        yield lambda done, planned: bar.update(
            task, description="Sampling", completed=done, total=planned
        )
