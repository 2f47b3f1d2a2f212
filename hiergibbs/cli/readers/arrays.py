"""Arrays and sparse matrices from NumPy, MATLAB, HDF5 and Matrix Market files. No pickles."""

from pathlib import Path
from typing import Any

import numpy as np

from hiergibbs.cli.readers.contents import Contents, TextOptions, choose_entry


def read_numpy(path: Path, entry: str | None, options: TextOptions) -> Contents:
    """Read an .npy array, an array of an .npz archive, or a SciPy sparse .npz matrix."""
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return Contents(choose_entry({"1": loaded}, entry, "array"), "npy")
        with loaded:
            if {"format", "shape", "data"} <= set(loaded.files):
                import scipy.sparse

                return Contents(scipy.sparse.csr_array(scipy.sparse.load_npz(path)), "npy")
            names = {name: name for name in loaded.files}
            return Contents(loaded[choose_entry(names, entry, "array")], "npy")
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        # NumPy's own message advises allowing pickles, which can run code.
        raise ValueError(
            "it is not an array of numbers as numpy.save writes one (pickles are never loaded)"
        ) from error


def read_matrix_market(path: Path, entry: str | None, options: TextOptions) -> Contents:
    """Read a Matrix Market file, which may be compressed."""
    import scipy.io

    values = scipy.io.mmread(path, spmatrix=False)
    return Contents(choose_entry({"1": values}, entry, "matrix"), "npy")


def read_matlab(path: Path, entry: str | None, options: TextOptions) -> Contents:
    """Read a variable of a .mat file of any version."""
    import h5py
    import scipy.io

    if h5py.is_hdf5(path):  # version 7.3, which stores every array transposed
        return Contents(_hdf5_entry(path, entry).T, "mat")
    others = {"cell", "char", "function", "object", "opaque", "struct"}
    variables = {name: shape for name, shape, kind in scipy.io.whosmat(path) if kind not in others}
    names = {name: name for name, shape in variables.items() if entry or np.prod(shape) > 1}
    name = choose_entry(names, entry, "variable")
    return Contents(scipy.io.loadmat(path, variable_names=[name], spmatrix=False)[name], "mat")


def read_hdf5(path: Path, entry: str | None, options: TextOptions) -> Contents:
    """Read a data set of an HDF5 file."""
    return Contents(_hdf5_entry(path, entry and entry.lstrip("/")), "npy")


def _hdf5_entry(path: Path, entry: str | None) -> Any:
    import h5py
    import scipy.sparse

    entries: dict[str, Any] = {}

    def collect(name: str, item: Any) -> None:
        if name.startswith("#") or "MATLAB_sparse" in item.parent.attrs:
            return
        is_array = isinstance(item, h5py.Dataset) and item.dtype.kind in "biufc"
        is_array = is_array and item.attrs.get("MATLAB_class") != b"char"
        if "MATLAB_sparse" in item.attrs or (is_array and (entry or item.size > 1)):
            entries[name] = item

    with h5py.File(path, "r") as file:
        file.visititems(collect)
        item = choose_entry(entries, entry, "variable")
        if isinstance(item, h5py.Dataset):
            return item[()]
        # Transposed, like MATLAB's dense arrays.
        parts = item["data"][()], item["ir"][()].astype(int), item["jc"][()].astype(int)
        shape = len(parts[2]) - 1, int(item.attrs["MATLAB_sparse"])
        return scipy.sparse.csr_array(parts, shape=shape)
