"""The sums of x over regions."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import hiergibbs as hg

SHAPE = 9, 12
PSF = np.outer([1, 2, 1], [1, 2, 1]) / 16
Y = np.indices(SHAPE).sum(axis=0) / 5 + np.random.default_rng(0).normal(0, 0.1, SHAPE)
LABELS = np.random.default_rng(1).choice([0, 2, 3, 70_000], SHAPE).astype("uint32")


def run(regions, y=Y, draws=20, **options):
    fixed = {"prior": hg.GMRF(SHAPE, precision=9), "noise": hg.GaussianNoise(precision=100)}
    return hg.deconvolve(
        y, PSF, "periodic", regions=regions, draws=draws, seed=0, **fixed, **options
    )


def test_sums_are_those_of_the_draws_whatever_is_kept():
    result = run(LABELS)
    sums, x = result["posterior"]["region_sum"], result["posterior"]["x"].values
    assert sums.dims == ("chain", "draw", "region")
    assert list(sums["region"]) == [2, 3, 70_000]
    expected = [[ndimage.sum_labels(draw, LABELS, [2, 3, 70_000]) for draw in c] for c in x]
    np.testing.assert_allclose(sums, expected)
    assert "region_sum" in hg.traces(result)["posterior"]
    with ThreadPoolExecutor(2) as executor:
        for options in ({"keep_x": False}, {"memory_budget": 1e4}, {"executor": executor}):
            np.testing.assert_array_equal(run(LABELS, **options)["posterior"]["region_sum"], sums)


def test_the_estimate_of_weighted_masks_is_the_exact_one():
    masks = {"disc": LABELS == 2, "soft": np.random.default_rng(2).random(SHAPE)}
    estimate = run(masks, draws=500, keep_x=False)["estimate"].sel(region=["disc", "soft"])
    units = np.eye(Y.size).reshape(-1, *SHAPE)
    A = np.array([ndimage.convolve(unit, PSF, mode="wrap").ravel() for unit in units]).T
    L = np.array([-ndimage.laplace(unit, mode="wrap").ravel() for unit in units])
    covariance = np.linalg.inv(100 * A.T @ A + 9 * L)
    rows = np.array([mask.ravel() for mask in masks.values()], float)
    mean, sd = (
        rows @ covariance @ A.T @ (100 * Y.ravel()),
        np.diag(rows @ covariance @ rows.T) ** 0.5,
    )
    error = sd / np.sqrt(2000)
    assert (abs(estimate["region_sum_mean"] - mean) < 4 * error).all()
    assert (abs(estimate["region_sum_sd"] - sd) < 4 * error / np.sqrt(2)).all()
    assert (abs(estimate["region_sum_lower"] - mean + 1.96 * sd) < 4 * 2.7 * error).all()
    assert (abs(estimate["region_sum_upper"] - mean - 1.96 * sd) < 4 * 2.7 * error).all()


def test_channels_and_labelled_axes():
    y = xr.DataArray(np.stack([Y, 2 * Y], axis=-1), dims=["row", "column", "band"])
    result = run(xr.DataArray(LABELS.T, dims=["column", "row"]), y, channel_axis=-1)
    assert result["posterior"]["region_sum"].dims == ("chain", "draw", "band", "region")
    expected = result["estimate"]["x_mean"].values[LABELS == 3].sum(axis=0)
    np.testing.assert_allclose(result["estimate"]["region_sum_mean"].sel(region=3), expected)


def test_a_store_extends_with_the_same_regions_only(tmp_path):
    masks, options = {"a": LABELS == 2, "b": LABELS > 0}, {"store": tmp_path / "s", "keep_x": False}
    run(masks, draws=10, **options)
    sums = run(masks, **options)["posterior"]["region_sum"]
    np.testing.assert_array_equal(sums, run(masks)["posterior"]["region_sum"])
    stored = xr.open_zarr(options["store"], group="posterior")["region_sum"]
    np.testing.assert_array_equal(stored.sel(region="b"), sums.sel(region="b"))
    for other in (None, masks | {"a": LABELS == 3}, dict(zip("cd", masks.values(), strict=True))):
        with pytest.raises(ValueError, match="region"):
            run(other, **options)


@pytest.mark.parametrize(
    ("regions", "cause"),
    [
        (LABELS.T, r"\(9, 12\)"),
        (LABELS / 4, "whole number"),
        (-np.ones(SHAPE), "whole number"),
        (0 * LABELS, "zero everywhere"),
        ({}, "at least one"),
        ({"a": LABELS == 1}, "empty"),
        ({"a": np.ones(3)}, r"regions\['a'\]"),
    ],
)
def test_bad_regions_are_refused(regions, cause):
    with pytest.raises(ValueError, match=cause):
        run(regions)
