import xarray as xr

from hiergibbs.results.container import groups_of


def assert_same_result(first, second):
    """Values and labels are equal to the last bit; attributes hold times, and may differ."""
    first, second = groups_of(first), groups_of(second)
    assert first.keys() == second.keys()
    for name, group in first.items():
        xr.testing.assert_equal(group, second[name])
