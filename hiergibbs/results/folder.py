"""A store's folder: its one path, its one writer, and the run that it belongs to."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

FORMAT_VERSION = 2
_RUN_KEY = "hiergibbs_run"
_LOCK = "writer.lock"


def resolved(store: str | PathLike[str]) -> Path:
    """Return the absolute path of a store, or of a place for one."""
    if not (find_spec("zarr") and find_spec("filelock")):
        raise ImportError("store= needs Zarr and filelock: install the extra hiergibbs[store]")
    if "://" in str(store):
        raise ValueError(f"store must be a folder on a file system, not a URL; got {store!r}")
    path = Path(store).expanduser().resolve()
    if "::" in str(path):  # xarray would take it for a chain of URLs, and write elsewhere
        raise ValueError(f"store must be a path without '::'; got {path}")
    stored_run(path)
    return path


@contextmanager
def only_writer(path: Path) -> Iterator[None]:
    """Hold a store's lock. The operating system frees it when its holder dies."""
    import filelock

    path.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(path / _LOCK).acquire(timeout=0)
    except filelock.Timeout:
        raise ValueError(
            f"another run is writing to {path}; wait for it to end, or name another store"
        ) from None
    with held:
        yield


def stored_run(path: Path) -> dict[str, Any] | None:
    """Return the settings of the run in `path`, or None if there is room for a new one."""
    if not path.exists() or (
        path.is_dir() and all(f.suffix == ".partial" or f.name == _LOCK for f in path.iterdir())
    ):
        return None
    try:
        attributes = json.loads((path / "zarr.json").read_bytes())["attributes"]
        version, run = int(attributes["format_version"]), json.loads(attributes[_RUN_KEY])
    except (OSError, ValueError, KeyError, TypeError):
        raise ValueError(f"{path} exists and is not a hiergibbs store; name another") from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has store format {version} and this hiergibbs writes {FORMAT_VERSION}; "
            "upgrade hiergibbs to resume it"
        )
    return {**run, "format": version}


def require_settings(path: Path, stored: Mapping[str, Any], run: Mapping[str, Any]) -> None:
    """Refuse a store whose run had other settings."""
    for name, value in run.items():
        if stored.get(name) != value:
            raise ValueError(
                f"{path} holds a run with {name}={stored.get(name)!r}, not {value!r}; "
                "repeat that call, or name another store"
            )


def run_attributes(run: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes that `stored_run` reads."""
    return {"format_version": FORMAT_VERSION, _RUN_KEY: json.dumps(run)}
