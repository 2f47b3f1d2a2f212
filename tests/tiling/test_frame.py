"""Reading a frame by the box, and the mosaic that stands for it."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hiergibbs as hg
from hiergibbs.tiling.frame import Frame


def test_the_mosaic_finds_data_in_the_last_strip_of_a_sparse_frame():
    y = np.zeros((64 * 40 + 10, 64 * 40))
    y[-5:, 70:80] = 1
    mosaic, _ = Frame(y, None, None, None).mosaic(0, (3, 3))
    assert np.nansum(mosaic) == 50


def test_the_gaps_of_the_mosaic_hardly_add_to_the_roughness_of_a_random_walk():
    walk = np.random.default_rng(0).standard_normal(2**21).cumsum()
    mosaic, _ = Frame(walk, None, None, None).mosaic(0, (4,))
    seen = np.flatnonzero(~np.isnan(mosaic))
    assert np.mean(np.diff(mosaic[seen]) ** 2 / np.diff(seen)) == pytest.approx(1, abs=0.1)


def test_error_bars_of_one_channel_follow_their_labels():
    y = xr.DataArray(np.ones((2, 9, 9)), dims=["band", "row", "column"])
    bars = xr.DataArray(np.arange(1.0, 82).reshape(9, 9), dims=["column", "row"])
    _, noise = Frame(y, hg.GaussianNoise(bars), None, 0).read(np.s_[0:9, 2:5], 1)
    np.testing.assert_array_equal(noise.sd, bars.T[:, 2:5])


def test_the_unnamed_columns_of_a_table_are_channels():
    frame = Frame(pd.DataFrame(np.ones((9, 2)), columns=["a", "b"]), None, None, 1)
    assert frame.coords_on({frame.channel_dim})["channel"].tolist() == ["a", "b"]


def test_dask_keeps_its_mask():
    array = pytest.importorskip("dask.array")
    frame = Frame(array.from_array(np.ma.masked_equal(np.arange(9), 3), 4), None, None, None)
    np.testing.assert_array_equal(frame.read((slice(2, 5),), 0)[0], [2, np.nan, 4])


def test_files_without_chunks_are_read_by_the_box(tmp_path):
    h5py = pytest.importorskip("h5py")
    y = np.array([1, 2, 3, np.inf])
    np.save(tmp_path / "y.npy", y)
    with h5py.File(tmp_path / "y.h5", "w") as file:
        for data in (np.load(tmp_path / "y.npy", "r"), file.create_dataset("y", data=y)):
            frame = Frame(data, None, None, None)
            assert frame.read((slice(0, 2),), 0)[0].tolist() == [1, 2]
            with pytest.raises(ValueError, match=r"the data in \[2:4\] must be finite"):
                frame.read((slice(2, 4),), 0)
